"""What each awkward inventory says of its slices follows from their generations and counts."""

import pytest

from dra_conformance.testing.inventories import INVENTORIES, AwkwardInventory


@pytest.mark.parametrize("inventory", INVENTORIES, ids=str)
def test_states_follow_from_the_slices(inventory: AwkwardInventory) -> None:
    for spec in inventory.slices:
        pool = [s for s in inventory.slices if (s.pool, s.of_other_driver) == (spec.pool, spec.of_other_driver)]
        generations = [each.generation for each in pool]
        is_complete = generations.count(spec.generation) == spec.count
        due = "outdated" if spec.generation < max(generations) else "current" if is_complete else "incomplete"
        assert spec.state == due


@pytest.mark.parametrize("inventory", INVENTORIES, ids=str)
def test_driver_has_a_current_device_on_its_node(inventory: AwkwardInventory) -> None:
    own = [each for each in inventory.slices if each.state == "current" and not each.of_other_driver]
    assert {place for each in own for place in each.places().values()} - {"there", "selects there"}
