"""What the controller and the scheduler take for a claim of a PodGroup, and when they let go of it (KEP-5729)."""

import uuid

import pytest

from dra_conformance.testing import (
    Cluster,
    Drivers,
    FirstAvailable,
    Namespace,
    Pod,
    PodGroup,
    Template,
    comes_true,
    throughout,
    until,
)
from dra_conformance.testing.by_hand import ByHand

pytestmark = [
    pytest.mark.workload,
    pytest.mark.versions(since="1.36"),
    pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True),
]


@pytest.fixture
def by_hand(ns: Namespace, drivers: Drivers) -> ByHand:
    return ByHand(ns, drivers.offer(0))


@pytest.mark.statements("group-claim-needs-an-exact-match", "group-claim-is-reserved-for-the-group")
@pytest.mark.parametrize("by", ["scheduler", "controller"])
def test_entry_is_the_groups_only_if_all_its_fields_match(ns: Namespace, drivers: Drivers, by: str) -> None:
    """A member's claim is reserved for the group if both name it alike, and otherwise for the member."""
    by_hand = ByHand(ns, drivers.offer(8))
    named, renamed, listed, other = (by_hand.claim(name) for name in ("named", "renamed", "listed", "other"))
    template, second = (ns.create_template(by_hand.driver.device_class, name=name) for name in ("first", "second"))
    group = ns.create_group([listed, renamed, named, template])
    group.claim(template)
    entries = {
        "same-claim": named.entry,
        "same-template": template.entry,
        "claim-by-another-name": renamed.entry.named("private"),
        "template-by-another-name": template.entry.named("private"),
        "other-claim": other.entry.named(listed.name),
        "other-template": second.entry.named(template.name),
        "template-for-a-claim": second.entry.named(named.name),
    }

    for name, entry in entries.items():
        pod = ns.create_parked_pod(name, [entry], group=group, node=by_hand.driver.node if by == "controller" else None)
        is_generated = entry.key == "resourceClaimTemplateName"
        claim = pod.claim(entry) if is_generated else next(each for each in ns.claims() if each.name == entry.target)
        if by == "controller":
            by_hand.allocate(claim)

        consumer = group if name.startswith("same") else pod
        claim.wait_reserved_for(consumer)
        assert claim.owners() == ({consumer.uid} if is_generated else set()), name


@pytest.mark.statements("group-claim-is-recorded-in-pod-status", "group-template-yields-one-claim")
def test_members_that_come_before_the_claim_all_learn_of_it(ns: Namespace, by_hand: ByHand) -> None:
    """Members that were made before the template get the group's claim into their status, and none of their own."""
    template = Template("late")
    group = ns.create_group([template])
    members = [ns.create_unscheduled_pod(name, [template], group=group) for name in ("first", "second", "third")]
    by_hand.wait_controller_caught_up()
    assert [pod.claim_statuses() for pod in members] == [{}] * 3

    ns.create_template(by_hand.driver.device_class, name=template.name)

    claim = group.claim(template)
    assert [pod.claim(template).uid for pod in members] == [claim.uid] * 3
    assert [each.uid for each in ns.claims()] == [claim.uid]


@pytest.mark.statements("group-claim-is-recorded-in-pod-status", "group-template-yields-one-claim")
def test_member_that_comes_before_its_group_waits_for_it(ns: Namespace, by_hand: ByHand) -> None:
    """A pod whose group does not exist yet gets no claim of its own, and then shares the group's."""
    template = ns.create_template(by_hand.driver.device_class)
    fields = {"schedulerName": "nobody.dra.test", "schedulingGroup": {"podGroupName": "late"}}
    member = ns.create_pod("member", [template], fields=fields)
    by_hand.wait_controller_caught_up()

    group = ns.create_group([template], "late")

    assert [member.claim(template).uid] == [group.claim(template).uid] == [each.uid for each in ns.claims()]


