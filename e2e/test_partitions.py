"""Devices that draw on shared counters, and devices that each say where they are."""

import pytest

from dra_conformance.testing import (
    Cluster,
    CounterConsumption,
    DeviceSpec,
    Driver,
    Drivers,
    Json,
    Namespace,
    Objects,
    Pool,
    Request,
    Scheduler,
    Slice,
    Trip,
    Wording,
    comes_true,
)

pytestmark = [pytest.mark.partitions, pytest.mark.gates(DRAPartitionableDevices=True)]

with_sharing = pytest.mark.gates(DRAConsumableCapacity=True)

SLOTS: Json = {"allowMultipleAllocations": True, "capacity": {"slots": {"value": "4"}}}
ONE_SLOT = {"requests": {"slots": "1"}}


def part(name: str, **amounts: str) -> DeviceSpec:
    return DeviceSpec(name, {"name": name}, consumes=[CounterConsumption(amounts)])


def whole(name: str, attributes: dict[str, int] | None = None, **fields: object) -> DeviceSpec:
    """Describe a partition that needs all that `publish` offers."""
    return DeviceSpec(
        name, {"name": name, **(attributes or {})}, fields, consumes=[CounterConsumption({"memory": "8Gi"})]
    )


def publish(driver: Driver, *parts: DeviceSpec) -> Slice:
    return driver.pools.publish(parts, counters={"memory": "8Gi"})


def named(driver: Driver, name: str, request: str = "main", **fields: object) -> Request:
    return driver.request(request, 1, [f'{driver.attribute("name")} == "{name}"'], **fields)


@pytest.mark.statements("allocated-partition-spends-its-counters", "released-partition-returns-its-counters")
def test_partition_waits_while_the_counter_is_short(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """Of two partitions that each need most of a counter, the second runs only when the first is released."""
    driver = drivers.start(devices=0)
    driver.pools.publish([part("one", memory="6Gi"), part("two", memory="6Gi")], counters={"memory": "8Gi"})
    first = ns.run_pod("first", [ns.create_claim(named(driver, "one"), name="one")])
    scheduler.wait_caught_up()
    second = ns.create_pod("second", [ns.create_claim(named(driver, "two"), name="two")])
    second.wait_unschedulable(words.no_fit)

    first.delete()
    second.wait_running()

    assert [device.name for device in second.devices()] == ["two"]


@pytest.mark.statements("partition-needs-its-counters")
def test_counters_can_be_used_up_exactly_and_each_one_binds(drivers: Drivers, scheduler: Scheduler) -> None:
    """Partitions may use up a shared counter exactly. Then none that needs any of it is allocated, but others are."""
    driver = drivers.offer(0)
    parts = [part("left", memory="4Gi"), part("right", memory="4Gi"), part("mixed", memory="1", cores="1")]
    driver.pools.publish([*parts, part("cores", cores="2")], counters={"memory": "8Gi", "cores": "2"})
    halves = f'{driver.attribute("name")} in ["left", "right"]'
    scheduler.refuses(driver.request(count=4))

    scheduler.allocates(driver.request(count=2, selectors=[halves]))

    scheduler.refuses(named(driver, "mixed"))
    assert scheduler.allocates(driver.device_class).device_names() == ["cores"]


@pytest.mark.statements("allocated-partition-spends-its-counters", "released-partition-returns-its-counters")
def test_device_draws_on_each_of_its_counter_sets(drivers: Drivers, scheduler: Scheduler) -> None:
    """While a device that uses up two sets is allocated, no device of either set is, and afterwards both are."""

    def drawing_on(*sets: str) -> DeviceSpec:
        uses = [CounterConsumption({"slots": "1"}, name) for name in sets]
        return DeviceSpec("-".join(sets), {"name": "-".join(sets)}, consumes=uses)

    driver = drivers.offer(0)
    sets = {name: {"slots": "1"} for name in "ab"}
    driver.pools.publish([drawing_on("a", "b"), drawing_on("a"), drawing_on("b")], counter_sets=sets)
    both = scheduler.allocates(named(driver, "a-b"))

    scheduler.refuses(driver.device_class)

    scheduler.release(both)
    assert scheduler.allocates(driver.request(count=2)).device_names() == ["a", "b"]


@pytest.mark.nodes(2)
@pytest.mark.statements("device-may-select-its-own-nodes")
def test_each_device_can_say_where_it_is(drivers: Drivers, cluster: Cluster, scheduler: Scheduler) -> None:
    """In a slice with per-device node selection, a pod gets the device of its node, and not another node's."""
    driver = drivers.offer(0)
    nodes = cluster.nodes[:2]
    devices = [DeviceSpec(f"dev-{number}", fields={"nodeName": node}) for number, node in enumerate(nodes)]
    driver.pools.publish(devices, Pool("spread", per_device=True))

    assert scheduler.allocates(driver.device_class, only_on=nodes[1]).device_names() == ["dev-1"]
    scheduler.refuses(driver.device_class, only_on=nodes[1])


@pytest.mark.nodes(2)
@pytest.mark.statements("multi-host-device-confines-its-pods")
def test_pods_of_a_multi_host_device_go_to_its_nodes_only(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler, words: Wording
) -> None:
    """A further pod of a claim can go to another node if the claim's device selects that too, and otherwise not."""
    driver = drivers.offer(0)
    here, there = cluster.nodes[:2]

    def spanning(name: str, *nodes: str) -> DeviceSpec:
        term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}]}
        return DeviceSpec(name, {"name": name}, {"nodeSelector": {"nodeSelectorTerms": [term]}})

    driver.pools.publish([spanning("wide", here, there), spanning("narrow", here)], Pool("hosts", per_device=True))
    wide, narrow = (scheduler.allocates(named(driver, name), only_on=here) for name in ("wide", "narrow"))

    assert ns.create_parked_pod("inside", [wide], only_on=there).wait_scheduled() == there
    ns.create_parked_pod("outside", [narrow], only_on=there).wait_unschedulable(words.claim_is_elsewhere)


