"""When the controller releases a claim, and what it leaves alone. No scheduler and no kubelet takes part."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from dra_conformance.testing import Claim, Deadline, Drivers, Namespace, Pod, until
from dra_conformance.testing.by_hand import FINALIZER, ByHand, reservation
from dra_conformance.testing.refusals import Write, refusing

pytestmark = [
    pytest.mark.reservation,
    pytest.mark.versions(since="1.34", of="control plane"),  # See controller-ignores-claims.
]

BEFORE, AFTER = "dra.test/before", "dra.test/after"
"""These are another controller's finalizers, on either side of Kubernetes' own."""


@pytest.fixture
def by_hand(ns: Namespace, drivers: Drivers) -> ByHand:
    return ByHand(ns, drivers.offer(0))


def state_of(ns: Namespace, claim: Claim) -> str:
    body = ns.context.api.find(claim.path)
    if not body:
        return "gone"
    status = body.get("status", {})
    consumers = [f"for {entry['name']}" for entry in status.get("reservedFor", [])]
    allocated = "allocated" if "allocation" in status else "free"
    return " ".join([allocated, *consumers, *body["metadata"].get("finalizers", [])])


def wait_states(ns: Namespace, wanted: dict[Claim, str], deadline: float = Deadline.REACTION) -> None:
    def wrong() -> dict[str, str]:
        found = {claim: state_of(ns, claim) for claim in wanted}
        return {
            claim.name: f"{state}, and not {wanted[claim]}" for claim, state in found.items() if state != wanted[claim]
        }

    until("each claim to come to its state", wrong, equals={}, deadline=deadline)


def ending(name: str, statement: str, end: Callable[[ByHand, Pod], object]) -> object:
    return pytest.param(end, id=name, marks=pytest.mark.statements(statement))


@pytest.mark.statements(
    "unused-claim-is-deallocated",
    "claim-finalizer-goes-with-the-allocation",
    "claim-keeps-finalizers-of-others",
    "reservation-of-a-live-pod-is-kept",
    "reserved-claim-stays-allocated",
    "named-claim-outlives-its-pods",
)
@pytest.mark.parametrize(
    "end",
    [
        ending("removed", "reservation-of-a-removed-pod-is-dropped", lambda _, pod: pod.delete()),
        ending("succeeded", "generated-claim-goes-when-its-pod-ends", ByHand.finish),
        ending(
            "failed", "reservation-of-a-finished-pod-is-dropped", lambda by_hand, pod: by_hand.finish(pod, "Failed")
        ),
        ending("never-starts", "reservation-of-a-pod-that-never-starts-is-dropped", ByHand.begin_to_delete),
    ],
)
def test_pod_that_is_done_gives_up_each_of_its_claims(
    ns: Namespace, by_hand: ByHand, end: Callable[[ByHand, Pod], object]
) -> None:
    """A pod that is done leaves all its claims. Each is freed unless another pod has it, and a generated one goes."""
    template = ns.create_template(by_hand.driver.device_class)
    first, shared, wrapped, last = (by_hand.claim(name) for name in ("first", "shared", "wrapped", "last"))
    pod = ns.create_unscheduled_pod("done", [first, shared, template, wrapped, last])
    before, after = (ns.create_unscheduled_pod(name, [shared]) for name in ("before", "after"))
    generated = pod.claim(template)
    for claim in (first, generated, last):
        by_hand.allocate(claim, pod)
    by_hand.allocate(shared, before, pod, after)
    by_hand.allocate(wrapped, pod, finalizers=[BEFORE, FINALIZER, AFTER])
    by_hand.wait_controller_caught_up()
    assert [claim.reserved_for() for claim in (first, generated, wrapped, last)] == [{pod.uid}] * 4

    end(by_hand, pod)

    wanted = {first: "free", last: "free", generated: "gone", wrapped: f"free {BEFORE} {AFTER}"}
    # With more time, the collector of pods would mark one that never starts as failed.
    wait_states(ns, wanted | {shared: f"allocated for before for after {FINALIZER}"}, Deadline.GLANCE)


@pytest.mark.statements(
    "reservation-of-a-removed-pod-is-dropped",
    "reservation-is-for-one-incarnation",
    "reservation-of-another-kind-is-kept",
    "reserved-claim-stays-allocated",
    "unused-claim-is-deallocated",
)
@pytest.mark.versions(since="1.36", of="control plane")  # See other-consumer-pins-pods.
def test_each_reservation_is_judged_by_itself(ns: Namespace, by_hand: ByHand) -> None:
    """In any place in the list, an entry is dropped exactly if it is for a pod, and no pod has that name and UID."""
    living = ns.create_unscheduled_pod("living", [])

    def entry(name: str, resource: str = "pods", group: str = "") -> dict[str, str]:
        return {"apiGroup": group, "resource": resource, "name": name, "uid": str(uuid.uuid4())}

    kept = [reservation(living), entry("foreign", group="dra.test"), entry("core", "services")]
    kept += [entry("foreign-group", "podgroups", "dra.test"), entry("workload", "workloads", "scheduling.k8s.io")]
    stale = [entry("unknown"), entry(living.name)]
    lists = [[each] for each in stale] + [[stale[0], each, stale[1]] for each in kept] + [[*kept, *stale]]

    wanted = {}
    for number, entries in enumerate(lists):
        left = [f"for {each['name']}" for each in entries if each in kept]
        claim = by_hand.allocate(by_hand.claim(f"claim-{number}"), *entries)
        wanted[claim] = " ".join(["allocated", *left, FINALIZER]) if left else "free"

    wait_states(ns, wanted)


@pytest.mark.statements(
    "deleted-claim-is-deallocated-and-goes", "reserved-claim-stays-allocated", "claim-keeps-finalizers-of-others"
)
def test_deleted_claim_is_freed_once_nothing_reserves_it(ns: Namespace, by_hand: ByHand) -> None:
    """A deleted claim loses its allocation and Kubernetes' finalizer when it has no consumer, and keeps others."""
    unused, wrapped, unallocated, used = (by_hand.claim(name) for name in ("unused", "wrapped", "unallocated", "used"))
    pod = ns.create_unscheduled_pod("user", [used])
    by_hand.allocate(used, pod)
    by_hand.allocate(unused)
    by_hand.allocate(wrapped, finalizers=[BEFORE, FINALIZER, AFTER])
    unallocated.edit_metadata(finalizers=[FINALIZER])

    for claim in (used, unused, wrapped, unallocated):
        claim.delete()

    wait_states(ns, {unused: "gone", unallocated: "gone", wrapped: f"free {BEFORE} {AFTER}"})
    assert state_of(ns, used) == f"allocated for user {FINALIZER}"
    pod.delete()
    used.wait_gone()


