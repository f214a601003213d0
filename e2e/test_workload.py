"""Claims that the pods of a PodGroup share (KEP-5729)."""

from functools import partial

import pytest

from dra_conformance.testing import (
    PREPARE,
    UNPREPARE,
    Cluster,
    Container,
    Deadline,
    Driver,
    Drivers,
    Namespace,
    PodGroup,
    PodResources,
    Scheduler,
    Template,
    Trip,
    Wording,
    throughout,
    until,
)

pytestmark = [
    pytest.mark.workload,
    pytest.mark.versions(since="1.36"),
    pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True),
]

NOT_GENERATED = "FailedResourceClaimCreation"
GATE = "DRAWorkloadResourceClaims"
MOST_RESERVATIONS = 256


@pytest.fixture
def template(ns: Namespace, driver: Driver) -> Template:
    return ns.create_template(driver.device_class)


@pytest.fixture
def group(ns: Namespace, template: Template) -> PodGroup:
    """A group with the basic policy that shares the template."""
    return ns.create_group([template])


@pytest.mark.statements(
    "group-claim-is-reserved-for-the-group", "group-claim-waits-for-the-first-pod", "group-reservation-admits-members"
)
def test_named_claim_is_reserved_for_the_group_and_reaches_every_member(
    ns: Namespace, driver: Driver, scheduler: Scheduler
) -> None:
    """A PodGroup's named claim is allocated with the first member, and is reserved for the group and for no pod."""
    claim = ns.create_claim(driver.device_class)
    group = ns.create_group([claim])
    scheduler.wait_caught_up()
    assert not claim.is_allocated()

    members = [ns.run_pod(name, [claim], group=group) for name in ("first", "second")]

    assert claim.reservations() == [group.reservation]
    assert [pod.devices() for pod in members] == [claim.devices()] * 2
    assert driver.history(claim).methods() == [PREPARE]


@pytest.mark.statements(
    "group-template-yields-one-claim",
    "group-claim-is-owned-by-the-group",
    "group-claim-is-recorded-in-pod-status",
    "group-claim-waits-for-the-first-pod",
)
def test_template_yields_one_claim_for_the_whole_group(
    ns: Namespace, template: Template, group: PodGroup, scheduler: Scheduler
) -> None:
    """The group owns the claim, which is in its status and its members', and is allocated with the first of them."""
    claim = group.claim(template)
    scheduler.wait_caught_up()
    assert (claim.owners(), claim.is_allocated()) == ({group.uid}, False)

    members = [ns.run_pod(name, [template], group=group) for name in ("first", "second")]

    assert [each.uid for each in ns.claims()] == [claim.uid]
    assert [pod.claim(template).uid for pod in members] == [claim.uid] * 2
    assert claim.reservations() == [group.reservation]
    assert [pod.devices() for pod in members] == [claim.devices()] * 2


@pytest.mark.statements("generated-claim-has-the-templates-metadata", "group-claim-is-made-without-pods")
def test_groups_claim_has_the_templates_labels_and_annotations(ns: Namespace, drivers: Drivers) -> None:
    """What a template gives for the metadata of its claims is copied into a PodGroup's claim, as into a pod's."""
    given = {"labels": {"dra.test/team": "blue"}, "annotations": {"dra.test/note": "kept"}}
    template = ns.create_template(
        drivers.offer(0).device_class, labels=given["labels"], annotations=given["annotations"]
    )

    metadata = ns.create_group([template]).claim(template).get()["metadata"]

    for field, entries in given.items():
        assert entries.items() <= metadata.get(field, {}).items(), f"the group's claim lacks the template's {field}"


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.statements("group-claim-serves-more-than-256-pods")
def test_group_may_have_more_members_than_reservations_could_list(
    ns: Namespace, driver: Driver, template: Template, group: PodGroup
) -> None:
    """More pods than `reservedFor` has room for are all scheduled on the group's one claim."""
    count = MOST_RESERVATIONS + 4

    with driver.failing(PREPARE):  # Scheduled is enough, and so many containers would swamp a small machine.
        for number in range(count):
            ns.create_pod(f"member-{number}", [template], [Container("main", [template], millicores=0)], group=group)
        until(
            f"{count} scheduled members",
            lambda: sum("nodeName" in pod["spec"] for pod in ns.pods()),
            lambda scheduled: scheduled == count,
            deadline=Deadline.MANY_PODS,
        )

        assert [claim.reservations() for claim in ns.claims()] == [[group.reservation]]

        ns.delete_pods()


