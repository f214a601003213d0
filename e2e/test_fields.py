"""Every field of every kind: through each version, with its default, under an update, and apart from the status."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

import pytest

from dra_conformance.kube.builders.objects import path_of
from dra_conformance.testing import Json, Namespace, Objects
from dra_conformance.testing.sweeps.breaches import Breaches, Refused, answer_to
from dra_conformance.testing.sweeps.edits import TIED, edits
from dra_conformance.testing.sweeps.paths import Path, value_at, with_value, without
from dra_conformance.testing.sweeps.schema import Place
from dra_conformance.testing.sweeps.spelling import spelt
from dra_conformance.testing.sweeps.sweep import Sweep

pytestmark = [pytest.mark.api, pytest.mark.versions(since="1.34")]

CLAIM, TEMPLATE, CLASS, SLICE = "ResourceClaim", "ResourceClaimTemplate", "DeviceClass", "ResourceSlice"
RULE, POOL_STATUS, POD = "DeviceTaintRule", "ResourcePoolStatusRequest", "Pod"
STATUS: Path = ("status",)

AS_WRITTEN, VIEWS = "objects-are-stored-as-written", "versions-are-views-of-one-object"
MODE, COUNT = "default-allocation-mode-is-exact-count", "default-count-is-one"
OPERATOR, TIME = "default-toleration-operator-is-equal", "default-taint-time-is-now"
MULTIPLIER, LIMIT = "default-allocation-multiplier-is-one", "default-pool-status-limit-is-100"
IDENTITY, GENERATION = "slice-driver-pool-and-node-are-immutable", "object-generation-counts-spec-changes"
METADATA, MANAGES = "metadata-of-dra-objects-is-mutable", "applier-manages-the-part-that-it-writes"
STATUS_IGNORED, ONLY_STATUS = "status-is-ignored-on-create-and-update", "status-update-changes-only-the-status"

# The scheduler of 1.36.2 crashes if any slice or class changes while a rule exists.
has_rules = [pytest.mark.gates(DRADeviceTaints=True, DRADeviceTaintRules=True), pytest.mark.hazardous]
NEEDS = {RULE: has_rules, POOL_STATUS: [pytest.mark.gates(DRAResourcePoolStatus=True)]}
first_rules = [pytest.mark.gates(DRADeviceTaints=True), pytest.mark.versions(until="1.34")]


def row(kind: str, *values: object, states: tuple[str, ...] = ()) -> object:
    marks = [*NEEDS.get(kind, []), *([pytest.mark.statements(*states)] if states else [])]
    return pytest.param(kind, *values, id=kind, marks=marks)


def rule_of_1_34(*values: object, states: tuple[str, ...] = ()) -> object:
    """Rules had no gate of their own then, and no status."""
    marks = [*first_rules, *([pytest.mark.statements(*states)] if states else [])]
    return pytest.param(RULE, *values, id=f"{RULE}-1.34", marks=marks)


@pytest.fixture
def sweep(ns: Namespace) -> Sweep:
    return Sweep(ns)


@pytest.fixture
def breaches(sweep: Sweep) -> Breaches:
    return Breaches(sweep)


def is_present_time(time: str | None, stored: Json) -> bool:
    """Judge by the server's own clock: the object was created within this test."""
    created = datetime.fromisoformat(stored["metadata"]["creationTimestamp"])
    return time is not None and abs((datetime.fromisoformat(time) - created).total_seconds()) < 1000


def in_spec(sweep: Sweep, body: Json) -> list[Place]:
    return [place for place in sweep.places(body) if place.path[0] == "spec"]


@pytest.mark.recommended
def test_every_field_is_swept(sweep: Sweep) -> None:
    """The sweeps have a specimen for each kind and field that the cluster serves. One that they lack is untested."""
    unswept = sweep.unswept()

    assert not unswept, "no sweep reaches these, so the suite says nothing of them:\n" + "\n".join(unswept)


@pytest.mark.old_api
@pytest.mark.statements(VIEWS)
def test_each_version_serves_all_its_kinds(sweep: Sweep, breaches: Breaches) -> None:
    """Each version that is turned on serves every kind that the release has in it."""
    for kind in (CLAIM, TEMPLATE, CLASS, SLICE, RULE, POOL_STATUS):
        for version in sweep.promised_versions(kind):
            breaches.require(VIEWS, kind, version in sweep.versions(kind), f"{version} does not serve it")

    breaches.assert_none()


