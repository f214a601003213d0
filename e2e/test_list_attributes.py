"""Attributes that have several values."""

import pytest

from dra_conformance.testing import DeviceSpec

pytestmark = [pytest.mark.list_attributes, pytest.mark.gates(DRAListTypeAttributes=True)]


def having(*lists):
    return [DeviceSpec(f"dev-{n}", fields={"attributes": {"bus": {"ints": each}}}) for n, each in enumerate(lists)]


@pytest.mark.known_bug("list-attributes-never-match")
def test_lists_match_only_if_all_have_a_value_in_common(drivers, scheduler, words):
    """Under matchAttribute, some value is in every device's list. To overlap with the first is not enough."""
    driver = drivers.offer(having([1, 2], [1], [2], [3, 1], [3, 1]))
    same_bus = [driver.constraint("bus")]
    scheduler.release(scheduler.allocates(driver.request(count=5)))

    pair, refusal = scheduler.answers(driver.request(count=2), constraints=same_bus)
    assert words.no_fit not in refusal, "no two lists matched, though two are the same"
    scheduler.release(pair)
    claim = scheduler.allocates(driver.request(count=4), constraints=same_bus)

    assert claim.device_names() == ["dev-0", "dev-1", "dev-3", "dev-4"]