@pytest.mark.statements("generated-claim-goes-when-its-pod-ends", "generated-claim-can-be-named-by-another-pod")
def test_generated_claim_stays_for_another_pod_that_names_it(ns: Namespace, drivers: Drivers) -> None:
    """A second pod can be scheduled with a generated claim. That outlasts its owner, until both are done."""
    by_hand = ByHand(ns, drivers.offer(1))
    template = ns.create_template(by_hand.driver.device_class)
    owner = ns.create_unscheduled_pod("owner", [template])
    claim = owner.claim(template)
    guest = ns.create_parked_pod("guest", [claim])
    guest.wait_scheduled()
    claim.reserve(reservation(owner))

    by_hand.finish(owner)

    claim.wait_reserved_for(guest)
    by_hand.wait_controller_caught_up()
    assert "deletionTimestamp" not in claim.get()["metadata"]
    guest.delete()
    claim.wait_gone()


@dataclass(frozen=True)
class Step:
    """Something that the controller must do. `begin` takes a name, brings it about, and returns the claim concerned."""

    begin: Callable[[ByHand, str], Claim]
    state: str


def reserve(by_hand: ByHand, name: str) -> Claim:
    claim = by_hand.allocate(by_hand.claim(name))
    by_hand.namespace.create_parked_pod(name, [claim], node=by_hand.driver.node)
    return claim


def release(by_hand: ByHand, name: str) -> Claim:
    claim = by_hand.claim(name)
    pod = by_hand.namespace.create_unscheduled_pod(name, [claim])
    by_hand.allocate(claim, pod)
    pod.delete()
    return claim


def delete(by_hand: ByHand, name: str) -> Claim:
    claim = by_hand.allocate(by_hand.claim(name), finalizers=[FINALIZER, AFTER])
    claim.delete()
    return claim


def finish(by_hand: ByHand, name: str) -> Claim:
    template = by_hand.namespace.create_template(by_hand.driver.device_class, name=name)
    pod = by_hand.namespace.create_unscheduled_pod(name, [template])
    claim = pod.claim(template)
    by_hand.finish(pod)
    return claim


def refused(name: str, statement: str, write: Write, step: Step) -> object:
    return pytest.param(write, step, id=name, marks=pytest.mark.statements(statement))


MEANT = "oldObject.metadata.name.startsWith('refused')"
STATUS, CLAIM = Write("UPDATE", "resourceclaims/status", MEANT), Write("UPDATE", "resourceclaims", MEANT)
DELETION = Write("DELETE", "resourceclaims", MEANT)
RESERVED = f"allocated for {{name}} {FINALIZER}"


@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.parametrize(
    ("write", "step"),
    [
        refused("reserve", "controller-reserves-for-a-prescheduled-pod", STATUS, Step(reserve, RESERVED)),
        refused("release", "unused-claim-is-deallocated", STATUS, Step(release, "free")),
        refused("deallocate", "deleted-claim-is-deallocated-and-goes", STATUS, Step(delete, f"free {AFTER}")),
        refused("unprotect", "deleted-claim-is-deallocated-and-goes", CLAIM, Step(delete, f"free {AFTER}")),
        refused("delete", "generated-claim-goes-when-its-pod-ends", DELETION, Step(finish, "gone")),
    ],
)
def test_controller_goes_on_after_a_write_was_refused(ns: Namespace, by_hand: ByHand, write: Write, step: Step) -> None:
    """A claim for which one write was refused for a while ends as its twin does, unaided."""
    with refusing(ns, write):
        claim = step.begin(by_hand, "refused")
        twin = step.begin(by_hand, "twin")
        wait_states(ns, {twin: step.state.format(name="twin")})
        assert state_of(ns, claim) != step.state.format(name="refused"), "the step was taken without that write"

    wait_states(ns, {claim: step.state.format(name="refused")})


@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.statements("unused-claim-is-deallocated", "deleted-claim-is-deallocated-and-goes")
def test_claim_that_was_freed_but_not_unprotected_can_be_deleted(ns: Namespace, by_hand: ByHand) -> None:
    """A claim is freed though its finalizer cannot be removed just then, and it goes when it is deleted later."""
    with refusing(ns, CLAIM):
        claim = release(by_hand, "refused")
        wait_states(ns, {claim: f"free {FINALIZER}"})
        by_hand.wait_controller_caught_up()

    claim.delete()

    claim.wait_gone()
