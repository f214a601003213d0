"""Which devices a DeviceTaintRule selects, and what its status says.

The scheduler of 1.36.2 crashes if any slice or class changes while a rule exists, so these tests are hazardous.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations

import pytest

from dra_conformance.testing import (
    Cluster,
    Component,
    Device,
    DeviceSpec,
    Driver,
    Drivers,
    Json,
    Namespace,
    Pool,
    Request,
    Scheduler,
    Wording,
    comes_true,
    throughout,
    until,
)
from dra_conformance.testing.by_hand import ByHand
from dra_conformance.testing.inventories import INVENTORIES
from dra_conformance.testing.refusals import Write, refusing
from dra_conformance.testing.taints import HOUR, TaintRule, Taints, selector_of, taint, tainted, time_added

pytestmark = [
    pytest.mark.taints,
    pytest.mark.hazardous,
    pytest.mark.gates(DRADeviceTaints=True, DRADeviceTaintRules=True),
]

asks_the_scheduler = pytest.mark.known_bug("scheduler-misreads-taint-rules")
ON_ONE_NODE = [each for each in INVENTORIES if each.nodes == 1 and not each.gates]

Report = tuple[str, list[int]]
"""It is the status of a rule's condition, with the numbers in its message."""


@pytest.fixture
def taints(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> Taints:
    return Taints(ns, drivers, scheduler)


@pytest.fixture
def grid(ns: Namespace, drivers: Drivers) -> dict[Device, Driver]:
    """Two drivers with three pools of two devices each. No other test's pools and devices have these names."""
    found: dict[Device, Driver] = {}
    for driver in (drivers.offer(0), drivers.offer(0)):
        for pool in (f"{ns.name}-{letter}" for letter in "abc"):
            names = [f"{ns.name}-{number}" for number in range(2)]
            devices = [DeviceSpec(name, {"id": f"{pool}/{name}"}) for name in names]
            published = driver.pools.publish(devices, Pool(pool, driver.node))
            found |= {published.device(name): driver for name in names}
    return found


def selectors_for(device: Device) -> Iterator[Json]:
    """Yield the seven selectors that give at least one part of the device's name."""
    parts = selector_of(device).items()
    return (dict(some) for count in (1, 2, 3) for some in combinations(parts, count))


def selects(selector: Json, device: Device) -> bool:
    return selector.items() <= selector_of(device).items()


def wait_reports(wanted: Mapping[str, tuple[TaintRule, Report]], why: str) -> None:
    def wrong() -> dict[str, str]:
        found = {name: (rule.report(), report) for name, (rule, report) in wanted.items()}
        return {name: f"{seen}, and not {report}" for name, (seen, report) in found.items() if seen != report}

    until(f"the status and the numbers of each rule {why}", wrong, equals={})


@asks_the_scheduler
@pytest.mark.statements("taint-rule-selects-by-all-criteria", "taint-rule-selects-without-a-driver")
def test_each_selector_withholds_exactly_its_devices(
    grid: dict[Device, Driver], scheduler: Scheduler, taints: Taints
) -> None:
    """With any choice of driver, pool and device, a rule withholds exactly the devices that match them all."""
    selectors = list(selectors_for(list(grid)[-1]))
    given = [taint("NoSchedule", value=f"rule-{number}") for number in range(len(selectors))]
    scheduler.wait_caught_up()
    for selector, each in zip(selectors, given, strict=True):
        taints.create_rule(selector, each)
    taints.wait_scheduler_has_rules()

    def request(name: str, devices: list[Device], count: int, tolerations: list[Json]) -> Request:
        driver = grid[devices[0]]
        ids = [f"{device.pool}/{device.name}" for device in devices]
        return driver.request(name, count, [f"{driver.attribute('id')} in {ids}"], tolerations=tolerations)

    for selector, own in zip(selectors, given, strict=True):
        others = [each for each in given if each != own]
        spared = []
        for number, driver in enumerate(dict.fromkeys(grid.values())):
            its = [device for device in grid if grid[device] is driver]
            if hit := [device for device in its if selects(selector, device)]:
                pod = scheduler.pod_of(scheduler.submit(request("any", hit, 1, others)))
                assert scheduler.wait_answer(pod), f"a device was allocated that {selector} selects"
                pod.delete()
            if rest := [device for device in its if device not in hit]:
                spared.append(request(f"rest-{number}", rest, len(rest), others))
        claim = scheduler.submit(*spared)
        assert not scheduler.wait_answer(scheduler.pod_of(claim)), f"a device is withheld that {selector} leaves out"
        scheduler.pod_of(claim).delete(force=True)
        claim.wait_deallocated()


@asks_the_scheduler
@pytest.mark.statements(
    "taint-rule-acts-like-a-slice-taint", "taint-rule-can-be-edited", "taint-that-ends-has-no-more-effect"
)
def test_rule_reaches_every_slice_of_awkward_inventories(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, taints: Taints, words: Wording
) -> None:
    """A rule that is made or edited withholds all devices of its driver, even later ones. All are free once it goes."""
    spread = [each for each in ON_ONE_NODE if sum(spec.state == "current" for spec in each.slices) > 1]
    made = {f"made-{each}": each.publish(drivers, cluster.nodes) for each in ON_ONE_NODE}
    edited = {f"edited-{each}": each.publish(drivers, cluster.nodes) for each in spread[:2]}
    empty = [(each, drivers.offer(0)) for each in spread[:2]]
    scheduler.wait_caught_up()
    idle = [taints.create_rule({"driver": each.driver.name}, taint("None")) for each in edited.values()]
    barred = [*(each.driver for each in made.values()), *(driver for _, driver in empty)]
    rules = [taints.create_rule({"driver": each.name}, taint("NoSchedule")) for each in barred]
    taints.wait_scheduler_has_rules()
    later = {f"later-{each}": each.publish(drivers, cluster.nodes, driver=driver) for each, driver in empty}
    scheduler.wait_caught_up()  # Its new class has every slice looked at anew, so the edits come after it.
    for rule in idle:
        rule.edit(taint={"effect": "NoSchedule"})
    taints.wait_scheduler_has_rules()
    inventories = made | edited | later

    pods = {name: scheduler.pod_of(scheduler.submit(each.driver.device_class)) for name, each in inventories.items()}

    allocated = [name for name, pod in pods.items() if not words.says(words.no_fit, scheduler.wait_answer(pod))]
    assert not allocated, f"a rule for the whole driver did not withhold the devices of {allocated}"
    for name, each in inventories.items():
        pods[name].delete()
        count = sum(device.driver == each.driver.name for device in each.devices())
        pods[name] = scheduler.pod_of(scheduler.submit(each.driver.request(count=count)))
    for rule in (*rules, *idle):
        rule.delete()
    for pod in pods.values():
        pod.wait_scheduled()


@pytest.mark.statements(
    "taint-rule-status-previews-eviction",
    "taint-rule-selects-by-all-criteria",
    "taint-rule-selects-without-a-driver",
    "taint-rule-with-empty-selector-selects-all",
    "taint-rule-without-selector-selects-none",
    "none-taint-has-no-effect",
)
def test_preview_counts_what_each_selector_would_evict(
    ns: Namespace, grid: dict[Device, Driver], taints: Taints
) -> None:
    """A rule with the effect None evicts nothing, and counts the devices that it selects and their pods."""
    devices = list(grid)
    by_hand = ByHand(ns, grid[devices[0]])
    users = {devices[0]: 1, devices[5]: 1, devices[7]: 0, devices[10]: 1, devices[11]: 2}
    for number, (device, count) in enumerate(users.items()):
        claim = by_hand.claim(f"claim-{number}")
        pods = [ns.create_parked_pod(f"pod-{number}-{n}", [claim], node=by_hand.driver.node) for n in range(count)]
        by_hand.allocate(claim, *pods, device=device)
    taints.evict_a_witness("slice")

    wanted = {"no selector": (taints.create_rule(None, taint("None")), ("False", [0, 0, 0, 0]))}
    for selector in (*selectors_for(devices[-1]), selector_of(devices[7]), selector_of(devices[8])):
        held = [count for device, count in users.items() if selects(selector, device)]
        numbers = [sum(selects(selector, device) for device in grid), len(held), sum(held), int(any(held))]
        wanted[str(selector)] = (taints.create_rule(selector, taint("None")), ("False", numbers))
    everything = taints.create_rule({}, taint("None"))

    wait_reports(wanted, "for its published devices, allocated devices, pods and namespaces")
    report = until("a preview for the empty selector", everything.report)
    least = [len(grid), len(users), sum(users.values()), 1]
    assert report
    assert all(found >= own for found, own in zip(report[1], least, strict=True)), f"{report} is less than {least}"
    taints.assert_evicted([])


@pytest.mark.statements("taint-rule-status-previews-eviction", "outdated-slice-taints-nothing")
def test_preview_counts_the_devices_of_awkward_inventories(drivers: Drivers, cluster: Cluster, taints: Taints) -> None:
    """A preview counts each device of a pool's highest generation once, by its driver, by its pool and by its name."""
    inventories = {each.name: each.publish(drivers, cluster.nodes) for each in ON_ONE_NODE}
    taints.evict_a_witness("slice")

    wanted = {}
    for name, inventory in inventories.items():
        listed = inventory.devices() | inventory.devices("incomplete")
        spec, _ = inventory.slices[0]
        for narrower in ({}, {"pool": spec.pool}, {"device": next(iter(spec.devices))}):
            selector = {"driver": inventory.driver.name} | narrower
            numbers = [sum(selects(selector, device) for device in listed), 0, 0, 0]
            wanted[f"{name} {narrower}"] = (taints.create_rule(selector, taint("None")), ("False", numbers))

    wait_reports(wanted, "for its published devices")


@pytest.mark.slow
@pytest.mark.versions(since="1.36", of="control plane")  # 1.35 may count a pod twice, and is slow to answer an edit.
@pytest.mark.statements(
    "taint-rule-status-tells-of-eviction",
    "taint-rule-status-counts-pods",
    "taint-rule-status-names-its-generation",
    "taint-rule-preview-is-made-once",
)
def test_status_follows_an_eviction(ns: Namespace, drivers: Drivers, taints: Taints) -> None:
    """Each rule counts its own pending and evicted pods, each pod once, and says whether any is still to be evicted."""
    driver = drivers.offer(0)
    for pool, names in {"main": "abcd", "side": "efg"}.items():
        devices = [tainted(name, *[taint("NoExecute")] * (name in "ab")) for name in names]
        driver.pools.publish(devices, Pool(pool, driver.node))

    def schedule(name: str, devices: str, seconds: int = HOUR) -> None:
        tolerations = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]
        selectors = {each: [f'{driver.attribute("name")} == "{each}"'] for each in devices}
        requests = {each: driver.request(selectors=selectors[each], tolerations=tolerations) for each in devices}
        ns.create_parked_pod(name, [ns.create_claim(requests[each], name=each) for each in devices]).wait_scheduled()

    def rule(effect: str, **selector: str) -> TaintRule:
        return taints.create_rule({"driver": driver.name} | selector, taint(effect))

    for name, devices_held, seconds in (("two-claims", "ab", HOUR), ("patient", "c", HOUR), ("hasty", "d", 0)):
        schedule(name, devices_held, seconds)
    schedule("spared", "e")
    taints.evict_a_witness("slice")
    main, first, second = rule("NoExecute", pool="main"), rule("NoExecute", device="a"), rule("NoExecute", device="b")
    idle = rule("NoExecute", device="f")
    lasting: dict[str, tuple[TaintRule, Report]] = {
        "with NoSchedule": (rule("NoSchedule", device="e"), ("False", [])),
        "with None": (rule("None", device="g"), ("False", [1, 0, 0, 0])),
    }
    one_pod = ("True", [1, 1])
    wanted = {"for a": (first, one_pod), "for b": (second, one_pod), "for f": (idle, ("False", []))}
    wait_reports(lasting | wanted, "at first")

    schedule("late", "fg")
    wanted |= {"for the pool": (main, ("True", [2, 1, 1])), "for f": (idle, one_pod)}
    wait_reports(lasting | wanted, "for its pending pods, their namespaces and its evicted pods")
    taints.assert_evicted(["hasty"])

    main.edit(taint=time_added(taints.now() - 2 * HOUR))
    idle.edit(taint={"effect": "NoSchedule"})
    wanted = {"for the pool": (main, ("False", [3])), "for f": (idle, ("False", []))}
    wait_reports(lasting | wanted, "after the edits")
    taints.assert_evicted(["hasty", "patient", "two-claims"])