@pytest.mark.statements("group-claim-is-recorded-in-pod-status")
@pytest.mark.known_bug("member-keeps-a-deleted-claim")
def test_waiting_member_follows_its_group_to_a_new_claim(ns: Namespace, by_hand: ByHand) -> None:
    """If a group's generated claim is deleted, a waiting member comes to name the new one, as the group does."""
    template = ns.create_template(by_hand.driver.device_class)
    group = ns.create_group([template])
    first = group.claim(template)
    by_hand.wait_controller_caught_up()  # A member that comes after this keeps deleted-claim-is-not-replaced away.
    member = ns.create_unscheduled_pod("member", [template], group=group)
    assert member.claim(template).uid == first.uid

    first.delete()

    names = until("a new claim for the group", group.claim_statuses, lambda found: first.name not in found.values())
    follows = comes_true(lambda: member.claim_statuses() == names)
    assert follows, "the group has a new claim, but its member still names the one that was deleted"


@pytest.mark.statements(
    "group-claim-is-released-with-the-group",
    "group-and-pod-reservations-coexist",
    "group-claim-outlasts-the-members",
    "reservation-is-for-one-incarnation",
)
def test_each_reservation_for_a_group_is_judged_by_itself(ns: Namespace, by_hand: ByHand) -> None:
    """An entry for a group is dropped exactly if no group has that name and UID, whatever stands beside it."""
    first, shared, last = (by_hand.claim(name) for name in ("first", "shared", "last"))
    leaving, staying = ns.create_group([first, shared, last], "leaving"), ns.create_group([shared], "staying")
    pod = ns.create_unscheduled_pod("outsider", [shared])
    stale = [staying.reservation | {"name": name, "uid": str(uuid.uuid4())} for name in ("unknown", staying.name)]
    for claim in (first, last):
        by_hand.allocate(claim, leaving)

    by_hand.allocate(shared, stale[0], leaving, stale[1], pod, staying)
    shared.wait_reserved_for(leaving, pod, staying)
    by_hand.wait_controller_caught_up()
    assert first.reservations() == last.reservations() == [leaving.reservation]

    leaving.delete()
    for claim in (first, last):
        claim.wait_deallocated()
    shared.wait_reserved_for(pod, staying)

    pod.delete()
    shared.wait_reserved_for(staying)
    assert shared.is_allocated()


@pytest.mark.statements("group-outlasts-its-running-members", "group-claim-is-released-with-the-group")
def test_deleted_group_keeps_its_claim_until_its_members_have_gone(ns: Namespace, drivers: Drivers) -> None:
    """A group that is deleted while it has a scheduled member keeps its reservation, and goes after that member."""
    by_hand = ByHand(ns, drivers.offer(1))
    claim = by_hand.claim("shared")
    group = ns.create_group([claim])
    member = ns.create_parked_pod("member", [claim], group=group)
    member.wait_scheduled()

    group.delete(wait=False)

    claim.edit_metadata(labels={"changed": "yes"})  # So the controller looks at its reservations.
    throughout("the group's reservation", claim.reservations, equals=[group.reservation], seconds=2)
    member.delete()
    group.wait_gone()
    claim.wait_deallocated()


@pytest.mark.statements("group-claim-goes-with-the-group", "group-template-yields-one-claim")
def test_group_that_is_deleted_before_its_template_comes_leaves_no_claim(ns: Namespace, by_hand: ByHand) -> None:
    """Of two groups that wait for a template, the one that is being deleted leaves no claim behind when it goes."""
    template = Template("late")
    leaving, staying = (ns.create_group([template], name) for name in ("leaving", "staying"))
    by_hand.begin_to_delete(leaving)
    by_hand.wait_controller_caught_up()
    ns.create_template(by_hand.driver.device_class, name=template.name)
    claim = staying.claim(template)

    by_hand.let_go(leaving)
    leaving.wait_gone()

    until("only the other group's claim", lambda: [each.uid for each in ns.claims()], equals=[claim.uid])