@with_sharing
@pytest.mark.known_bug("shared-partition-spends-nothing")
@pytest.mark.statements("allocated-partition-spends-its-counters")
def test_share_of_a_partition_keeps_the_overlapping_one_out(drivers: Drivers, scheduler: Scheduler) -> None:
    """A partition of which a claim has one share uses up its counter, until that share is released."""
    driver = drivers.offer(0)
    publish(driver, whole("one", **SLOTS), whole("two", **SLOTS))
    holder = scheduler.allocates(named(driver, "one", capacity=ONE_SLOT))

    rival, refusal = scheduler.decides(named(driver, "two", capacity=ONE_SLOT))

    assert refusal, "a partition was allocated while one that overlaps it was shared"
    scheduler.release(holder)
    scheduler.pod_of(rival).wait_scheduled()


@with_sharing
@pytest.mark.known_bug("each-share-spends-the-counter")
@pytest.mark.statements("shareable-device-serves-several-requests")
def test_shares_in_one_claim_spend_their_partitions_counter_once(drivers: Drivers, scheduler: Scheduler) -> None:
    """Two requests of a claim each get a share of a partition that needs the whole of its counter."""
    driver = drivers.offer(0)
    publish(driver, whole("one", **SLOTS))

    claim, refusal = scheduler.decides(*(driver.request(name, capacity=ONE_SLOT) for name in "ab"))

    assert not refusal, f"a second share in the claim was charged for the counter again: {refusal}"
    assert claim.device_names() == ["one", "one"]


