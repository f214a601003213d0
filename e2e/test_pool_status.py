"""Reports on how much of a pool is in use."""

from dataclasses import replace

import pytest

from dra_conformance.plugin.inventories import each_inventory
from dra_conformance.testing import (
    Cells,
    Cluster,
    CounterConsumption,
    Device,
    DeviceSpec,
    Driver,
    Drivers,
    Json,
    Namespace,
    Objects,
    Pool,
    Scheduler,
    until,
)
from dra_conformance.testing.inventories import AwkwardInventory, PublishedInventory
from dra_conformance.testing.pool_status import answer_with, counts, hold, wait_caught_up

pytestmark = [pytest.mark.pool_status, pytest.mark.gates(DRAResourcePoolStatus=True)]


def names(status: Json) -> list[str]:
    return [pool["poolName"] for pool in status.get("pools", [])]


@pytest.mark.statements(
    "pool-status-counts-allocated-devices", "pool-status-is-calculated-once", "pool-status-is-marked-complete"
)
def test_answer_counts_the_devices_at_the_time_of_asking(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A request for a pool's status counts the devices allocated by then, and an earlier answer never changes."""
    driver = drivers.offer(4)
    idle = answer_with(driver, "four idle devices", lambda status: counts(status) == [[4, 0, 4, 0]])
    assert [(each["type"], each["status"]) for each in idle["status"]["conditions"]] == [("Complete", "True")]

    scheduler.allocates(driver.device_class)

    answer_with(driver, "one allocated device", lambda status: counts(status) == [[4, 1, 3, 0]])
    path = f"/apis/{idle['apiVersion']}/resourcepoolstatusrequests/{idle['metadata']['name']}"
    assert cluster.api.get(path)["status"] == idle["status"]


@pytest.mark.statements(
    "pool-status-covers-one-driver", "pool-status-filters-by-pool-name", "pool-status-counts-all-matching-pools"
)
def test_request_selects_and_limits_the_pools(drivers: Drivers) -> None:
    """A request for pool status lists all of a driver's pools, a named one, or the first few with the full count."""
    driver = drivers.offer(0)
    for name in "abc":
        driver.pools.publish(["dev"], Pool(name, driver.node))
    answer_with(driver, "all three pools", lambda status: (names(status), status["poolCount"]) == (list("abc"), 3))

    asked: list[Json] = [{"poolName": "b"}, {"limit": 2}, {"driver": f"unknown.{driver.name}"}]
    answers = [driver.pools.ask_status(**spec)["status"] for spec in asked]

    assert [(names(status), status["poolCount"]) for status in answers] == [(["b"], 1), (["a", "b"], 3), ([], 0)]


@pytest.mark.statements("pool-status-names-the-node")
def test_answer_names_a_node_only_for_a_pool_of_one(drivers: Drivers) -> None:
    """A pool's status names its node, unless the pool is spread over several."""
    driver = drivers.offer(0)
    for node in ("no-such-node", "no-other-node"):
        driver.pools.publish([f"on-{node}"], Pool("spread", node, slices=2))
    driver.pools.publish(["dev"], Pool("local", driver.node))

    status = answer_with(driver, "both pools", lambda status: names(status) == ["local", "spread"])["status"]

    assert [(pool.get("nodeName"), pool["totalDevices"]) for pool in status["pools"]] == [(driver.node, 1), (None, 2)]


@pytest.mark.known_bug("pool-status-counts-results")
@pytest.mark.parametrize(
    "second",
    [
        pytest.param({}, id="share", marks=pytest.mark.gates(DRAConsumableCapacity=True)),
        pytest.param(
            {"adminAccess": True},
            id="admin-access",
            marks=pytest.mark.gates(DRAConsumableCapacity=True, DRAAdminAccess=True),
        ),
    ],
)
@pytest.mark.statements("pool-status-counts-allocated-devices", "pool-status-counts-a-shared-device-once")
def test_device_in_two_results_is_counted_once(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, second: Json
) -> None:
    """A pool's status counts one allocated device, where a claim has a share of it and another or admin access."""
    driver = drivers.offer([DeviceSpec(name, fields={"allowMultipleAllocations": True}) for name in ("used", "idle")])
    ns.allow_admin_access()
    assert scheduler.allocates(driver.request("a"), driver.request("b", **second)).device_names() == ["used"] * 2

    answer = answer_with(driver, "the claim to count", lambda status: any(pool[1] for pool in counts(status)))

    assert counts(answer["status"]) == [[2, 1, 1, 0]], f"one device in use was counted as {counts(answer['status'])}"


has_partition_types = pytest.mark.gates(DRAPartitionableDevices=True, DRAPartitionableDevicesType=True)


def part(driver: Driver, name: str, kind: str, slots: int) -> DeviceSpec:
    return DeviceSpec(name, {f"{driver.name}/kind": kind}, consumes=[CounterConsumption({"slots": str(slots)})])


@has_partition_types
@pytest.mark.parametrize("named_by", ["slice", "request"])
@pytest.mark.statements("pool-status-sums-up-partitions")
def test_status_says_how_many_of_each_type_are_left(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster, named_by: str
) -> None:
    """With one half of a device in use, the pool's status has one more half to allocate, and no whole."""
    driver = drivers.offer(0)
    parts = [part(driver, "whole", "Whole", 2), part(driver, "left", "Half", 1), part(driver, "right", "Half", 1)]
    published = driver.pools.publish(parts, counters={"slots": "2"})
    attribute = f"{driver.name}/kind"
    asked = {"defaultPartitionTypeAttribute": attribute} if named_by == "request" else {}
    if named_by == "slice":
        cluster.api.patch(published.path, {"spec": {"partitionTypeAttribute": attribute}})

    def summary() -> dict[str, tuple[int, int]]:
        pools = driver.pools.ask_status(**asked)["status"].get("pools", [])
        return {e["type"]: (e["allocatable"], e["total"]) for pool in pools for e in pool.get("partitionSummary", [])}

    until("all to be free", summary, equals={"Whole": (1, 1), "Half": (2, 2)})
    scheduler.allocates(driver.request(selectors=[f'{driver.attribute("kind")} == "Half"']))

    until("one half to be left", summary, equals={"Whole": (0, 1), "Half": (1, 2)})


@has_partition_types
@pytest.mark.statements("partitions-of-one-type-cost-the-same")
def test_partitions_of_one_type_must_cost_the_same(drivers: Drivers, objects: Objects) -> None:
    """A slice that names the attribute of its partitions' type is invalid if two of one type use different amounts."""
    driver = drivers.offer(0)

    def refusal(slots: int) -> str:
        body = objects.slice([part(driver, "left", "Half", 1), part(driver, "right", "Half", slots)])
        body["spec"]["partitionTypeAttribute"] = f"{driver.name}/kind"
        return objects.refusal(body)

    assert refusal(1) == ""
    assert "spec.devices[1]" in refusal(2)


STATEMENT_OF = {
    "driver": "pool-status-covers-one-driver",
    "generation": "pool-status-uses-the-latest-generation",
    "resourceSliceCount": "pool-status-counts-slices-and-devices",
    "totalDevices": "pool-status-counts-slices-and-devices",
    "allocatedDevices": "pool-status-counts-allocated-devices",
    "availableDevices": "pool-status-counts-available-devices",
    "unavailableDevices": "pool-status-counts-available-devices",
    "nodeName": "pool-status-names-the-node",
    "validationError": "pool-status-counts-slices-and-devices",
}


def summary_of(published: PublishedInventory, pool: str, held: set[Device]) -> Json:
    """Work out from the API's documentation what the answer says of one complete pool of the first driver."""
    driver = published.driver.name
    slices = [
        (spec, s) for spec, s in published.slices if (s.driver, spec.pool, spec.state) == (driver, pool, "current")
    ]
    devices = {each.device(name) for spec, each in slices for name in spec.devices}
    node, *others = {each.pool.node for _, each in slices}
    return {
        "driver": driver,
        "generation": slices[0][0].generation,
        "resourceSliceCount": len(slices),
        "totalDevices": len(devices),
        "allocatedDevices": len(devices & held),
        "availableDevices": len(devices - held),
        "unavailableDevices": 0,
        "nodeName": None if others else node,
    }


@pytest.mark.statements(*dict.fromkeys(STATEMENT_OF.values()), "pool-status-filters-by-pool-name")
@each_inventory()
def test_answer_is_exact_for_an_awkward_inventory(
    drivers: Drivers, objects: Objects, cluster: Cluster, inventory: AwkwardInventory
) -> None:
    """Each complete pool has its exact counts, generation and node, whether it is asked for by name or with all."""
    later = [replace(each, generation=each.generation + 1) for each in inventory.slices]  # 0 has a test of its own.
    published = replace(inventory, slices=later).publish(drivers, cluster.nodes)
    driver = published.driver
    first, *rest = sorted(published.devices())
    for devices in ([], [first], rest[1:]):
        hold(objects, devices)
    wait_caught_up(drivers, objects)
    pools = sorted({spec.pool for spec, s in published.slices if (s.driver, spec.state) == (driver.name, "current")})
    questions: list[tuple[Json, list[str]]] = [({"poolName": name}, [name]) for name in pools]
    cells = Cells()

    for spec, listed in questions + ([] if inventory.has("incomplete") else [({}, pools)]):
        status = driver.pools.ask_status(**spec)["status"]
        statement = "pool-status-filters-by-pool-name" if spec else "pool-status-covers-one-driver"
        cells.expect(statement, f"the pools for {spec}", (names(status), status["poolCount"]), (listed, len(listed)))
        for pool in (each for each in status.get("pools", []) if each["poolName"] in listed):
            wanted = summary_of(published, pool["poolName"], {first, *rest[1:]})
            for key, statement in STATEMENT_OF.items():
                cells.expect(statement, f"{key} of {pool['poolName']} for {spec}", pool.get(key), wanted.get(key))

    cells.assert_all_right()


@pytest.mark.statements("pool-status-names-the-node")
def test_pool_that_is_partly_on_no_node_has_no_node(drivers: Drivers, objects: Objects) -> None:
    """A pool's status names no node if any one of its slices is for another node, or for all."""
    driver = drivers.offer(0)
    odd_ones = {"all-agree": driver.node, "one-elsewhere": "no-such-node", "one-everywhere": None}
    for name, odd in odd_ones.items():
        for number, node in enumerate((driver.node, odd, driver.node)):
            driver.pools.publish([f"dev-{number}"], Pool(name, node, slices=3))
    wait_caught_up(drivers, objects)

    # The controller meets the slices in another order each time.
    answers = [[pool.get("nodeName") for pool in driver.pools.ask_status()["status"]["pools"]] for _ in range(8)]

    assert answers == [[driver.node, None, None]] * 8


@pytest.mark.statements(
    "pool-status-is-sorted-and-limited", "pool-status-counts-all-matching-pools", "pool-status-is-marked-complete"
)
def test_answer_has_the_first_pools_by_name_up_to_the_limit(drivers: Drivers, objects: Objects) -> None:
    """Of 101 pools, an answer counts all and lists the first by name: 100, or as many as its limit allows."""
    driver = drivers.offer(0)
    pools = [f"pool-{number}" for number in range(101)]
    for name in pools:
        driver.pools.publish([], Pool(name, "no-such-node"))
    wait_caught_up(drivers, objects)
    cells = Cells()

    for limit in (None, 1, 100, 101, 102):
        body = driver.pools.ask_status(**({"limit": limit} if limit else {}))
        status, cell = body["status"], f"with the limit {limit}, the"
        cells.expect("pool-status-is-sorted-and-limited", f"{cell} pools", names(status), sorted(pools)[: limit or 100])
        cells.expect("pool-status-counts-all-matching-pools", f"{cell} count", status["poolCount"], 101)
        conditions = [(c["type"], c["status"], "incomplete" in c["message"]) for c in status["conditions"]]
        cells.expect("pool-status-is-marked-complete", f"{cell} conditions", conditions, [("Complete", "True", False)])

    cells.assert_all_right()


@pytest.mark.statements("pool-status-counts-available-devices")
def test_available_devices_never_fall_below_zero(drivers: Drivers, objects: Objects) -> None:
    """A pool that has lost allocated devices, and whose last one is allocated too, has none available."""
    driver = drivers.offer(1)
    hold(objects, [driver.device(), *(driver.device()._replace(name=name) for name in ("lost", "gone"))])
    wait_caught_up(drivers, objects)

    (pool,) = driver.pools.ask_status()["status"]["pools"]

    assert (pool["totalDevices"], pool["availableDevices"]) == (1, 0)


since_1_37 = pytest.mark.versions(since="1.37", of="control plane")


@since_1_37
@pytest.mark.gates(DRADeviceTaints=True)
@pytest.mark.statements("pool-status-counts-tainted-devices")
def test_tainted_device_is_unavailable(drivers: Drivers, objects: Objects) -> None:
    """A free device with a NoSchedule or NoExecute taint is unavailable, and one with the effect None is not."""
    taints = {effect: [{"key": "dra.test/taint", "effect": effect}] for effect in ("NoSchedule", "NoExecute", "None")}
    driver = drivers.offer([DeviceSpec(effect.lower(), fields={"taints": each}) for effect, each in taints.items()])
    wait_caught_up(drivers, objects)

    assert counts(driver.pools.ask_status()["status"]) == [[3, 0, 1, 2]]


@since_1_37
@pytest.mark.gates(DRAConsumableCapacity=True, DRAAdminAccess=True)
@pytest.mark.statements("pool-status-sums-up-shareable-devices", "pool-status-ignores-admin-access")
def test_status_sums_up_the_shares_and_ignores_admin_access(
    ns: Namespace, drivers: Drivers, objects: Objects, scheduler: Scheduler
) -> None:
    """A pool's status has the capacity that ordinary claims have drawn, and takes a device that is watched for free."""
    shareable = {"allowMultipleAllocations": True}
    driver = drivers.offer([DeviceSpec(name, {"use": name}, shareable, {"slots": "4"}) for name in ("used", "watched")])
    ns.allow_admin_access()
    for name in ("used", "watched"):
        selector, fields = f'{driver.attribute("use")} == "{name}"', {"adminAccess": name == "watched"}
        scheduler.allocates(driver.request("main", 1, [selector], capacity={"requests": {"slots": "1"}}, **fields))
    wait_caught_up(drivers, objects)

    status = driver.pools.ask_status()["status"]

    assert counts(status) == [[2, 1, 1, 0]]
    (capacity,) = status["pools"][0]["shareableSummary"]["capacity"]
    assert [capacity[key] for key in ("total", "consumed", "available")] == ["8", "1", "7"]
