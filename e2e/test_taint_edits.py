"""A taint that is edited into a state acts as one that was made so: each field, in both directions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pytest

from dra_conformance.base.errors import HarnessError
from dra_conformance.base.waits import stretched
from dra_conformance.testing import (
    Claim,
    Deadline,
    DeviceSpec,
    Driver,
    Drivers,
    Json,
    Namespace,
    Pool,
    Scheduler,
    Wording,
)
from dra_conformance.testing.taints import HOUR, KEY, Source, TaintRule, Taints, selector_of, taint, time_added

pytestmark = [
    pytest.mark.taints,
    pytest.mark.gates(DRADeviceTaints=True),
    pytest.mark.versions(since="1.35", of="control plane"),  # It has the effect None, and lacks tolerated-taint-evicts.
]

in_a_slice = pytest.param("slice", marks=pytest.mark.statements("slice-taints-change-without-a-new-generation"))
of_rules = [
    pytest.mark.gates(DRADeviceTaintRules=True),
    pytest.mark.hazardous,
    pytest.mark.statements("taint-rule-can-be-edited", "taint-rule-selects-by-all-criteria"),
]

TOLERATED = "dra.test/tolerated"
FIRST, HELD, LAST = "a-first", "held", "z-last"
"""These are the devices of each row's pool. A pod asks for the one in the middle."""


@dataclass(frozen=True)
class State:
    taint: Json | None = field(default_factory=dict)
    """These fields differ from those of a taint that has its effect on the pod. None is for no taint."""
    selector: Json = field(default_factory=dict)
    """These fields differ from those of a selector for the pod's device. In a slice, only `device` can."""
    beside: Sequence[str] = ()
    """In a slice, these devices have a further taint, which the pod tolerates."""


@dataclass(frozen=True)
class Edit:
    name: str
    harmless: State
    harmful: State = field(default_factory=State)


def edits_of(source: Source, other_effect: str) -> list[Edit]:
    edits = [
        Edit("existence", State(None)),
        Edit("effect-none", State({"effect": "None"})),
        Edit("other-effect", State({"effect": other_effect})),
        Edit("key", State({"key": TOLERATED})),
        Edit("value", State({"value": "cold"})),
        Edit("device", State(selector={"device": LAST})),
    ]
    if source == "rule":
        return [
            *edits,
            Edit("pool", State(selector={"pool": "elsewhere"})),
            Edit("driver", State(selector={"driver": "nobody.dra.test"})),
            Edit("device-left-out", State(selector={"device": FIRST}), State(selector={"device": None})),
        ]
    return [
        *edits,
        Edit("second-taint", State(None, beside=[HELD]), State(beside=[HELD])),
        Edit("value-among-others", State({"value": "cold"}, beside=[FIRST, HELD]), State(beside=[FIRST, HELD])),
        Edit("between-others", State(None, beside=[FIRST, LAST]), State(beside=[FIRST, LAST])),
        Edit("with-others", State(None), State(beside=[FIRST, LAST])),
        Edit("instead-of-others", State(None, beside=[FIRST, LAST])),
    ]


class Subject:
    """A pool of its own for one edit, whose taint can be put into any state."""

    def __init__(self, driver: Driver, taints: Taints, source: Source, edit: Edit, usual: Json) -> None:
        self.edit = edit
        self._taints = taints
        self._source = source
        self._usual = usual
        self._driver = driver
        devices = [self._device(name, []) for name in (FIRST, HELD, LAST)]
        self._slice = driver.pools.publish(devices, Pool(edit.name, driver.node))
        self._rule: TaintRule | None = None

    def claim(self, ns: Namespace, name: str, tolerations: Sequence[Json]) -> Claim:
        selector = f'{self._driver.attribute("id")} == "{self.edit.name}/{HELD}"'
        return ns.create_claim(self._driver.request(selectors=[selector], tolerations=list(tolerations)), name=name)

    def put(self, state: State, **fields: str) -> None:
        given = None if state.taint is None else self._usual | fields | state.taint
        selector = selector_of(self._slice.device(HELD)) | state.selector
        if self._source == "slice":
            lists = {name: [self._usual | {"key": TOLERATED}] * (name in state.beside) for name in (FIRST, HELD, LAST)}
            lists[selector["device"]] += [given] if given else []
            self._taints.rewrite(self._slice, (self._device(name, each) for name, each in lists.items()))
        elif self._rule and given:
            self._rule.edit(deviceSelector=selector, taint=given)
        elif self._rule:
            self._rule.delete()
            self._rule = None
        elif given:
            self._rule = self._taints.create_rule(selector, given)

    def _device(self, name: str, given: list[Json]) -> DeviceSpec:
        return DeviceSpec(name, {"id": f"{self.edit.name}/{name}"}, {"taints": given})


