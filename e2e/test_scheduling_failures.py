"""The scheduler's work for a pod is broken off halfway, or has been."""

import pytest

from dra_conformance.testing import Claim, Cluster, Container, Drivers, Json, Namespace, Pod, Pool, Scheduler, Wording
from dra_conformance.testing.refusals import BINDING, Write, refusing, wait_failed_attempt

pytestmark = [pytest.mark.scheduling, pytest.mark.versions(since="1.31")]

NAMES = ("first", "shared", "last")
THING = {"apiGroup": "dra.test", "resource": "things", "name": "thing", "uid": "thing"}


def write_of(resource: str, name: str) -> Write:
    return Write("UPDATE", resource, f"object.metadata.name == '{name}'")


def reservation(pod: Pod) -> Json:
    return {"resource": "pods", "name": pod.name, "uid": pod.uid}


def was_taken_back(claim: Claim, pod: Pod) -> bool:
    """Say whether the claim's first reservation for the pod, if it had one, has ended."""
    reserved = [pod.name in each.consumers for each in claim.revisions()]
    return True not in reserved or False in reserved[reserved.index(True) :]


@pytest.mark.kube_scheduler
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.statements(
    "failed-write-makes-the-scheduler-retry",
    "unbound-pod-gives-up-its-reservations",
    "failed-attempt-frees-devices-in-flight",
    "claims-are-allocated-and-reserved-before-binding",
)
@pytest.mark.parametrize(
    "write",
    [
        pytest.param(write_of("resourceclaims", "first"), id="first-finalizer"),
        pytest.param(write_of("resourceclaims/status", "first"), id="first-allocation"),
        pytest.param(write_of("resourceclaims/status", "shared"), id="reservation"),
        pytest.param(write_of("resourceclaims", "last"), id="last-finalizer"),
        pytest.param(write_of("resourceclaims/status", "last"), id="last-allocation"),
        pytest.param(BINDING, id="binding"),
    ],
)
def test_refused_write_is_undone_and_tried_again(ns: Namespace, drivers: Drivers, write: Write) -> None:
    """Whichever write is refused, the pod stays unbound and gives up its reservations, and later gets every device."""
    driver = drivers.offer(len(NAMES))
    first, shared, last = claims = [ns.create_claim(driver.device_class, name=name) for name in NAMES]
    sharer = ns.create_parked_pod("sharer", [shared])
    sharer.wait_scheduled()

    with refusing(ns, write):
        pod = ns.create_parked_pod("user", claims, only_on=driver.node)
        wait_failed_attempt(pod)

        kept = [claim.name for claim in claims if not was_taken_back(claim, pod)]
        assert not kept, f"[unbound-pod-gives-up-its-reservations] an unbound pod kept its reservations of {kept}"
        assert sharer.uid in shared.reserved_for()
    pod.wait_scheduled()

    assert [claim.reserved_for() for claim in claims] == [{pod.uid}, {pod.uid, sharer.uid}, {pod.uid}]
    assert first.devices() | shared.devices() | last.devices() == driver.devices()
    assert all(len(each.finalizers) == 1 for claim in claims for each in claim.revisions() if each.results)


@pytest.mark.kube_scheduler
@pytest.mark.gates(DRAExtendedResource=True)
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.statements("failed-attempt-frees-devices-in-flight")
def test_refused_claim_frees_the_devices_of_the_pods_resource(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler
) -> None:
    """An attempt that fails at a pod's own claim holds no device for its extended resource, so the next gets that."""
    driver = drivers.offer(2)
    widget = f"{driver.name}/widget"
    claim = ns.create_claim(driver.create_class("widget", resource=widget))
    scheduler.wait_caught_up()

    with refusing(ns, write_of("resourceclaims/status", claim.name)):
        pod = ns.create_parked_pod("user", [claim], [Container("main", [claim], limits={widget: 1})])
        wait_failed_attempt(pod)
    pod.wait_scheduled()

    assert claim.devices() | pod.claim().devices() == driver.devices()


@pytest.mark.kube_scheduler
@pytest.mark.serial
@pytest.mark.nodes(2)
@pytest.mark.statements(
    "unused-claim-in-the-way-is-deallocated", "claim-not-in-the-way-stays-allocated", "pod-goes-where-its-devices-are"
)
def test_claims_that_were_left_on_the_wrong_node_are_allocated_anew(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler
) -> None:
    """Each claim that only this pod or nobody uses moves to the pod's node, and those that are in reach stay."""
    here, there = cluster.nodes[:2]
    driver = drivers.offer(4, [here, there])
    network = driver.pools.publish(["disk"], Pool("network")).device("disk")
    names = ("anywhere", "unused", "own", "near", "also-unused")
    anywhere, unused, own, near, also_unused = claims = [ns.create_claim(driver.device_class, name=n) for n in names]
    anywhere.leave_allocated(network, node=None)
    near.leave_allocated(driver.device(3, there), node=there)
    for number, claim in enumerate((unused, own, also_unused)):
        claim.leave_allocated(driver.device(number, here), node=here)
    missing = own.entry._replace(name="missing", target="missing")
    pod = ns.create_parked_pod("user", [*claims, missing], only_on=there)
    own.reserve(reservation(pod))
    scheduler.wait_caught_up()

    ns.create_claim(name="missing")

    assert pod.wait_scheduled() == there
    assert {device.pool for claim in (unused, own, also_unused) for device in claim.devices()} == {there}
    for claim in (anywhere, near):
        allocated = [bool(each.results) for each in claim.revisions()]
        assert allocated == sorted(allocated), f"[claim-not-in-the-way-stays-allocated] {claim} was deallocated"


@pytest.mark.nodes(2)
@pytest.mark.statements("scheduler-never-deallocates-a-claim-in-use", "claim-not-in-the-way-stays-allocated")
def test_pod_that_fits_nowhere_leaves_other_allocations_alone(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler, words: Wording
) -> None:
    """A pod keeps waiting for claims that others use out of its reach, and its unused claim in reach stays too."""
    here, there = cluster.nodes[:2]
    driver = drivers.offer(3, [here, there])
    near, *far = claims = [ns.create_claim(driver.device_class, name=f"claim-{number}") for number in range(4)]
    near.leave_allocated(driver.device(0, there), node=there)
    missing = near.entry._replace(name="missing", target="missing")
    pod = ns.create_parked_pod("user", [*claims, missing], only_on=there)
    own = reservation(pod)
    for number, (claim, consumers) in enumerate(zip(far, ([THING], [own, THING], [THING, own]), strict=True)):
        claim.leave_allocated(driver.device(number, here), node=here)
        cluster.api.patch(f"{claim.path}/status", {"status": {"reservedFor": consumers}})
    before = [claim.status() for claim in claims]
    scheduler.wait_caught_up()

    ns.create_claim(name="missing")

    pod.wait_unschedulable(words.claim_is_elsewhere)
    assert [claim.status() for claim in claims] == before


@pytest.mark.statements("scheduler-state-is-in-the-claims")
def test_devices_of_a_claim_that_vanishes_are_free(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """Every device of an allocation that the scheduler did not write is taken, until the claim is deleted with it."""
    driver = drivers.offer(3)
    claim = ns.create_claim(driver.request(count=3))
    claim.leave_allocated(*driver.devices(), node=driver.node)
    scheduler.refuses(driver.device_class)

    claim.delete()
    claim.wait_gone()
    scheduler.wait_caught_up()

    assert scheduler.allocates(driver.request(count=3)).devices() == driver.devices()
