"""The rules of preparation, clean-up, PodResources, health, eviction and quota, for each way to hold a device.

Where the tests of another area have a rule for a named claim or an extended resource in a main container, that way is
left out here. Those tests run in more lanes and on more versions.
"""

import re
import secrets
from collections.abc import Callable
from dataclasses import replace

import pytest

from dra_conformance.testing import (
    INJECTED_FAULT,
    PREPARE,
    UNPREPARE,
    ApiError,
    Claim,
    Cluster,
    Container,
    Deadline,
    DeviceClass,
    DeviceSpec,
    Driver,
    Drivers,
    Holder,
    Holders,
    Json,
    Namespace,
    Objects,
    PodResources,
    Request,
    Usable,
    Way,
    Wording,
    comes_true,
    throughout,
    until,
)

pytestmark = [pytest.mark.holders, pytest.mark.versions(since="1.31")]

A_WHILE = 2
"""Seconds for which a state must last. A controller that undoes it does so within milliseconds."""


def in_a_main_container(way: Way) -> bool:
    """For rules that the control plane keeps alike for every container of a pod."""
    return way.role == "main"


def not_plainly_named(way: Way) -> bool:
    return way != Way("named")


def in_a_main_container_but_not_plainly_named(way: Way) -> bool:
    return in_a_main_container(way) and not_plainly_named(way)


def tainted(name: str, effect: str) -> DeviceSpec:
    return DeviceSpec(name, fields={"taints": [{"key": "dra.test/taint", "effect": effect}]})


@pytest.fixture
def served(holders: Holders, driver: Driver) -> DeviceClass:
    return holders.serve(driver)


@pytest.fixture
def assert_freed(ns: Namespace) -> Callable[[Holder, Claim], None]:
    """For a pod that has ended. A group holds on until it goes. Then a named claim is deallocated, and others go."""

    def held() -> dict[str, bool]:
        return {claim["metadata"]["uid"]: "allocation" in claim["status"] for claim in ns.objects("ResourceClaim")}

    def check(holder: Holder, claim: Claim) -> None:
        if holder.group:
            throughout("the group to keep its claim", claim.reserved_for, equals={holder.group.uid}, seconds=A_WHILE)
            holder.group.delete()
        left = {claim.uid: False} if holder.way.source == "named" else {}
        until(f"{claim} to be freed", held, equals=left)
        throughout(f"{claim} to stay freed, and no other to be made", held, equals=left, seconds=A_WHILE)

    return check


@pytest.mark.each_way(only=not_plainly_named)
@pytest.mark.statements(
    "kubelet-prepares-before-pod-starts", "kubelet-passes-cdi-ids-to-runtime", "container-gets-only-named-claims"
)
def test_device_is_prepared_first_and_reaches_only_its_holder(holders: Holders, driver: Driver, way: Way) -> None:
    """No container starts before the prepare. The holder gets device and configuration, and its neighbour no trace."""
    served = holders.serve(driver, [driver.config({"set-by": "class"})])
    with driver.holding(PREPARE):
        holder = holders.create(way, served)
        pod = holder.pod
        claim = holder.claim()
        driver.wait_call(PREPARE, claim)
        throughout("no container to start", pod.started_containers, equals=[], seconds=A_WHILE)
    pod.wait_running()

    (seen,) = pod.seen("holder")
    assert ({seen.device}, [each["parameters"] for each in seen.config]) == (claim.devices(), [{"set-by": "class"}])
    assert pod.traces_of_devices("beside") == []
    if way.role != "init":
        assert [trace.split()[0] for trace in pod.traces_of_devices("holder")] == ["variable", "mount", "file"]
    throughout(
        "the claim to stay prepared and reserved",
        lambda: (driver.history(claim).methods(), claim.reserved_for()),
        equals=([PREPARE], {holder.consumer.uid}),
        seconds=A_WHILE,
    )


