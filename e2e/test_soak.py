"""Long idleness, and a random workload."""

import pytest

from dra_conformance.testing import PREPARE, Churn, Deadline, comes_true, throughout

pytestmark = [pytest.mark.soak, pytest.mark.slow, pytest.mark.versions(since="1.31")]


@pytest.mark.alone
@pytest.mark.known_bug("idle-connection-deadlock")
def test_driver_is_called_again_after_half_an_hour_of_idleness(ns, driver):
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
@pytest.mark.known_bug("bystander-unprepares", "pod-joins-during-unprepare", provoked=False)
def test_random_workload_keeps_every_invariant(ns, drivers, cluster):
    """Through 200 random starts, deletions, faults and restarts, pods get their devices and none is taken from them."""
    churn = Churn(ns, drivers.start(devices=64), cluster)

    found = churn.play(200)

    assert churn.checked > 0
    assert [each.what for each in found if not each.pattern] == [], f"no known bug explains this (seed {churn.seed})"
    assert not found, f"{found[0].pattern}: {found[0].what} (seed {churn.seed})"
