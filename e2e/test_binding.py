"""Devices that must become ready before their pod is bound."""

import pytest

from dra_conformance.testing import Cluster, DeviceSpec, Drivers, Namespace, Pool, Scheduler, throughout

pytestmark = [
    pytest.mark.binding,
    pytest.mark.gates(DRADeviceBindingConditions=True, DRAResourceClaimDeviceStatus=True),
]

ATTACHED, POWERED, BROKEN = "dra.test/attached", "dra.test/powered", "dra.test/broken"
FABRIC = DeviceSpec("fabric", fields={"bindingConditions": [ATTACHED, POWERED], "bindingFailureConditions": [BROKEN]})
SECONDS_BETWEEN_THE_SCHEDULERS_LOOKS = 5


@pytest.mark.slow
@pytest.mark.statements(
    "binding-waits-for-all-conditions",
    "binding-proceeds-when-conditions-hold",
    "binding-conditions-are-copied-to-the-result",
)
def test_pod_is_bound_only_when_every_condition_is_true(ns: Namespace, drivers: Drivers) -> None:
    """A device with binding conditions is allocated at once, but its pod is bound only when all of them are true."""
    driver = drivers.start([FABRIC])
    claim = ns.create_claim(driver.device_class)
    pod = ns.create_pod("user", [claim])
    claim.wait_allocated()
    assert claim.results()[0].items() >= FABRIC.fields.items()

    claim.report(driver.device(), true=[ATTACHED])
    throughout("an unbound pod", lambda: not pod.is_scheduled(), seconds=SECONDS_BETWEEN_THE_SCHEDULERS_LOOKS + 2)

    claim.report(driver.device(), true=[ATTACHED, POWERED])
    pod.wait_running()

    assert pod.devices() == driver.devices()


@pytest.mark.slow
@pytest.mark.statements("binding-failure-clears-the-allocation")
def test_failure_condition_makes_the_scheduler_choose_again(drivers: Drivers, scheduler: Scheduler) -> None:
    """When a device reports a binding failure, its pod is not bound with it, and gets the one that replaces it."""
    driver = drivers.offer(0)
    published = driver.pools.publish([FABRIC])
    claim = scheduler.submit(driver.device_class)
    claim.wait_allocated()

    published.change([DeviceSpec("spare")])
    claim.report(published.device("fabric"), true=[BROKEN])
    scheduler.pod_of(claim).wait_scheduled()

    assert claim.device_names() == ["spare"]


@pytest.mark.statements("binds-to-node-pins-the-allocation")
def test_device_that_binds_to_its_node_ties_the_claim_to_it(drivers: Drivers, scheduler: Scheduler) -> None:
    """A device with bindsToNode is allocated for the chosen node alone, though every node can reach it."""
    driver = drivers.offer(0)
    driver.pools.publish([DeviceSpec("fabric", fields={"bindsToNode": True})], Pool("network"))

    claim = scheduler.allocates(driver.device_class)

    terms = claim.status()["allocation"].get("nodeSelector", {}).get("nodeSelectorTerms", [])
    assert [term["matchFields"][0]["values"] for term in terms] == [[scheduler.pod_of(claim).node]]


@pytest.mark.slow
@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.known_bug("one-share-ready-for-all")
@pytest.mark.recommended
def test_each_share_of_a_device_must_become_ready(drivers: Drivers, scheduler: Scheduler, cluster: Cluster) -> None:
    """A pod with two shares of a device is bound only when the status of each has the binding conditions."""
    driver = drivers.offer([DeviceSpec("fabric", fields=FABRIC.fields | {"allowMultipleAllocations": True})])
    claim = scheduler.submit(*map(driver.request, "ab"))
    claim.wait_allocated()
    pod = scheduler.pod_of(claim)
    (first, second) = (result["shareID"] for result in claim.results())

    claim.report(driver.device(), true=[ATTACHED, POWERED], shareID=first)
    waits = SECONDS_BETWEEN_THE_SCHEDULERS_LOOKS + 2
    throughout("no binding while only one share is ready", lambda: not pod.is_scheduled(), seconds=waits)

    (ready,) = claim.status()["devices"]
    cluster.api.patch(f"{claim.path}/status", {"status": {"devices": [ready, ready | {"shareID": second}]}})
    pod.wait_scheduled()
