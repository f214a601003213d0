"""The same rules for a claim that is generated for a pod, and for one that is generated for a PodGroup."""

from collections.abc import Callable, Sequence
from functools import partial

import pytest

from dra_conformance.testing import (
    Cluster,
    DeviceClass,
    Drivers,
    FirstAvailable,
    Json,
    Namespace,
    Pod,
    PodGroup,
    Template,
    Usable,
    throughout,
    until,
)
from dra_conformance.testing.by_hand import ByHand
from dra_conformance.testing.refusals import REFUSED, Write, refusing

pytestmark = pytest.mark.holders

ENTRY = "resource.kubernetes.io/pod-claim-name"
NOT_GENERATED = "FailedResourceClaimCreation"

Owner = Pod | PodGroup
Create = Callable[[str, Sequence[Usable]], Owner]

since_36 = pytest.mark.versions(since="1.36", of="control plane")


def for_each_owner(of_a_pod: Sequence[str], of_a_group: Sequence[str]) -> pytest.MarkDecorator:
    """Run the test with a pod and with a PodGroup, each under its own statements."""
    has_groups = pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True)
    cases = [
        pytest.param("Pod", id="pod", marks=pytest.mark.statements(*of_a_pod)),
        pytest.param("PodGroup", id="group", marks=[has_groups, pytest.mark.statements(*of_a_group)]),
    ]
    return pytest.mark.parametrize("kind", cases)


gets_a_claim = for_each_owner(["template-yields-a-claim-for-each-pod"], ["group-template-yields-one-claim"])


@pytest.fixture
def create(ns: Namespace, kind: str) -> Create:
    """Creates an owner of that kind, which nothing schedules."""
    return ns.create_unscheduled_pod if kind == "Pod" else lambda name, claims: ns.create_group(claims, name)


@pytest.fixture
def device_class(drivers: Drivers) -> DeviceClass:
    return drivers.offer(0).device_class


def reference(cluster: Cluster, owner: Owner) -> Json:
    body = cluster.api.get(owner.path)
    return {"apiVersion": body["apiVersion"], "kind": body["kind"], "name": owner.name, "uid": owner.uid}


def failures(ns: Namespace, owner: Owner) -> list[str]:
    selector = f"involvedObject.uid={owner.uid},reason={NOT_GENERATED}"
    return [each["message"] for each in ns.context.api.items(ns.context.path("Event"), fieldSelector=selector)]


@pytest.mark.statements("generated-claim-has-the-templates-spec", "generated-claim-has-the-templates-metadata")
@for_each_owner(
    [
        "template-yields-a-claim-for-each-pod",
        "generated-claim-names-its-entry",
        "generated-claim-is-owned-by-its-pod",
        "generated-claim-name-has-pod-and-entry",
        "generated-claim-is-recorded-in-pod-status",
    ],
    [
        "group-template-yields-one-claim",
        "group-claim-is-made-without-pods",
        "group-claim-is-owned-by-the-group",
        "group-claim-name-has-group-and-entry",
        "group-claim-is-recorded-in-group-status",
    ],
)
def test_claim_is_a_copy_of_its_template(ns: Namespace, drivers: Drivers, cluster: Cluster, create: Create) -> None:
    """Each owner gets one claim, with the template's spec and metadata, and a name made of its own and the entry's."""
    driver = drivers.offer(0)
    requests = [driver.request("first", 2), driver.request("second", selectors=["true"])]
    marks = {"labels": {"dra.test/team": "blue"}, "annotations": {"dra.test/note": "kept"}}
    full = ns.create_template(
        *requests,
        name="full",
        config=[driver.config({"a": 1})],
        labels=marks["labels"],
        annotations=marks["annotations"],
    )
    bare = ns.create_template(driver.device_class, name="bare")
    specs = {body["metadata"]["name"]: body["spec"] for body in ns.objects("ResourceClaimTemplate")}
    cases = [("short", "entry", full), ("twin", "other", full), ("plain", "entry", bare)]
    cases += [("o" * 30, "e" * 20, bare), ("p" * 63, "e" * 20, bare), ("q" * 20, "e" * 63, bare)]

    owners = [create(name, [template.entry.named(entry)]) for name, entry, template in cases]

    for owner, (name, entry, template) in zip(owners, cases, strict=True):
        claim = owner.claim(template.entry.named(entry))
        body, spec = claim.get(), specs[template.name]
        assert body["spec"] == spec["spec"]
        assert spec["metadata"]["labels"].items() <= body["metadata"]["labels"].items()
        assert (spec["metadata"].get("annotations", {}) | {ENTRY: entry}).items() <= body["metadata"][
            "annotations"
        ].items()
        (found,) = body["metadata"]["ownerReferences"]
        assert (reference(cluster, owner) | {"controller": True}).items() <= found.items()
        kept = None if len(name + entry) <= 50 else 10  # Names that are too long together are both cut short.
        assert claim.name.startswith(name[:kept])
        assert f"-{entry[:kept]}" in claim.name
        assert owner.claim_statuses() == {entry: claim.name}
    assert len(ns.claims()) == len(cases)