@with_sharing
@pytest.mark.parametrize(
    ("fields", "asked"),
    [
        pytest.param(SLOTS, {"capacity": ONE_SLOT}, id="with-capacity"),
        pytest.param(
            {"allowMultipleAllocations": True},
            {},
            id="without-capacity",
            marks=pytest.mark.known_bug("share-without-capacity-charged-again"),
        ),
    ],
)
@pytest.mark.statements("shareable-device-serves-several-requests")
def test_shares_of_two_claims_spend_their_partitions_counter_once(
    drivers: Drivers, scheduler: Scheduler, fields: Json, asked: Json
) -> None:
    """A later claim gets a share of a partition whose first share has used up the counter."""
    driver = drivers.offer(0)
    publish(driver, whole("one", **fields))
    first = scheduler.allocates(driver.request(**asked))

    second, refusal = scheduler.decides(driver.request(**asked))

    assert not refusal, f"a later claim's share was charged for the counter again: {refusal}"
    assert second.devices() == first.devices()


@pytest.mark.known_bug("rejected-partition-keeps-its-counter")
@pytest.mark.parametrize(
    ("attributes", "fields"),
    [
        pytest.param({}, {}, id="constraint"),
        pytest.param(
            {"numa": 0},
            {"taints": [{"key": "dra.test/taint", "effect": "NoSchedule"}]},
            id="taint",
            marks=pytest.mark.gates(DRADeviceTaints=True),
        ),
    ],
)
@pytest.mark.statements("released-partition-returns-its-counters")
def test_partition_that_is_passed_over_spends_nothing(
    drivers: Drivers, scheduler: Scheduler, attributes: dict[str, int], fields: Json
) -> None:
    """A partition is allocated though one that overlaps it comes first, and is ruled out by a constraint or a taint."""
    driver = drivers.offer(0)
    publish(driver, whole("unfit", attributes, **fields), whole("fit", {"numa": 0}))

    claim, refusal = scheduler.decides(driver.device_class, constraints=[driver.constraint("numa")])

    assert not refusal, f"a partition that was not chosen kept its counter: {refusal}"
    assert claim.device_names() == ["fit"]


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({}, id="exclusive"),
        pytest.param(
            {"allowMultipleAllocations": True},
            id="shareable",
            marks=[with_sharing, pytest.mark.known_bug("rejected-partition-keeps-its-counter")],
        ),
    ],
)
@pytest.mark.statements("released-partition-returns-its-counters", "claim-that-can-be-met-is-allocated")
def test_earlier_request_yields_the_counter_that_a_later_one_needs(
    drivers: Drivers, scheduler: Scheduler, fields: Json
) -> None:
    """A request takes its second device, if its first would leave nothing of the counter for the next request."""
    driver = drivers.offer(0)
    publish(driver, whole("greedy", **fields), DeviceSpec("modest", {"name": "modest"}), whole("needed"))
    either = driver.request("a", selectors=[f'{driver.attribute("name")} != "needed"'])

    claim, refusal = scheduler.decides(either, named(driver, "needed", "b"))

    assert not refusal, f"a partition that was not chosen kept its counter: {refusal}"
    assert claim.device_names() == ["modest", "needed"]


@pytest.mark.known_bug("large-counter-shrinks")
@pytest.mark.statements("claim-that-can-be-met-is-allocated")
def test_large_counter_is_used_up_like_a_small_one(drivers: Drivers, scheduler: Scheduler) -> None:
    """Three claims in turn each get a third of a counter, whether that has 3Gi or 3Pi."""

    def refusals(unit: str) -> str:
        driver = drivers.offer(0)
        driver.pools.publish([part(name, memory=f"1{unit}") for name in "abc"], counters={"memory": f"3{unit}"})
        scheduler.allocates(driver.device_class)
        return "".join(scheduler.decides(driver.device_class)[1] for _ in range(2))

    assert refusals("Gi") == ""
    refusal = refusals("Pi")

    assert not refusal, f"a large counter ran out early: {refusal}"


@pytest.mark.known_bug("withdrawn-partition-frees-its-counter")
@pytest.mark.statements("allocated-partition-spends-its-counters")
def test_counter_stays_spent_when_its_allocated_partition_is_withdrawn(drivers: Drivers, scheduler: Scheduler) -> None:
    """While a claim holds a partition that is no longer published, none that overlaps it is allocated."""
    driver = drivers.offer(0)
    published = publish(driver, whole("one"), whole("two"))
    holder = scheduler.allocates(named(driver, "one"))

    published.change([whole("two")])
    rival, refusal = scheduler.decides(driver.device_class)

    assert refusal, "a partition was allocated while one that overlaps it was held, but no longer published"
    scheduler.release(holder)
    scheduler.pod_of(rival).wait_scheduled()


