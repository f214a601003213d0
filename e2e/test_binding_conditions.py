"""Binding conditions at each place where they can stand, and how long the scheduler waits for them."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import pytest

from dra_conformance.testing import (
    Claim,
    Cluster,
    Deadline,
    Device,
    DeviceSpec,
    Drivers,
    Namespace,
    Objects,
    Pod,
    Pool,
    Request,
    Scheduler,
    comes_true,
    throughout,
    until,
)
from dra_conformance.testing.inventories import INVENTORIES, AwkwardInventory, SliceSpec
from dra_conformance.testing.kube_scheduler import scheduler_configured, scheduler_metrics

pytestmark = [
    pytest.mark.binding,
    pytest.mark.gates(DRADeviceBindingConditions=True, DRAResourceClaimDeviceStatus=True),
]

NEEDED = [f"dra.test/ready-{number}" for number in range(4)]
FATAL = [f"dra.test/broken-{number}" for number in range(4)]
CONDITIONS = {"bindingConditions": NEEDED, "bindingFailureConditions": FATAL}
READY = dict.fromkeys(NEEDED, "True")
ONE_LOOK = 7
"""The scheduler looks at a claim's conditions every five seconds."""

Report = Mapping[str, str] | None
"""This is the status of each condition of a device by its type. A device with none gets no entry in the status."""
PLAIN: Report = {"dra.test/has-no-binding-conditions": "True"}
Case = Sequence[Sequence[Report]]
"""A pod's claims each have a device for each report."""


def without(kind: str) -> Report:
    return {each: "True" for each in NEEDED if each != kind}


@dataclass(frozen=True)
class Waiting:
    pod: Pod
    reports: Mapping[Claim, Mapping[Device, Report]]

    def report(self, instead: Report = None) -> None:
        for claim, reports in self.reports.items():
            with_conditions = {device: instead or each for device, each in reports.items() if each is not PLAIN}
            claim.report_conditions({device: each for device, each in with_conditions.items() if each is not None})


def start_waiting(ns: Namespace, drivers: Drivers, cases: Mapping[str, Case]) -> list[Waiting]:
    """Make a pod for each case. Of a claim's devices, each differs from the last in only its name, pool or driver."""
    both = drivers.offer(0), drivers.offer(0)
    places = [(0, "a", "x"), (0, "a", "y"), (0, "b", "y"), (1, "b", "y")]
    published: dict[tuple[int, str], list[DeviceSpec]] = {}
    waiting = []
    for name, case in cases.items():
        reports = {}
        for index, of_claim in enumerate(case):
            requests: list[Request] = []
            devices = {}
            for (owner, pool, suffix), report in zip(places, of_claim, strict=False):
                driver, spec_name = both[owner], f"{name}-{index}-{suffix}"
                spec = DeviceSpec(spec_name, {"id": pool + spec_name}, {} if report is PLAIN else CONDITIONS)
                published.setdefault((owner, pool), []).append(spec)
                selector = f"{driver.attribute('id')} == '{pool}{spec_name}'"
                requests.append(driver.request(f"r{len(requests)}", selectors=[selector]))
                devices[Device(driver.name, pool, spec_name)] = report
            reports[ns.create_claim(*requests, name=f"{name}-{index}")] = devices
        waiting.append(Waiting(ns.create_parked_pod(name, list(reports)), reports))
    for (owner, pool), specs in published.items():
        both[owner].pools.publish(specs, Pool(pool, both[owner].node))
    for each in waiting:
        for claim in each.reports:
            claim.wait_reserved_for(each.pod)
    return waiting


def was_cleared(claim: Claim) -> bool:
    allocated = [bool(each.results) for each in claim.revisions()]
    return allocated != sorted(allocated)


UNREADY: dict[str, Case] = {
    "no-status": [[None]],
    "no-conditions": [[{}]],
    "first-missing": [[without(NEEDED[0])]],
    "last-missing": [[without(NEEDED[-1])]],
    "false": [[READY | {NEEDED[1]: "False"}]],
    "unknown": [[READY | {NEEDED[2]: "Unknown"}]],
    "first-device": [[None, READY]],
    "other-name": [[READY, None]],
    "other-pool": [[READY, READY, None]],
    "other-driver": [[READY, READY, READY, None]],
    "after-plain-device": [[PLAIN, None]],
    "first-claim": [[None], [READY]],
    "last-claim": [[READY], [READY], [None]],
    "after-plain-claim": [[PLAIN], [None]],
}