@pytest.mark.gates(DRAAdminAccess=True, DRAPrioritizedList=True)
@for_each_owner(["generated-claim-has-the-templates-spec"], ["generated-claim-has-the-templates-spec"])
def test_template_may_have_alternatives_and_admin_access(ns: Namespace, drivers: Drivers, create: Create) -> None:
    """With their gates on, requests with alternatives and with admin access are copied into the claim like others."""
    driver = drivers.offer(0)
    ns.allow_admin_access()
    choice = FirstAvailable("choice", [driver.request("two", 2), driver.request("one")])
    template = ns.create_template(choice, driver.request("admin", adminAccess=True))
    (stored,) = ns.objects("ResourceClaimTemplate")

    claim = create("owner", [template]).claim(template)

    assert claim.get()["spec"] == stored["spec"]["spec"]


@for_each_owner(["generated-claim-is-not-updated"], ["generated-claim-is-not-updated"])
def test_new_template_of_the_same_name_leaves_a_claim_alone(ns: Namespace, drivers: Drivers, create: Create) -> None:
    """When a template is replaced, its claim stays as it is, and only a later owner gets the new spec."""
    driver = drivers.offer(0)
    template = ns.create_template(driver.request(count=1))
    early = create("early", [template])
    before = early.claim(template).get()

    ns.context.api.delete(ns.context.path("ResourceClaimTemplate", template.name))
    ns.create_template(driver.request(count=2))
    marker = ns.create_template(driver.device_class, name="marker")
    create("marker", [marker]).claim(marker)  # So the controller has seen the new template.
    late = create("late", [template])

    assert late.claim(template).get()["spec"] != before["spec"]
    assert early.claim(template).get() == before


@since_36  # Earlier controllers only try again, at ever longer intervals.
@for_each_owner(["template-is-sought-in-the-pods-namespace"], ["group-claim-is-made-without-pods"])
def test_owners_that_have_long_waited_get_their_claims_with_the_template(
    ns: Namespace, device_class: DeviceClass, create: Create
) -> None:
    """However often the controller has failed to find a template, all who wait for it get a claim when it is there."""
    named = ns.create_claim(device_class)
    template = Template("overdue")
    owners = [create(name, [named, template]) for name in ("first", "second")]
    for attempt in range(20):  # Each change makes the controller try, and each failure doubles its pause.
        for owner in owners:
            owner.label(attempt=str(attempt))
    for owner in owners:
        until(
            f"an event for {owner} that names the template", partial(failures, ns, owner), lambda m: "overdue" in str(m)
        )
    throughout("no claim without a template", lambda: len(ns.claims()), equals=1, seconds=2)

    ns.create_template(device_class, name=template.name)

    assert len({owner.claim(template).uid for owner in owners}) == 2


