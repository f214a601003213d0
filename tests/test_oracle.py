from collections import Counter
from random import Random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dra_conformance.checks.oracle import search
from dra_conformance.checks.oracle.claims import ResourceClaim
from dra_conformance.checks.oracle.inventory import Inventory
from dra_conformance.checks.oracle.search import assignment, passed_over
from dra_conformance.checks.oracle.validity import omissions, violations
from dra_conformance.explore.allocation.generator import allocation_cases
from samples import alpha_spec

CLASSES = {"c": {"selectors": [{"cel": {"expression": 'device.driver == "d"'}}]}}
ON_N = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]}
TAINTED = {"taints": [{"key": "k", "value": "v", "effect": "NoSchedule"}]}
DRAWS = {"consumesCounters": [{"counterSet": "s", "counters": {"units": {"value": "2"}}}]}
ALL, ADMIN = {"allocationMode": "All"}, {"adminAccess": True}


def pool(*devices, name="p", generation=1, slices=1, **more):
    return {
        "driver": "d",
        "pool": {"name": name, "generation": generation, "resourceSliceCount": slices},
        "nodeName": "n",
        "devices": [{"name": "abc"[number], **fields} for number, fields in enumerate(devices)],
        "sharedCounters": [{"name": "s", "counters": {"units": {"value": "3"}}}],
    } | more


def world(*devices):
    return Inventory.of([pool(*devices)], CLASSES)


def numa(value):
    return {"attributes": {"numa": {{int: "int", str: "string", list: "ints"}[type(value)]: value}}}


def shareable(**policy):
    return {"allowMultipleAllocations": True, "capacity": {"slots": {"value": "4", "requestPolicy": policy}}}


def slots(amount, name="slots"):
    return {"capacity": {"requests": {name: amount}}}