@pytest.mark.slow
@pytest.mark.statements(
    "binding-waits-for-all-conditions", "binding-proceeds-when-conditions-hold", "binding-wait-is-an-event"
)
def test_one_unmet_condition_anywhere_keeps_a_pod_unbound(ns: Namespace, drivers: Drivers) -> None:
    """A pod waits with its allocation for any one condition, device or claim. Failures that are not true stop none."""
    *waiting, ready = start_waiting(ns, drivers, UNREADY | {"ready": [[READY, PLAIN, READY], [PLAIN]]})

    for each in (*waiting, ready):
        each.report()

    def bound() -> set[str]:
        return {body["metadata"]["name"] for body in ns.pods() if "nodeName" in body["spec"]} - {ready.pod.name}

    throughout("[binding-waits-for-all-conditions] no binding", bound, equals=set(), seconds=ONE_LOOK)
    ready.pod.wait_scheduled()
    for each in waiting:
        until(f"[binding-wait-is-an-event] {each.pod} to say so", partial(each.pod.events, "BindingConditionsPending"))
        each.report(READY | {FATAL[0]: "False", FATAL[-1]: "Unknown"})
    for each in waiting:
        each.pod.wait_scheduled()
    assert [claim.name for each in waiting for claim in each.reports if was_cleared(claim)] == []


BROKEN = {FATAL[-1]: "True"}
FAILED: dict[str, Case] = {
    "first-condition": [[{FATAL[0]: "True"}]],
    "last-condition": [[{FATAL[0]: "False"} | BROKEN]],
    "though-ready": [[READY | BROKEN]],
    "last-device": [[PLAIN, READY, READY, BROKEN]],
    "last-claim": [[PLAIN], [READY], [BROKEN]],
}


@pytest.mark.slow
@pytest.mark.statements("binding-failure-clears-the-allocation")
def test_one_failure_anywhere_clears_that_claim(ns: Namespace, drivers: Drivers) -> None:
    """Any true failure condition has its claim allocated anew. The pod is bound once that is ready."""
    waiting = start_waiting(ns, drivers, FAILED)

    for each in waiting:
        each.report()

    for each in waiting:
        *_, failed = each.reports
        until(f"{failed} to be deallocated", partial(was_cleared, failed))
        failed.wait_reserved_for(each.pod)
        assert (each.pod.is_scheduled(), failed.status().get("devices", [])) == (False, [])
        each.report(READY)
    for each in waiting:
        each.pod.wait_scheduled()


@pytest.mark.slow
@pytest.mark.statements("binding-failure-clears-the-allocation")
@pytest.mark.known_bug("failure-hides-behind-an-unready-device")
def test_failure_counts_while_an_earlier_device_is_not_ready(ns: Namespace, drivers: Drivers) -> None:
    """A claim is deallocated when its second device has failed, though its first is still being prepared."""
    waiting, control = start_waiting(ns, drivers, {"behind": [[{}, BROKEN]], "ahead": [[BROKEN, {}]]})
    (claim,), (mirrored,) = waiting.reports, control.reports

    waiting.report()
    control.report()

    until(f"{mirrored} to be deallocated", partial(was_cleared, mirrored))
    assert comes_true(partial(was_cleared, claim)), "a device's failure was ignored while an earlier one was not ready"


@pytest.mark.slow
@pytest.mark.statements("binding-timeout-clears-the-allocation", "binding-timeout-is-ten-minutes")
def test_claim_has_ten_minutes_from_its_allocation(ns: Namespace, drivers: Drivers) -> None:
    """An unready claim is allocated anew 600 s after its allocation, and a younger, ready or plain one is kept."""
    ages = {"overdue": 610, "nearly": 585, "young": 0, "ready": 610, "plain": 610}
    driver, unpublished = drivers.offer(len(ages)), drivers.offer(0)
    began = time.monotonic()
    claims = {name: ns.create_claim(driver.device_class, name=name) for name in ages}
    for name, claim in claims.items():
        device = Device(unpublished.name, "pool", name)
        claim.leave_allocated(device, node=driver.node, age=ages[name], **({} if name == "plain" else CONDITIONS))
        if name == "ready":
            claim.report(device, true=NEEDED)
    pods = {name: ns.create_parked_pod(name, [claim], only_on=driver.node) for name, claim in claims.items()}

    for name in ("overdue", "ready", "plain"):
        pods[name].wait_scheduled()
    until("the next claim to time out", partial(was_cleared, claims["nearly"]), deadline=15 + Deadline.REACTION)
    assert time.monotonic() - began > 14, "[binding-timeout-is-ten-minutes] a claim was cleared before its 600 s"
    pods["nearly"].wait_scheduled()

    assert {name for name, claim in claims.items() if was_cleared(claim)} == {"overdue", "nearly"}
    assert (pods["young"].is_scheduled(), claims["young"].reserved_for()) == (False, {pods["young"].uid})