@since_36  # Earlier controllers look no further than such an entry.
@for_each_owner(
    ["pod-entry-without-a-claim-is-ignored", "template-yields-a-claim-for-each-pod"],
    ["group-entry-without-a-claim-is-ignored", "group-template-yields-one-claim"],
)
def test_entry_whose_claim_is_gone_gets_another_whatever_comes_before_it(
    ns: Namespace, drivers: Drivers, cluster: Cluster, create: Create
) -> None:
    """After entries that are unneeded, missing and present, one gets a new claim when its recorded one is deleted."""
    by_hand = ByHand(ns, drivers.offer(0))
    present, recorded = by_hand.claim("present"), by_hand.claim("recorded")
    missing = present.entry._replace(name="missing", target="missing")
    unneeded, template = Template("unneeded"), Template("needed")
    owner = create("owner", [unneeded, missing, present, template])
    # The test records the first claim itself, since one of the controller's meets deleted-claim-is-not-replaced.
    recorded.edit_metadata(ownerReferences=[reference(cluster, owner) | {"controller": True}])
    by_hand.wait_controller_caught_up()
    statuses = [{"name": unneeded.name}, {"name": template.name, "resourceClaimName": recorded.name}]
    cluster.api.patch(f"{owner.path}/status", {"status": {"resourceClaimStatuses": statuses}})
    by_hand.wait_controller_caught_up()
    for each in (unneeded, template):
        ns.create_template(by_hand.driver.device_class, name=each.name)
    throughout("no new claim", lambda: len(ns.claims()), equals=2, seconds=2)

    recorded.delete()

    until("a new claim", owner.claim_statuses, lambda names: names.get(template.name) != recorded.name)
    new = owner.claim(template)
    assert owner.claim_statuses() == {unneeded.name: None, template.name: new.name}
    assert {claim.name for claim in ns.claims()} == {present.name, new.name}


@for_each_owner(["generated-claim-must-belong-to-the-pod"], ["group-template-yields-one-claim"])
def test_claim_that_only_resembles_a_generated_one_is_not_taken_for_it(
    ns: Namespace, drivers: Drivers, cluster: Cluster, create: Create
) -> None:
    """An entry gets a new claim, though others have the right owner or the right annotation, but not both."""
    by_hand = ByHand(ns, drivers.offer(0))
    template = Template("late")
    owner, stranger = create("owner", [template]), create("stranger", [])
    own, foreign = reference(cluster, owner), reference(cluster, stranger)
    decoys = {
        "not-annotated": ({}, own | {"controller": True}),
        "other-entry": ({ENTRY: "other"}, own | {"controller": True}),
        "not-controlled": ({ENTRY: template.name}, own),
        "other-owner": ({ENTRY: template.name}, foreign | {"controller": True}),
    }
    for name, (annotations, owned_by) in decoys.items():
        by_hand.claim(name).edit_metadata(annotations=annotations, ownerReferences=[owned_by])
    by_hand.wait_controller_caught_up()

    ns.create_template(by_hand.driver.device_class, name=template.name)

    assert owner.claim(template).name not in decoys


@gets_a_claim
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
def test_claim_is_generated_after_that_was_refused(ns: Namespace, device_class: DeviceClass, create: Create) -> None:
    """While claims cannot be created, the owner gets an event that says why. Then it gets one claim, unaided."""
    template = ns.create_template(device_class)

    with refusing(ns, Write("CREATE", "resourceclaims")):
        owner = create("owner", [template])
        until("an event with the refusal", partial(failures, ns, owner), lambda found: REFUSED in str(found))
        assert owner.claim_statuses() == {}

    assert [owner.claim(template).uid] == [claim.uid for claim in ns.claims()]


@for_each_owner(
    ["template-yields-a-claim-for-each-pod", "generated-claim-is-recorded-in-pod-status"],
    ["group-template-yields-one-claim", "group-claim-is-recorded-in-group-status"],
)
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
def test_claims_that_could_not_be_recorded_are_not_generated_twice(
    ns: Namespace, device_class: DeviceClass, create: Create, kind: str
) -> None:
    """While an owner's status cannot be written, each of its entries gets one claim. These are recorded afterwards."""
    template = ns.create_template(device_class)
    entries = [template.entry.named(name) for name in ("first", "second", "third")]

    def by_entry() -> list[tuple[str, str]]:
        return sorted(
            (each["metadata"]["annotations"][ENTRY], each["metadata"]["name"]) for each in ns.objects("ResourceClaim")
        )

    with refusing(ns, Write("UPDATE", f"{kind.lower()}s/status")):
        owner = create("owner", entries)
        made = until("a claim for each entry", by_entry, lambda found: len(found) >= len(entries))
        assert [entry for entry, _ in made] == [entry.name for entry in entries]

    until("the claims to be recorded", owner.claim_statuses, equals=dict(made))
    assert by_entry() == made
