"""Settings that make a component run other code, and under which each feature must work the same."""

import pytest

from dra_conformance.testing import (
    Cluster,
    Component,
    CounterConsumption,
    DeviceSpec,
    Drivers,
    FirstAvailable,
    Namespace,
    Scheduler,
)
from dra_conformance.testing.taints import Taints, taint, tainted

MORE_THAN_A_LOG_LISTS = 12
CONDITIONS = {"bindingConditions": ["dra.test/ready"], "bindingFailureConditions": ["dra.test/broken"]}


def alternatives_work(drivers: Drivers, scheduler: Scheduler) -> None:
    driver = drivers.offer(1)
    claim = scheduler.allocates(FirstAvailable("main", [driver.request("many", count=2), driver.request("one")]))
    assert [result["request"] for result in claim.results()] == ["main/one"]


def shares_work(drivers: Drivers, scheduler: Scheduler) -> None:
    driver = drivers.offer([DeviceSpec("shared", fields={"allowMultipleAllocations": True})])
    assert scheduler.allocates(*map(driver.request, "ab")).device_names() == ["shared", "shared"]


def counters_work(drivers: Drivers, scheduler: Scheduler) -> None:
    driver = drivers.offer(0)
    whole = [CounterConsumption({"memory": "8Gi"})]
    driver.pools.publish([DeviceSpec(name, consumes=whole) for name in "ab"], counters={"memory": "8Gi"})
    scheduler.allocates(driver.device_class)
    scheduler.refuses(driver.device_class)


def binding_conditions_work(drivers: Drivers, scheduler: Scheduler) -> None:
    claim = scheduler.submit(drivers.offer([DeviceSpec("fabric", fields=CONDITIONS)]).device_class)
    claim.wait_allocated()
    assert {key: claim.results()[0].get(key) for key in CONDITIONS} == CONDITIONS
    scheduler.pod_of(claim).delete()


def taints_work(drivers: Drivers, scheduler: Scheduler) -> None:
    driver = drivers.offer([tainted("barred", taint("NoSchedule")), DeviceSpec("clean")])
    assert scheduler.allocates(driver.device_class).device_names() == ["clean"]
    scheduler.refuses(driver.device_class)


FEATURES_OF_THE_ALLOCATOR = {
    "DRAPrioritizedList": alternatives_work,
    "DRAConsumableCapacity": shares_work,
    "DRAPartitionableDevices": counters_work,
    "DRADeviceBindingConditions": binding_conditions_work,
    "DRADeviceTaints": taints_work,
}


def counters_are_not_overdrawn(drivers: Drivers, scheduler: Scheduler) -> None:
    driver = drivers.offer(0)
    whole = [CounterConsumption({"memory": "8Gi"})]
    driver.pools.publish([DeviceSpec(name, consumes=whole) for name in "ab"], counters={"memory": "8Gi"})
    claim, refusal = scheduler.decides(driver.request(count=2))
    assert refusal, f"[partition-needs-its-counters] {claim.device_names()} both have the whole of one counter"
    scheduler.pod_of(claim).delete()


def no_pod_is_bound_before_its_device(drivers: Drivers, scheduler: Scheduler) -> None:
    claim, refusal = scheduler.decides(drivers.offer([DeviceSpec("fabric", fields=CONDITIONS)]).device_class)
    assert refusal, "[binding-waits-for-all-conditions] the pod was bound, though its device is not ready"
    scheduler.pod_of(claim).delete()


SAFE_WITHOUT_THE_GATE = {
    "DRAPartitionableDevices": counters_are_not_overdrawn,
    "DRADeviceBindingConditions": no_pod_is_bound_before_its_device,
}

pytestmark = [
    pytest.mark.binding,
    pytest.mark.disruptive,
    pytest.mark.slow,
    pytest.mark.versions(since="1.35"),
    pytest.mark.gates(DRAResourceClaimDeviceStatus=True, **dict.fromkeys(FEATURES_OF_THE_ALLOCATOR, True)),
]
of_each_feature = pytest.mark.statements(
    "exactly-one-alternative-is-met",
    "shareable-device-serves-several-requests",
    "allocated-partition-spends-its-counters",
    "binding-conditions-are-copied-to-the-result",
)


@of_each_feature
@pytest.mark.parametrize(
    "gate",
    [
        pytest.param(gate, marks=pytest.mark.turns_off(gate))
        for gate in FEATURES_OF_THE_ALLOCATOR
        if "Taint" not in gate
    ],
)
def test_scheduler_without_one_gate_keeps_the_other_features(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, gate: str
) -> None:
    """The gates choose the scheduler's allocator. With any one of them off, it still serves the other features."""
    with cluster.gate_off(gate, ["kube-scheduler"]):
        for other, feature_works in FEATURES_OF_THE_ALLOCATOR.items():
            if other != gate:
                feature_works(drivers, scheduler)