@pytest.mark.statements(AS_WRITTEN, VIEWS)
@pytest.mark.parametrize("kind", [*map(row, (CLAIM, TEMPLATE, CLASS, SLICE, RULE, POOL_STATUS)), rule_of_1_34()])
def test_every_field_survives_every_version(sweep: Sweep, breaches: Breaches, kind: str) -> None:
    """What is written through one version is read through each as it was, and can be written back with no change."""
    versions = sweep.versions(kind)
    for specimen in sweep.specimens(kind):
        for writer in versions:
            body = sweep.fresh(specimen.body)
            done = f"{specimen}, written through {writer}"
            spec = spelt(without(body, STATUS), writer)
            if not (stored := breaches.gives(AS_WRITTEN, done, spec, partial(sweep.create, spec))):
                continue
            if kind == POOL_STATUS:  # Only the controller gets to write its status.
                breaches.equal(VIEWS, done, spec, without(sweep.read(stored), STATUS))
                continue
            if "status" in body:
                breaches.accepted(VIEWS, done, partial(sweep.write, stored, spelt(body, writer), "status"))
            for reader in versions:
                expected = spelt(body, reader)
                read = breaches.gives(
                    VIEWS, f"{done}, read through {reader}", expected, partial(sweep.read, stored, reader)
                )
                if read and writer == versions[0]:
                    breaches.gives(VIEWS, f"{done} and {reader}", expected, partial(sweep.try_update, stored, read))

    breaches.assert_none()


@pytest.mark.statements(AS_WRITTEN)
def test_every_field_of_a_pod_is_stored(sweep: Sweep, breaches: Breaches) -> None:
    """A pod keeps its claims, those of each container, and all that its status says of claims and devices."""
    body = sweep.pod().body

    breaches.gives(AS_WRITTEN, "pod", body, lambda: sweep.read(sweep.store(body, status=True)))

    breaches.assert_none()


@pytest.mark.old_api
@pytest.mark.versions(until="1.37")
@pytest.mark.gates(DRAPrioritizedList=True)
@pytest.mark.statements("v1beta1-request-with-alternatives-has-no-need-of-its-own")
def test_v1beta1_does_not_lose_a_field_beside_alternatives(sweep: Sweep, breaches: Breaches) -> None:
    """A request with alternatives and any one field of a plain request is refused, and not stored without the field."""
    body = spelt(sweep.specimens(CLAIM)[0].body, "v1beta1")
    plain, _, choice, _ = body["spec"]["devices"]["requests"]
    assert "firstAvailable" in choice

    for field in plain.keys() - {"name"}:
        create = partial(sweep.try_create, with_value(body, ("spec", "devices", "requests", 2, field), plain[field]))
        statement = "v1beta1-request-with-alternatives-has-no-need-of-its-own"
        breaches.refuses(statement, f"alternatives beside {field}", "spec.devices.requests[2]", create)

    breaches.assert_none()


DEFAULTS: dict[str, tuple[str, object]] = {
    "ExactDeviceRequest.allocationMode": (MODE, "ExactCount"),
    "DeviceSubRequest.allocationMode": (MODE, "ExactCount"),
    "ExactDeviceRequest.count": (COUNT, 1),
    "DeviceSubRequest.count": (COUNT, 1),
    "DeviceToleration.operator": (OPERATOR, "Equal"),
    "NodeAllocatableResourceMapping.allocationMultiplier": (MULTIPLIER, "1"),
    "ResourcePoolStatusRequestSpec.limit": (LIMIT, 100),
}


def omissions(sweep: Sweep, body: Json) -> Iterator[tuple[str, str, Json, Json]]:
    """Yield a statement, what is omitted, the object that omits it in every place, and what is to be stored."""
    places = [p for p in sweep.places(body) if p.name in DEFAULTS and value_at(body, p.path) not in ("All", "Exists")]
    for statements in ([MODE], [COUNT], [COUNT, MODE], [OPERATOR], [MULTIPLIER], [LIMIT]):
        if omitted := [place for place in places if DEFAULTS[place.name][0] in statements]:
            expected = body
            for place in omitted:
                expected = with_value(expected, place.path, DEFAULTS[place.name][1])
            sent = without(body, *(place.path for place in omitted))
            yield statements[0], " and ".join(sorted({place.field for place in omitted})), sent, expected
            if statements == [MULTIPLIER]:
                keys = [(*place.path[:-1], "capacityKey") for place in omitted]
                yield MULTIPLIER, "anything in its mappings", without(sent, *keys), without(expected, *keys)


