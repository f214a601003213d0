"""Which devices of awkward, invalid and competing pools the scheduler takes.

An incomplete or invalid pool can stop the allocation of other drivers' devices, so those tests are hazardous.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from dra_conformance.plugin.inventories import each_inventory
from dra_conformance.testing import (
    Cluster,
    CounterConsumption,
    Device,
    DeviceSpec,
    Driver,
    Drivers,
    Json,
    Objects,
    Pool,
    Request,
    Scheduler,
    Wording,
)
from dra_conformance.testing.inventories import AwkwardInventory, PublishedInventory

pytestmark = [pytest.mark.pools, pytest.mark.versions(since="1.32")]

ALL = None
since_1_35 = pytest.mark.versions(since="1.35", of="control plane")


def one_each(driver: Driver, count: int, prefix: str = "own") -> list[Request]:
    """Ask for each device apart, since a request for several can crash 1.34: see capacity-of-the-wrong-device."""
    return [driver.request(f"{prefix}-{number}") for number in range(count)]


def require_just_the_current_devices(scheduler: Scheduler, published: PublishedInventory) -> None:
    """On each node, a claim for one more than the current devices is refused, and one for as many gets those."""
    owners = [each for each in (published.driver, published.other_driver) if each]
    scheduler.wait_caught_up()
    for node in filter(None, (published.here, published.there)):
        due = published.devices(on=node)
        counts = [sum(device.driver == owner.name for device in due) for owner in owners]
        for owner, count in zip(owners, counts, strict=True):
            greedy = scheduler.submit(*one_each(owner, count + 1), only_on=node)
            assert scheduler.wait_answer(scheduler.pod_of(greedy)), f"{greedy.device_names()} are too many for {node}"
            scheduler.pod_of(greedy).delete(wait=False)
        requests = [r for n, owner in enumerate(owners) for r in one_each(owner, counts[n], f"driver-{n}")]
        claim = scheduler.allocates(*requests, only_on=node)
        assert claim.devices() == due
        scheduler.pod_of(claim).delete(force=True, wait=False)


@each_inventory(only=lambda inventory: not inventory.has("incomplete"))
@pytest.mark.statements(
    "only-highest-generation-is-allocated", "device-is-driver-pool-and-name", "pool-may-span-slices"
)
def test_scheduler_finds_just_the_devices_that_exist(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, inventory: AwkwardInventory
) -> None:
    """On each node, the scheduler can allocate every device that a current slice has for that node, and no other."""
    published = inventory.publish(drivers, cluster.nodes)

    require_just_the_current_devices(scheduler, published)

    in_the_way = ["capacity-of-the-wrong-device", *["spread-pool-looks-incomplete"] * inventory.is_spread]
    if not any(map(cluster.has_known_bug, in_the_way)):
        claim = scheduler.allocates(published.driver.request(count=ALL), only_on=published.here)
        assert claim.devices() == {d for d in published.devices(on=published.here) if d.driver == published.driver.name}


@since_1_35
@each_inventory(only=lambda inventory: inventory.has("incomplete"))
@pytest.mark.statements("incomplete-pool-is-not-allocated", "all-waits-for-a-complete-pool")
def test_scheduler_takes_nothing_from_an_incomplete_pool(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, words: Wording, inventory: AwkwardInventory
) -> None:
    """Neither an incomplete pool nor its last generation is used, and it puts off a request for all."""
    published = inventory.publish(drivers, cluster.nodes)

    scheduler.refuses(published.driver.request(count=ALL), only_on=published.here, because=words.pool_incomplete)

    require_just_the_current_devices(scheduler, published)


@since_1_35
@pytest.mark.hazardous
@pytest.mark.nodes(2)
@pytest.mark.statements("only-highest-generation-is-allocated", "pool-is-complete-with-all-its-slices")
def test_pool_is_judged_by_its_own_slices_on_all_nodes(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """What is left of a pool that has moved away puts off no request for all, and a namesake pool outdates none."""
    here, there = cluster.nodes[:2]
    driver, other = drivers.offer(0), drivers.offer(0)
    driver.pools.publish(["left-behind"], Pool("moved", here, slices=2))
    driver.pools.publish(["moved"], Pool("moved", there, generation=2))
    other.pools.publish(["namesake"], Pool("spread", there, generation=2))
    for name, node in (("near", here), ("far", there)):
        driver.pools.publish([name], Pool("spread", node, slices=2))

    claim, refusal = scheduler.decides(driver.request(count=ALL), only_on=here)

    assert (refusal, claim.device_names()) == ("", ["near"])


@pytest.mark.statements("pool-generation-may-be-reset")
def test_pool_is_used_after_its_generation_is_reset(drivers: Drivers, scheduler: Scheduler) -> None:
    """Once the slice of a high generation is gone, one of a lower generation counts."""
    driver = drivers.offer(0)
    before = driver.pools.publish(["used", "gone"], Pool("pool", driver.node, generation=100))
    scheduler.allocates(driver.device_class)

    before.delete()
    driver.pools.publish(["reset"], Pool("pool", driver.node, generation=1))
    claim, refusal = scheduler.decides(driver.device_class)

    assert (refusal, claim.device_names()) == ("", ["reset"])


@pytest.mark.statements("allocation-selects-nodes-with-its-devices")
def test_allocation_keeps_every_requirement_of_its_pools(
    drivers: Drivers, scheduler: Scheduler, objects: Objects
) -> None:
    """An allocation from several pools requires of a node all that their selectors do, and nothing else."""
    driver = drivers.offer(0)

    def need(key: str, operator: str, *values: str) -> Json:
        return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})

    on_the_node = need("metadata.name", "In", driver.node)
    terms = [
        {"matchFields": [on_the_node], "matchExpressions": [need("dra.test/a", "DoesNotExist")]},
        {"matchExpressions": [need("dra.test/a", "DoesNotExist"), need("dra.test/b", "DoesNotExist")]},
        {"matchExpressions": [need("dra.test/c", "NotIn", "x"), need("dra.test/c", "NotIn", "x", "y")]},
        {"matchFields": [on_the_node, need("metadata.name", "NotIn", "absent")]},
        {"matchExpressions": [need("dra.test/d", "NotIn", "x"), need("kubernetes.io/hostname", "Exists")]},
    ]
    for number, term in enumerate(terms):
        body = objects.slice([DeviceSpec("dev")], Pool(f"pool-{number}", nodes=[driver.node]))
        body["spec"] |= {"driver": driver.name, "nodeSelector": {"nodeSelectorTerms": [term]}}
        objects.create(body)

    def requirements(*of: Json) -> set[tuple[str, ...]]:
        listed = [(kind, each) for term in of for kind, needs in term.items() for each in needs]
        return {(kind, each["key"], each["operator"], *each.get("values", [])) for kind, each in listed}

    claim = scheduler.allocates(*one_each(driver, len(terms)))

    (term,) = claim.status()["allocation"]["nodeSelector"]["nodeSelectorTerms"]
    assert requirements(term) == requirements(*terms)


@dataclass(frozen=True)
class Part:
    """One slice of a pool, on the driver's node or `elsewhere`."""

    devices: Sequence[DeviceSpec] = ()
    counter_sets: Sequence[str] = ()
    elsewhere: bool = False


