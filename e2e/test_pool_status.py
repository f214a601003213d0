"""Reports on how much of a pool is in use."""

import pytest

from dra_conformance.testing import DeviceSpec, Pool, until

pytestmark = [pytest.mark.pool_status, pytest.mark.gates(DRAResourcePoolStatus=True)]

COUNTS = ("totalDevices", "allocatedDevices", "availableDevices", "unavailableDevices")


def answer_with(driver, wanted, good):
    """The controller answers from its caches and only once, so ask anew until they have caught up."""
    return until(wanted, driver.pools.ask_status, lambda body: good(body["status"]))


def counts(status):
    return [[pool.get(name) for name in COUNTS] for pool in status.get("pools", [])]


def names(status):
    return [pool["poolName"] for pool in status.get("pools", [])]


@pytest.mark.upstream("U128", "U129", "U134")
def test_answer_counts_the_devices_at_the_time_of_asking(drivers, scheduler, cluster):
    """A request for a pool's status counts the devices allocated by then, and an earlier answer never changes."""
    driver = drivers.offer(4)
    idle = answer_with(driver, "four idle devices", lambda status: counts(status) == [[4, 0, 4, 0]])
    assert [(each["type"], each["status"]) for each in idle["status"]["conditions"]] == [("Complete", "True")]

    scheduler.allocates(driver.device_class)

    answer_with(driver, "one allocated device", lambda status: counts(status) == [[4, 1, 3, 0]])
    path = f"/apis/{idle['apiVersion']}/resourcepoolstatusrequests/{idle['metadata']['name']}"
    assert cluster.api.get(path)["status"] == idle["status"]


@pytest.mark.upstream("U130", "U131", "U132", "U133")
def test_request_selects_and_limits_the_pools(drivers):
    """A request for pool status lists all of a driver's pools, a named one, or the first few with the full count."""
    driver = drivers.offer(0)
    for name in "abc":
        driver.pools.publish(["dev"], Pool(name, driver.node))
    answer_with(driver, "all three pools", lambda status: (names(status), status["poolCount"]) == (list("abc"), 3))

    asked = [{"poolName": "b"}, {"limit": 2}, {"driver": f"unknown.{driver.name}"}]
    answers = [driver.pools.ask_status(**spec)["status"] for spec in asked]

    assert [(names(status), status["poolCount"]) for status in answers] == [(["b"], 1), (["a", "b"], 3), ([], 0)]


@pytest.mark.upstream("U135")
def test_answer_names_a_node_only_for_a_pool_of_one(drivers):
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
def test_device_in_two_results_is_counted_once(ns, drivers, scheduler, second):
    """A pool's status counts one allocated device, where a claim has a share of it and another or admin access."""
    driver = drivers.offer([DeviceSpec(name, fields={"allowMultipleAllocations": True}) for name in ("used", "idle")])
    ns.allow_admin_access()
    assert scheduler.allocates(driver.request("a"), driver.request("b", **second)).device_names() == ["used"] * 2

    answer = answer_with(driver, "the claim to count", lambda status: any(pool[1] for pool in counts(status)))

    assert counts(answer["status"]) == [[2, 1, 1, 0]], f"one device in use was counted as {counts(answer['status'])}"
