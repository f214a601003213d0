"""Many pods that wait for one scarce thing, and are all tried at once when it comes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pytest

from dra_conformance.testing import Claim, CounterConsumption, DeviceSpec, Drivers, Json, Scheduler, until

pytestmark = [pytest.mark.allocation, pytest.mark.versions(since="1.32", of="control plane")]

WAITING = 6
ROOM = 2
SHAREABLE = {"allowMultipleAllocations": True}
ONE_SLOT = [CounterConsumption({"slots": "1"})]

with_counters = pytest.mark.gates(DRAPartitionableDevices=True)
with_sharing = pytest.mark.gates(DRAConsumableCapacity=True)


@dataclass(frozen=True)
class Supply:
    """Devices that have room for `ROOM` requests with these fields."""

    devices: list[DeviceSpec]
    counters: Mapping[str, str] | None = None
    asked: Json = field(default_factory=dict)


@pytest.mark.parametrize(
    "supply",
    [
        pytest.param(
            Supply([DeviceSpec(f"dev-{n}") for n in range(ROOM)]),
            id="devices",
            marks=pytest.mark.statements("requests-get-distinct-devices"),
        ),
        pytest.param(
            Supply([DeviceSpec(f"dev-{n}", consumes=ONE_SLOT) for n in range(WAITING)], {"slots": str(ROOM)}),
            id="counter",
            marks=[with_counters, pytest.mark.statements("allocated-partition-spends-its-counters")],
        ),
        pytest.param(
            Supply(
                [DeviceSpec("dev", fields=SHAREABLE, capacity={"cores": "100", "memory": f"{ROOM}Gi"})],
                asked={"capacity": {"requests": {"cores": "1", "memory": "1Gi"}}},
            ),
            id="capacity",
            marks=[with_sharing, pytest.mark.statements("shares-never-exceed-capacity")],
        ),
        pytest.param(
            Supply(
                [DeviceSpec(f"dev-{n}", {}, SHAREABLE, {"memory": "1Gi"}, ONE_SLOT) for n in range(WAITING)],
                {"slots": str(ROOM)},
            ),
            id="counter-of-shareable-devices",
            marks=[
                with_counters,
                with_sharing,
                pytest.mark.versions(since="1.36", of="control plane"),  # See shared-partition-spends-nothing.
                pytest.mark.known_bug("shared-partition-spends-nothing", provoked=False),
                pytest.mark.statements("allocated-partition-spends-its-counters"),
            ],
        ),
    ],
)
@pytest.mark.known_bug("rush-allocates-a-device-twice", provoked=False)
def test_pods_that_are_tried_at_once_get_no_more_than_there_is(
    drivers: Drivers, scheduler: Scheduler, supply: Supply
) -> None:
    """Of six waiting pods, devices with room for two serve just two, and just two more when those have gone."""
    driver = drivers.offer(0)
    waiting = [scheduler.submit(driver.request(**supply.asked)) for _ in range(WAITING)]
    for claim in waiting:
        scheduler.pod_of(claim).wait_unschedulable()

    def served() -> list[Claim]:
        return [claim for claim in waiting if scheduler.pod_of(claim).is_scheduled()]

    def next_served() -> list[Claim]:
        until(f"{ROOM} pods to be scheduled", served, lambda claims: len(claims) >= ROOM)
        scheduler.wait_caught_up()
        allocated = [claim for claim in waiting if claim.is_allocated()]
        assert len(allocated) == ROOM, f"{len(allocated)} claims were allocated, with room for {ROOM}"
        return allocated

    driver.pools.publish(supply.devices, counters=supply.counters)
    for claim in next_served():
        waiting.remove(claim)
        scheduler.pod_of(claim).delete(force=True, wait=False)

    next_served()