def where(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


def claim(*requests, got=None, name="new", **more):
    """A list is alternatives. `got` has a letter for each device of request r0, or else results."""
    asked = [
        {"firstAvailable": [{"name": f"s{n}", "deviceClassName": "c", **one} for n, one in enumerate(each)]}
        if isinstance(each, list)
        else {"exactly": {"deviceClassName": "c", **each}}
        for each in requests
    ]
    spec = {"devices": {"requests": [{"name": f"r{n}", **each} for n, each in enumerate(asked)], **more}}
    results = [result(each) if isinstance(each, str) else each for each in got or []]
    return ResourceClaim(name, spec, None if got is None else {"devices": {"results": results}, "nodeSelector": ON_N})


def result(device, request="r0", taking=None, **more):
    share = {"shareID": "x", "consumedCapacity": {"slots": taking}} if taking else {}
    return {"request": request, "driver": "d", "pool": "p", "device": device, **share, **more}


def holder(device, taking=None, **asks):
    return claim(asks, got=[result(device, taking=taking)], name="old")


MATCH, DISTINCT = [{"matchAttribute": "d/numa"}], [{"distinctAttribute": "d/numa"}]
STEPS = shareable(default="1", validRange={"min": "1", "max": "3", "step": "2"})

INVALID = {
    "too-few": ("count", world({}, {}), claim({"count": 2}, got="a")),
    "none-of-all": ("count", world(), claim(ALL, got="")),
    "two-alternatives": ("count", world({}, {}), claim([{}, {}], got=[result("a", "r0/s0"), result("b", "r0/s1")])),
    "some-of-all": ("all", world({}, {}), claim(ALL, got="a")),
    "no-such-device": ("existence", world({}), claim({}, got="b")),
    "outdated": ("existence", Inventory.of([pool({}, {}), pool({}, generation=2)], CLASSES), claim({}, got="b")),
    "not-selected": ("selectors", world(numa(1)), claim(where('device.attributes["d"].numa < 1'), got="a")),
    "unequal": ("matchAttribute", world(numa(0), numa(1)), claim({"count": 2}, got="ab", constraints=MATCH)),
    "other-type": ("matchAttribute", world(numa(0), numa("0")), claim({"count": 2}, got="ab", constraints=MATCH)),
    "no-attribute": ("matchAttribute", world({}), claim({}, got="a", constraints=MATCH)),
    "equal": ("distinctAttribute", world(numa([0, 1]), numa(1)), claim({"count": 2}, got="ab", constraints=DISTINCT)),
    "tainted": ("taints", world(TAINTED), claim({"tolerations": [{"key": "k", "value": "w"}]}, got="a")),
    "tainted-for-admin": ("taints", world(TAINTED), claim(ADMIN, got="a")),
    "taken": ("exclusivity", world({}), claim({}, got="a"), holder("a")),
    "twice": ("exclusivity", world({}), claim({"count": 2} | ADMIN, got="aa")),
    "shareable-since": ("exclusivity", world(shareable()), claim({}, got=[result("a", taking="4")]), holder("a")),
    "counter": ("counters", world(DRAWS, DRAWS), claim({}, got="b"), holder("a")),
    "counter-of-a-share": ("counters", world(DRAWS | shareable(), DRAWS), claim({}, got="b"), holder("a", "1")),
    "full": ("capacity", world(shareable()), claim(slots("2"), got=[result("a", taking="2")]), holder("a", "3")),
    "too-small": ("capacity", world({"capacity": {"slots": {"value": "1"}}}), claim(slots("2"), got="a")),
    "past-policy": ("capacity", world(STEPS), claim(slots("4"), got=[result("a", taking="4")])),
    "not-rounded": ("share", world(STEPS), claim(slots("2"), got=[result("a", taking="2")])),
    "not-the-default": ("share", world(STEPS), claim({}, got=[result("a", taking="4")])),
    "elsewhere": ("nodes", Inventory.of([pool({}, nodeName="m")], CLASSES), claim({}, got="a")),
}


@pytest.mark.parametrize("case", INVALID)
def test_invalid_allocation_breaks_just_its_rule(case):
    rule, inventory, judged, *others = INVALID[case]

    assert {each.rule for each in violations(judged, others, inventory, "n")} == {rule}


CAN_BE_MET = {
    "admin-beside-a-holder": (world(DRAWS), claim(ADMIN), holder("a")),
    "beside-an-admin": (world(DRAWS, DRAWS), claim({}), holder("a", **ADMIN), holder("b", **ADMIN)),
    "admin-of-a-full-device": (world(shareable()), claim(ADMIN), holder("a", "4")),
    "second-share-draws-nothing": (world(DRAWS | shareable()), claim(slots("1")), holder("a", "1")),
    "full-name": (world(shareable()), claim(slots("1", "d/slots"))),
    "any-effect": (world(TAINTED), claim({"tolerations": [{"key": "k", "operator": "Exists"}]})),
    "taint-without-effect": (world({"taints": [{"key": "k", "effect": "None"}]}), claim({})),
    "by-backtracking": (world(numa(0), numa(1)), claim({}, where('device.attributes["d"].numa == 0'))),
    "later-alternative": (world({}), claim([{"count": 2}, ALL])),
    "lists-that-meet": (world(numa([0, 1]), numa(1)), claim({"count": 2}, constraints=MATCH)),
}
RIGHTLY_REFUSED = {
    "all-while-one-is-taken": (world({}, {}), claim(ALL), holder("a")),
    "all-of-nothing": (world(), claim(ALL)),
    "all-past-the-counter": (world(DRAWS, DRAWS), claim(ALL)),
    "two-nodes": (Inventory.of([pool({}), pool({}, name="q", nodeName="m")], CLASSES), claim({"count": 2})),
    "rounded-past-what-is-left": (world(STEPS), claim(slots("2")), holder("a", "3")),
}
LEFT_OPEN = {
    "one-shareable-device-twice": (world(shareable()), claim({"count": 2} | slots("1"))),
    "admin-and-ordinary-in-one-claim": (world({}), claim(ADMIN, {})),
    "all-but-the-tainted": (world({}, TAINTED), claim(ALL)),
    "other-cel": (world({}), claim(where("sets.contains([1], [1])"))),
    "selector-fails-on-another-device": (world({}, numa(0)), claim(where('device.attributes["d"].numa == 0'))),
    "incomplete-pool": (Inventory.of([pool({}, slices=2)], CLASSES), claim({})),
    "less-than-nothing": (world(shareable()), claim(slots("-1"))),
    "after-a-count-past-the-limit": (world({}), claim([{"count": 33}, {}])),
}


@pytest.mark.parametrize("case", CAN_BE_MET | RIGHTLY_REFUSED | LEFT_OPEN)
def test_refusal_is_wrong_only_if_no_reading_supports_it(case):
    inventory, judged, *others = (CAN_BE_MET | RIGHTLY_REFUSED | LEFT_OPEN)[case]

    assert (assignment([judged], others, inventory, ["n", "m"]) is not None) == (case in CAN_BE_MET)


@pytest.mark.parametrize(
    ("inventory", "judged"),
    [
        (world(shareable()), claim({"count": 2} | slots("1"), got=[result("a", taking="1")] * 2)),
        (world({}), claim(ADMIN, {}, got=[result("a"), result("a", "r1")])),
        (world({}, TAINTED), claim(ALL, got="a")),
        (world({}), claim(where("sets.contains([1], [2])"), got="a")),
        (Inventory.of([], {}, whole=False), claim(slots("1"), got="a", constraints=MATCH)),
    ],
    ids=["one-shareable-device-twice", "admin-and-ordinary", "all-but-the-tainted", "other-cel", "unknown-world"],
)
def test_what_is_left_open_does_not_condemn_an_allocation(inventory, judged):
    assert violations(judged, [], inventory, "n") == []


@pytest.mark.parametrize(("taken", "blamed"), [([], True), ([holder("b")], False)])
def test_later_alternative_is_wrong_only_if_an_earlier_one_could_be_had(taken, blamed):
    judged = claim([{"count": 2}, {}], got=[result("a", "r0/s1")])

    assert bool(list(passed_over([judged], taken, world({}, {}), "n"))) == blamed


def test_no_request_has_to_make_way_for_anothers_earlier_alternative():
    choices = [where('device.attributes["d"].numa == 1'), {}]
    judged = claim({}, choices, got=[result("a"), result("b", "r1/s1")])

    assert list(passed_over([judged], [], world(numa(1), numa(0)), "n")) == []


def test_allocation_must_carry_admin_access_tolerations_and_configuration():
    asks, config = ADMIN | {"tolerations": [{"operator": "Exists"}]}, [{"opaque": {"parameters": {"a": 1}}}]
    bare, full = claim(asks, got="a", config=config), claim(asks, got=[result("a", **asks)], config=config)
    full.allocation["devices"]["config"] = [each | {"source": "FromClaim"} for each in config]

    assert [each.rule for each in omissions(bare, world({}))] == ["admin access", "tolerations", "configuration"]
    assert list(omissions(full, world({}))) == []


def test_configuration_must_name_its_source():
    config = [{"opaque": {"parameters": {"a": 1}}}]
    judged = claim({}, got="a", config=config)
    judged.allocation["devices"]["config"] = [each | {"source": "FromClass"} for each in config]

    assert [each.rule for each in omissions(judged, world({}))] == ["configuration"]


@pytest.mark.parametrize(
    ("first", "second", "rules"),
    [
        ({"shareID": "1"}, {"shareID": "2"}, []),
        ({"shareID": "1"}, {"shareID": "1"}, ["share"]),
        ({"shareID": "1"}, {"consumedCapacity": {"slots": "1"}}, ["share"]),
    ],
)
def test_each_share_must_have_an_id_of_its_own(first, second, rules):
    judged = claim({}, {}, got=[result("a") | first, result("a", "r1") | second])

    assert [each.rule for each in omissions(judged, world(shareable()))] == rules


@pytest.mark.parametrize(("fields", "rules"), [({}, ["nodes"]), ({"bindsToNode": True}, [])])
def test_allocation_of_a_device_for_all_nodes_must_not_be_tied_to_one(fields, rules):
    everywhere = {key: value for key, value in pool(fields).items() if key != "nodeName"} | {"allNodes": True}

    assert [each.rule for each in omissions(claim({}, got="a"), Inventory.of([everywhere], CLASSES))] == rules


def questions(steps):
    published = steps[0].arguments["manifests"]
    slices = [body["spec"] for body in published if body["kind"] == "ResourceSlice"]
    classes = {body["metadata"]["name"]: body["spec"] for body in published if body["kind"] == "DeviceClass"}
    for step in steps:
        for body in step.arguments["manifests"] if step.method == "ask" else []:
            yield ResourceClaim("new", body["spec"]), slices, classes


def first_case(random):
    generator = allocation_cases(alpha_spec("1.36.2"), random)
    return next(filter(None, map(generator.steps_of, generator.inputs)))


@settings(deadline=None, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=True).map(first_case), st.randoms())
def test_both_halves_agree_and_the_order_of_devices_does_not_matter(steps, random):
    for asked, slices, classes in questions(steps):
        inventory = Inventory.of(slices, classes)
        picks = assignment([asked], [], inventory, ["node-a"])
        shuffled = [s | {"devices": random.sample(s.get("devices", []), len(s.get("devices", [])))} for s in slices]

        assert (assignment([asked], [], Inventory.of(shuffled[::-1], classes), ["node-a"]) is None) == (picks is None)
        if picks:
            assert violations(allocated(asked, picks), [], inventory, "node-a") == []


