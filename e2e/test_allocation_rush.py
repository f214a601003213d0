"""Many claims are allocated at one moment, before the first of them is written."""

import pytest

from dra_conformance.testing import Claim, DeviceSpec, Drivers, Scheduler, until

pytestmark = [pytest.mark.allocation, pytest.mark.versions(since="1.31")]

SHARED = {"allowMultipleAllocations": True, "capacity": {"m": {"value": "2Gi", "requestPolicy": {"default": "1Gi"}}}}


@pytest.mark.statements("device-in-flight-is-taken")
@pytest.mark.parametrize(
    "devices",
    [
        pytest.param([DeviceSpec(f"dev-{number}") for number in range(8)], id="whole"),
        pytest.param(
            [DeviceSpec(f"dev-{number}", fields=SHARED) for number in range(4)],
            id="shares",
            marks=[pytest.mark.gates(DRAConsumableCapacity=True), pytest.mark.versions(since="1.36")],
        ),
    ],
)
@pytest.mark.known_bug("rush-allocates-a-device-twice", provoked=False)
def test_pods_that_are_woken_at_once_get_only_what_there_is(
    drivers: Drivers, scheduler: Scheduler, devices: list[DeviceSpec]
) -> None:
    """Of eight waiting pods that each need two of eight new devices or shares, four are served."""
    driver = drivers.offer(0)
    claims = [scheduler.submit(driver.request(count=2)) for _ in range(8)]
    for claim in claims:
        scheduler.pod_of(claim).wait_unschedulable()

    driver.pools.publish(devices)

    def served() -> list[Claim]:
        return [claim for claim in claims if scheduler.pod_of(claim).is_scheduled()]

    until("four pods to be served", served, lambda found: len(found) >= 4)
    scheduler.wait_caught_up()
    taken = sorted(name for claim in claims for name in claim.device_names())
    offered = sorted([device.name for device in devices] * (8 // len(devices)))
    assert taken == offered, "the devices were not each given out once"