SECONDS_BETWEEN_REPORTS = 10


@pytest.mark.slow
@pytest.mark.versions(since="1.36", of="control plane")
@pytest.mark.statements("taint-rule-status-counts-pods")
def test_rule_is_not_credited_with_the_evictions_of_its_predecessor(
    ns: Namespace, drivers: Drivers, cluster: Cluster, taints: Taints
) -> None:
    """A rule that is made again under its name counts no pod that the earlier one has evicted."""
    by_hand = ByHand(ns, drivers.offer(0))
    device = Device(by_hand.driver.name, "pool", "held")
    pod = by_hand.hold("user", device)
    rule = taints.create_rule(selector_of(device), taint("NoExecute"))
    pod.wait_gone()
    body = cluster.api.get(rule.path)

    rule.delete()
    metadata = {key: body["metadata"][key] for key in ("name", "labels")}
    cluster.api.create(rule.path.rpartition("/")[0], body | {"metadata": metadata, "status": {}})

    until("the status of the new rule", rule.report)
    throughout("no evicted pod in its status", rule.report, equals=("False", []), seconds=SECONDS_BETWEEN_REPORTS + 1)


@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.statements("taint-rule-status-tells-of-eviction")
def test_status_is_written_after_it_was_refused(ns: Namespace, drivers: Drivers, taints: Taints) -> None:
    """A rule gets its status unaided, once the API server no longer refuses that write."""
    selector = {"driver": drivers.offer(0).name}
    write = Write("UPDATE", "devicetaintrules/status", f"object.spec.taint.?value.orValue('') == '{ns.name}'")

    with refusing(ns, write):
        refused = taints.create_rule(selector, taint("NoExecute", value=ns.name))
        until("the status of a later rule", taints.create_rule(selector, taint("NoExecute")).report)
        assert refused.report() is None

    until("the status of the rule", refused.report, equals=("False", []))