@pytest.mark.known_bug("counters-of-two-drivers-collide")
@pytest.mark.statements("counter-belongs-to-its-set-and-pool")
def test_counters_of_two_drivers_are_apart(drivers: Drivers, scheduler: Scheduler) -> None:
    """A claim gets a partition from each of two drivers, whose pools and counters have the same names."""
    owners = {name: drivers.offer(0) for name in "ab"}
    for driver in owners.values():
        publish(driver, whole("one"))

    claim, refusal = scheduler.decides(*(driver.request(name) for name, driver in owners.items()))

    assert not refusal, f"one driver's partition was charged to the other's counter: {refusal}"
    assert len(claim.devices()) == 2


@pytest.mark.known_bug("negative-counter-makes-room")
@pytest.mark.statements("allocated-partition-spends-its-counters")
def test_negative_draw_on_a_counter_makes_no_room(drivers: Drivers, scheduler: Scheduler, objects: Objects) -> None:
    """A device that draws less than nothing is invalid, or else does not let overlapping partitions be allocated."""
    driver = drivers.offer(0)
    published = publish(driver, whole("one"), whole("two"))
    scheduler.allocates(named(driver, "one"))

    with objects.unless_invalid(at="consumesCounters"):
        published.change([whole("one"), whole("two"), part("negative", memory="-8Gi")])
    scheduler.decides(named(driver, "negative"))
    _, refusal = scheduler.decides(named(driver, "two"))

    assert refusal, "a negative draw on the counter made room for an overlapping partition"


@pytest.mark.hazardous
@pytest.mark.disruptive
@pytest.mark.known_bug("all-with-counters-crashes-the-scheduler")
@pytest.mark.statements("partition-needs-its-counters", "all-gets-every-matching-device")
def test_request_for_all_gets_partitions_only_if_they_fit_together(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A request for all gets two halves of a counter, but not those and the whole."""
    driver = drivers.offer(0)
    publish(driver, part("left", memory="4Gi"), part("right", memory="4Gi"), whole("whole"))
    halves = f'{driver.attribute("name")} != "whole"'

    with scheduler.risking_a_crash(cluster, driver.request(count=None)) as pod:
        answered = comes_true(lambda: pod.is_scheduled() or pod.scheduling_refusal())
        placed = pod.is_scheduled()

    assert answered, "the pod that asks for all partitions got no answer"
    assert not placed, "a request for all got partitions that overlap"
    scheduler.refuses(driver.request(count=None))
    assert scheduler.allocates(driver.request(count=None, selectors=[halves])).device_names() == ["left", "right"]


@pytest.mark.trip
@pytest.mark.versions(since="1.35")  # Which moved counters into slices of their own.
@pytest.mark.statements("allocated-partition-spends-its-counters", "upgrade-leaves-running-pods-alone")
def test_counters_admit_and_refuse_the_same_after_each_step(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, trip: Trip
) -> None:
    """A pod keeps its partition through each step. One that fits beside it is allocated, and a larger one is not."""
    driver = drivers.start(devices=0)
    parts = [part("used", slots="2"), part("fits", slots="1"), part("large", slots="2")]
    # A kubelet that starts deletes the slices of its own node, so this pool belongs to none.
    published = driver.pools.publish(parts, Pool("pool", nodes=driver.nodes), counters={"slots": "3"})
    pod = ns.run_pod("user", [ns.create_claim(named(driver, "used"))])
    containers = pod.running_containers()

    for step in trip:
        assert (pod.running_containers(), pod.devices_now()) == (containers, {published.device("used")}), step
        scheduler.refuses(named(driver, "large"))
        scheduler.release(scheduler.allocates(named(driver, "fits")))
