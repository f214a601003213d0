"""How much of a node's own resources a pod's devices take, and where exactly that stops fitting."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

import pytest

from dra_conformance.testing import (
    Cluster,
    Container,
    DeviceSpec,
    Driver,
    Drivers,
    Json,
    Namespace,
    Pod,
    Pool,
    Request,
    Scheduler,
    Usable,
    Wording,
)
from dra_conformance.testing.inventories import INVENTORIES, AwkwardInventory, SliceSpec
from dra_conformance.testing.namespace import PARKING_MOUNT, PARKING_VOLUME
from dra_conformance.testing.node_resources import Charge, charges, charges_in, device_taking, left_to_fill
from dra_conformance.testing.refusals import BINDING, REFUSED, Write, refusing, wait_failed_attempt

pytestmark = [pytest.mark.node_allocatable, pytest.mark.gates(DRANodeAllocatableResources=True)]

MIB = 2**20
MILLI = Decimal("0.001")


def publish(ns: Namespace, driver: Driver, devices: Sequence[DeviceSpec]) -> None:
    """The pool is named after the test, to keep clear of node-memory-of-another-drivers-device."""
    named = [DeviceSpec(each.name, {"id": each.name}, each.fields) for each in devices]
    driver.pools.publish(named, Pool(ns.name, driver.node))


def requests(driver: Driver, *names: str) -> list[Request]:
    return [driver.request(name, selectors=[f"{driver.attribute('id')} == '{name}'"]) for name in names]


def parked(
    ns: Namespace, name: str, claims: Sequence[Usable], limits: Mapping[str, str | int], node: str, **fields: object
) -> Pod:
    container = Container("main", claims, fields=PARKING_MOUNT, millicores=0, limits=limits)
    return ns.create_pod(name, claims, [container], only_on=node, fields=PARKING_VOLUME | fields)


@pytest.mark.statements("pod-status-lists-mapped-resources", "mapping-multiplies-the-device-count")
def test_status_sums_each_resource_over_the_devices_of_each_claim(ns: Namespace, drivers: Drivers) -> None:
    """The status has each claim that takes something, with its sum of each resource and all its containers."""
    driver = drivers.offer(0)
    amounts: dict[str, Json] = {
        "a": {"memory": MIB, "cpu": "1m"},
        "b": {"memory": 2 * MIB, "cpu": "2m", "ephemeral-storage": MIB},
        "c": {"memory": 4 * MIB},
        "d": {"cpu": "4m"},
    }
    taking = [device_taking(ns, name, each) for name, each in amounts.items()]
    publish(ns, driver, [*map(DeviceSpec, ("free-0", "free-1", "free-2", "free-3")), *taking])
    old = ns.create_claim(*requests(driver, "free-3"), name="old")
    ns.create_parked_pod("sharer", [old]).wait_scheduled()
    free = ns.create_claim(*requests(driver, "free-0"), name="free")
    large = ns.create_claim(*requests(driver, "free-1", "a", "free-2", "b", "c"), name="large")
    template = ns.create_template(*requests(driver, "d"))
    alias = large.entry.named("alias")
    containers = [
        Container("init", [alias], "init"),
        Container("none"),
        Container("all", [old, free, alias, template]),
        Container("last", [template]),
    ]

    pod = ns.create_parked_pod("user", [old, free, alias, template], containers, only_on=driver.node)

    pod.wait_scheduled()
    assert charges(pod) == {
        large.name: Charge({"memory": 7 * MIB, "cpu": 3 * MILLI, "ephemeral-storage": MIB}, ["all", "init"]),
        pod.claim(template).name: Charge({"cpu": 4 * MILLI}, ["all", "last"]),
    }


@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.versions(until="1.36")
@pytest.mark.statements("mapping-multiplies-the-consumed-capacity", "mapping-multiplier-is-one-by-default")
def test_shares_are_charged_their_capacity_by_default(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """Each share in a claim is charged what it consumes of the named capacity: once by default, or else multiplied."""
    driver = drivers.offer(0)
    capacity = {"other": {"value": "8"}, "units": {"value": "1Gi"}}
    amounts = {"memory": None, "ephemeral-storage": 2}
    publish(
        ns,
        driver,
        [device_taking(ns, "dev", amounts, for_each="units", allowMultipleAllocations=True, capacity=capacity)],
    )

    claim = scheduler.allocates(
        *(driver.request(f"r{size}", capacity={"requests": {"other": "1", "units": f"{size}Mi"}}) for size in (1, 2))
    )

    expected = Charge({"memory": 3 * MIB, "ephemeral-storage": 6 * MIB}, ["main"])
    assert charges(scheduler.pod_of(claim)) == {claim.name: expected}


@pytest.mark.versions(until="1.36")
@pytest.mark.statements("mapping-multiplier-is-one-by-default")
def test_device_is_charged_one_unit_by_default(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """A mapping with neither a capacity nor a multiplier takes one unit for each device."""
    driver = drivers.offer(0)
    publish(ns, driver, [device_taking(ns, name, {"memory": None}) for name in "ab"])

    claim = scheduler.allocates(driver.request(count=2))

    assert charges(scheduler.pod_of(claim)) == {claim.name: Charge({"memory": 2}, ["main"])}


@pytest.mark.alone
@pytest.mark.statements(
    "mapped-resources-count-against-the-node",
    "placed-pods-mapped-resources-stay-counted",
    "mapped-claim-counts-once-in-a-pod",
)
@pytest.mark.parametrize("resource", ["cpu", "memory", "ephemeral-storage"])
def test_devices_fill_a_node_exactly(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording, resource: str
) -> None:
    """Beside another pod's device, two claims and a container's request fit to the last unit, and not one more does."""
    driver = drivers.offer(0)
    unit = MILLI if resource == "cpu" else 1
    left = left_to_fill(ns, driver.node, resource)
    part = left // unit // 5 * unit
    amounts = {"placed": part, "small": part, "exact": left - 3 * part, "over": left - 3 * part + unit, "unit": unit}
    publish(ns, driver, [device_taking(ns, name, {resource: amount}) for name, amount in amounts.items()])
    claims = {name: ns.create_claim(*requests(driver, name), name=name) for name in amounts}
    scheduler.wait_caught_up()
    placed = parked(ns, "placed", [claims["placed"]], {}, driver.node)
    placed.wait_scheduled()

    def create(name: str) -> Pod:
        used = [claims["small"], claims[name]]
        containers = [Container("main", used, limits={resource: str(part)}), Container("sharing", used)]
        return ns.create_parked_pod(name, used, containers, only_on=driver.node)

    over = create("over")
    over.wait_unschedulable(words.lack_of(resource))
    over.delete()
    create("exact").wait_scheduled()

    later = [
        parked(ns, "device", [claims["unit"]], {}, driver.node),
        parked(ns, "plain", [], {resource: str(unit)}, driver.node),
    ]
    for pod in later:
        pod.wait_unschedulable(words.lack_of(resource))
    placed.delete()
    for pod in later:
        pod.wait_scheduled()


@pytest.mark.statements("mapped-resources-count-against-the-node")
@pytest.mark.parametrize("resource", ["cpu", "memory", "ephemeral-storage", "hugepages-2Mi"])
def test_device_that_takes_more_than_its_node_has_is_not_allocated(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording, resource: str
) -> None:
    """A device is refused for the very resource of which it takes too much, and one that takes a byte is not."""
    driver = drivers.offer(0)
    ns.context.filled.add(resource)
    publish(ns, driver, [device_taking(ns, "huge", {resource: "1Pi"}), device_taking(ns, "small", {"memory": 1})])

    scheduler.refuses(*requests(driver, "huge"), because=words.lack_of(resource))

    scheduler.allocates(*requests(driver, "small"))


@pytest.mark.statements("pod-level-requests-must-cover-mapped-resources")
def test_pod_level_requests_must_cover_containers_and_devices(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler
) -> None:
    """A pod is scheduled if its own requests equal the sum of its container's and its device's, and not with less."""
    driver = drivers.offer(0)
    publish(ns, driver, [device_taking(ns, f"dev-{number}", {"memory": 16 * MIB, "cpu": "2m"}) for number in range(4)])
    template = ns.create_template(driver.device_class)
    scheduler.wait_caught_up()
    budgets = {"exact": (32 * MIB, 3), "ample": (33 * MIB, 4), "memory": (32 * MIB - 1, 3), "cpu": (32 * MIB, 2)}

    pods = {
        name: parked(
            ns,
            name,
            [template],
            {"memory": 16 * MIB, "cpu": "1m"},
            driver.node,
            resources={kind: {"memory": memory, "cpu": f"{millicores}m"} for kind in ("requests", "limits")},
        )
        for name, (memory, millicores) in budgets.items()
    }

    refusals = {name: scheduler.wait_answer(pod) for name, pod in pods.items()}
    assert [name for name, refusal in refusals.items() if refusal] == ["memory", "cpu"], refusals
    assert all(f" {name} " in refusals[name] for name in ("memory", "cpu")), refusals


@pytest.mark.statements("unreferenced-mapped-claim-is-not-free")
def test_claim_that_no_container_uses_is_not_free(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """A pod whose containers leave out a claim that takes memory is charged for it, or refused for that claim."""
    driver = drivers.offer(0)
    publish(ns, driver, [device_taking(ns, name, {"memory": MIB}) for name in "ab"])
    used, unused = claims = [ns.create_claim(driver.device_class, name=name) for name in ("first", "second")]
    scheduler.wait_caught_up()

    pod = ns.create_parked_pod("user", claims, [Container("main", [used])])

    refusal = scheduler.wait_answer(pod)
    assert unused.name in refusal if refusal else charges(pod)[unused.name].amounts == {"memory": MIB}, refusal


@pytest.mark.alone
@pytest.mark.statements("mapped-resources-take-part-in-preemption")
@pytest.mark.parametrize("resource", ["cpu", "memory", "ephemeral-storage"])
def test_urgent_pod_preempts_for_the_memory_of_its_device(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, resource: str
) -> None:
    """Where two free devices each take most of what the node has left, an urgent pod evicts the holder of the other."""
    driver = drivers.offer(0)
    unit = MILLI if resource == "cpu" else 1
    amount = left_to_fill(ns, driver.node, resource) // unit * 9 // 10 * unit
    publish(ns, driver, [device_taking(ns, name, {resource: amount}) for name in "ab"])
    victim = scheduler.pod_of(scheduler.allocates(driver.device_class))
    claim = ns.create_claim(driver.device_class)

    urgent = parked(ns, "urgent", [claim], {}, driver.node, priorityClassName="system-cluster-critical")

    urgent.wait_scheduled()
    assert victim.is_leaving()


goes_uncharged = pytest.mark.known_bug("retried-pod-is-not-charged")
POD_STATUS = Write("UPDATE", "pods/status", "has(object.status.nodeAllocatableResourceClaimStatuses)")


@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.statements("mapped-resources-return-when-binding-fails", "pod-status-lists-mapped-resources")
@pytest.mark.parametrize(
    "write",
    [
        pytest.param(Write("UPDATE", "resourceclaims/status"), id="allocation"),
        pytest.param(POD_STATUS, id="pod-status", marks=[pytest.mark.versions(until="1.36"), goes_uncharged]),
        pytest.param(BINDING, id="binding", marks=goes_uncharged),
    ],
)
def test_pod_is_charged_after_a_refused_write(ns: Namespace, drivers: Drivers, write: Write) -> None:
    """A pod is not charged after an attempt that failed, and is charged in full when a later one binds it."""
    driver = drivers.offer(0)
    publish(ns, driver, [device_taking(ns, "dev", {"memory": MIB})])
    claim = ns.create_claim(driver.device_class)

    with refusing(ns, write):
        pod = ns.create_parked_pod("user", [claim])
        wait_failed_attempt(pod)
        failed = [each.status for each in pod.revisions() if REFUSED in repr(each.status.get("conditions"))]
        assert not charges_in(failed[0]), "[mapped-resources-return-when-binding-fails] an unbound pod stayed charged"
    pod.wait_scheduled()

    assert charges(pod), "a pod whose claim was allocated in an earlier attempt was bound with no charge"
    assert charges(pod) == {"claim": Charge({"memory": MIB}, ["main"])}


def with_marks(inventory: AwkwardInventory) -> object:
    marks = [pytest.mark.nodes(inventory.nodes), pytest.mark.gates(**inventory.gates)]
    if any(each.of_other_driver for each in inventory.slices):
        marks.append(pytest.mark.known_bug("node-memory-of-another-drivers-device", provoked=False))
    if inventory.has("outdated"):
        marks.append(pytest.mark.known_bug("node-memory-of-an-outdated-slice", provoked=False))
    return pytest.param(inventory, id=inventory.name, marks=marks)


@pytest.mark.statements("mapping-is-that-of-the-allocated-device")
@pytest.mark.parametrize("inventory", [with_marks(each) for each in INVENTORIES])
def test_charge_is_that_of_the_allocated_devices(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler, inventory: AwkwardInventory
) -> None:
    """In each awkward inventory, a pod is charged for its own devices, and not for a namesake or an old version."""
    listed = [(spec, name) for spec in inventory.slices for name in spec.devices]

    def amount(spec: SliceSpec, name: str) -> int:
        return 1 << listed.index((spec, name))  # So a sum tells which devices were counted.

    # Devices are named after the test, to keep clear of node-memory-of-another-drivers-device.
    prefix = ns.name[-6:]
    published = inventory.publish(
        drivers,
        cluster.nodes,
        describe=lambda spec, name: device_taking(ns, f"{prefix}-{name}", {"memory": amount(spec, name)}),
    )
    driver = published.driver
    own = {each for each in published.devices(on=driver.node) if each.driver == driver.name}
    current = [
        (s, n) for s, each in published.slices for n in s.devices if s.state == "current" and each.device(n) in own
    ]
    scheduler.wait_caught_up()

    claim = scheduler.allocates(driver.request(count=len(own)), only_on=driver.node)

    total = int(charges(scheduler.pod_of(claim))[claim.name].amounts["memory"])
    wrong = [spec for spec, name in listed if total & amount(spec, name) and (spec, name) not in current]
    assert not any(each.of_other_driver for each in wrong), (
        "a pod was charged for another driver's device of the same name"
    )
    assert not any(each.state == "outdated" for each in wrong), "a pod was charged as an outdated slice says"
    assert total == sum(amount(*each) for each in current)


@pytest.mark.statements("mapping-is-that-of-the-allocated-device")
@pytest.mark.known_bug("node-memory-of-an-outdated-slice")
def test_outdated_slices_do_not_change_the_charge(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """While old generations of a pool are still there, its devices are charged as the newest one says."""
    driver = drivers.offer(0)
    for generation in range(1, 9):
        devices = [device_taking(ns, f"dev-{number}", {"memory": generation}) for number in range(32)]
        driver.pools.publish(devices, Pool(ns.name, driver.node, generation=generation))
    scheduler.wait_caught_up()

    claim = scheduler.allocates(driver.request(count=32))

    total = charges(scheduler.pod_of(claim))[claim.name].amounts["memory"]
    assert 32 <= total <= 8 * 32
    assert total == 8 * 32, "a pod was charged as an outdated slice says"
