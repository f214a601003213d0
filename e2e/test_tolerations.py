"""Tables of tolerations by taints, for the scheduler and for eviction. The rows of a table run side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from dra_conformance.testing import (
    Claim,
    Deadline,
    Driver,
    Drivers,
    FirstAvailable,
    Json,
    Namespace,
    Request,
    Scheduler,
    Slice,
    Wording,
)
from dra_conformance.testing.taints import (
    HOUR,
    KEY,
    Source,
    Taints,
    seconds_of,
    selector_of,
    taint,
    tainted,
    time_added,
)

pytestmark = [pytest.mark.taints, pytest.mark.gates(DRADeviceTaints=True)]

tolerations_reach_the_controller = pytest.mark.versions(since="1.35", of="control plane")  # See tolerated-taint-evicts.
has_alternatives = pytest.mark.gates(DRAPrioritizedList=True)
by_rules = [
    pytest.mark.gates(DRADeviceTaintRules=True),
    pytest.mark.hazardous,
    pytest.mark.statements("taint-rule-acts-like-a-slice-taint"),
]

OTHER = "dra.test/other"
EVERYTHING: Json = {"operator": "Exists"}
BY_KEY = "toleration-matches-by-key"
BY_VALUE = "toleration-matches-by-value"
BY_EFFECT = "toleration-matches-by-effect"
ADD_UP = "taints-add-up"
DELAY = "toleration-seconds-delay-eviction"
EARLIEST = "earliest-taint-decides-eviction"


@pytest.fixture
def taints(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> Taints:
    return Taints(ns, drivers, scheduler)


def equal(**fields: object) -> Json:
    return {"key": KEY, "operator": "Equal", "value": "hot"} | fields


def exists(**fields: object) -> Json:
    return {"key": KEY, "operator": "Exists"} | fields


def request_for(driver: Driver, device: str, name: str, tolerations: Sequence[Json]) -> Request:
    return driver.request(name, selectors=[f'{driver.attribute("name")} == "{device}"'], tolerations=list(tolerations))


@dataclass(frozen=True)
class Admission:
    name: str
    statement: str
    taints: Sequence[Json]
    tolerations: Sequence[Json]
    is_allocated: bool


HOT = taint("NoSchedule")
EVICTING = taint("NoExecute")
SECOND = taint("NoSchedule", key=OTHER)
ADMISSIONS = [
    Admission("no-schedule", "no-schedule-taint-keeps-a-device-from-claims", [HOT], [], False),
    Admission("no-execute", "no-execute-taint-keeps-a-device-from-claims", [EVICTING], [], False),
    Admission("equal", BY_VALUE, [HOT], [equal(effect="NoSchedule")], True),
    Admission("other-value", BY_VALUE, [HOT], [equal(value="cold")], False),
    Admission("no-value", BY_VALUE, [HOT], [equal(value="")], False),
    Admission("taint-without-value", BY_VALUE, [taint("NoSchedule", value="")], [equal()], False),
    Admission("neither-has-a-value", BY_VALUE, [taint("NoSchedule", value="")], [equal(value="")], True),
    Admission("exists", BY_VALUE, [HOT], [exists(effect="NoSchedule")], True),
    Admission("other-key", BY_KEY, [HOT], [equal(key=OTHER), exists(key=OTHER)], False),
    Admission("any-key", BY_KEY, [HOT, SECOND], [exists(key="", effect="NoSchedule")], True),
    Admission("any-effect", "toleration-without-effect-matches-all", [HOT], [equal()], True),
    Admission("stronger-effect", BY_EFFECT, [HOT], [exists(key="", effect="NoExecute")], False),
    Admission("weaker-effect", BY_EFFECT, [EVICTING], [equal(effect="NoSchedule")], False),
    Admission("seconds", "toleration-seconds-need-no-execute", [HOT], [equal(tolerationSeconds=0)], True),
    Admission("last-toleration", BY_KEY, [HOT], [equal(key=OTHER), equal(value="cold"), equal()], True),
    Admission("first-taint-only", ADD_UP, [HOT, SECOND], [equal()], False),
    Admission("last-taint-only", ADD_UP, [HOT, SECOND], [equal(key=OTHER)], False),
    Admission("both-taints", ADD_UP, [HOT, SECOND], [equal(key=OTHER), equal()], True),
    Admission("one-key-twice", ADD_UP, [EVICTING, HOT], [equal(effect="NoExecute")], False),
]


def requests_at(place: str, driver: Driver, row: Admission) -> list[Request | FirstAvailable]:
    """Put the row's request in that place. A request before it tolerates everything, which must not count for it."""
    own = request_for(driver, row.name, "own", row.tolerations)
    if place == "later-request":
        return [request_for(driver, f"beside-{row.name}", "lenient", [EVERYTHING]), own]
    if place == "alternative":
        return [FirstAvailable("main", [request_for(driver, "absent", "lenient", [EVERYTHING]), own])]
    return [own]


