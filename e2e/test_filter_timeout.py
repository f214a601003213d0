"""The limit on the time for which the scheduler searches one node for devices."""

import time

import pytest

from dra_conformance.testing import Claim, Cluster, DeviceSpec, Driver, Drivers, Namespace, Pool, Scheduler, Wording
from dra_conformance.testing.kube_scheduler import scheduler_configured

pytestmark = [pytest.mark.filter_timeout, pytest.mark.gates(DRASchedulerFilterTimeout=True), pytest.mark.slow]

HOPELESS = [DeviceSpec(f"dev-{number}", {"group": number // 24}) for number in range(25)]
"""A search for 25 devices of one group goes through all orders of 24 of these."""
EASY = [DeviceSpec(f"dev-{number}", {"group": 0}) for number in range(26)]


def ask_for_a_group(driver: Driver, scheduler: Scheduler) -> Claim:
    requests = [driver.request(f"r{number}") for number in range(25)]
    return scheduler.submit(*requests, constraints=[driver.constraint("group")])


@pytest.mark.hazardous
@pytest.mark.statements("search-for-devices-is-limited-in-time", "timed-out-pod-is-tried-again")
def test_search_that_would_never_end_is_given_up(drivers: Drivers, scheduler: Scheduler, words: Wording) -> None:
    """The scheduler gives up a search after 10 s and says so. It serves the next pod, and this one once it can."""
    driver = drivers.offer(0)
    published = driver.pools.publish(HOPELESS)
    scheduler.wait_caught_up()
    began = time.monotonic()

    hopeless = ask_for_a_group(driver, scheduler)

    scheduler.pod_of(hopeless).wait_unschedulable(words.search_timed_out)
    assert time.monotonic() - began >= 10
    assert len(scheduler.allocates(driver.device_class).devices()) == 1
    assert not hopeless.is_allocated()

    published.change(EASY)

    scheduler.pod_of(hopeless).wait_scheduled()


@pytest.mark.hazardous
@pytest.mark.nodes(2)
@pytest.mark.statements("timeout-on-one-node-leaves-the-others")
@pytest.mark.known_bug("timeout-on-one-node-stops-the-pod")
def test_pod_goes_to_the_node_where_the_search_ends(drivers: Drivers, scheduler: Scheduler, cluster: Cluster) -> None:
    """A pod whose search times out on one node is scheduled on another, where its devices are found at once."""
    hard, easy = cluster.nodes[:2]
    driver = drivers.offer(HOPELESS, [hard])
    driver.pools.publish(EASY, Pool("easy", easy))
    scheduler.wait_caught_up()

    pod = scheduler.pod_of(ask_for_a_group(driver, scheduler))

    refusal = scheduler.wait_answer(pod)
    assert not refusal, f"a search on one node kept a pod from another: {refusal}"
    assert pod.node == easy


@pytest.mark.disruptive
@pytest.mark.statements("filter-timeout-is-configurable")
def test_search_can_be_given_more_time(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster, words: Wording
) -> None:
    """With a filterTimeout of 14 s, the scheduler gives up a search no sooner than that."""
    driver = drivers.offer(HOPELESS)

    with scheduler_configured(ns, cluster, {"DynamicResources": {"filterTimeout": "14s"}}):
        began = time.monotonic()
        pod = scheduler.pod_of(ask_for_a_group(driver, scheduler))

        pod.wait_unschedulable(words.search_timed_out)

        assert time.monotonic() - began >= 14
        pod.delete()