@pytest.mark.parametrize(
    "kind",
    [
        row(CLAIM, states=(MODE, COUNT, OPERATOR)),
        row(TEMPLATE, states=(MODE, COUNT, OPERATOR)),
        pytest.param(
            SLICE,
            marks=[
                pytest.mark.statements(MULTIPLIER),
                pytest.mark.gates(DRANodeAllocatableResources=True),
                pytest.mark.versions(until="1.36"),
            ],
        ),
        row(POOL_STATUS, states=(LIMIT,)),
    ],
)
def test_omitted_field_gets_its_default(sweep: Sweep, breaches: Breaches, kind: str) -> None:
    """A field with a default gets it in every place and through every version, and no other field is touched."""
    for specimen in sweep.specimens(kind):
        stored = sweep.store(specimen.body) if kind == CLAIM else None
        for statement, omitted, sent, expected in omissions(sweep, specimen.body):
            for version in sweep.versions(kind):
                done = f"{specimen} without {omitted}, through {version}"
                create = partial(sweep.try_create, spelt(sent, version))
                breaches.gives(statement, done, spelt(without(expected, STATUS), version), create)
                if stored and sent["status"] != expected["status"]:
                    allocate = partial(sweep.try_status, stored, spelt(sent, version))
                    breaches.gives(statement, done, spelt(expected, version), allocate)

    breaches.assert_none()


@pytest.mark.statements(TIME)
@pytest.mark.parametrize(
    "kind", [pytest.param(SLICE, marks=pytest.mark.gates(DRADeviceTaints=True)), row(RULE), rule_of_1_34()]
)
def test_taint_without_a_time_gets_the_present(sweep: Sweep, breaches: Breaches, kind: str) -> None:
    """Each taint that has no timeAdded gets the present time, on create and on update, through every version."""
    stored = sweep.store(sweep.specimens(kind)[0].body)
    for version in sweep.versions(kind):
        body = spelt(stored | {"metadata": {"name": f"new.{sweep.driver}"}}, version)
        times = [place for place in sweep.places(body) if place.field == "timeAdded"]
        sent = without(body, *(place.path for place in times))
        writes: dict[str, Callable[[], Json]] = {
            "created": partial(sweep.try_create, sent),
            "updated": partial(sweep.try_update, stored, sent),
        }
        for how, write in writes.items():
            done = f"{kind} is {how} through {version}"
            if answer := breaches.accepted(TIME, done, write):
                for place in times:
                    time = value_at(answer, place.path)
                    breaches.require(TIME, done, is_present_time(time, stored), f"{place} is {time}")

    breaches.assert_none()


@pytest.mark.parametrize(
    ("kind", "statement"),
    [
        row(kind, statement, states=(statement, METADATA))
        for kind, statement in {
            CLAIM: "claim-spec-is-immutable",
            TEMPLATE: "template-spec-is-immutable",
            POOL_STATUS: "pool-status-spec-is-immutable",
            POD: "pod-claims-are-immutable",
        }.items()
    ],
)
def test_no_field_of_an_immutable_spec_can_change(sweep: Sweep, breaches: Breaches, kind: str, statement: str) -> None:
    """A change to any one field of the spec is refused as a change to the spec, while the metadata can change."""
    stored = sweep.store(sweep.specimens(kind)[0].body, status=True)

    for place, edited in edits(stored, in_spec(sweep, stored)):
        breaches.refuses(statement, f"{kind} {place} is changed", "spec", partial(sweep.try_update, stored, edited))
    check_metadata_changes_alone(sweep, breaches, stored)

    breaches.assert_none()


@pytest.mark.known_bug("apply-reorders-parameters")
@pytest.mark.statements(METADATA)
def test_label_can_be_applied_whatever_the_order_of_parameters(objects: Objects) -> None:
    """Server-side apply of a label is no change to a claim's spec, whatever the order of its parameters' keys."""
    for keys in ("ab", "ba"):
        body = objects.claim(config=[objects.config(dict.fromkeys(keys, 1))])
        path = objects.create(body)
        labelled = without(body, ("spec",)) | {"metadata": body["metadata"] | {"labels": {"dra.test/new": "yes"}}}

        answer = answer_to(partial(objects.api.patch, path, labelled, "apply"))

        assert not isinstance(answer, Refused), f"a label was not applied to a claim with the keys {keys}: {answer}"
        assert answer["metadata"]["labels"]["dra.test/new"] == "yes"