def using(name: str, **counters: Sequence[str]) -> DeviceSpec:
    return DeviceSpec(
        name, consumes=[CounterConsumption(dict.fromkeys(c, "1"), title) for title, c in counters.items()]
    )


COUNTERS = ["slots", *(f"lane-{number}" for number in range(20))]
SOUND = [Part(counter_sets=["a", "b"]), Part([using("one", a=["slots"])])]
NO_SUCH_SET = [using("two", b=["slots"]), using("three", a=["slots"], absent=["slots"])]
NO_SUCH_COUNTER = [using("two", b=["slots"]), using("three", a=["slots"], b=[*COUNTERS, "absent"])]
broken_reference = [
    pytest.mark.gates(DRAPartitionableDevices=True),
    pytest.mark.statements("broken-counter-reference-invalidates-pool"),
]


@since_1_35
@pytest.mark.hazardous
@pytest.mark.nodes(2)
@pytest.mark.parametrize(
    "parts",
    [
        pytest.param(
            [Part([DeviceSpec(name) for name in names]) for names in ("ab", "cd", "ed")],
            id="device-twice",
            marks=pytest.mark.statements("invalid-pool-is-not-allocated"),
        ),
        pytest.param([*SOUND, Part(counter_sets=["c", "b"])], id="counter-set-twice", marks=broken_reference),
        pytest.param([*SOUND, Part(NO_SUCH_SET)], id="no-such-counter-set", marks=broken_reference),
        pytest.param([*SOUND, Part(NO_SUCH_COUNTER)], id="no-such-counter", marks=broken_reference),
        pytest.param([*SOUND, Part(NO_SUCH_SET, elsewhere=True)], id="on-another-node", marks=broken_reference),
    ],
)
@pytest.mark.statements("invalid-pool-spares-valid-pools", "invalid-pool-stops-all", "invalid-pool-is-reported")
def test_invalid_pool_gives_no_device_and_spares_the_others(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, objects: Objects, words: Wording, parts: Sequence[Part]
) -> None:
    """Beside an invalid pool, a request for all is not met, valid pools are used up, and then the pod is told why."""
    here, there = cluster.nodes[:2]
    driver = drivers.offer(0)
    for part in parts:
        body = objects.slice(part.devices, Pool("invalid", there if part.elsewhere else here, slices=len(parts)))
        body["spec"]["driver"] = driver.name
        if part.counter_sets:
            sets = [
                {"name": title, "counters": {name: {"value": "9"} for name in COUNTERS}} for title in part.counter_sets
            ]
            body["spec"] |= {"devices": None, "sharedCounters": sets}
        objects.create(body)
    valid = {driver.pools.publish(["dev"], Pool(name, here)).device("dev") for name in ("before", "past")}

    greedy, refusal = scheduler.decides(driver.request(count=ALL), only_on=here)
    assert "invalid" in refusal, f"[invalid-pool-stops-all] the answer was: {refusal or greedy.device_names()}"
    scheduler.pod_of(greedy).delete()
    assert scheduler.allocates(*one_each(driver, 2), only_on=here).devices() == valid

    late = scheduler.submit(driver.device_class, only_on=here)
    scheduler.pod_of(late).wait_unschedulable(words.pool_invalid)


