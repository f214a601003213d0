"""The scheduler or the controller manager gets a new leader while claims are in use."""

import pytest

from dra_conformance.testing import Cluster, Driver, Drivers, Namespace, Scheduler, Wording

pytestmark = [pytest.mark.failover, pytest.mark.disruptive, pytest.mark.versions(since="1.31")]


@pytest.mark.statements("scheduler-state-is-in-the-claims", "freed-device-wakes-a-waiting-pod")
def test_new_leader_of_the_scheduler_takes_over_devices_and_waiting_pods(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster, words: Wording
) -> None:
    """A scheduler that takes the lead keeps a taken device from a waiting pod, and gives it once it is free."""
    driver = drivers.start(devices=1)
    template = ns.create_template(driver.device_class)
    holder = ns.run_pod("holder", [template])
    scheduler.wait_caught_up()
    waiting = ns.create_pod("waiting", [template])
    waiting.wait_unschedulable(words.no_fit)

    cluster.change_leader("kube-scheduler")
    scheduler.wait_caught_up()

    assert not waiting.is_scheduled()

    holder.delete()
    waiting.wait_running()

    assert waiting.devices() == driver.devices()


@pytest.mark.statements(
    "template-yields-a-claim-for-each-pod", "unused-claim-is-deallocated", "generated-claim-goes-with-its-pod"
)
def test_new_leader_of_the_controller_manager_takes_over_claims(
    ns: Namespace, driver: Driver, cluster: Cluster
) -> None:
    """A controller manager that takes the lead generates claims only for new pods, and releases an old pod's."""
    named, template = ns.create_claim(driver.device_class), ns.create_template(driver.device_class)
    old = ns.run_pod("old", [named, template])
    before = {claim.uid for claim in ns.claims()}

    cluster.change_leader("kube-controller-manager")
    new = ns.run_pod("new", [template])

    assert {claim.uid for claim in ns.claims()} == before | {new.claim(template).uid}
    assert named.reserved_for() == {old.uid}

    generated = old.claim(template)
    old.delete()

    named.wait_deallocated()
    generated.wait_gone()
