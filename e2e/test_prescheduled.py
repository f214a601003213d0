"""Pods created with `spec.nodeName`. Only the claim controller and the kubelet act on them."""

import pytest

from dra_conformance.testing import PREPARE, Cluster, Driver, Drivers, Namespace, Template, Usable
from dra_conformance.testing.by_hand import ByHand, reservation

pytestmark = pytest.mark.prescheduled

HOSTNAME = "kubernetes.io/hostname"

# On 1.29 a driver's controller allocates for such a pod. test_classic.py has that rule.
scheduler_allocates = pytest.mark.versions(since="1.30", of="control plane")


@scheduler_allocates
@pytest.mark.statements(
    "controller-does-not-allocate",
    "prescheduled-pod-starts-once-its-claims-are-ready",
    "kubelet-refuses-unreserved-pod",
)
def test_unallocated_claim_keeps_the_pod_from_starting(ns: Namespace, driver: Driver) -> None:
    """Nothing allocates a pre-scheduled pod's claim, so the kubelet refuses the pod, says why, and calls no driver."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.create_pod("bound", [claim], node=driver.node)

    pod.wait_refused(claim)

    assert pod.started_containers() == []
    assert not claim.is_allocated()
    assert driver.history(claim) == []

    claim.allocate(driver.device())
    pod.wait_running(hurry=True)


@scheduler_allocates
@pytest.mark.statements("generated-claim-is-owned-by-its-pod", "prescheduled-pod-starts-once-its-claims-are-ready")
def test_template_still_yields_its_claim(ns: Namespace, driver: Driver) -> None:
    """A pre-scheduled pod gets a claim from its template, owns it, and must wait until it is allocated."""
    template = ns.create_template(driver.device_class)
    pod = ns.create_pod("bound", [template], node=driver.node)

    claim = pod.claim(template)
    pod.wait_refused(claim, hurry=True)

    assert claim.owners() == {pod.uid}
    assert not claim.is_allocated()

    claim.allocate(driver.device())
    pod.wait_running(hurry=True)

    assert pod.devices() == {driver.device()}


@pytest.mark.statements("controller-reserves-for-a-prescheduled-pod")
def test_allocated_claim_is_reserved_by_the_controller(ns: Namespace, driver: Driver) -> None:
    """The controller reserves an allocated claim for a pre-scheduled pod, which then runs with its device."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(2))
    assert claim.reserved_for() == set()

    pod = ns.create_pod("bound", [claim], node=driver.node)

    claim.wait_reserved_for(pod)
    pod.wait_running(hurry=True)
    assert pod.devices() == {driver.device(2)}
    assert driver.history(claim).methods() == [PREPARE]


@scheduler_allocates
@pytest.mark.statements(
    "controller-reserves-for-a-prescheduled-pod", "prescheduled-pod-starts-once-its-claims-are-ready"
)
def test_stuck_pod_recovers_once_its_claim_is_allocated(ns: Namespace, driver: Driver) -> None:
    """A pre-scheduled pod runs once the scheduler has allocated its claim for another pod."""
    claim = ns.create_claim(driver.device_class)
    stuck = ns.create_pod("stuck", [claim], node=driver.node)
    stuck.wait_refused(claim)

    scheduled = ns.run_pod("scheduled", [claim])

    claim.wait_reserved_for(stuck, scheduled)
    stuck.wait_running(hurry=True)
    assert stuck.devices() == scheduled.devices() == claim.devices()


@scheduler_allocates
@pytest.mark.statements(
    "generated-claim-goes-with-its-pod", "named-claim-outlives-its-pods", "controller-does-not-allocate"
)
def test_deleting_a_stuck_pod_leaves_nothing_behind(ns: Namespace, driver: Driver) -> None:
    """Deleting a refused pre-scheduled pod removes its generated claim, leaves its named one, and calls no driver."""
    named, template = ns.create_claim(driver.device_class), ns.create_template(driver.device_class)
    pod = ns.create_pod("stuck", [named, template], node=driver.node)
    generated = pod.claim(template)
    pod.wait_refused(named, hurry=True)

    pod.delete()

    generated.wait_gone()
    assert (named.is_allocated(), named.reserved_for()) == (False, set())
    assert named.get()["metadata"].get("finalizers", []) == []
    assert driver.history(named) == driver.history(generated) == []


@scheduler_allocates
@pytest.mark.statements(
    "controller-reserves-for-a-prescheduled-pod", "prescheduled-pod-starts-once-its-claims-are-ready"
)
def test_one_ready_claim_of_two_is_not_enough(ns: Namespace, driver: Driver) -> None:
    """A pre-scheduled pod with two claims is refused, and neither is prepared, until both are allocated."""
    ready = ns.create_claim(driver.device_class, name="ready")
    pending = ns.create_claim(driver.device_class, name="pending")
    ready.allocate(driver.device(0))
    pod = ns.create_pod("bound", [ready, pending], node=driver.node)

    ready.wait_reserved_for(pod)
    pod.wait_refused(pending, hurry=True)

    assert pod.started_containers() == []
    assert driver.prepared() == set()

    pending.allocate(driver.device(1))
    pod.wait_running(hurry=True)

    assert pod.devices() == {driver.device(0), driver.device(1)}


