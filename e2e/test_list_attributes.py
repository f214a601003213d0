"""Attributes that have several values."""

import pytest

from dra_conformance.testing import DeviceSpec, Drivers, Objects, Scheduler, Wording

pytestmark = [pytest.mark.list_attributes, pytest.mark.gates(DRAListTypeAttributes=True)]


def having(*lists: list[int]) -> list[DeviceSpec]:
    return [DeviceSpec(f"dev-{n}", fields={"attributes": {"bus": {"ints": each}}}) for n, each in enumerate(lists)]


@pytest.mark.known_bug("list-attributes-never-match")
@pytest.mark.statements("lists-match-by-a-common-value")
def test_lists_match_only_if_all_have_a_value_in_common(drivers: Drivers, scheduler: Scheduler, words: Wording) -> None:
    """Under matchAttribute, some value is in every device's list. To overlap with the first is not enough."""
    driver = drivers.offer(having([1, 2], [1], [2], [3, 1], [3, 1]))
    same_bus = [driver.constraint("bus")]
    scheduler.release(scheduler.allocates(driver.request(count=5)))

    pair, refusal = scheduler.decides(driver.request(count=2), constraints=same_bus)
    assert words.no_fit not in refusal, "no two lists matched, though two are the same"
    scheduler.release(pair)
    claim = scheduler.allocates(driver.request(count=4), constraints=same_bus)

    assert claim.device_names() == ["dev-0", "dev-1", "dev-3", "dev-4"]


@pytest.mark.parametrize(
    ("kind", "wanted", "other", "literal"),
    [
        pytest.param("int", 7, 1, "7", id="int"),
        pytest.param("bool", True, False, "true", id="bool"),
        pytest.param("string", "x", "xy", '"x"', id="string"),
        pytest.param("version", "1.2.3", "1.2.4", 'semver("1.2.3")', id="version"),
    ],
)
@pytest.mark.statements("selector-has-includes")
def test_includes_selects_a_list_or_a_single_value(
    drivers: Drivers, scheduler: Scheduler, kind: str, wanted: object, other: object, literal: str
) -> None:
    """`includes` is true of a list that has the value and of that value alone, and of nothing else."""
    values = {
        "list-with": {f"{kind}s": [other, wanted]},
        "list-without": {f"{kind}s": [other]},
        "single-with": {kind: wanted},
        "single-without": {kind: other},
    }
    driver = drivers.offer([DeviceSpec(name, fields={"attributes": {"a": value}}) for name, value in values.items()])

    claim = scheduler.allocates(driver.request(count=None, selectors=[f"{driver.attribute('a')}.includes({literal})"]))

    assert claim.device_names() == ["list-with", "single-with"]


@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.known_bug("list-attributes-never-match")
@pytest.mark.statements("lists-are-distinct-if-disjoint")
def test_lists_are_distinct_only_if_no_two_overlap(drivers: Drivers, scheduler: Scheduler, words: Wording) -> None:
    """Under distinctAttribute, no value is in the lists of two devices. To differ as lists is not enough."""
    driver = drivers.offer(having([1, 2], [2, 3], [3, 4]))
    requests = [driver.request(name) for name in "abc"]
    apart = [driver.constraint("bus", distinct=True)]
    scheduler.release(scheduler.allocates(*requests))

    pair, refusal = scheduler.decides(*requests[:2], constraints=apart)
    assert words.no_fit not in refusal, "no two lists were distinct, though two have no value in common"

    assert pair.device_names() == ["dev-0", "dev-2"]
    scheduler.release(pair)
    scheduler.refuses(*requests, constraints=apart)


@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.known_bug("list-attributes-never-match")
@pytest.mark.statements("lists-are-distinct-if-disjoint")
def test_single_value_is_not_distinct_from_a_list_that_has_it(
    drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """Under distinctAttribute, a single value counts as a list of one."""
    driver = drivers.offer([*having([1, 2]), DeviceSpec("single", {"bus": 1})])
    requests = [driver.request(name) for name in "ab"]
    scheduler.release(scheduler.allocates(*requests))

    _, refusal = scheduler.decides(*requests, constraints=[driver.constraint("bus", distinct=True)])

    assert refusal, "a value was distinct from a list that has it"
    assert words.says(words.no_fit, refusal)


@pytest.mark.statements("attribute-list-is-not-empty", "device-has-at-most-48-attribute-values")
def test_list_is_never_empty_and_a_device_has_48_values_at_most(objects: Objects) -> None:
    """A list needs a value, and the values of a device's lists and single attributes together are limited to 48."""

    def refusal(*lengths: int) -> str:
        attributes = {f"list{n}": {"ints": list(range(length))} for n, length in enumerate(lengths)}
        device = DeviceSpec("dev", fields={"attributes": attributes | {"single": {"int": 1}}})
        return objects.refusal(objects.slice([device]))

    assert refusal(24, 23) == ""
    assert "48" in refusal(24, 24).partition(": ")[2]
    assert "list0" in refusal(0)
