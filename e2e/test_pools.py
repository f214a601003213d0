"""Pools, their generations, and the nodes that can reach them.

An incomplete or invalid pool can stop the allocation of other drivers' devices, so those tests are hazardous.
"""

import pytest

from dra_conformance.testing import Cluster, DeviceSpec, Driver, Drivers, Namespace, Pool, Scheduler, Wording

pytestmark = [pytest.mark.pools, pytest.mark.versions(since="1.31")]

ALL = None


@pytest.fixture
def driver(drivers: Drivers) -> Driver:
    """It has a class, but no devices yet."""
    return drivers.offer(0)


@pytest.mark.statements("only-highest-generation-is-allocated")
def test_only_the_newest_generation_counts(driver: Driver, scheduler: Scheduler) -> None:
    """A slice of an older generation is ignored, though it was written later."""
    driver.pools.publish(["new"], Pool("pool", driver.node, generation=2))
    driver.pools.publish(["old"], Pool("pool", driver.node, generation=1))

    assert scheduler.allocates(driver.device_class).device_names() == ["new"]
    scheduler.refuses(driver.device_class)


@pytest.mark.statements("device-is-driver-pool-and-name")
def test_devices_of_one_name_in_two_pools_are_two_devices(driver: Driver, scheduler: Scheduler) -> None:
    """A device is known by its driver, pool and name together."""
    devices = {driver.pools.publish(["same"], Pool(name, driver.node)).device("same") for name in ("a", "b")}

    first, second = (scheduler.allocates(driver.device_class) for _ in devices)

    assert first.devices() | second.devices() == devices


@pytest.mark.statements("device-may-move-between-slices", "withdrawn-device-stays-allocated")
def test_allocated_device_stays_taken_when_it_moves_to_another_slice(driver: Driver, scheduler: Scheduler) -> None:
    """An allocated device stays taken when its slice is deleted, and when it is published again in another."""
    old = driver.pools.publish(["moving"])
    claim = scheduler.allocates(driver.device_class)

    old.delete()
    driver.pools.publish(["moving", "spare"], Pool("extra", driver.node, generation=2))

    assert scheduler.allocates(driver.device_class).device_names() == ["spare"]
    assert claim.device_names() == ["moving"]


@pytest.mark.nodes(2)
@pytest.mark.statements("slice-with-selector-serves-its-nodes", "allocation-selects-nodes-with-its-devices")
def test_node_selector_of_a_pool_confines_its_pods(driver: Driver, cluster: Cluster, scheduler: Scheduler) -> None:
    """Only a node that a pool's selector matches can have its devices, and the allocation carries the selector on."""
    outside, inside = cluster.nodes[:2]
    driver.pools.publish(["disk"], Pool("rack", nodes=[inside]))

    scheduler.refuses(driver.device_class, only_on=outside)
    claim = scheduler.allocates(driver.device_class)

    assert scheduler.pod_of(claim).node == inside
    assert claim.status()["allocation"].get("nodeSelector") == driver.slices()[0]["spec"]["nodeSelector"]


@pytest.mark.nodes(2)
@pytest.mark.statements("allocation-selects-nodes-with-its-devices")
def test_claim_from_two_pools_is_usable_only_where_both_are(
    ns: Namespace, driver: Driver, cluster: Cluster, scheduler: Scheduler, words: Wording
) -> None:
    """A second pod of the claim cannot go to a node that reaches only one of its two devices."""
    partly, wholly = cluster.nodes[:2]
    driver.pools.publish([DeviceSpec("wide", {"wide": True})], Pool("wide", nodes=[partly, wholly]))
    driver.pools.publish([DeviceSpec("narrow", {"wide": False})], Pool("narrow", nodes=[wholly]))
    claim = scheduler.allocates(driver.request("a", selectors=[driver.attribute("wide")]), driver.request("b"))

    ns.create_parked_pod("misfit", [claim], only_on=partly).wait_unschedulable(words.claim_is_elsewhere)

    assert ns.create_parked_pod("free", [claim]).wait_scheduled() == wholly


@pytest.mark.statements("allocation-for-everywhere-has-no-selector", "allocation-selects-nodes-with-its-devices")
def test_allocation_names_a_node_only_if_a_device_is_local(driver: Driver, scheduler: Scheduler) -> None:
    """A claim of devices that all nodes reach has no node selector. One local device ties it to that node."""
    driver.pools.publish(["far-0", "far-1"], Pool("network"))
    roaming = scheduler.allocates(driver.device_class)
    driver.pools.publish(["near"])

    tied = scheduler.allocates(driver.request("a"), driver.request("b"))

    assert "nodeSelector" not in roaming.status()["allocation"]
    assert tied.status()["allocation"].get("nodeSelector") == {
        "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [driver.node]}]}]
    }


@pytest.mark.hazardous
@pytest.mark.statements("all-waits-for-a-complete-pool", "all-gets-every-matching-device")
def test_all_waits_for_the_whole_of_a_pool(driver: Driver, scheduler: Scheduler, words: Wording) -> None:
    """While a slice of one pool is missing, a request for all is not met. Then it gets every device of every pool."""

    def among_others(name: str) -> list[DeviceSpec]:
        """1.34 can crash if a request gets more devices than a slice has: see capacity-of-the-wrong-device."""
        return [DeviceSpec(each, {"wanted": each == name}) for each in (name, f"{name}-a", f"{name}-b")]

    pool = Pool("halves", driver.node, slices=2)
    driver.pools.publish(among_others("first"), pool)
    driver.pools.publish(among_others("whole"))
    request = driver.request(count=ALL, selectors=[driver.attribute("wanted")])
    claim = scheduler.holds_back(request, only_on=driver.node, because=words.pool_incomplete)

    driver.pools.publish(among_others("second"), pool)
    scheduler.pod_of(claim).wait_scheduled()

    assert claim.device_names() == ["first", "second", "whole"]


