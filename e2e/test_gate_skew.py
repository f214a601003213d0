"""A scheduler or a controller manager lacks a feature that the API server has, as it may during an upgrade."""

import pytest

from dra_conformance.testing import Cluster, DeviceSpec, Drivers, FirstAvailable, Namespace, Scheduler

pytestmark = [pytest.mark.disruptive, pytest.mark.slow]


@pytest.mark.admin_access
@pytest.mark.gates(DRAAdminAccess=True)
@pytest.mark.turns_off("DRAAdminAccess")
@pytest.mark.statements(
    "admin-pod-runs-on-with-the-gate-off",
    "admin-template-is-not-used-with-the-gate-off",
    "admin-claim-is-not-allocated-with-the-gate-off",
)
def test_no_new_admin_access_is_given_without_its_gate(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """Without DRAAdminAccess a pod keeps its admin access, and new pods get no claim or device until it is back."""
    driver = drivers.start(devices=2)
    admin = driver.request(adminAccess=True)
    ns.allow_admin_access()
    template = ns.create_template(admin)
    resident = ns.run_pod("resident", [template])
    before = (resident.running_containers(), resident.devices_now())

    with cluster.gate_off("DRAAdminAccess", ["kube-controller-manager", "kube-scheduler"]):
        generating = ns.create_parked_pod("generating", [template])
        generating.wait_event("FailedResourceClaimCreation")
        claim, refusal = scheduler.decides(admin)

        assert refusal, "a scheduler without the gate allocated a claim with admin access"
        assert generating.claim_statuses() == {}
        assert (resident.running_containers(), resident.devices_now()) == before

    assert scheduler.pod_of(claim).wait_scheduled() == generating.wait_scheduled() == driver.node


@pytest.mark.prioritized_list
@pytest.mark.gates(DRAPrioritizedList=True)
@pytest.mark.turns_off("DRAPrioritizedList")
@pytest.mark.statements("scheduler-without-alternatives-allocates-none")
def test_scheduler_without_alternatives_lets_such_a_claim_wait(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A scheduler without DRAPrioritizedList allocates no claim with alternatives, and does once it has the gate."""
    driver = drivers.offer(1)

    with cluster.gate_off("DRAPrioritizedList", ["kube-scheduler"]):
        claim, refusal = scheduler.decides(FirstAvailable("main", [driver.request("only")]))

        assert refusal, "a scheduler without the gate allocated a claim with alternatives"
        assert not claim.is_allocated()

    scheduler.pod_of(claim).wait_scheduled()
    assert claim.devices() == driver.devices()


@pytest.mark.capacity
@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.turns_off("DRAConsumableCapacity")
@pytest.mark.statements("scheduler-without-capacity-shares-no-device")
def test_scheduler_without_capacity_gives_a_shareable_device_to_one_claim(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A scheduler without DRAConsumableCapacity allocates a shareable device whole, and to one claim only."""
    driver = drivers.offer([DeviceSpec("shared", fields={"allowMultipleAllocations": True})])

    with cluster.gate_off("DRAConsumableCapacity", ["kube-scheduler"]):
        (result,) = scheduler.allocates(driver.device_class).results()

        assert "shareID" not in result
        scheduler.refuses(driver.device_class)


@pytest.mark.capacity
@pytest.mark.gates(DRAConsumableCapacity=True, DRAPrioritizedList=True)
@pytest.mark.turns_off("DRAConsumableCapacity")
@pytest.mark.statements("scheduler-without-capacity-refuses-capacity-requests")
def test_scheduler_without_capacity_lets_a_request_for_some_wait(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A scheduler without DRAConsumableCapacity allocates no claim that requests capacity, until it has the gate."""
    driver = drivers.offer([DeviceSpec("shared", fields={"allowMultipleAllocations": True}, capacity={"slots": "2"})])
    some = driver.request(capacity={"requests": {"slots": "1"}})

    with cluster.gate_off("DRAConsumableCapacity", ["kube-scheduler"]):
        claim, refusal = scheduler.decides(some)
        assert refusal, "a scheduler without the gate allocated a claim that requests capacity"
        later, refusal = scheduler.decides(FirstAvailable("main", [some]))
        assert refusal, "a scheduler without the gate allocated an alternative that requests capacity"

    for each in (claim, later):
        scheduler.pod_of(each).wait_scheduled()
        assert [result["consumedCapacity"] for result in each.results()] == [{"slots": "1"}]
