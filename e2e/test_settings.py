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
    conditions = {"bindingConditions": ["dra.test/ready"], "bindingFailureConditions": ["dra.test/broken"]}
    claim = scheduler.submit(drivers.offer([DeviceSpec("fabric", fields=conditions)]).device_class)
    claim.wait_allocated()
    assert {key: claim.results()[0].get(key) for key in conditions} == conditions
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