def in_order_of_requests(scheduler: Scheduler, requests: Sequence[Request]) -> list[Device]:
    scheduler.wait_caught_up()
    claim = scheduler.submit(*requests)
    claim.wait_allocated()
    given = dict(claim.allocation())
    scheduler.pod_of(claim).delete(force=True)
    return [given[request.name] for request in requests]


@pytest.mark.kube_scheduler
@pytest.mark.versions(since="1.36", of="control plane")
@pytest.mark.parametrize(
    "gates",
    [
        pytest.param("usual", marks=pytest.mark.gates(DRAConsumableCapacity=True)),
        pytest.param(
            "fewest",
            marks=[
                pytest.mark.gates(DRAConsumableCapacity=False, DRADeviceBindingConditions=False),
                pytest.mark.known_bug("names-give-no-priority"),
            ],
        ),
    ],
)
@pytest.mark.statements("pools-are-tried-in-name-order")
def test_pools_and_slices_are_tried_in_the_order_of_their_names(
    drivers: Drivers, scheduler: Scheduler, gates: str
) -> None:
    """Each request gets the first free device, by the name of its pool and then of its slice."""
    driver = drivers.offer(0)
    due = [(pool, part) for pool in "abcd" for part in "xyz"]
    for pool, part in due[1::2] + due[-2::-2]:
        driver.pools.publish([part], Pool(pool, driver.node, slices=3), name=f"{part}-{pool}")

    got = [(device.pool, device.name) for device in in_order_of_requests(scheduler, one_each(driver, len(due)))]

    assert sorted(got) == due
    assert got == due, f"the devices were not taken in the order of the names: {got}"


@pytest.mark.kube_scheduler
@pytest.mark.versions(since="1.36", of="control plane")
@pytest.mark.gates(DRADeviceBindingConditions=True, DRAResourceClaimDeviceStatus=True)
@pytest.mark.nodes(2)
@pytest.mark.statements("pools-with-binding-conditions-come-last", "pools-are-tried-in-name-order")
def test_pools_with_binding_conditions_are_tried_last(drivers: Drivers, scheduler: Scheduler, cluster: Cluster) -> None:
    """A pool in which any device has binding conditions comes after the others, even with slices on two nodes."""
    here, there = cluster.nodes[:2]
    driver = drivers.offer(0)
    conditions = {"bindingConditions": ["dra.test/ready"], "bindingFailureConditions": ["dra.test/failed"]}
    plain, unwanted = DeviceSpec("plain", {"wanted": True}), DeviceSpec("unwanted", {"wanted": False})
    late = [[plain], [unwanted, DeviceSpec("conditional", {"wanted": False}, conditions)]]
    pools = {"a": late, "b": [[plain]], "c": [*late, []], "d": [[plain], []], "e": late, "f": late, "g": [[plain]]}
    for name, slices in pools.items():
        for devices in slices:
            driver.pools.publish(devices, Pool(name, here if devices else there, slices=len(slices)))
    requests = [driver.request(f"for-{n}", selectors=[driver.attribute("wanted")]) for n in range(len(pools))]

    assert [device.pool for device in in_order_of_requests(scheduler, requests)] == list("bdgacef")