@pytest.mark.statements(*(row.statement for row in ADMISSIONS), "toleration-belongs-to-its-request")
@pytest.mark.parametrize(
    ("place", "source"),
    [
        pytest.param("request", "slice"),
        ("later-request", "slice"),
        pytest.param("alternative", "slice", marks=has_alternatives),
        pytest.param("request", "rule", marks=[*by_rules, pytest.mark.known_bug("scheduler-misreads-taint-rules")]),
    ],
)
def test_device_is_allocated_only_if_each_taint_is_tolerated(
    drivers: Drivers, scheduler: Scheduler, taints: Taints, words: Wording, place: str, source: Source
) -> None:
    """A request gets a device exactly if, for each of its taints, a toleration matches in key, value and effect."""
    driver = drivers.offer(0)
    in_slice = slice(-1 if source == "rule" else None)  # A rule gives each device its last taint.
    devices = [tainted(row.name, *row.taints[in_slice]) for row in ADMISSIONS]
    published = driver.pools.publish([*devices, *(tainted(f"beside-{row.name}") for row in ADMISSIONS)])
    scheduler.wait_caught_up()
    if source == "rule":
        for row in ADMISSIONS:
            taints.create_rule(selector_of(published.device(row.name)), row.taints[-1])
        taints.wait_scheduler_has_rules()

    claims = [scheduler.submit(*requests_at(place, driver, row)) for row in ADMISSIONS]

    wrong = []
    for row, claim in zip(ADMISSIONS, claims, strict=True):
        refusal = scheduler.wait_answer(scheduler.pod_of(claim))
        if not (row.name in claim.device_names() if row.is_allocated else words.says(words.no_fit, refusal)):
            wrong.append(f"[{row.statement}] {row.name}: {refusal or 'the device was allocated'}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.versions(since="1.35")
@pytest.mark.statements("none-taint-has-no-effect", ADD_UP)
def test_taint_with_the_effect_none_is_passed_over(drivers: Drivers, scheduler: Scheduler) -> None:
    """A taint with the effect None needs no toleration, and does not hide a taint that comes after it."""
    driver = drivers.offer([tainted("barred", taint("None"), HOT), tainted("noted", taint("None"))])

    assert scheduler.allocates(driver.device_class).device_names() == ["noted"]
    scheduler.refuses(driver.device_class)


@dataclass(frozen=True)
class Held:
    """One request of a claim. Its device gets the taints once the pod is scheduled."""

    taints: Sequence[Json]
    tolerations: Sequence[Json] = ()


@dataclass(frozen=True)
class Eviction:
    name: str
    statement: str
    claims: Sequence[Sequence[Held]]
    is_evicted: bool


def lasting(seconds: int | None = None, **fields: object) -> Json:
    return equal(effect="NoExecute", **fields) | ({} if seconds is None else {"tolerationSeconds": seconds})


def one(name: str, statement: str, given: Sequence[Json], *tolerations: Json, is_evicted: bool) -> Eviction:
    return Eviction(name, statement, [[Held(given, tolerations)]], is_evicted)


AGE = 2 * HOUR
"""The taints of the table below were added so long ago."""
OVER, LEFT = lasting(AGE - 1), lasting(AGE + 600)
EXPIRED, PENDING = Held([EVICTING], [OVER]), Held([EVICTING], [LEFT])
TOLERATED, CLEAN = Held([EVICTING], [lasting()]), Held([])
TWO = [EVICTING, taint("NoExecute", key=OTHER)]
ANY_VALUE, ANY_KEY = exists(effect="NoExecute"), EVERYTHING | {"effect": "NoExecute"}
EVICTIONS = {
    "matching": [
        one("untolerated", "no-execute-taint-evicts", [EVICTING], is_evicted=True),
        one("no-schedule", "no-schedule-taint-evicts-nothing", [HOT], is_evicted=False),
        one("none", "none-taint-has-no-effect", [taint("None")], is_evicted=False),
        one("behind-other-effects", ADD_UP, [taint("None"), HOT, EVICTING], is_evicted=True),
        one("equal", "toleration-without-seconds-lasts", [EVICTING], lasting(), is_evicted=False),
        one("other-value", BY_VALUE, [EVICTING], lasting(value="cold"), is_evicted=True),
        one("any-value", BY_VALUE, [EVICTING], ANY_VALUE, is_evicted=False),
        one("other-key", BY_KEY, [EVICTING], lasting(key=OTHER), is_evicted=True),
        one("any-key", BY_KEY, TWO, ANY_KEY, is_evicted=False),
        one("other-effect", BY_EFFECT, [EVICTING], equal(effect="NoSchedule"), is_evicted=True),
        one("last-toleration", BY_KEY, [EVICTING], lasting(key=OTHER), lasting(), is_evicted=False),
        one("first-taint-only", ADD_UP, TWO, lasting(), is_evicted=True),
        one("last-taint-only", ADD_UP, TWO, lasting(key=OTHER), is_evicted=True),
    ],
    "seconds": [
        one("run-out", DELAY, [EVICTING], OVER, is_evicted=True),
        one("running", DELAY, [EVICTING], LEFT, is_evicted=False),
        one("zero", "toleration-seconds-of-zero-evict-at-once", [EVICTING], lasting(0), is_evicted=True),
        one("negative", "toleration-seconds-of-zero-evict-at-once", [EVICTING], lasting(-3 * HOUR), is_evicted=True),
        one("shorter-first", DELAY, [EVICTING], OVER, LEFT, is_evicted=True),
        one("shorter-last", DELAY, [EVICTING], LEFT, OVER, is_evicted=True),
        one("shorter-does-not-match", DELAY, [EVICTING], lasting(0, key=OTHER), LEFT, is_evicted=False),
        one("first-taint-run-out", EARLIEST, TWO, OVER, LEFT | {"key": OTHER}, is_evicted=True),
        one("last-taint-run-out", EARLIEST, TWO, LEFT, OVER | {"key": OTHER}, is_evicted=True),
        one("both-taints-running", EARLIEST, TWO, LEFT, LEFT | {"key": OTHER}, is_evicted=False),
    ],
    "several": [
        Eviction("clean", "taint-affects-only-users-of-the-device", [[CLEAN]], False),
        Eviction("first-device", EARLIEST, [[EXPIRED, PENDING]], True),
        Eviction("last-device", EARLIEST, [[CLEAN, PENDING, EXPIRED]], True),
        Eviction("own-tolerations", "toleration-belongs-to-its-request", [[TOLERATED, Held([EVICTING])]], True),
        Eviction("no-device", EARLIEST, [[CLEAN, TOLERATED, PENDING]], False),
        Eviction("first-claim", EARLIEST, [[EXPIRED], [PENDING], [CLEAN]], True),
        Eviction("last-claim", EARLIEST, [[CLEAN], [PENDING], [EXPIRED]], True),
        Eviction("no-claim", EARLIEST, [[PENDING], [TOLERATED], [PENDING]], False),
    ],
}


def schedule(ns: Namespace, driver: Driver, rows: Sequence[Eviction], place: str) -> tuple[Slice, dict[str, Held]]:
    """Schedule a pod for each row on untainted devices. Return their slice, and what each device is to get."""
    claims: dict[str, list[Claim]] = {row.name: [] for row in rows}
    devices: dict[str, Held] = {}
    for row in rows:
        for number, parts in enumerate(row.claims):
            own = {f"{row.name}-{number}-{index}": held for index, held in enumerate(parts)}
            requests = [request_for(driver, name, name, held.tolerations) for name, held in own.items()]
            absent = request_for(driver, "absent", "lenient", [ANY_KEY])
            wrapped = [
                FirstAvailable(each.name, [absent, each]) if place == "alternative" else each for each in requests
            ]
            claims[row.name].append(ns.create_claim(*wrapped, name=f"{row.name}-{number}"))
            devices |= own
    published = driver.pools.publish([tainted(name) for name in devices])
    for pod in [ns.create_parked_pod(name, its) for name, its in claims.items()]:
        pod.wait_scheduled()
    for result in (result for its in claims.values() for claim in its for result in claim.results()):
        asked = list(devices[result["device"]].tolerations)
        assert result.get("tolerations", []) == asked, f"[tolerations-are-copied-into-the-allocation] {result}"
    return published, devices


def table(name: str, place: str, source: Source, *marks: pytest.MarkDecorator) -> object:
    statements = pytest.mark.statements(*(row.statement for row in EVICTIONS[name]))
    return pytest.param(EVICTIONS[name], place, source, id=f"{name}-{place}-{source}", marks=[statements, *marks])


@tolerations_reach_the_controller
@pytest.mark.statements("tolerations-are-copied-into-the-allocation", "evicted-pod-is-a-disruption-target")
@pytest.mark.parametrize(
    ("rows", "place", "source"),
    [
        *(table(name, "request", "slice") for name in EVICTIONS),
        table("several", "alternative", "slice", has_alternatives),
        *(table(name, "request", "rule", *by_rules) for name in EVICTIONS),
    ],
)
def test_pod_is_evicted_exactly_if_a_taint_is_no_longer_tolerated(
    ns: Namespace, drivers: Drivers, taints: Taints, rows: Sequence[Eviction], place: str, source: Source
) -> None:
    """A pod is evicted exactly if a NoExecute taint of any of its devices has no toleration, or an expired one."""
    published, devices = schedule(ns, drivers.offer(0), rows, place)
    added = time_added(taints.now() - AGE)

    if source == "slice":
        published.change([tainted(name, *(each | added for each in held.taints)) for name, held in devices.items()])
    else:
        for name, held in devices.items():
            for each in held.taints:
                taints.create_rule(selector_of(published.device(name)), each | added)
    taints.evict_a_witness(source)

    taints.assert_evicted(row.name for row in rows if row.is_evicted)


@tolerations_reach_the_controller
@pytest.mark.slow
@pytest.mark.statements(DELAY, EARLIEST)
def test_pod_is_evicted_when_its_seconds_are_over(ns: Namespace, drivers: Drivers, taints: Taints) -> None:
    """A pod is evicted no sooner than its tolerationSeconds after the time that the API server gave the taint."""
    seconds = {"brief": 1, "longer": 3, "longest": 6}
    rows = [Eviction(name, DELAY, [[PENDING], [Held([EVICTING], [lasting(n)])]], True) for name, n in seconds.items()]
    published, devices = schedule(ns, drivers.offer(0), rows, "request")

    published.change([tainted(name, *held.taints) for name, held in devices.items()])

    taints.assert_evicted(seconds, deadline=max(seconds.values()) + Deadline.GLANCE)
    stored = ns.context.api.get(published.path)["spec"]["devices"]
    added = min(seconds_of(device["taints"][0]["timeAdded"]) for device in stored)
    early = {name: at - added for name, at in taints.eviction_times().items() if at - added < seconds[name]}
    assert not early, f"with tolerations of {seconds} seconds, pods were evicted after {early}"
