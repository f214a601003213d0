"""With a gate off, its feature is absent in a defined way, and the rest goes on working."""

import pytest

from dra_conformance.testing import (
    Constraint,
    Container,
    CounterConsumption,
    DeviceSpec,
    Driver,
    Drivers,
    FirstAvailable,
    Namespace,
    Objects,
    PodResources,
    PodResourcesError,
    Scheduler,
    Template,
    Wording,
    throughout,
    until,
)
from dra_conformance.testing.sweeps.paths import Path, value_at, with_value
from dra_conformance.testing.sweeps.sweep import Sweep

pytestmark = pytest.mark.gates_off


@pytest.mark.gates(KubeletPodResourcesGet=False)
@pytest.mark.statements("podresources-get-needs-its-gate")
def test_get_is_refused_and_list_still_works(
    ns: Namespace, driver: Driver, podresources: PodResources, words: Wording
) -> None:
    """Without KubeletPodResourcesGet, Get says that it is disabled, and List still has the pod's devices."""
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])

    with pytest.raises(PodResourcesError, check=words.saying(words.get_disabled)):
        podresources.get(pod)
    assert podresources.listed(pod).containers["main"].cdi_ids() == {seen.cdi_id for seen in pod.seen()} != set()


@pytest.mark.gates(KubeletPodResourcesDynamicResources=False)
@pytest.mark.statements("podresources-claims-need-their-gate")
def test_devices_work_but_are_not_listed(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """Without KubeletPodResourcesDynamicResources, a container gets its device, but List and Get do not show it."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])
    assert pod.devices() == claim.devices()

    entry = podresources.listed(pod)

    assert entry.containers["main"].claims == []
    assert podresources.get(pod) == entry


@pytest.mark.gates(DynamicResourceAllocation=False)
@pytest.mark.statements("dra-off-drops-pod-claims")
def test_claims_are_dropped_from_a_new_pod(ns: Namespace, podresources: PodResources) -> None:
    """Without DRA, the API server drops a pod's claims, and the pod runs and is listed as one without any."""
    pod = ns.create_pod("user", [Template("never-created")])

    spec = pod.get()["spec"]
    assert "resourceClaims" not in spec
    assert "claims" not in spec["containers"][0]["resources"]

    pod.wait_running()

    assert podresources.listed(pod).containers["main"].claims == []


@pytest.mark.gates(DynamicResourceAllocation=False)
@pytest.mark.statements("dra-off-components-ignore-claims")
def test_kubelet_turns_a_driver_away(drivers: Drivers, words: Wording) -> None:
    """Without DRA, the kubelet tells a driver that it has no use for its kind of plugin."""
    driver = drivers.create(with_objects=False)

    driver.start(wait=False)

    answers = until(
        "the kubelet to answer the driver",
        lambda: [call for call in driver.calls() if call.method == "NotifyRegistrationStatus" and call.end],
    )
    assert words.says(words.no_dra_plugins, answers[0].error)


@pytest.mark.gates(KubeletPodResourcesListUseActivePods=False)
def test_list_keeps_a_finished_pod(ns: Namespace, podresources: PodResources) -> None:
    """Without KubeletPodResourcesListUseActivePods, List has a pod that has finished, as it did before 1.34."""
    pod = ns.create_pod("finished", containers=[Container("main", exits=0)])
    pod.wait_finished()

    throughout("the finished pod in List", lambda: "finished" in podresources.list(pod.node), seconds=3)


@pytest.mark.gates(DRAAdminAccess=False)
@pytest.mark.statements("admin-access-off-drops-its-fields")
def test_admin_request_becomes_an_ordinary_one(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """Without DRAAdminAccess, the field is dropped, and the request waits for a device that is taken."""
    driver = drivers.offer(1)
    ns.allow_admin_access()
    scheduler.allocates(driver.device_class)

    claim = scheduler.holds_back(driver.request(adminAccess=True))

    assert "adminAccess" not in str(claim.get()["spec"])


@pytest.mark.gates(DRAPrioritizedList=False)
@pytest.mark.statements("prioritized-list-off-drops-alternatives")
def test_request_with_alternatives_is_refused(objects: Objects) -> None:
    """Without DRAPrioritizedList, the alternatives are dropped, which leaves a request that is invalid."""
    assert "spec.devices.requests[0]" in objects.refusal(
        objects.claim(FirstAvailable("main", [objects.request("one")]))
    )


@pytest.mark.gates(DRAResourceClaimDeviceStatus=False)
@pytest.mark.statements("device-status-off-drops-its-field")
def test_status_of_a_device_is_dropped(drivers: Drivers, scheduler: Scheduler) -> None:
    """Without DRAResourceClaimDeviceStatus, a driver's report is accepted and not stored."""
    driver = drivers.offer(1)
    claim = scheduler.allocates(driver.device_class)

    claim.report(driver.device(), data={"k": "v"})

    assert "devices" not in claim.status()


@pytest.mark.gates(DRAPartitionableDevices=False)
@pytest.mark.statements("partitions-off-drops-their-fields")
def test_counters_do_not_limit_allocation(drivers: Drivers, scheduler: Scheduler) -> None:
    """Without DRAPartitionableDevices, counters are dropped, and partitions that overlap are allocated together."""
    whole = [CounterConsumption({"memory": "8Gi"})]
    driver = drivers.offer(0)
    driver.pools.publish([DeviceSpec(name, consumes=whole) for name in "ab"], counters={"memory": "8Gi"})

    assert "Counters" not in str([each["spec"] for each in driver.slices()])
    assert scheduler.allocates(driver.request(count=2)).device_names() == ["a", "b"]


@pytest.mark.gates(DRAConsumableCapacity=False)
@pytest.mark.statements("capacity-off-drops-its-fields")
def test_shareable_device_goes_to_one_claim(drivers: Drivers, scheduler: Scheduler) -> None:
    """Without DRAConsumableCapacity, a device that allows several allocations is allocated once, with no share."""
    driver = drivers.offer([DeviceSpec("shared", fields={"allowMultipleAllocations": True})])

    assert "allowMultipleAllocations" not in str(driver.slices()[0]["spec"])
    assert "shareID" not in scheduler.allocates(driver.device_class).results()[0]
    scheduler.refuses(driver.device_class)


@pytest.mark.gates(DRADeviceTaints=False)
@pytest.mark.statements("taints-off-drops-taints-and-tolerations")
def test_tainted_device_is_allocated(drivers: Drivers, scheduler: Scheduler) -> None:
    """Without DRADeviceTaints, a device's taints are dropped, and it needs no toleration."""
    driver = drivers.offer([DeviceSpec("tainted", fields={"taints": [{"key": "dra.test/k", "effect": "NoSchedule"}]})])

    assert "taints" not in str(driver.slices()[0]["spec"])
    assert scheduler.allocates(driver.device_class).device_names() == ["tainted"]


@pytest.mark.gates(DRADeviceBindingConditions=False)
@pytest.mark.statements("binding-off-drops-its-fields")
def test_pod_is_bound_without_waiting_for_conditions(drivers: Drivers, scheduler: Scheduler) -> None:
    """Without DRADeviceBindingConditions, a device's conditions are dropped, and its pod is bound at once."""
    conditions = {"bindingConditions": ["dra.test/ready"], "bindingFailureConditions": ["dra.test/broken"]}
    driver = drivers.offer([DeviceSpec("fabric", fields=conditions)])

    assert "Conditions" not in str(driver.slices()[0]["spec"])
    assert scheduler.allocates(driver.device_class).device_names() == ["fabric"]


@pytest.mark.gates(DRAExtendedResource=False)
@pytest.mark.statements("extended-resource-off-drops-its-fields")
def test_class_does_not_serve_an_extended_resource(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """Without DRAExtendedResource, a pod that asks for a class's resource finds no node, and gets no claim."""
    driver = drivers.offer()
    served = driver.create_class("widget", resource=f"{driver.name}/widget")
    assert "extendedResourceName" not in ns.context.api.get(ns.context.path("DeviceClass", served.name))["spec"]
    scheduler.wait_caught_up()

    pod = ns.create_pod("user", containers=[Container("main", limits={f"{driver.name}/widget": 1})])
    pod.wait_unschedulable(words.lack_of(f"{driver.name}/widget"))

    throughout("no claim and no node", lambda: not (ns.claims() or pod.is_scheduled()), seconds=3)


@pytest.mark.versions(since="1.34")
@pytest.mark.gates(ResourceHealthStatus=False)
@pytest.mark.statements("health-needs-its-gate")
def test_status_of_a_pod_says_nothing_of_health(ns: Namespace, drivers: Drivers) -> None:
    """Without ResourceHealthStatus, a driver's reports never appear in the status of its device's pod."""
    driver = drivers.start(devices=2, health=True)
    # Each version shows health for at least one of these two kinds of claim.
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class), ns.create_template(driver.device_class)])
    assert pod.devices() == driver.devices()

    for device in driver.devices():
        driver.report_health(device, "Unhealthy")
    pod.label(synced="again")
    ns.run_pod("later", only_on=driver.node)  # The kubelet writes statuses in order, so it has written the other's.

    throughout("no health in the status", pod.health, equals={}, seconds=3)


