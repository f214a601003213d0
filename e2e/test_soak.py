"""Long idleness, and a random workload."""

import os

import pytest

from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.explore import Soak
from dra_conformance.testing import PREPARE, Cluster, Deadline, Driver, Drivers, Namespace, comes_true, throughout

pytestmark = [pytest.mark.soak, pytest.mark.slow, pytest.mark.versions(since="1.31")]

RACES = ("bystander-unprepares", "pod-joins-during-unprepare", "failed-binding-leaves-its-devices-taken")


@pytest.mark.alone
@pytest.mark.known_bug("idle-connection-deadlock")
@pytest.mark.statements("kubelet-prepares-before-pod-starts")
def test_driver_is_called_again_after_half_an_hour_of_idleness(ns: Namespace, driver: Driver) -> None:
    """A pod runs with a driver that the kubelet has had no reason to call for 31 minutes."""
    ns.run_pod("before", [ns.create_claim(driver.device_class, name="before")]).delete()
    calls = driver.calls()
    throughout("no call to the driver", driver.calls, equals=calls, seconds=Deadline.IDLE)

    claim = ns.create_claim(driver.device_class)
    pod = ns.create_pod("after", [claim])
    pod.wait_scheduled()
    ns.run_pod("plain", only_on=driver.node)  # It comes later, so the kubelet has turned to the other.

    spoke = comes_true(
        lambda: driver.history(claim).methods() == [PREPARE] or pod.events("FailedPrepareDynamicResources"),
        deadline=Deadline.REACTION,
    )
    assert spoke, "the kubelet starts other pods, but neither calls the idle driver nor says why not"
    pod.wait_running()
    assert pod.devices() == claim.devices()


@pytest.mark.disruptive
@pytest.mark.known_bug(*RACES, provoked=False)
@pytest.mark.statements(
    "kubelet-passes-cdi-ids-to-runtime", "kubelet-unprepares-after-last-pod", "kubelet-unprepares-each-prepared-claim"
)
def test_random_workload_keeps_every_invariant(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """Through 200 random starts, deletions, faults and restarts, pods get their devices and none is taken from them."""
    seed = os.environ.get("DRA_CONFORMANCE_SEED") or "1"
    soak = Soak(ns, drivers, cluster)

    failures = [str(each) for each in soak.run_random(200, seed)]

    assert soak.counts["devices checked"] > 0
    unexplained = [each for each in failures if not any(known_bugs()[name].predicts(each) for name in RACES)]
    assert unexplained == [], f"no known bug explains this (seed {seed})"
    assert not failures, f"{failures[0]} (seed {seed})"