@asks_the_scheduler
@pytest.mark.disruptive
@pytest.mark.statements("taint-rule-acts-like-a-slice-taint")
def test_new_rule_counts_before_it_has_a_status(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, taints: Taints
) -> None:
    """The scheduler keeps to a new rule though nothing else changes, not even the rule's status."""
    driver = drivers.offer(64)
    free = driver.devices()
    scheduler.wait_caught_up()

    def is_refused() -> bool:
        assert free, "every device was allocated in spite of the rule"
        claim = scheduler.submit(driver.device_class)
        if not (refusal := scheduler.wait_answer(scheduler.pod_of(claim))):
            free.difference_update(claim.devices())
        return bool(refusal)

    with cluster.stopped("kube-controller-manager"):
        taints.create_rule({"driver": driver.name}, taint("NoSchedule"))

        assert comes_true(is_refused), "devices were allocated again and again in spite of the rule"


@asks_the_scheduler
@pytest.mark.disruptive
@pytest.mark.turns_off("DRADeviceTaints", "DRADeviceTaintRules")
@pytest.mark.statements(
    "taint-rules-have-their-own-gate", "taints-are-ignored-with-the-gate-off", "eviction-resumes-after-a-restart"
)
def test_taints_count_only_while_their_gate_is_on(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster, taints: Taints
) -> None:
    """Without its gate, a taint from a rule or a slice neither withholds nor evicts. It evicts once that is back."""
    readers: list[Component] = ["kube-scheduler", "kube-controller-manager"]
    by_slice, by_rule = drivers.offer([tainted("barred", taint("NoSchedule"))]), drivers.offer(1)
    by_hand = ByHand(ns, drivers.offer(0))
    published = by_hand.driver.pools.publish(["by-slice", "by-rule", "spared"])
    for name in ("by-slice", "by-rule", "spared"):
        by_hand.hold(name, published.device(name))
    scheduler.wait_caught_up()
    taints.create_rule({"driver": by_rule.name}, taint("NoSchedule"))
    taints.wait_scheduler_has_rules()

    with cluster.gate_off("DRADeviceTaintRules", readers):
        taints.create_rule(selector_of(published.device("by-rule")), taint("NoExecute"))
        scheduler.allocates(by_rule.device_class)
        waiting = scheduler.holds_back(by_slice.device_class)
        taints.evict_a_witness("slice")
        assert taints.evicted() == set()

        with cluster.gate_off("DRADeviceTaints", readers):
            published.change([tainted("by-slice", taint("NoExecute")), tainted("by-rule"), tainted("spared")])
            scheduler.pod_of(waiting).wait_scheduled()
            by_hand.wait_controller_caught_up()
            throughout("no eviction", taints.evicted, equals=set(), seconds=2)

        taints.wait_evicted({"by-slice"})

    taints.wait_evicted({"by-slice", "by-rule"})
