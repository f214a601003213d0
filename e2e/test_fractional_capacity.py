"""Ranges of capacity whose bounds or steps are not whole numbers."""

import pytest

from dra_conformance.testing import DeviceSpec

pytestmark = [pytest.mark.capacity, pytest.mark.gates(DRAConsumableCapacity=True, DRAFractionalCapacityRange=True)]


def test_request_is_rounded_up_to_a_fractional_step(drivers, scheduler):
    """In a range from 0.2 to 0.6 by 0.2, a request is rounded up to a step and not to 1, until the device is full."""
    policy = {"default": "200m", "validRange": {"min": "200m", "max": "600m", "step": "200m"}}
    capacity = {"time": {"value": "1", "requestPolicy": policy}}
    driver = drivers.offer([DeviceSpec("shared", fields={"allowMultipleAllocations": True, "capacity": capacity})])

    def needing(amount):
        return driver.request(capacity={"requests": {"time": amount}})

    scheduler.refuses(needing("601m"))
    claims = [scheduler.allocates(needing(amount)) for amount in ("1m", "250m", "400m")]

    assert [claim.results()[0]["consumedCapacity"]["time"] for claim in claims] == ["200m", "400m", "400m"]
    scheduler.refuses(needing("1m"))