@pytest.mark.each_way
@pytest.mark.statements("prepare-failure-is-reported-and-retried", "container-keeps-devices-for-life")
def test_holder_that_crashes_keeps_its_device(holders: Holders, driver: Driver, served: DeviceClass, way: Way) -> None:
    """After a failed prepare has been repeated, a container that keeps crashing has the same claim at each start."""
    with driver.failing(PREPARE):
        holder = holders.create(way, served, restarts=True, exits=1)
        pod = holder.pod
        claim = holder.claim()
        pod.wait_event("FailedPrepareDynamicResources", INJECTED_FAULT)
        assert pod.started_containers() == []
    pod.wait_event("Started", hurry=True)
    calls = driver.history(claim)
    status = claim.status()

    until("the holder to restart", pod.restart_counts, lambda counts: counts.get("holder"))

    assert holder.devices() == claim.devices()
    assert (claim.status(), driver.prepared()) == (status, {claim.uid})
    assert UNPREPARE not in driver.history(claim).methods()[len(calls) :]


@pytest.mark.each_way(only=in_a_main_container)
@pytest.mark.statements("kubelet-unprepares-after-last-pod")
def test_holders_in_a_row_are_each_unprepared_at_once(
    holders: Holders, driver: Driver, served: DeviceClass, way: Way
) -> None:
    """A claim is unprepared as its pod ends, and not only when the kubelet next looks for forgotten ones.

    That is once a minute, so it may come in time for one pod by chance, but not for the one that follows.
    """
    for name in ("first", "second"):
        holder = holders.run(way, served, name)
        claim = holder.claim()

        holder.pod.delete(wait=False)

        driver.wait_unprepared(claim)
        holder.pod.wait_gone()


@pytest.mark.each_way(only=not_plainly_named)
@pytest.mark.statements(
    "kubelet-unprepares-after-last-pod", "pod-stays-until-unprepared", "reservation-of-a-live-pod-is-kept"
)
def test_deleted_pod_gives_its_device_back_in_order(
    holders: Holders, driver: Driver, served: DeviceClass, assert_freed: Callable[[Holder, Claim], None], way: Way
) -> None:
    """The holder ends, then its claim is unprepared, then its pod goes, and only then is the claim freed for good."""
    lingers = way.role != "init"
    holder = holders.run(way, served, lingers=lingers)
    pod = holder.pod
    claim = holder.claim()

    def state() -> tuple[object, ...]:
        return pod.is_gone(), claim.reserved_for(), driver.history(claim).methods()

    with driver.holding(UNPREPARE):
        pod.delete(wait=False)
        if lingers:
            running = (False, {holder.consumer.uid}, [PREPARE])
            throughout("no unprepare while the holder runs", state, equals=running, seconds=A_WHILE)
            pod.let_end("holder")
        driver.wait_call(UNPREPARE, claim)
        waiting = (False, {holder.consumer.uid}, [PREPARE, UNPREPARE])
        throughout("pod and claim to wait for the driver", state, equals=waiting, seconds=A_WHILE)
    pod.wait_gone()

    assert_freed(holder, claim)
    assert (driver.history(claim).methods(), driver.prepared()) == ([PREPARE, UNPREPARE], set())


@pytest.mark.each_way(
    only=lambda way: way not in (Way("named"), Way("extended")),
    bugs={"extended-claim-outlives-its-pod": lambda way: way.source == "extended"},
)
@pytest.mark.statements("kubelet-unprepares-finished-pod", "reservation-of-a-finished-pod-is-dropped")
def test_finished_pod_gives_its_device_back(
    ns: Namespace,
    holders: Holders,
    driver: Driver,
    served: DeviceClass,
    assert_freed: Callable[[Holder, Claim], None],
    way: Way,
) -> None:
    """When a pod has finished, its claim is unprepared and freed for good, while the pod's object stays."""
    with driver.holding(PREPARE):
        holder = holders.create(way, served, finishes=True)
        claim = holder.claim()
    holder.pod.wait_finished()

    assert (len(holder.devices()), driver.history(claim).methods()) == (1, [PREPARE, UNPREPARE])
    if way.by_resource and not comes_true(lambda: not ns.claims()):
        holder.pod.delete()
        claim.wait_gone()
        pytest.fail("the claim of a finished pod went only when the pod was deleted")
    assert_freed(holder, claim)


