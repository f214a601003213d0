"""Reports on how much of a pool is in use."""

from collections.abc import Callable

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
    Scheduler,
    until,
)

pytestmark = [pytest.mark.pool_status, pytest.mark.gates(DRAResourcePoolStatus=True)]

COUNTS = ("totalDevices", "allocatedDevices", "availableDevices", "unavailableDevices")


def answer_with(driver: Driver, wanted: str, good: Callable[[Json], object]) -> Json:
    """The controller answers from its caches and only once, so ask anew until they have caught up."""
    return until(wanted, driver.pools.ask_status, lambda body: good(body["status"]))


def counts(status: Json) -> list[list[int | None]]:
    return [[pool.get(name) for name in COUNTS] for pool in status.get("pools", [])]


def names(status: Json) -> list[str]:
    return [pool["poolName"] for pool in status.get("pools", [])]


@pytest.mark.upstream("U128", "U129", "U134")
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


@pytest.mark.upstream("U130", "U131", "U132", "U133")
def test_request_selects_and_limits_the_pools(drivers: Drivers) -> None:
    """A request for pool status lists all of a driver's pools, a named one, or the first few with the full count."""
    driver = drivers.offer(0)
    for name in "abc":
        driver.pools.publish(["dev"], Pool(name, driver.node))
    answer_with(driver, "all three pools", lambda status: (names(status), status["poolCount"]) == (list("abc"), 3))

    asked: list[Json] = [{"poolName": "b"}, {"limit": 2}, {"driver": f"unknown.{driver.name}"}]
    answers = [driver.pools.ask_status(**spec)["status"] for spec in asked]

    assert [(names(status), status["poolCount"]) for status in answers] == [(["b"], 1), (["a", "b"], 3), ([], 0)]


@pytest.mark.upstream("U135")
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
def test_partitions_of_one_type_must_cost_the_same(drivers: Drivers, objects: Objects) -> None:
    """A slice that names the attribute of its partitions' type is invalid if two of one type use different amounts."""
    driver = drivers.offer(0)

    def refusal(slots: int) -> str:
        body = objects.slice([part(driver, "left", "Half", 1), part(driver, "right", "Half", slots)])
        body["spec"]["partitionTypeAttribute"] = f"{driver.name}/kind"
        return objects.refusal(body)

    assert refusal(1) == ""
    assert "spec.devices[1]" in refusal(2)