@pytest.mark.statements("controller-reserves-for-a-prescheduled-pod", "pod-entry-without-a-claim-is-ignored")
@pytest.mark.versions(since="1.36", of="control plane")  # Earlier ones look no further than an unneeded entry.
@pytest.mark.versions(since="1.34", of="kubelet")  # Such an entry crashes an older one when PodResources lists it.
def test_each_claim_is_reserved_as_soon_as_it_is_allocated(ns: Namespace, drivers: Drivers) -> None:
    """Whatever entries come before it, an allocated claim is reserved once for each of its pre-scheduled pods alone."""
    by_hand = ByHand(ns, drivers.offer(0))
    unneeded = Template("unneeded")
    first, second, third, fourth = (by_hand.claim(name) for name in ("first", "second", "third", "fourth"))
    entries: list[Usable] = [unneeded, first, second, third, fourth]
    ns.create_unscheduled_pod("unscheduled", entries[1:])
    pods = [ns.create_parked_pod(name, entries, node=by_hand.driver.node) for name in ("one", "two")]
    for pod in pods:
        pod.declare_no_claim(unneeded)

    for claim in (second, fourth, first, third):
        by_hand.wait_controller_caught_up()
        by_hand.allocate(claim)
        claim.wait_reserved_for(*pods)

    for claim in (first, second, third, fourth):
        assert sorted(claim.reservations(), key=lambda entry: entry["name"]) == [reservation(pod) for pod in pods]


@pytest.mark.statements("controller-reserves-for-a-prescheduled-pod")
@pytest.mark.versions(since="1.34", of="control plane")  # See controller-ignores-claims.
def test_claims_are_reserved_when_the_last_thing_falls_into_place(ns: Namespace, drivers: Drivers) -> None:
    """A pod's claims are reserved once another scheduler has bound it, and once its missing claim is there."""
    by_hand = ByHand(ns, drivers.offer(0))
    ready = by_hand.allocate(by_hand.claim("ready"))
    bound_later = ns.create_unscheduled_pod("bound-later", [ready])
    by_hand.wait_controller_caught_up()
    assert ready.reserved_for() == set()

    by_hand.bind(bound_later)
    ready.wait_reserved_for(bound_later)

    missing = ready.entry._replace(name="late", target="late")
    waiting = ns.create_parked_pod("waiting", [missing, ready], node=by_hand.driver.node)
    by_hand.wait_controller_caught_up()
    by_hand.allocate(by_hand.claim("late")).wait_reserved_for(waiting)
    ready.wait_reserved_for(bound_later, waiting)


@pytest.mark.statements("generated-claim-must-belong-to-the-pod")
@pytest.mark.parametrize(
    "groups",
    [
        pytest.param(None, id="before-groups", marks=pytest.mark.versions(since="1.34", until="1.35")),
        pytest.param(None, id="without-groups", marks=pytest.mark.gates(DRAWorkloadResourceClaims=False)),
    ],
)
def test_claim_that_the_pod_no_longer_owns_is_not_reserved(ns: Namespace, drivers: Drivers, groups: None) -> None:
    """A generated claim that has lost its owner is not reserved for the pre-scheduled pod whose status names it."""
    by_hand = ByHand(ns, drivers.offer(0))
    named, template = by_hand.claim("named"), ns.create_template(by_hand.driver.device_class)
    pod = ns.create_parked_pod("bound", [named, template], node=by_hand.driver.node)
    disowned = pod.claim(template)

    disowned.edit_metadata(ownerReferences=None)
    by_hand.allocate(disowned)
    by_hand.allocate(named).wait_reserved_for(pod)

    by_hand.wait_controller_caught_up()
    assert disowned.reserved_for() == set()


@pytest.mark.nodes(2)
@pytest.mark.statements("node-selector-pins-a-pod-with-claims")
@scheduler_allocates
def test_node_selector_gets_a_pod_the_devices_of_that_node(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """A pod that selects one node in place of naming it is scheduled there, with a device of that node."""
    driver = drivers.start(nodes=cluster.nodes[:2])

    for number, node in enumerate(driver.nodes):
        claim = ns.create_claim(driver.device_class, name=f"claim-{number}")
        label = cluster.api.get(f"/api/v1/nodes/{node}")["metadata"]["labels"][HOSTNAME]
        pod = ns.create_pod(f"pinned-{number}", [claim], fields={"nodeSelector": {HOSTNAME: label}})

        assert pod.wait_scheduled() == node
        assert {device.pool for device in claim.devices()} == {node}