@pytest.mark.each_way(only=in_a_main_container_but_not_plainly_named)
@pytest.mark.known_bug("force-deleted-pod-unprepared-early", provoked=False)
@pytest.mark.statements("kubelet-unprepares-after-last-pod", "reservation-of-a-removed-pod-is-dropped")
def test_force_deleted_pod_gives_its_device_back(
    holders: Holders, driver: Driver, served: DeviceClass, assert_freed: Callable[[Holder, Claim], None], way: Way
) -> None:
    """The claim of a pod whose object was removed with no grace is unprepared, and freed for good."""
    holder = holders.run(way, served, "forced")
    claim = holder.claim()

    holder.pod.delete(force=True)

    driver.wait_unprepared(claim)
    assert_freed(holder, claim)


@pytest.mark.each_way(
    only=in_a_main_container_but_not_plainly_named,
    bugs={"extended-claim-outlives-its-pod": lambda way: way == Way("extended")},
)
@pytest.mark.statements("reserved-claim-stays-allocated", "deleted-claim-is-deallocated-and-goes")
def test_claim_in_use_outlasts_its_deletion(
    ns: Namespace, holders: Holders, driver: Driver, served: DeviceClass, way: Way
) -> None:
    """A claim that is deleted under a running pod stays as it is, gets no successor, and goes with its consumer."""
    holder = holders.run(way, served)
    claim = holder.claim()
    before = {claim.uid: claim.status()}

    claim.delete()

    throughout("the claim to stay", lambda: {c.uid: c.status() for c in ns.claims()}, equals=before, seconds=A_WHILE)
    assert holder.pod.devices_now("holder") == claim.devices()
    holder.delete()
    if way.by_resource and not comes_true(lambda: not ns.claims()):
        claim.edit_metadata(annotations={"dra.test/changed": "yes"})
        claim.wait_gone()
        pytest.fail("the claim of a pod that is gone went only when the claim itself changed")
    until("no claim to be left", ns.claims, equals=[])


@pytest.mark.each_way(only=lambda way: way not in (Way("named"), Way("extended")))
@pytest.mark.statements("freed-device-wakes-a-waiting-pod")
def test_device_has_one_holder_at_a_time(holders: Holders, drivers: Drivers, words: Wording, way: Way) -> None:
    """A pod waits for as long as another holds the only device in the same way, and gets it when that has gone."""
    driver = drivers.offer(1)
    served = holders.serve(driver)
    first = holders.create(way, served, "first", parked=True)
    first.pod.wait_scheduled()
    second = holders.create(way, served, "second", parked=True)
    second.pod.wait_unschedulable(words.no_fit)
    throughout("the second pod to wait", lambda: not second.pod.is_scheduled(), seconds=A_WHILE)

    first.delete()

    second.pod.wait_scheduled()
    assert second.claim().devices() == driver.devices()


@pytest.mark.each_way(
    only=lambda way: in_a_main_container(way) and way.source != "named",
    bugs={"long-name-gets-no-extended-claim": lambda way: way.by_resource},
)
@pytest.mark.statements("claim-is-allocated-when-a-pod-needs-it")
def test_longest_name_gets_a_claim(holders: Holders, drivers: Drivers, way: Way) -> None:
    """A pod or a group whose name has the 253 characters that are allowed gets a claim like any other."""
    driver = drivers.offer()
    pod = holders.create(way, holders.serve(driver), ".".join(["n" * 63] * 4)[:253], parked=True).pod

    def complaints() -> list[str]:
        return [each for each in pod.events("FailedScheduling") if "metadata.generateName" in each]

    until("the pod to be scheduled, or to fail to be", lambda: pod.is_scheduled() or complaints())
    if not pod.is_scheduled():
        pytest.fail(f"no claim could be named after the pod: ...{complaints()[0][-80:]}")