@pytest.mark.statements("group-claim-needs-an-exact-match")
def test_entry_that_differs_from_the_groups_gets_a_claim_of_its_own(
    ns: Namespace, driver: Driver, template: Template
) -> None:
    """A member that names the group's template under another name gets a claim that it owns and is reserved for."""
    # The shared claim is a named one: of a pod's two generated claims, the controller may drop one from its status.
    shared = ns.create_claim(driver.device_class)
    renamed = template.entry.named("private")
    group = ns.create_group([shared, template])

    pod = ns.run_pod("member", [shared, renamed], group=group)
    private = pod.claim(renamed)

    assert (private.owners(), private.reserved_for()) == ({pod.uid}, {pod.uid})
    assert shared.reservations() == [group.reservation]
    assert pod.devices() == shared.devices() | private.devices()
    assert len(pod.devices()) == 2


@pytest.mark.statements("group-reservation-admits-members", "group-and-pod-reservations-coexist")
def test_groups_reservation_does_not_admit_an_outsider(ns: Namespace, driver: Driver) -> None:
    """With no room for more reservations, a new member runs but a pod outside the group is refused."""
    claim = ns.create_claim(driver.device_class)
    group = ns.create_group([claim])
    first = ns.run_pod("first", [claim], group=group)

    with claim.reservations_full():
        outsider = ns.create_pod("outsider", [claim], node=first.node)
        outsider.wait_refused(claim)
        member = ns.create_pod("member", [claim], node=first.node, group=group)
        member.wait_running()

        assert member.devices() == claim.devices()
        assert outsider.started_containers() == []

    outsider.wait_running(hurry=True)

    assert claim.reserved_for() == {group.uid, outsider.uid}


@pytest.mark.statements("group-claim-is-reserved-for-the-group", "controller-reserves-for-a-prescheduled-pod")
def test_prescheduled_member_has_the_claim_reserved_for_its_group(ns: Namespace, driver: Driver) -> None:
    """For a member created with `spec.nodeName`, the controller reserves an allocated claim for the group."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(1))
    group = ns.create_group([claim])

    pod = ns.create_pod("bound", [claim], node=driver.node, group=group)
    pod.wait_running(hurry=True)

    assert claim.reservations() == [group.reservation]
    assert pod.devices() == {driver.device(1)}


@pytest.mark.parametrize(
    "min_count",
    [
        pytest.param(3, id="1.36", marks=[pytest.mark.versions(until="1.36"), pytest.mark.gates(GangScheduling=True)]),
        pytest.param(3, id="later", marks=pytest.mark.versions(since="1.37")),
    ],
)
@pytest.mark.statements("group-claim-waits-for-the-first-pod", "group-claim-is-reserved-for-the-group")
def test_gang_binds_nothing_below_its_minimum(
    ns: Namespace, driver: Driver, scheduler: Scheduler, template: Template, min_count: int
) -> None:
    """No member is bound and nothing is allocated until there are `minCount` members. Then all run on one claim."""
    gang = ns.create_group([template], min_count=min_count)
    claim = gang.claim(template)
    # Given a choice, 1.36 may bind a member to a node that lacks the device: see gang-member-strays.
    create_member = partial(ns.create_pod, claims=[template], only_on=driver.node, group=gang)
    members = [create_member(f"member-{number}") for number in range(min_count - 1)]
    assert [pod.claim(template).uid for pod in members] == [claim.uid] * len(members)
    scheduler.wait_caught_up()

    throughout(
        "no member bound and nothing allocated",
        lambda: [pod.is_scheduled() for pod in members] + [claim.is_allocated()],
        lambda states: not any(states),
        seconds=3,
    )

    members.append(create_member("last"))
    for pod in members:
        pod.wait_running()

    assert [pod.devices() for pod in members] == [claim.devices()] * min_count
    assert claim.reservations() == [gang.reservation]


@pytest.mark.nodes(2)
@pytest.mark.known_bug("gang-member-strays")
@pytest.mark.parametrize(
    "min_count",
    [
        pytest.param(4, id="1.36", marks=[pytest.mark.versions(until="1.36"), pytest.mark.gates(GangScheduling=True)]),
        pytest.param(4, id="later", marks=pytest.mark.versions(since="1.37")),
    ],
)
@pytest.mark.statements("pod-goes-where-its-devices-are")
def test_gang_goes_where_its_shared_device_is(
    ns: Namespace, driver: Driver, template: Template, min_count: int
) -> None:
    """Every member of a gang is bound to the node of the gang's device, though all would rather be on another."""
    gang = ns.create_group([template], min_count=min_count)
    gang.claim(template)
    affinity = ns.pod_body("member", [])["spec"]["affinity"]
    elsewhere = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [driver.node]}]}
    affinity["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = [
        {"weight": 100, "preference": elsewhere}
    ]
    create_member = partial(ns.create_pod, group=gang, fields={"affinity": affinity})
    # The device is chosen for the first member. It has more claims to write, so the others are bound before it.
    ballast = [ns.create_claim(name=f"empty-{number}") for number in range(8)]

    members = [create_member("first", [*ballast, template])]
    members += [create_member(f"later-{number}", [template]) for number in range(min_count - 1)]

    nodes = {pod.wait_scheduled() for pod in members}
    assert nodes == {driver.node}, "a member of the gang was bound to a node that lacks its device"


@pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True)
@pytest.mark.statements("group-claim-is-recorded-in-pod-status")
def test_podresources_gives_each_member_the_groups_claim(
    ns: Namespace, template: Template, group: PodGroup, podresources: PodResources
) -> None:
    """List and Get name the group's claim and its device for every member."""
    members = [ns.run_pod(name, [template], group=group) for name in ("first", "second")]
    claim = group.claim(template)

    for pod in members:
        entry = podresources.listed(pod)

        assert entry.containers["main"].claims == [claim.name]
        assert entry.containers["main"].devices() == sorted(claim.devices()) == sorted(pod.devices())
        assert podresources.get(pod) == entry


@pytest.mark.statements(
    "group-claim-outlasts-the-members", "group-claim-is-released-with-the-group", "group-claim-goes-with-the-group"
)
def test_claims_outlive_the_members_and_are_released_with_the_group(
    ns: Namespace, driver: Driver, template: Template
) -> None:
    """With no pods left, claims are unprepared but stay allocated. Deleting the group frees or deletes them."""
    named = ns.create_claim(driver.device_class)
    group = ns.create_group([named, template])
    first = ns.run_pod("first", [named, template], group=group)
    generated = group.claim(template)
    devices = first.devices()
    ordinary = ns.create_claim(driver.device_class, name="ordinary")
    outsider = ns.run_pod("outsider", [ordinary])

    first.delete()
    outsider.delete()
    ordinary.wait_deallocated()  # So the controller has seen the member go, too.

    assert driver.prepared() == set()
    assert named.reservations() == generated.reservations() == [group.reservation]
    assert named.devices() | generated.devices() == devices

    group.delete()

    named.wait_deallocated()
    generated.wait_gone()


@pytest.mark.versions(since="1.37")
@pytest.mark.nodes(2)
@pytest.mark.statements("unscheduled-group-gives-up-its-claim")
def test_claim_is_released_when_the_group_cannot_be_scheduled(
    ns: Namespace, drivers: Drivers, cluster: Cluster
) -> None:
    """If no member is placed and a new one cannot run where the claim is allocated, it is allocated anew."""
    here, there = cluster.nodes[:2]
    driver = drivers.start(devices=1, nodes=[here, there])
    template = ns.create_template(driver.device_class)
    group = ns.create_group([template])
    ns.run_pod("first", [template], only_on=here, group=group).delete()
    assert group.claim(template).devices() == {driver.device(0, here)}

    second = ns.run_pod("second", [template], only_on=there, group=group)

    assert second.devices() == group.claim(template).devices() == {driver.device(0, there)}


@pytest.mark.disruptive
@pytest.mark.turns_off(GATE)
@pytest.mark.statements("group-reservation-stays-with-the-gate-off")
def test_named_claim_stays_the_groups_while_the_gate_goes_off_and_on(
    ns: Namespace, driver: Driver, cluster: Cluster
) -> None:
    """While DRAWorkloadResourceClaims is off, members run on and the group keeps its claim. Then a new one joins."""
    claim = ns.create_claim(driver.device_class)
    group = ns.create_group([claim])
    staying, leaving = (ns.run_pod(name, [claim], group=group) for name in ("staying", "leaving"))
    containers = staying.running_containers()
    devices = claim.devices()

    with cluster.gate_off(GATE):
        leaving.delete()

        assert (staying.running_containers(), staying.devices_now()) == (containers, devices)
        assert group.reservation in claim.reservations()

    late = ns.run_pod("late", [claim], group=group)

    assert late.devices() == claim.devices() == devices
    assert claim.reserved_for() - {staying.uid} == {group.uid}
    assert staying.running_containers() == containers
    assert UNPREPARE not in driver.history(claim).methods()


@pytest.mark.disruptive
@pytest.mark.turns_off(GATE)
@pytest.mark.known_bug("running-member-gets-a-second-claim")
@pytest.mark.statements("group-template-yields-nothing-with-the-gate-off")
def test_controller_manager_without_the_gate_leaves_a_running_member_its_claim(
    ns: Namespace, driver: Driver, template: Template, cluster: Cluster
) -> None:
    """A member that runs on its group's generated claim gets no other when the controller manager loses the gate."""
    named = ns.create_claim(driver.device_class)  # To reserve this for the pod, the controller takes the pod up again.
    group = ns.create_group([named, template])
    member = ns.run_pod("member", [named, template], group=group)
    shared = group.claim(template)

    # The kubelet unprepares the claims that the status names. Any other waits for its sweep, once a minute.
    group.allow_slow_exit(member)

    with cluster.gate_off(GATE, ["kube-controller-manager"]):
        ns.create_parked_pod("outsider", [template]).claim(template)  # So the controller is at work.
        throughout(
            "no claim of its own for the running member",
            lambda: [claim.name for claim in ns.claims() if member.uid in claim.owners()],
            equals=[],
            seconds=3,
        )
    assert member.claim(template).uid == shared.uid