@pytest.mark.gates(DRAResourcePoolStatus=False)
@pytest.mark.statements("pool-status-off-gives-no-answer")
def test_pool_status_cannot_be_asked_for(ns: Namespace, drivers: Drivers, objects: Objects) -> None:
    """Without DRAResourcePoolStatus, a request for a pool's status is never answered, though the API takes it."""
    driver = drivers.offer()
    path = objects.create(driver.pools.status_request())

    template = ns.create_template(driver.device_class)
    ns.create_parked_pod("later", [template]).claim(template)  # So the controller manager is at work.

    throughout("no answer", lambda: not objects.api.get(path).get("status"), seconds=3)


@pytest.mark.versions(since="1.34")
@pytest.mark.statements("gate-off-drops-result-tolerations-and-time")
@pytest.mark.parametrize(
    ("path", "value"),
    [
        pytest.param(
            ("devices", "results", 0, "tolerations"),
            [{"operator": "Exists"}],
            id="tolerations",
            marks=[pytest.mark.gates(DRADeviceTaints=False), pytest.mark.known_bug("allocation-keeps-gated-fields")],
        ),
        pytest.param(
            ("allocationTimestamp",),
            "2025-01-01T00:00:00Z",
            id="allocationTimestamp",
            marks=[
                pytest.mark.gates(DRADeviceBindingConditions=False),
                pytest.mark.known_bug("allocation-keeps-gated-fields", provoked=False),  # 1.34 does drop this one.
            ],
        ),
    ],
)
def test_gated_field_is_dropped_from_an_allocation(ns: Namespace, path: Path, value: object) -> None:
    """A claim that does not use a gate's feature gets no field of it in its allocation while the gate is off."""
    sweep = Sweep(ns)
    body = sweep.specimens("ResourceClaim")[0].body
    path = ("status", "allocation", *path)

    answer = sweep.try_status(sweep.store(body), with_value(body, path, value))

    assert answer["status"]["allocation"]["devices"]["results"]
    assert value_at(answer, path) is None, f"the allocation kept its {path[-1]} with the gate off"


@pytest.mark.gates(DRADeviceTaints=False)
@pytest.mark.known_bug("claim-keeps-gated-tolerations")
@pytest.mark.statements("taints-off-drops-taints-and-tolerations")
def test_tolerations_are_dropped_from_a_claim(objects: Objects) -> None:
    """Without DRADeviceTaints, a new claim has no tolerations."""
    stored = objects.try_out(objects.claim(objects.request(tolerations=[{"operator": "Exists"}])))

    assert "tolerations" not in str(stored["spec"]), "the claim kept its tolerations with the gate off"


@pytest.mark.gates(DRAConsumableCapacity=False)
@pytest.mark.known_bug("claim-keeps-gated-constraint")
@pytest.mark.statements("capacity-off-drops-its-fields")
def test_claim_with_a_distinct_attribute_is_refused(objects: Objects) -> None:
    """Without DRAConsumableCapacity, distinctAttribute is dropped, which leaves a constraint that is invalid."""
    refusal = objects.refusal(objects.claim(constraints=[Constraint("dra.test/model", distinct=True)]))

    assert refusal, "the claim kept its distinctAttribute with the gate off"
    assert "spec.devices.constraints[0]" in refusal