@pytest.mark.each_way
@pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True)
@pytest.mark.statements(
    "podresources-lists-claims-of-container", "podresources-lists-sidecars", "podresources-get-agrees-with-list"
)
def test_podresources_lists_the_device_under_its_holder(
    holders: Holders, served: DeviceClass, podresources: PodResources, way: Way
) -> None:
    """List and Get give claim and devices for a holder that still runs and for no other container, and keep to it."""
    holder = holders.run(way, served, count=2)
    pod = holder.pod
    claim = holder.claim()

    entry = podresources.listed(pod)

    held = {} if way.role == "init" else {"holder": ([claim.name], sorted(holder.devices()))}
    assert {name: (each.claims, each.devices()) for name, each in entry.containers.items()} == held | {
        "beside": ([], [])
    }
    assert holder.devices() == claim.devices()
    pod.label(synced="again")
    throughout("the same from Get", lambda: podresources.get(pod), equals=entry, seconds=A_WHILE)


@pytest.mark.each_way(
    only=lambda way: way.role != "init" and way not in (Way("named"), Way("generated")),
    bugs={
        "no-health-for-extended-resources": lambda way: way.by_resource,
        "no-health-for-sidecars": lambda way: way.role == "sidecar",
    },
)
@pytest.mark.versions(since="1.34")
@pytest.mark.gates(ResourceHealthStatus=True)
@pytest.mark.statements(
    "health-appears-in-container-status", "health-is-reported-for-each-container", "health-change-updates-pods"
)
def test_health_is_shown_for_the_holder(holders: Holders, drivers: Drivers, cluster: Cluster, way: Way) -> None:
    """A pod's status follows the health of the device that a running container holds, and keeps to the last report."""
    driver = drivers.start(health=True)
    served = holders.serve(driver)
    working = Way("generated" if cluster.has_known_bug("no-health-for-named-claims") else "named")
    holder, control = holders.run(way, served), holders.run(working, served, "control")

    for state in ("Unhealthy", "Healthy"):
        for each in (holder, control):
            (device,) = each.devices()
            driver.report_health(device, state)
        control.pod.wait_health(state, container="holder")  # So the kubelet has had both reports.
        holder.pod.wait_health(state, container="holder", hurry=True, deadline=Deadline.GLANCE)

    holder.pod.label(synced="again")
    throughout("the health to stay", holder.pod.health, equals=holder.pod.health(), seconds=A_WHILE)


@pytest.mark.each_way(bugs={"taint-spares-extended-resources": lambda way: way.by_resource})
@pytest.mark.gates(DRADeviceTaints=True)
@pytest.mark.statements("no-execute-taint-evicts", "taint-affects-only-users-of-the-device")
def test_no_execute_evicts_the_holder_of_that_device(holders: Holders, drivers: Drivers, way: Way) -> None:
    """A NoExecute taint evicts the pod that holds the device, and not one that holds another in the same way."""
    driver = drivers.offer(0)
    published = driver.pools.publish(["a", "b", "c"])
    served = holders.serve(driver)
    hit, spared = (holders.create(way, served, name, parked=True) for name in ("hit", "spared"))
    witness = holders.create(Way(), served, "witness", parked=True)
    for each in (hit, spared, witness):
        each.pod.wait_scheduled()
    (clean,) = spared.claim().device_names()

    published.change([DeviceSpec(name) if name == clean else tainted(name, "NoExecute") for name in "abc"])

    witness.pod.wait_gone()
    assert comes_true(hit.pod.is_leaving), f"the taint evicted a pod with a named claim, but not the {way} holder"
    throughout("the other pod to stay", lambda: not spared.pod.is_leaving(), seconds=A_WHILE)


