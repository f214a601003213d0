"""Several pods on one claim.

The controller reserves an allocated claim for any pod that is bound to a node, so these tests fill the claim's list of
reservations to keep a pod out.
"""

import uuid
from itertools import dropwhile

import pytest

from dra_conformance.testing import PREPARE, UNPREPARE, Container, Driver, Json, Namespace, Revision, comes_true, until

pytestmark = pytest.mark.reservation


@pytest.mark.statements("kubelet-refuses-unreserved-pod", "controller-reserves-for-a-prescheduled-pod")
def test_prepared_claim_does_not_admit_an_unreserved_pod(ns: Namespace, driver: Driver) -> None:
    """The kubelet checks the reservation for each pod, even if the claim is already prepared."""
    claim = ns.create_claim(driver.device_class)
    first = ns.run_pod("first", [claim])

    with claim.reservations_full():
        second = ns.create_pod("second", [claim], node=first.node)
        second.wait_refused(claim)

        assert claim.reserved_for() == {first.uid}
        assert second.started_containers() == []

    second.wait_running(hurry=True)

    assert claim.reserved_for() == {first.uid, second.uid}
    assert second.devices() == first.devices() == claim.devices()
    assert driver.history(claim).methods() == [PREPARE]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)], ids=["oldest-first", "newest-first"])
@pytest.mark.statements(
    "named-claim-is-shared-by-its-pods",
    "reservation-of-a-removed-pod-is-dropped",
    "kubelet-unprepares-after-last-pod",
    "kubelet-prepares-for-first-pod",
)
def test_unprepare_comes_after_the_last_pod(ns: Namespace, driver: Driver, order: tuple[int, ...]) -> None:
    """A shared claim is prepared once, and stays prepared until the last of its pods has gone."""
    claim = ns.create_claim(driver.device_class)
    pods = [ns.run_pod(f"pod-{number}", [claim]) for number in range(3)]
    *earlier, last = (pods[number] for number in order)
    assert [pod.devices() for pod in pods] == [claim.devices()] * 3

    for pod in earlier:
        pod.delete()

    claim.wait_reserved_for(last)
    assert driver.history(claim).methods() == [PREPARE]

    last.delete()

    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]


@pytest.mark.parametrize(
    "kind",
    [
        # Later controllers remove a predecessor's entry at once, and the kubelet might never see it.
        pytest.param({"resource": "pods"}, id="predecessor", marks=pytest.mark.versions(until="1.34")),
        pytest.param({"apiGroup": "dra.test", "resource": "pods"}, id="other-api-group"),
    ],
)
@pytest.mark.statements("reservation-is-for-one-incarnation")
def test_reservation_is_by_uid_and_not_by_name(ns: Namespace, driver: Driver, kind: Json) -> None:
    """An entry with a pod's name but another UID does not admit the pod."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())
    namesake = kind | {"name": "pod", "uid": str(uuid.uuid4())}

    with claim.reservations_full(including=namesake):
        pod = ns.create_pod("pod", [claim], node=driver.node)
        pod.wait_refused(claim)

        assert claim.reservations() == [namesake]
        assert pod.started_containers() == []

    pod.wait_running(hurry=True)

    assert claim.reserved_for() == {pod.uid}


def after_both(revisions: list[Revision]) -> list[list[str]]:
    """The consumers of a claim, from the time when it first had two."""
    return list(dropwhile(lambda names: len(names) < 2, (each.consumers for each in revisions)))


@pytest.mark.parametrize(("status", "phase"), [(0, "Succeeded"), (1, "Failed")], ids=["succeeded", "failed"])
@pytest.mark.known_bug("finished-pod-reserved-again")
@pytest.mark.statements("reservation-of-a-finished-pod-is-dropped", "reservation-of-a-live-pod-is-kept")
def test_finished_pod_is_released(ns: Namespace, driver: Driver, status: int, phase: str) -> None:
    """A pod that has finished loses its reservation while it still exists. The claim stays for the pod that runs."""
    claim = ns.create_claim(driver.device_class)
    ns.run_pod("running", [claim])

    finished = ns.create_pod("finished", [claim], [Container("main", [claim], exits=status)])
    finished.wait_finished(phase)

    assert finished.devices() == claim.devices()
    until("the pod to be released", lambda: after_both(claim.revisions()), lambda states: ["running"] in states)
    ns.run_pod("later", only_on=driver.node)  # The controller has this long to go back on it.
    assert driver.history(claim).methods() == [PREPARE]
    states = after_both(claim.revisions())
    assert all("running" in consumers for consumers in states)
    later = states[states.index(["running"]) :]
    assert ["running", "finished"] not in later, "the finished pod was released, and then reserved again"


@pytest.mark.statements("reservation-of-a-live-pod-is-kept", "unused-claim-is-deallocated")
def test_pod_keeps_its_reservation_until_it_has_stopped(ns: Namespace, driver: Driver) -> None:
    """A pod that is being deleted, but whose container still runs, keeps its claim reserved and prepared."""
    claim = ns.create_claim(driver.device_class)
    lingering, prompt = (
        ns.run_pod("lingering", [claim], [Container("main", [claim], lingers=True)]),
        ns.run_pod("prompt", [claim]),
    )

    lingering.delete(wait=False)
    prompt.delete()
    until("the controller to release the pod that has gone", claim.reserved_for, lambda uids: prompt.uid not in uids)

    assert claim.reserved_for() == {lingering.uid}, "a pod lost its reservation while it still ran"
    assert driver.in_use() == {claim.uid}

    lingering.let_end()
    claim.wait_deallocated()


@pytest.mark.statements("reservation-of-a-live-pod-is-kept", "reservation-of-a-removed-pod-is-dropped")
def test_releasing_one_pod_never_touches_the_others(ns: Namespace, driver: Driver) -> None:
    """When one of three pods goes, the other two stay in the claim's reservations at every moment."""
    claim = ns.create_claim(driver.device_class)
    pods = [ns.create_parked_pod(name, [claim]) for name in "abc"]
    claim.wait_reserved_for(*pods)
    since = len(claim.revisions()) - 1

    pods[1].delete()
    claim.wait_reserved_for(pods[0], pods[2])

    assert [each.consumers for each in claim.revisions()[since:] if not {"a", "c"} <= set(each.consumers)] == []