@pytest.mark.statements("allocation-timestamp-is-the-time-of-allocation")
def test_allocation_is_dated_once(ns: Namespace, drivers: Drivers, scheduler: Scheduler, objects: Objects) -> None:
    """The timestamp of an allocation with binding conditions is its time, and a later pod leaves it as it is."""
    driver = drivers.offer([DeviceSpec("fabric", fields=CONDITIONS)])
    claim = scheduler.submit(driver.device_class)
    claim.wait_allocated()

    def now() -> datetime:
        return datetime.fromisoformat(objects.try_out(objects.claim())["metadata"]["creationTimestamp"])

    allocation = claim.status()["allocation"]
    dated = datetime.fromisoformat(allocation["allocationTimestamp"])
    assert abs(now() - dated).total_seconds() < Deadline.REACTION
    until("a later second", now, lambda time: time > dated)

    claim.wait_reserved_for(scheduler.pod_of(claim), ns.create_parked_pod("later", [claim]))

    assert claim.status()["allocation"] == allocation


@pytest.mark.versions(since="1.35")
@pytest.mark.statements("binding-conditions-are-copied-to-the-result")
@pytest.mark.parametrize(
    "inventory",
    [
        pytest.param(each, id=each.name, marks=[pytest.mark.nodes(each.nodes), pytest.mark.gates(**each.gates)])
        for each in INVENTORIES
    ],
)
def test_result_has_the_conditions_of_its_own_device(
    drivers: Drivers, cluster: Cluster, scheduler: Scheduler, inventory: AwkwardInventory
) -> None:
    """In each awkward inventory, a result has the conditions of its device, and none of a namesake or an old slice."""

    def conditions(spec: SliceSpec, name: str) -> dict[str, list[str]]:
        own = f"dra.test/{name}-{inventory.slices.index(spec)}"
        return {"bindingConditions": [f"{own}-a", f"{own}-b"], "bindingFailureConditions": [f"{own}-c", f"{own}-d"]}

    published = inventory.publish(drivers, cluster.nodes, describe=lambda s, n: DeviceSpec(n, fields=conditions(s, n)))
    driver = published.driver
    expected = {
        device: conditions(spec, name)
        for spec, each in published.slices
        for name in spec.devices
        if spec.state == "current" and (device := each.device(name)) in published.devices(on=driver.node)
        if device.driver == driver.name
    }
    scheduler.wait_caught_up()

    claim = scheduler.submit(driver.request(count=len(expected)), only_on=driver.node)

    claim.wait_allocated()
    found = {
        Device(r["driver"], r["pool"], r["device"]): {key: r.get(key) for key in CONDITIONS} for r in claim.results()
    }
    assert found == expected


@pytest.mark.disruptive
@pytest.mark.statements("binding-wait-survives-a-scheduler-restart")
def test_restarted_scheduler_goes_on_waiting(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """After a restart, the scheduler binds a pod whose device became ready meanwhile, and waits for another's."""
    early, late = start_waiting(ns, drivers, {"early": [[READY]], "late": [[READY]]})

    with cluster.stopped("kube-scheduler"):
        early.report()
    early.pod.wait_scheduled()
    throughout("the other pod to wait", late.pod.is_scheduled, equals=False, seconds=2)

    late.report()
    late.pod.wait_scheduled()
    assert [claim.name for each in (early, late) for claim in each.reports if was_cleared(claim)] == []


@pytest.mark.disruptive
@pytest.mark.versions(since="1.35")
@pytest.mark.statements("binding-timeout-is-configurable")
def test_timeout_can_be_shortened(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """With a bindingTimeout of three seconds, a claim that never becomes ready is soon deallocated."""
    with scheduler_configured(ns, cluster, {"DynamicResources": {"bindingTimeout": "3s"}}):
        (waiting,) = start_waiting(ns, drivers, {"silent": [[None]]})
        (claim,) = waiting.reports

        until(f"{claim} to be deallocated", partial(was_cleared, claim))

        assert not waiting.pod.is_scheduled()
        waiting.pod.delete()


@pytest.mark.kube_scheduler
@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.versions(since="1.36")
@pytest.mark.statements("binding-outcomes-are-counted")
def test_waits_are_counted_by_their_outcome(ns: Namespace, drivers: Drivers) -> None:
    """One wait that succeeds and one that fails are each counted once, under their driver."""
    ready, failed = start_waiting(ns, drivers, {"ready": [[READY]], "failed": [[BROKEN]]})
    ready.report()
    failed.report()
    name = "scheduler_dra_bindingconditions_allocations_total"

    def counts() -> list[float]:
        metrics, driver = scheduler_metrics(ns), drivers.all[0].name
        return [metrics.total(name, driver=driver, status=each) for each in ("success", "failure", "timeout")]

    until("a success and a failure", counts, equals=[1, 1, 0])