@pytest.mark.each_way(only=in_a_main_container_but_not_plainly_named)
@pytest.mark.gates(DRADeviceTaints=True)
@pytest.mark.statements("no-schedule-taint-keeps-a-device-from-claims", "taint-that-ends-has-no-more-effect")
def test_tainted_device_is_withheld_until_it_is_clean(
    holders: Holders, drivers: Drivers, words: Wording, way: Way
) -> None:
    """A pod waits while the only device has a NoSchedule taint, and gets it when the taint has gone."""
    driver = drivers.offer(0)
    published = driver.pools.publish([tainted("only", "NoSchedule")])
    holder = holders.create(way, holders.serve(driver), parked=True)
    holder.pod.wait_unschedulable(words.no_fit)
    throughout("the pod to wait", lambda: not holder.pod.is_scheduled(), seconds=A_WHILE)

    published.change([DeviceSpec("only")])

    holder.pod.wait_scheduled()
    assert holder.claim().device_names() == ["only"]


FABRIC = DeviceSpec("fabric", fields={"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]})
has_binding = pytest.mark.gates(DRADeviceBindingConditions=True, DRAResourceClaimDeviceStatus=True)


def allocated_claim(ns: Namespace) -> Claim:
    """Until a pod is bound, its status need not name the claim for its extended resources."""
    (claim,) = until("an allocated claim", lambda: [each for each in ns.claims() if each.is_allocated()])
    return claim


@pytest.mark.each_way(only=in_a_main_container_but_not_plainly_named)
@has_binding
@pytest.mark.statements("binding-waits-for-all-conditions", "binding-proceeds-when-conditions-hold")
def test_holder_is_bound_only_when_its_device_is_ready(
    ns: Namespace, holders: Holders, drivers: Drivers, way: Way
) -> None:
    """A pod whose device has a binding condition stays unbound until the driver reports that condition as true."""
    driver = drivers.offer([FABRIC])
    pod = holders.create(way, holders.serve(driver), parked=True).pod
    claim = allocated_claim(ns)
    throughout("the pod to wait for its device", lambda: not pod.is_scheduled(), seconds=A_WHILE)

    claim.report(driver.device(), true=["Attached"])

    pod.wait_scheduled()


@pytest.mark.each_way(only=in_a_main_container_but_not_plainly_named)
@has_binding
@pytest.mark.statements("binding-failure-clears-the-allocation")
def test_holder_gets_another_device_when_binding_fails(
    ns: Namespace, holders: Holders, drivers: Drivers, way: Way
) -> None:
    """When its device reports a binding failure, a pod is bound with the one that replaces it, and has one claim."""
    driver = drivers.offer(0)
    published = driver.pools.publish([FABRIC])
    holder = holders.create(way, holders.serve(driver), parked=True)
    claim = allocated_claim(ns)

    published.change([DeviceSpec("spare")])
    claim.report(published.device("fabric"), true=["Broken"])

    holder.pod.wait_scheduled()
    assert holder.claim().device_names() == ["spare"]
    until("no other claim", lambda: [each.uid for each in ns.claims()], equals=[holder.claim().uid])


@pytest.mark.each_way(only=in_a_main_container)
@has_binding
@pytest.mark.statements("unused-claim-is-deallocated")
def test_pod_that_goes_before_it_is_bound_gives_its_device_back(
    ns: Namespace, holders: Holders, drivers: Drivers, assert_freed: Callable[[Holder, Claim], None], way: Way
) -> None:
    """The claim of a pod that is deleted while it waits for its device to become ready is freed for good."""
    holder = holders.create(way, holders.serve(drivers.offer([FABRIC])), parked=True)
    claim = allocated_claim(ns)

    holder.pod.delete()

    if holder.group:
        holder.group.delete()
    assert_freed(replace(holder, group=None), claim)


@pytest.mark.each_way(only=in_a_main_container_but_not_plainly_named)
@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.statements("shares-never-exceed-capacity", "unasked-capacity-takes-the-default")
def test_holders_share_a_device_up_to_its_capacity(
    holders: Holders, drivers: Drivers, words: Wording, way: Way
) -> None:
    """Each holder of a shared device is charged the default of its capacity, and one for which none is left waits."""
    memory = {"value": "2Gi", "requestPolicy": {"default": "1Gi"}}
    driver = drivers.offer([DeviceSpec("shared", fields={"allowMultipleAllocations": True, "capacity": {"m": memory}})])
    served = holders.serve(driver)

    for name in ("first", "second"):
        holders.create(way, served, name, parked=True).pod.wait_scheduled()

    holders.create(way, served, "third", parked=True).pod.wait_unschedulable(words.no_fit)


def class_counter(served: DeviceClass) -> str:
    return f"{served.name}.deviceclass.resource.k8s.io/devices"


def implicit_counter(served: DeviceClass) -> str:
    return f"requests.deviceclass.resource.kubernetes.io/{served.name}"


def explicit_counter(served: DeviceClass) -> str:
    return f"requests.{served.driver}/widget"


def exceeds_the_quota(objects: Objects, words: Wording, body: Json) -> bool:
    try:
        objects.try_out(body)
    except ApiError as error:
        return error.status == 403 and words.says(words.quota_exceeded, error.message)
    return False


under_other_names = [pytest.mark.versions(since="1.35"), pytest.mark.gates(DRAExtendedResource=True)]


@pytest.mark.each_way(only=lambda way: in_a_main_container(way) or way.by_resource)
@pytest.mark.parametrize(
    "counter",
    [
        pytest.param(class_counter, id="class"),
        pytest.param(implicit_counter, id="implicit", marks=under_other_names),
        pytest.param(explicit_counter, id="explicit", marks=under_other_names),
    ],
)
@pytest.mark.creates(kind="ResourceQuota")
@pytest.mark.statements("quota-limits-devices-by-class", "quota-counts-an-extended-request-once")
def test_quota_counts_a_holder_once_and_stops_the_next(
    ns: Namespace,
    holders: Holders,
    drivers: Drivers,
    objects: Objects,
    words: Wording,
    counter: Callable[[DeviceClass], str],
    way: Way,
) -> None:
    """A quota admits a holder that fills it, keeps out one more, and is empty again when its claim has gone."""
    driver = drivers.offer()
    served = holders.serve(driver)
    name = counter(served)
    ns.set_quota({name: 2})
    too_large = objects.claim(Request("main", served, 3))
    until("the quota to be in force", lambda: exceeds_the_quota(objects, words, too_large))
    holder = holders.create(way, served, "filling", count=2, parked=True)
    holder.pod.wait_scheduled()
    until("the quota to count two devices", ns.quota_used, equals={name: 2})
    throughout("it to count them once", ns.quota_used, equals={name: 2}, seconds=A_WHILE)

    try:
        extra = holders.create(way, served, "extra", parked=True)
    except ApiError as error:  # Where Kubernetes makes the claim, the refusal comes later, and the pod waits.
        if error.status != 403 or not words.says(words.quota_exceeded, error.message):
            raise
    else:
        throughout(
            "no second claim", lambda: (len(ns.claims()), extra.pod.is_scheduled()), equals=(1, False), seconds=3
        )
        extra.delete()

    if way.source == "named":
        holder.claim().delete()
    holder.delete()
    until("the quota to be empty", ns.quota_used, equals={name: 0})


@pytest.mark.versions(since="1.35")
@pytest.mark.gates(DRAExtendedResource=True)
@pytest.mark.creates(kind="ResourceQuota")
@pytest.mark.statements("quota-counts-claims-as-extended-resources")
def test_quota_on_the_implicit_name_needs_no_explicit_one(
    ns: Namespace, drivers: Drivers, objects: Objects, words: Wording
) -> None:
    """A quota on a class's implicit resource refuses a claim as it refuses a pod, though the class declares no name."""
    plain = drivers.offer().device_class
    pod = ns.pod_body("greedy", [], [Container("main", limits={implicit_counter(plain).removeprefix("requests."): 2})])
    ns.set_quota({implicit_counter(plain): 1})

    until("the quota to refuse a pod", lambda: exceeds_the_quota(objects, words, pod))

    claim = objects.claim(Request("main", plain, 2))
    assert exceeds_the_quota(objects, words, claim), "the quota refused a pod, but not a claim for the same devices"


@pytest.mark.each_way(only=lambda way: in_a_main_container_but_not_plainly_named(way) or way.by_resource)
@pytest.mark.disruptive
@pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True)
@pytest.mark.statements("kubelet-checkpoints-prepared-claims")
def test_holder_outlasts_a_restart_of_the_kubelet(
    holders: Holders, driver: Driver, served: DeviceClass, cluster: Cluster, podresources: PodResources, way: Way
) -> None:
    """A restarted kubelet leaves the holder running and listed as before, and unprepares its claim when it goes."""
    holder = holders.run(way, served)
    pod = holder.pod
    claim = holder.claim()
    before = (pod.running_containers(), podresources.get(pod), {claim.uid})

    cluster.restart_kubelet(driver.node)

    def state() -> tuple[object, ...]:
        return pod.running_containers(), podresources.get(pod), driver.prepared()

    throughout("the pod to run on with its claim", state, equals=before, seconds=A_WHILE)
    pod.delete()
    assert driver.prepared() == set()


@pytest.mark.each_way(only=lambda way: str(way) in ("generated-init", "extended-sidecar", "group-generated"))
@pytest.mark.disruptive
@pytest.mark.nodes(2)
@pytest.mark.statements("kubelet-prepares-before-pod-starts")
def test_holder_has_its_device_again_after_a_power_cut(
    holders: Holders, drivers: Drivers, cluster: Cluster, way: Way
) -> None:
    """When a node has lost its power, a pod that restarts has its claim prepared anew before its holder runs again."""
    driver = drivers.start(nodes=cluster.nodes[-1:])
    holder = holders.run(way, holders.serve(driver), restarts=True)
    pod = holder.pod
    claim = holder.claim()
    status = claim.status()
    containers = pod.running_containers()

    with cluster.node_down(driver.node):
        pass
    pod.wait_restarted(containers)

    assert holder.devices() == claim.devices()
    assert (claim.status(), driver.prepared()) == (status, {claim.uid})
    assert driver.history(claim).methods() == [PREPARE, PREPARE]


@pytest.mark.gates(DRAExtendedResource=True)
@pytest.mark.statements("resources-and-claims-share-the-devices", "kubelet-prepares-every-claim-of-the-pod")
def test_pod_holds_devices_in_several_ways_at_once(
    ns: Namespace, holders: Holders, driver: Driver, served: DeviceClass
) -> None:
    """A container with a named claim, a template and an extended resource of one class gets three devices."""
    named, template = ns.create_claim(served), ns.create_template(served)
    claims: list[Usable] = [named, template]

    pod = ns.run_pod("user", claims, [Container("main", claims, limits={f"{driver.name}/widget": 1})])

    assert len(pod.devices()) == 3
    assert pod.devices() == named.devices() | pod.claim(template).devices() | pod.claim().devices()
    pod.delete()
    assert driver.prepared() == set()


@pytest.mark.hazardous  # With the bug, the kubelet goes on trying to unprepare the claim.
@pytest.mark.known_bug("claim-listed-twice-is-never-prepared")
@pytest.mark.recommended
def test_claim_that_a_pod_lists_twice_is_prepared(ns: Namespace, driver: Driver) -> None:
    """A pod that has two entries for one claim starts, and each entry leads to the claim's device."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())
    one, two = claim.entry.named("one"), claim.entry.named("two")
    pod = ns.create_pod("user", [one, two], [Container("main", [one]), Container("other", [two])], node=driver.node)
    claim.wait_reserved_for(pod)

    def complaints() -> list[str]:
        pod.label(nudged=secrets.token_hex(4))
        refusals = pod.events("FailedPrepareDynamicResources")
        return [each for each in refusals if re.search("NodePrepareResources (left out|skipped) 1 ", each)]

    until("the kubelet to start the pod, or to say why not", lambda: pod.started_containers() or complaints())
    assert driver.prepared() == {claim.uid}
    if refusals := complaints():
        pod.delete(force=True)  # Its unprepare fails in the same way, so it would never go.
        pytest.fail(f"the kubelet wanted two answers for one claim: {refusals}")
    pod.wait_running()
    assert pod.devices() == pod.devices("other") == claim.devices()