@pytest.mark.known_bug("other-consumer-pins-pods")
@pytest.mark.statements(
    "reservation-of-another-kind-is-kept", "reservation-of-a-removed-pod-is-dropped", "reserved-claim-stays-allocated"
)
def test_reservation_of_another_consumer_outlasts_a_pod(ns: Namespace, driver: Driver) -> None:
    """When a claim's pod goes, its reservation does too, but one for something that is no pod stays."""
    claim, control = (ns.create_claim(driver.device_class, name=name) for name in ("claim", "control"))
    pods = [ns.create_parked_pod(each.name, [each]) for each in (claim, control)]
    for pod in pods:
        pod.wait_scheduled()
    claim.reserve({"apiGroup": "dra.test", "resource": "things", "name": "thing", "uid": "thing"})

    for pod in pods:
        pod.delete()
    control.wait_reserved_for()

    released = comes_true(lambda: pods[0].uid not in claim.reserved_for(), deadline=5)
    assert "thing" in claim.reserved_for(), "the other consumer lost its reservation"
    assert released, "the controller releases other pods, but not one beside a consumer that is no pod"
    assert claim.is_allocated()


@pytest.mark.statements("reservation-is-for-one-incarnation")
def test_reservation_of_a_predecessor_is_dropped(ns: Namespace, driver: Driver) -> None:
    """An entry with a living pod's name but another UID is removed, at the latest when another pod is released."""
    claim = ns.create_claim(driver.device_class)
    staying, leaving = (ns.create_parked_pod(name, [claim]) for name in ("staying", "leaving"))
    claim.wait_reserved_for(staying, leaving)

    claim.reserve({"resource": "pods", "name": staying.name, "uid": str(uuid.uuid4())})
    leaving.delete()

    claim.wait_reserved_for(staying)


@pytest.mark.known_bug("finished-pod-allocated-again", provoked=False)
@pytest.mark.statements("named-claim-outlives-its-pods", "generated-claim-goes-when-its-pod-ends")
def test_claim_that_a_pod_merely_owns_outlasts_its_end(ns: Namespace, driver: Driver, other_driver: Driver) -> None:
    """A user's claim with a pod among its owners is not deleted when that pod finishes, as a generated one is."""
    owned, template = ns.create_claim(driver.device_class), ns.create_template(other_driver.device_class)
    with driver.holding(PREPARE):
        pod = ns.create_pod("brief", [owned, template], [Container("main", [owned], exits=0)])
        generated = pod.claim(template)
        owned.edit_metadata(ownerReferences=[{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}])

    owned.wait_deallocated()
    generated.wait_gone()

    assert "deletionTimestamp" not in owned.get()["metadata"]


@pytest.mark.known_bug("finished-pod-allocated-again", provoked=False)
@pytest.mark.statements(
    "unused-claim-is-deallocated", "generated-claim-goes-when-its-pod-ends", "kubelet-unprepares-finished-pod"
)
def test_last_pod_to_finish_frees_its_claims(ns: Namespace, driver: Driver, other_driver: Driver) -> None:
    """When its only pod finishes, a named claim is unprepared and deallocated, and a generated one is deleted."""
    named, template = ns.create_claim(driver.device_class), ns.create_template(other_driver.device_class)

    with driver.holding(PREPARE):  # Or the generated claim might be gone before the test has seen it.
        pod = ns.create_pod("brief", [named, template], [Container("main", [named, template], exits=0)])
        generated = pod.claim(template)
    pod.wait_finished()

    assert len(pod.devices()) == 2
    driver.wait_unprepared(named)
    named.wait_deallocated()
    generated.wait_gone()


@pytest.mark.known_bug("bystander-unprepares")
@pytest.mark.statements("kubelet-unprepares-after-last-pod")
def test_deleting_a_refused_pod_leaves_the_claim_prepared(ns: Namespace, driver: Driver) -> None:
    """A pod that was never let in causes no unprepare when it goes."""
    claim = ns.create_claim(driver.device_class)
    first = ns.run_pod("first", [claim])

    with claim.reservations_full():
        refused = ns.create_pod("refused", [claim], node=first.node)
        refused.wait_refused(claim)
        refused.delete()

    assert UNPREPARE not in driver.history(claim).methods(), "the claim was unprepared for a pod that never used it"
