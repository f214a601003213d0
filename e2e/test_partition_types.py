"""A pool's status by the type of its partitions."""

import pytest

from dra_conformance.testing import DeviceSpec, until

pytestmark = [
    pytest.mark.pool_status,
    pytest.mark.gates(DRAResourcePoolStatus=True, DRAPartitionableDevices=True, DRAPartitionableDevicesType=True),
]


def part(driver, name, kind, slots):
    use = {"counterSet": "shared", "counters": {"slots": {"value": str(slots)}}}
    return DeviceSpec(name, {f"{driver.name}/kind": kind}, {"consumesCounters": [use]})


@pytest.mark.parametrize("named_by", ["slice", "request"])
def test_status_says_how_many_of_each_type_are_left(drivers, scheduler, cluster, named_by):
    """With one half of a device in use, the pool's status has one more half to allocate, and no whole."""
    driver = drivers.offer(0)
    parts = [part(driver, "whole", "Whole", 2), part(driver, "left", "Half", 1), part(driver, "right", "Half", 1)]
    published, attribute = driver.pools.publish(parts, counters={"slots": "2"}), f"{driver.name}/kind"
    asked = {"defaultPartitionTypeAttribute": attribute} if named_by == "request" else {}
    if named_by == "slice":
        cluster.api.patch(published.path, {"spec": {"partitionTypeAttribute": attribute}})

    def summary():
        pools = driver.pools.ask_status(**asked)["status"].get("pools", [])
        return {e["type"]: (e["allocatable"], e["total"]) for pool in pools for e in pool.get("partitionSummary", [])}

    until("all to be free", summary, equals={"Whole": (1, 1), "Half": (2, 2)})
    scheduler.allocates(driver.request(selectors=[f'{driver.attribute("kind")} == "Half"']))

    until("one half to be left", summary, equals={"Whole": (0, 1), "Half": (1, 2)})


def test_partitions_of_one_type_must_cost_the_same(drivers, objects):
    """A slice that names the attribute of its partitions' type is invalid if two of one type use different amounts."""
    driver = drivers.offer(0)

    def refusal(slots):
        body = objects.slice([part(driver, "left", "Half", 1), part(driver, "right", "Half", slots)])
        body["spec"]["partitionTypeAttribute"] = f"{driver.name}/kind"
        return objects.refusal(body)

    assert refusal(1) == ""
    assert "spec.devices[1]" in refusal(2)