@pytest.mark.disruptive
@pytest.mark.turns_off(GATE)
@pytest.mark.versions(since="1.37", of="control plane")  # See running-member-gets-a-second-claim.
@pytest.mark.statements("group-reservation-stays-with-the-gate-off")
def test_generated_claim_is_unchanged_while_the_gate_goes_off_and_on(
    ns: Namespace, template: Template, group: PodGroup, cluster: Cluster
) -> None:
    """While DRAWorkloadResourceClaims is off, a group's generated claim is unchanged. Then a new member shares it."""
    staying, leaving = (ns.run_pod(name, [template], group=group) for name in ("staying", "leaving"))
    claim = group.claim(template)
    containers = staying.running_containers()
    status = claim.status()

    with cluster.gate_off(GATE):
        assert [each.name for each in ns.claims()] == [claim.name]

        leaving.delete()

        assert (staying.running_containers(), staying.devices_now()) == (containers, claim.devices())
        assert claim.status() == status

    late = ns.run_pod("late", [template], group=group)

    assert late.devices() == claim.devices()
    assert [each.uid for each in ns.claims()] == [claim.uid]
    assert (claim.status(), staying.running_containers()) == (status, containers)


@pytest.mark.disruptive
@pytest.mark.turns_off(GATE)
@pytest.mark.statements("kubelet-without-groups-keeps-running-members", "kubelet-without-groups-refuses-new-members")
def test_kubelet_without_the_gate_keeps_members_and_refuses_new_ones(
    ns: Namespace, driver: Driver, cluster: Cluster
) -> None:
    """A kubelet restarted with the gate off leaves members running, but takes the group's reservation for nobody's."""
    claim = ns.create_claim(driver.device_class)
    group = ns.create_group([claim])
    old = ns.run_pod("old", [claim], group=group)
    containers = old.running_containers()

    with cluster.gate_off(GATE, ["kubelet"]):
        new = ns.create_pod("new", [claim], group=group)
        new.wait_refused(claim)

        assert new.started_containers() == []
        assert (old.running_containers(), old.devices_now()) == (containers, claim.devices())

    new.wait_running(hurry=True)

    assert new.devices() == claim.devices()
    assert UNPREPARE not in driver.history(claim).methods()


@pytest.mark.disruptive
@pytest.mark.turns_off(GATE)
@pytest.mark.known_bug("running-member-gets-a-second-claim")
@pytest.mark.statements("group-template-yields-nothing-with-the-gate-off")
def test_controller_manager_without_the_gate_generates_no_claim(
    ns: Namespace, template: Template, cluster: Cluster, words: Wording
) -> None:
    """A controller manager without DRAWorkloadResourceClaims makes no claim for a group, and says why."""
    with cluster.gate_off(GATE, ["kube-controller-manager"]):
        group = ns.create_group([template])
        pod = ns.create_pod("member", [template], group=group)
        until("the controller to make a claim, or to say why not", lambda: ns.claims() or pod.events(NOT_GENERATED))

        assert not any(pod.uid in claim.owners() for claim in ns.claims()), "a member got a claim of its own"
        pod.wait_event(NOT_GENERATED, words.group_claims_disabled)
        assert (ns.claims(), pod.is_scheduled()) == ([], False)

    pod.wait_running()

    assert pod.devices() == group.claim(template).devices()


@pytest.mark.trip
@pytest.mark.statements("group-template-yields-one-claim", "group-claim-is-reserved-for-the-group")
def test_group_keeps_its_one_claim_through_upgrade_and_rollback(
    ns: Namespace, template: Template, group: PodGroup, trip: Trip
) -> None:
    """After each step a member is added and one is deleted, and all use the one claim, reserved for the group alone."""
    first, latest = (ns.run_pod(name, [template], group=group) for name in ("first", "second"))
    claim = group.claim(template)
    containers = first.running_containers()
    devices = claim.devices()

    for step in trip:
        added = ns.run_pod(f"added-{step.number}", [template], group=group)
        latest.delete()
        latest = added

        assert [each.uid for each in ns.claims()] == [claim.uid], step
        assert (claim.reservations(), claim.devices()) == ([group.reservation], devices), step
        assert added.devices() == first.devices_now() == devices, step
        assert first.running_containers() == containers, step