@pytest.fixture
def taints(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> Taints:
    return Taints(ns, drivers, scheduler)


def tolerations_of(effect: str) -> list[Json]:
    """They make the harmless keys and values so."""
    return [{"key": TOLERATED, "operator": "Exists", "effect": effect}, {"key": KEY, "value": "cold", "effect": effect}]


@pytest.mark.statements("no-schedule-taint-keeps-a-device-from-claims", "taint-that-ends-has-no-more-effect")
@pytest.mark.parametrize(
    "source",
    [in_a_slice, pytest.param("rule", marks=[*of_rules, pytest.mark.known_bug("scheduler-misreads-taint-rules")])],
)
def test_scheduler_follows_each_edit_of_a_taint(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, taints: Taints, words: Wording, source: Source
) -> None:
    """A device is withheld once its taint is edited to apply, and its waiting pod gets it when the edit is undone."""
    driver = drivers.offer(0)
    usual = taint("NoSchedule", added=taints.now())
    subjects = [Subject(driver, taints, source, edit, usual) for edit in edits_of(source, "NoExecute")]
    tolerations = [*tolerations_of("NoSchedule"), {"operator": "Exists", "effect": "NoExecute"}]
    wait_seen = taints.wait_scheduler_has_rules if source == "rule" else scheduler.wait_caught_up
    scheduler.wait_caught_up()
    for state in ("harmless", "harmful"):
        for subject in subjects:
            subject.put(getattr(subject.edit, state))
        wait_seen()

    for subject in subjects:  # One at a time, since any edit may wake every pod that waits.
        pod = ns.create_parked_pod(subject.edit.name, [subject.claim(ns, subject.edit.name, tolerations)])
        pod.wait_unschedulable(words.no_fit)

        subject.put(subject.edit.harmless)

        pod.wait_scheduled()


def hold(ns: Namespace, subjects: Sequence[Subject], tolerations: Sequence[Json], timed: Sequence[str]) -> None:
    """Schedule a pod for each subject. Those in `timed` tolerate the usual taint for an hour."""
    an_hour = {"key": KEY, "value": "hot", "effect": "NoExecute", "tolerationSeconds": HOUR}
    pods = []
    for subject in subjects:
        name = subject.edit.name
        pods.append(ns.create_parked_pod(name, [subject.claim(ns, name, [*tolerations, *[an_hour] * (name in timed)])]))
    for pod in pods:
        pod.wait_scheduled()


@pytest.mark.statements("no-execute-taint-evicts", "toleration-seconds-delay-eviction")
@pytest.mark.parametrize("source", [in_a_slice, pytest.param("rule", marks=of_rules)])
def test_taint_that_is_edited_to_apply_evicts(ns: Namespace, drivers: Drivers, taints: Taints, source: Source) -> None:
    """A pod stays while a taint is harmless to it, and is evicted when any one field is edited so that it is not."""
    driver = drivers.offer(0)
    now = taints.now()
    edits = [*edits_of(source, "NoSchedule"), Edit("time-added", State(time_added(now)))]
    subjects = [Subject(driver, taints, source, edit, taint("NoExecute", added=now - 2 * HOUR)) for edit in edits]
    hold(ns, subjects, tolerations_of("NoExecute"), timed=["time-added"])
    for subject in subjects:
        subject.put(subject.edit.harmless)
    taints.evict_a_witness(source)
    taints.assert_evicted([], "before the edits")

    for number, subject in enumerate(subjects, 1):  # One at a time, since any edit may have all pods looked at anew.
        subject.put(subject.edit.harmful)

        taints.wait_evicted(edit.name for edit in edits[:number])


@pytest.mark.slow
@pytest.mark.statements("taint-that-ends-has-no-more-effect", "toleration-seconds-delay-eviction")
@pytest.mark.parametrize("source", [in_a_slice, pytest.param("rule", marks=of_rules)])
def test_taint_that_is_edited_in_time_evicts_nothing(
    ns: Namespace, drivers: Drivers, taints: Taints, source: Source
) -> None:
    """A pending eviction is called off when any one field is edited to be harmless, or put off by timeAdded."""
    driver = drivers.offer(0)
    edits = [*edits_of(source, "NoSchedule"), Edit("unedited", State()), Edit("put-off", State())]
    subjects = [Subject(driver, taints, source, edit, taint("NoExecute", added=taints.now())) for edit in edits]
    hold(ns, subjects, tolerations_of("NoExecute"), timed=[edit.name for edit in edits])
    notice = round(stretched(20))
    due = taints.now() + notice
    for subject in subjects:
        subject.put(subject.edit.harmful, **time_added(due - HOUR))
    taints.evict_a_witness(source)

    for subject in subjects:
        subject.put(subject.edit.harmless, **time_added(due - HOUR + 3 * (subject.edit.name == "put-off")))
    if taints.evict_a_witness(source) >= due:
        raise HarnessError(f"the edits took more than the {notice} s that the pods had left. Try --stretch")

    taints.assert_evicted(["unedited", "put-off"], deadline=notice + Deadline.GLANCE)
    times = taints.eviction_times()
    assert times["unedited"] >= due, "a pod was evicted before its toleration had run out"
    assert times["put-off"] >= due + 3, "a pod was evicted by the timeAdded that its taint had before"