def check_metadata_changes_alone(sweep: Sweep, breaches: Breaches, stored: Json) -> Json | None:
    done = f"{stored['kind']} gets a label and an annotation"
    parts = {part: stored["metadata"].get(part, {}) | {"dra.test/new": "yes"} for part in ("labels", "annotations")}
    write = partial(sweep.patch, stored, {f"metadata/{part}": value for part, value in parts.items()})
    if answer := breaches.gives(METADATA, done, stored, write):
        for part in parts:
            breaches.require(METADATA, done, "dra.test/new" in answer["metadata"].get(part, {}), f"its {part} lack it")
    return answer


@pytest.mark.statements(GENERATION, METADATA)
@pytest.mark.parametrize(
    ("kind", "statement"),
    [
        row(CLASS, "class-spec-is-mutable", states=("class-spec-is-mutable",)),
        row(SLICE, "slice-content-is-mutable", states=("slice-content-is-mutable", IDENTITY)),
        row(RULE, "taint-rule-spec-is-mutable", states=("taint-rule-spec-is-mutable",)),
        rule_of_1_34("taint-rule-spec-is-mutable", states=("taint-rule-spec-is-mutable",)),
    ],
)
def test_each_change_of_a_spec_is_a_new_generation(sweep: Sweep, breaches: Breaches, kind: str, statement: str) -> None:
    """Any field but a slice's driver, pool and node can change. That, and only that, raises the generation by one."""

    def check_generation(done: str, answer: Json | None, expected: int) -> None:
        if answer:
            found = answer["metadata"].get("generation")
            breaches.require(
                GENERATION, done, found == expected, f"its generation should be {expected}, and is {found}"
            )

    for specimen in sweep.specimens(kind):
        stored = sweep.store(specimen.body)
        first = stored["metadata"].get("generation", 0)
        breaches.require(GENERATION, f"{specimen} is created", first > 0, "it has no generation")
        for place, edited in edits(stored, in_spec(sweep, stored)):
            done = f"{specimen}: {place} is changed"
            if kind == RULE and place.field == "effect":  # Otherwise the API server may choose the time.
                edited["spec"]["taint"]["timeAdded"] = "2024-06-01T00:00:00Z"
            update = partial(sweep.try_update, stored, edited)
            if kind == SLICE and str(place) in ("spec.driver", "spec.pool.name", "spec.nodeName"):
                breaches.refuses(IDENTITY, done, str(place), update)
            elif place.name not in TIED:
                check_generation(done, breaches.gives(statement, done, edited, update), first + 1)
        if kind == SLICE:
            nodes = {"allNodes": True} if "nodeName" in stored["spec"] else {"nodeName": "no-other-node"}
            moved = {"spec": {key: stored["spec"][key] for key in ("driver", "pool")} | nodes}
            move = partial(sweep.try_update, stored, stored | moved)
            breaches.refuses(IDENTITY, f"{specimen} gets {nodes}", "spec.nodeName", move)
        check_generation(f"{specimen} gets a label", check_metadata_changes_alone(sweep, breaches, stored), first)

    breaches.assert_none()


@pytest.mark.versions(since="1.36")
@pytest.mark.statements("taint-rule-time-follows-its-effect")
@pytest.mark.parametrize("kind", [row(RULE)])
def test_time_of_a_rule_is_renewed_with_its_effect_only(sweep: Sweep, breaches: Breaches, kind: str) -> None:
    """A new effect with the old time gets the present time. A new time stays, and so does the old with a new key."""
    statement = "taint-rule-time-follows-its-effect"
    stored = sweep.store(sweep.specimens(kind)[0].body)
    taint = stored["spec"]["taint"]

    for version in sweep.versions(kind):
        for effect in {"None", "NoSchedule", "NoExecute"}:
            for more in ({}, {"key": "other", "value": "other"}, {"timeAdded": "2024-06-01T00:00:00Z"}):
                sent = taint | {"effect": effect} | more
                done = f"the taint {taint} becomes {sent} through {version}"
                update = partial(sweep.try_update, stored, spelt(with_value(stored, ("spec", "taint"), sent), version))
                if answer := breaches.accepted(statement, done, update):
                    time = answer["spec"]["taint"].get("timeAdded")
                    renewed = effect != taint["effect"] and "timeAdded" not in more
                    is_right = is_present_time(time, stored) if renewed else time == sent["timeAdded"]
                    breaches.require(statement, done, is_right, f"its time is {time}")

    breaches.assert_none()


