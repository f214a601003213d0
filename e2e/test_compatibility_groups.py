"""Partitions that rule each other out, though their counters would suffice."""

from collections.abc import Callable

import pytest

from dra_conformance.testing import CounterConsumption, DeviceSpec, Drivers, Request, Scheduler

pytestmark = [
    pytest.mark.compatibility_groups,
    pytest.mark.gates(DRADeviceCompatibilityGroups=True, DRAPartitionableDevices=True),
]


@pytest.fixture
def offer(drivers: Drivers) -> Callable[..., Callable[[str], Request]]:
    """Publishes partitions of one ample counter, each in its groups. Gives what requests one by its name."""

    def publish(**groups: list[str]) -> Callable[[str], Request]:
        def part(name: str) -> DeviceSpec:
            use = CounterConsumption({"slots": "1"}, compatibility_groups=groups[name])
            return DeviceSpec(name, {"name": name}, consumes=[use])

        driver = drivers.offer(0)
        driver.pools.publish([part(name) for name in groups], counters={"slots": "100"})
        return lambda name: driver.request(name, selectors=[f'{driver.attribute("name")} == "{name}"'])

    return publish


@pytest.mark.statements("partitions-need-a-common-group", "groups-bind-within-a-claim")
def test_partitions_in_use_together_have_a_group_in_common(
    offer: Callable[..., Callable[[str], Request]], scheduler: Scheduler
) -> None:
    """A partition waits unless it has a group that all those in use have. To share one with each is not enough."""
    named = offer(ab=["a", "b"], bc=["b", "c"], ca=["c", "a"])
    scheduler.refuses(named("ab"), named("bc"), named("ca"))
    first, _ = (scheduler.allocates(named(name)) for name in ("ab", "bc"))

    waiting = scheduler.holds_back(named("ca"))

    scheduler.release(first)
    scheduler.pod_of(waiting).wait_scheduled()


@pytest.mark.statements("partition-without-group-joins-only-its-like")
def test_partition_without_a_group_goes_only_with_its_like(
    offer: Callable[..., Callable[[str], Request]], scheduler: Scheduler
) -> None:
    """Partitions with no group can be in use together, but never with one that has a group, whichever comes first."""
    named = offer(one=[], two=[], grouped=["a"])
    plain = scheduler.allocates(named("one"), named("two"))
    scheduler.refuses(named("grouped"))
    scheduler.release(plain)

    scheduler.allocates(named("grouped"))

    scheduler.refuses(named("one"))