@pytest.mark.hazardous
@pytest.mark.statements("pool-may-span-slices")
def test_pool_of_ten_full_slices_is_usable(driver: Driver, scheduler: Scheduler) -> None:
    """In a pool of ten slices with 128 devices each, the scheduler finds the very last device."""
    for part in range(10):
        devices = [DeviceSpec(f"dev-{part}-{n}", {"last": (part, n) == (9, 127)}) for n in range(128)]
        driver.pools.publish(devices, Pool("large", driver.node, slices=10))

    claim = scheduler.allocates(driver.request(selectors=[driver.attribute("last")]))

    assert claim.device_names() == ["dev-9-127"]


@pytest.mark.hazardous
@pytest.mark.nodes(2)
@pytest.mark.known_bug("spread-pool-looks-incomplete")
@pytest.mark.statements("pool-is-complete-with-all-its-slices")
def test_pool_with_slices_on_two_nodes_is_complete(driver: Driver, cluster: Cluster, scheduler: Scheduler) -> None:
    """From a pool with slices on two nodes, a request for all gets the devices that are on the pod's node."""
    for number, node in enumerate(cluster.nodes[:2]):
        driver.pools.publish([f"dev-{number}"], Pool("spread", node, slices=2))

    claim, refusal = scheduler.decides(driver.request(count=ALL), only_on=cluster.nodes[1])

    assert not refusal, f"a complete pool was taken for incomplete: {refusal}"
    assert claim.device_names() == ["dev-1"]


@pytest.mark.hazardous
@pytest.mark.nodes(2)
@pytest.mark.known_bug("incomplete-pool-blocks-other-nodes")
@pytest.mark.statements("claim-that-can-be-met-is-allocated")
def test_incomplete_pool_on_one_node_leaves_the_others_usable(
    driver: Driver, cluster: Cluster, scheduler: Scheduler
) -> None:
    """A request for all is met on a node whose pool is whole."""
    broken, whole = cluster.nodes[:2]
    driver.pools.publish(["half"], Pool("broken", broken, slices=2))
    driver.pools.publish(["whole"], Pool("whole", whole))

    claim, refusal = scheduler.decides(driver.request(count=ALL))

    assert not refusal, f"one node's incomplete pool stopped allocation on all: {refusal}"
    assert claim.device_names() == ["whole"]


@pytest.mark.hazardous
@pytest.mark.versions(since="1.32")
@pytest.mark.known_bug("invalid-pool-blocks-other-drivers")
@pytest.mark.statements("invalid-pool-spares-valid-pools")
def test_invalid_pool_of_one_driver_leaves_the_others_usable(
    driver: Driver, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """A pool that names a device twice is no obstacle to a claim for another driver's devices."""
    broken = drivers.offer(0, driver.nodes)
    # Pools are tried in no fixed order. With this many, one of them all but always comes before the good one.
    for number in [*range(12)] * 2:
        broken.pools.publish(["twice"], Pool(f"invalid-{number}", driver.node, slices=2))
    driver.pools.publish([f"good-{number}" for number in range(3)])

    for _ in range(3):
        # The bug would stop the pod of `wait_caught_up` too.
        refusal = scheduler.wait_answer(scheduler.pod_of(scheduler.submit(driver.device_class)), words.pool_invalid)
        assert not refusal, f"another driver's pool stopped allocation: {refusal}"


@pytest.mark.hazardous
@pytest.mark.versions(since="1.35", of="control plane")
@pytest.mark.statements("invalid-pool-is-not-allocated", "invalid-pool-is-reported")
def test_pool_that_names_a_device_twice_is_not_used(drivers: Drivers, scheduler: Scheduler, words: Wording) -> None:
    """No device is allocated from a pool in which two slices have the same name for one, until that is mended."""
    driver = drivers.offer(0)
    pool = Pool("twice", driver.node, slices=2)
    _, repeat = (driver.pools.publish(["twin"], pool) for _ in range(2))

    waiting = scheduler.holds_back(driver.device_class, because=words.pool_invalid)

    repeat.delete()
    driver.pools.publish(["other"], pool)
    scheduler.pod_of(waiting).wait_scheduled()


@pytest.mark.nodes(2)
@pytest.mark.known_bug("old-generation-lives-on-elsewhere")
@pytest.mark.recommended
@pytest.mark.statements("only-highest-generation-is-allocated")
def test_newer_generation_on_another_node_retires_the_old_one(
    driver: Driver, cluster: Cluster, scheduler: Scheduler
) -> None:
    """Once a pool has moved to another node in a new generation, the slice that it left behind is ignored."""
    before, after = cluster.nodes[:2]
    driver.pools.publish(["old"], Pool("moving", before, generation=1))
    driver.pools.publish(["new"], Pool("moving", after, generation=2))
    assert scheduler.allocates(driver.device_class, only_on=after).device_names() == ["new"]

    claim, refusal = scheduler.decides(driver.device_class)

    assert refusal, f"a device of the old generation was allocated: {claim.device_names()}"