@pytest.mark.statements("generated-claim-must-belong-to-the-pod")
@pytest.mark.parametrize(
    "is_member",
    [
        pytest.param(True, id="member"),
        pytest.param(
            False,
            id="in-no-group",
            marks=[pytest.mark.disruptive, pytest.mark.hazardous, pytest.mark.known_bug("disowned-claim-crashes")],
        ),
    ],
)
def test_claim_that_neither_pod_nor_group_owns_is_not_reserved(
    ns: Namespace, by_hand: ByHand, cluster: Cluster, is_member: bool
) -> None:
    """A generated claim that has lost its owner is not reserved for the pre-scheduled pod whose status names it."""
    template, named = ns.create_template(by_hand.driver.device_class), by_hand.claim("named")
    group = ns.create_group([]) if is_member else None
    pod = ns.create_parked_pod("bound", [named, template], node=by_hand.driver.node, group=group)
    disowned = pod.claim(template)

    disowned.edit_metadata(ownerReferences=None)
    by_hand.allocate(disowned)
    by_hand.allocate(named)

    is_at_work = comes_true(named.reserved_for)
    if not is_at_work and not is_member:  # One that has crashed would come back ever more slowly.
        with cluster.stopped("kube-controller-manager"):
            pod.delete()
    assert is_at_work, "after a generated claim had lost its owner, the controller reserved nothing more"
    by_hand.wait_controller_caught_up()
    assert disowned.reserved_for() == set()


@pytest.mark.statements("group-template-yields-one-claim", "template-yields-a-claim-for-each-pod")
@pytest.mark.parametrize("kind", ["group", "member"])
def test_entry_gets_its_claim_though_that_of_an_earlier_one_has_lost_its_owner(
    ns: Namespace, by_hand: ByHand, kind: str
) -> None:
    """A generated claim that its group or pod no longer owns does not keep their next entry from getting one."""
    early, late = ns.create_template(by_hand.driver.device_class, name="early"), Template("late")
    group = ns.create_group([early, late] if kind == "group" else [])
    owner = group if kind == "group" else ns.create_unscheduled_pod("member", [early, late], group=group)
    (disowned,) = until("the first claim", ns.claims)
    statuses = [{"name": early.name, "resourceClaimName": disowned.name}]
    ns.context.api.patch(f"{owner.path}/status", {"status": {"resourceClaimStatuses": statuses}})

    disowned.edit_metadata(ownerReferences=None)
    by_hand.wait_controller_caught_up()
    ns.create_template(by_hand.driver.device_class, name=late.name)

    assert owner.claim(late).owners() == {owner.uid}


@pytest.mark.disruptive
@pytest.mark.gates(DRAPrioritizedList=True)
@pytest.mark.turns_off("DRAPrioritizedList")
@pytest.mark.statements("template-with-alternatives-needs-their-gate")
def test_template_with_alternatives_yields_claims_only_while_their_gate_is_on(
    ns: Namespace, drivers: Drivers, cluster: Cluster
) -> None:
    """Without DRAPrioritizedList, the controller serves pods and groups only from templates with no alternatives."""
    driver = drivers.offer(0)
    plain = ns.create_template(driver.device_class, name="plain")
    choice = ns.create_template(driver.request(), FirstAvailable("later", [driver.request()]), name="choice")

    def owners_of(template: Template) -> list[Pod | PodGroup]:
        return [ns.create_unscheduled_pod(template.name, [template]), ns.create_group([template], template.name)]

    with cluster.gate_off("DRAPrioritizedList", ["kube-controller-manager"]):
        waiting = owners_of(choice)
        served = {owner.claim(plain).uid for owner in owners_of(plain)}
        throughout("no other claim", lambda: {claim.uid for claim in ns.claims()}, equals=served, seconds=1)

    for owner in waiting:
        assert owner.claim(choice).owners() == {owner.uid}


@pytest.mark.statements("group-claim-is-reserved-for-the-group", "group-claim-waits-for-the-first-pod")
def test_member_is_not_held_up_by_claims_of_its_group_that_it_does_not_use(ns: Namespace, drivers: Drivers) -> None:
    """A member waits for its device and then gets it, though other entries of its group have no claim."""
    driver = drivers.offer(0)
    absent, claim = (ns.create_claim(driver.device_class, name=name) for name in ("absent", "used"))
    absent.delete()
    group = ns.create_group([absent, Template("never-created"), claim])
    member = ns.create_parked_pod("member", [claim], group=group)
    until("the scheduler to have tried the member", lambda: member.condition("PodScheduled"))
    assert not claim.is_allocated()

    driver.pools.publish(["late"])

    member.wait_scheduled()
    assert claim.reserved_for() == {group.uid}