@pytest.mark.parametrize(
    ("kind", "statement", "part"),
    [
        row(
            CLAIM, "claim-allocation-is-not-modified", "status.allocation", states=("claim-allocation-is-not-modified",)
        ),
        row(POOL_STATUS, "pool-status-is-written-once", "status", states=("pool-status-is-written-once",)),
    ],
)
def test_no_field_of_a_result_can_change(
    sweep: Sweep, breaches: Breaches, kind: str, statement: str, part: str
) -> None:
    """A claim's allocation and a pool's report can be written again as they are. Only the allocation can be removed."""
    stored = sweep.store(sweep.specimens(kind)[0].body, status=True)

    for place, edited in edits(stored, [place for place in sweep.places(stored) if str(place).startswith(part)]):
        breaches.refuses(statement, f"{place} is changed", part, partial(sweep.try_status, stored, edited))
    breaches.gives(statement, f"{part} is written again", stored, partial(sweep.try_status, stored, stored))
    cleared = without(stored, STATUS)
    if kind == CLAIM:
        breaches.gives(statement, f"{part} is removed", cleared, partial(sweep.try_status, stored, cleared))
    else:
        breaches.refuses(statement, f"{part} is removed", part, partial(sweep.try_status, stored, cleared))

    breaches.assert_none()


@pytest.mark.gates(DRAResourceClaimDeviceStatus=True)
@pytest.mark.statements("device-status-ends-with-the-allocation")
def test_every_report_goes_with_the_allocation(sweep: Sweep, breaches: Breaches) -> None:
    """A writer that removes the allocation and leaves the status of the devices loses each entry of that too."""
    stored = sweep.store(sweep.specimens(CLAIM)[0].body, status=True)
    unaware = stored | {"status": {"devices": stored["status"]["devices"]}}

    deallocate = partial(sweep.try_status, stored, unaware)
    breaches.gives(
        "device-status-ends-with-the-allocation", "claim is deallocated", without(stored, STATUS), deallocate
    )

    breaches.assert_none()


@pytest.mark.statements(STATUS_IGNORED, ONLY_STATUS, MANAGES)
@pytest.mark.parametrize("kind", [row(CLAIM), row(RULE), row(POOL_STATUS)])
def test_spec_and_status_are_written_apart(sweep: Sweep, breaches: Breaches, kind: str) -> None:
    """Through every version, the main endpoint ignores the status, and that of the status ignores all else."""
    body = sweep.specimens(kind)[0].body
    stored = sweep.store(body, status=True)
    _, edited = next(edits(stored, in_spec(sweep, stored)))
    metadata = {f"metadata/{part}": {"dra.test/new": "yes"} for part in ("labels", "annotations")}

    for version in sweep.versions(kind):
        done = f"{kind}, through {version},"
        new, old = spelt(body, version), spelt(stored, version)
        create = partial(sweep.try_create, new)
        breaches.gives(STATUS_IGNORED, f"{done} is created with a status", without(new, STATUS), create)
        clear = partial(sweep.patch, old, {"status": None}, dryRun="All")
        breaches.gives(STATUS_IGNORED, f"{done} is updated without its status", old, clear)

        breaches.gives(
            ONLY_STATUS, f"{done} has its status read", old, partial(sweep.api.get, f"{path_of(old)}/status")
        )
        parts = metadata | {"spec": spelt(edited, version)["spec"]}
        write = partial(sweep.patch, old, parts, status=True, dryRun="All")
        if answer := breaches.gives(ONLY_STATUS, f"{done} gets a spec through its status", old, write):
            for part in ("labels", "annotations", "generation"):
                found = answer["metadata"].get(part)
                same = found == stored["metadata"].get(part)
                breaches.require(ONLY_STATUS, f"{done} gets metadata through its status", same, f"{part}: {found}")

        for part in ("spec", "status"):
            apply = partial(sweep.try_apply, stored, without(old, ("status", "devices")), status=part == "status")
            if answer := breaches.accepted(MANAGES, f"{done} has its {part} applied", apply):
                entries = [each for each in answer["metadata"]["managedFields"] if each["manager"] == "applier"]
                managed = [field.removeprefix("f:") for each in entries for field in each["fieldsV1"]]
                breaches.require(MANAGES, f"{done} has its {part} applied", managed == [part], f"it manages {managed}")

    breaches.assert_none()
