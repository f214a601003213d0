"""Devices that draw on shared counters, and devices that each say where they are."""

import pytest

from dra_conformance.testing import DeviceSpec, Pool

pytestmark = [pytest.mark.partitions, pytest.mark.gates(DRAPartitionableDevices=True)]


def part(name, **amounts):
    counters = {counter: {"value": amount} for counter, amount in amounts.items()}
    return DeviceSpec(name, {"name": name}, {"consumesCounters": [{"counterSet": "shared", "counters": counters}]})


def named(driver, name):
    return driver.request(selectors=[f'{driver.attribute("name")} == "{name}"'])


@pytest.mark.upstream("U088")
def test_partition_waits_while_the_counter_is_short(ns, drivers, words):
    """Of two partitions that each need most of a counter, the second runs only when the first is released."""
    driver = drivers.start(devices=0)
    driver.pools.publish([part("one", memory="6Gi"), part("two", memory="6Gi")], counters={"memory": "8Gi"})
    first = ns.run_pod("first", [ns.create_claim(named(driver, "one"), name="one")])
    second = ns.create_pod("second", [ns.create_claim(named(driver, "two"), name="two")])
    second.wait_unschedulable(words.no_fit)

    first.delete()
    second.wait_running()

    assert [device.name for device in second.devices()] == ["two"]


def test_counters_can_be_used_up_exactly_and_each_one_binds(drivers, scheduler):
    """Partitions may use up a shared counter exactly. Then none that needs any of it is allocated, but others are."""
    driver = drivers.offer(0)
    parts = [part("left", memory="4Gi"), part("right", memory="4Gi"), part("mixed", memory="1", cores="1")]
    driver.pools.publish([*parts, part("cores", cores="2")], counters={"memory": "8Gi", "cores": "2"})
    halves = f'{driver.attribute("name")} in ["left", "right"]'
    scheduler.refuses(driver.request(count=4))

    scheduler.allocates(driver.request(count=2, selectors=[halves]))

    scheduler.refuses(named(driver, "mixed"))
    assert scheduler.allocates(driver.device_class).device_names() == ["cores"]


def test_device_draws_on_each_of_its_counter_sets(drivers, scheduler):
    """While a device that uses up two sets is allocated, no device of either set is, and afterwards both are."""

    def drawing_on(*sets):
        uses = [{"counterSet": name, "counters": {"slots": {"value": "1"}}} for name in sets]
        return DeviceSpec("-".join(sets), {"name": "-".join(sets)}, {"consumesCounters": uses})

    driver, sets = drivers.offer(0), {name: {"slots": "1"} for name in "ab"}
    driver.pools.publish([drawing_on("a", "b"), drawing_on("a"), drawing_on("b")], counter_sets=sets)
    both = scheduler.allocates(named(driver, "a-b"))

    scheduler.refuses(driver.device_class)

    scheduler.release(both)
    assert scheduler.allocates(driver.request(count=2)).device_names() == ["a", "b"]


@pytest.mark.nodes(2)
def test_each_device_can_say_where_it_is(drivers, cluster, scheduler):
    """In a slice with per-device node selection, a pod gets the device of its node, and not another node's."""
    driver, nodes = drivers.offer(0), cluster.nodes[:2]
    devices = [DeviceSpec(f"dev-{number}", fields={"nodeName": node}) for number, node in enumerate(nodes)]
    driver.pools.publish(devices, Pool("spread", per_device=True))

    assert scheduler.allocates(driver.device_class, only_on=nodes[1]).device_names() == ["dev-1"]
    scheduler.refuses(driver.device_class, only_on=nodes[1])