@pytest.mark.statements("partition-needs-its-counters", "binding-waits-for-all-conditions")
@pytest.mark.parametrize("gate", [pytest.param(g, marks=pytest.mark.turns_off(g)) for g in SAFE_WITHOUT_THE_GATE])
def test_scheduler_without_a_gate_does_not_ignore_what_a_device_needs(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, gate: str
) -> None:
    """A device that depends on a feature which the scheduler lacks is not handed out as if it were a plain one."""
    with cluster.gate_off(gate, ["kube-scheduler"]):
        SAFE_WITHOUT_THE_GATE[gate](drivers, scheduler)


def constraints_work(drivers: Drivers, scheduler: Scheduler) -> None:
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {"side": n % 2}) for n in range(2 * MORE_THAN_A_LOG_LISTS)])
    request = driver.request(count=MORE_THAN_A_LOG_LISTS)
    for _ in range(2):
        claim = scheduler.allocates(request, constraints=[driver.constraint("side")])
        assert len({int(name.removeprefix("dev-")) % 2 for name in claim.device_names()}) == 1
    scheduler.refuses(driver.device_class)


@pytest.mark.turns_off("DRAConsumableCapacity", "DRADeviceBindingConditions")
@of_each_feature
@pytest.mark.parametrize("level", [6, 7])
def test_verbose_scheduler_allocates_the_same(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, level: int
) -> None:
    """A scheduler that logs its search serves each feature as a quiet one does, also with its simplest allocator."""
    only: list[Component] = ["kube-scheduler"]

    with cluster.verbose(level, only):
        for feature_works in (constraints_work, *FEATURES_OF_THE_ALLOCATOR.values()):
            feature_works(drivers, scheduler)

        with cluster.gate_off("DRAConsumableCapacity", only), cluster.gate_off("DRADeviceBindingConditions", only):
            for feature_works in (constraints_work, alternatives_work, counters_work):
                feature_works(drivers, scheduler)


@pytest.mark.statements("no-execute-taint-evicts", "kubelet-unprepares-each-prepared-claim")
def test_verbose_controllers_and_kubelet_do_the_same(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """With all that they can log, a pod gets the devices of two drivers and gives them back, and a taint evicts."""
    one, other = drivers.start(1), drivers.start(1)

    with cluster.verbose(7, ["kube-controller-manager", "kubelet"]):
        pod = ns.run_pod("user", [ns.create_template(one.request("a"), other.request("b"))])
        assert pod.devices() == one.devices() | other.devices()

        pod.delete()
        assert one.prepared() == other.prepared() == set()
        Taints(ns, drivers, scheduler).evict_a_witness("slice")


@pytest.mark.hazardous
@pytest.mark.gates(DRADeviceTaintRules=True)
@pytest.mark.known_bug("scheduler-misreads-taint-rules")
@pytest.mark.statements(
    "taint-rule-acts-like-a-slice-taint",
    "taint-rule-can-be-edited",
    "class-change-wakes-a-waiting-pod",
    "binding-proceeds-when-conditions-hold",
)
def test_verbose_control_plane_follows_edits_the_same(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """With all that they can log, an edited class or rule frees a device, a ready one is bound, and a rule evicts."""
    driver = drivers.offer([DeviceSpec("fabric", fields=CONDITIONS)])
    picky = driver.create_class("picky", selectors=["false"])
    taints = Taints(ns, drivers, scheduler)

    with cluster.verbose(7, ["kube-controller-manager", "kube-scheduler"]):
        claim = scheduler.holds_back(picky)
        claim.edit_metadata(labels={"changed": "yes"})
        driver.edit_class(picky)
        claim.wait_allocated()
        claim.report(driver.device(), true=CONDITIONS["bindingConditions"])
        scheduler.pod_of(claim).wait_scheduled()
        scheduler.release(claim)

        scheduler.wait_caught_up()
        rule = taints.create_rule({"driver": driver.name}, taint("NoSchedule"))
        taints.wait_scheduler_has_rules()
        claim = scheduler.submit(driver.device_class)
        assert scheduler.wait_answer(scheduler.pod_of(claim)), "a device was allocated in spite of the rule"
        rule.edit(taint={"effect": "None"})
        claim.wait_allocated()
        scheduler.pod_of(claim).delete()

        taints.evict_a_witness("rule")