def allocated(asked, picks):
    results = [
        dict(zip(("driver", "pool", "device"), pick.device.id, strict=True), request=pick.request.name)
        | ({} if pick.share is None else {"shareID": "x"})
        | {"consumedCapacity": {name: str(amount) for name, amount in (pick.share or {}).items()}}
        for pick in picks
    ]
    return ResourceClaim(asked.name, asked.spec, {"devices": {"results": results}, "nodeName": "node-a"})


def test_solver_meets_just_the_claims_that_trying_every_assignment_meets(monkeypatch):
    answers = Counter()
    for seed in range(600):
        held = []
        for number, (asked, slices, classes) in enumerate(questions(first_case(Random(seed)))):
            question = ([ResourceClaim(f"claim-{number}", asked.spec)], held, Inventory.of(slices, classes), ["node-a"])
            picks = assignment(*question)
            with monkeypatch.context() as patch:
                patch.setattr(search, "_MOST_TRIED", 0)
                answers[picks is not None, assignment(*question) is not None] += 1
            held += [allocated(question[0][0], picks)] if picks else []

    assert answers.keys() == {(True, True), (False, False)}, answers


def test_solver_passes_over_a_constraint_of_no_known_kind(monkeypatch):
    monkeypatch.setattr(search, "_MOST_TRIED", 0)
    asked = claim({"count": 1}, constraints=[{}])

    assert assignment([asked], [], Inventory.of([pool(devices=[{"name": "only"}])], CLASSES), ["n"])


@pytest.mark.parametrize(("wanted", "is_met"), [(12, True), (13, False)])
def test_tight_fit_among_billions_of_ways_is_decided(wanted, is_met):
    sockets = [0] * 11 + [1] * 11 + [2] * 11 + [3] * 12
    devices = [{"name": f"core-{number}", **numa(socket)} for number, socket in enumerate(sockets)]
    asked = claim({"count": wanted}, constraints=[{"matchAttribute": "d/numa"}])

    picks = assignment([asked], [], Inventory.of([pool(devices=devices)], CLASSES), ["n"])

    assert (picks and {pick.device.id.name for pick in picks}) == (
        {f"core-{n}" for n in range(33, 45)} if is_met else None
    )
