"""A matrix fails as a whole, and names each wrong cell with its statement."""

import pytest

from dra_conformance.testing import Cells


def test_right_cells_pass() -> None:
    cells = Cells()
    cells.expect("rule", "a node may get", True, True)

    cells.assert_all_right()


def test_matrix_without_cells_fails() -> None:
    with pytest.raises(AssertionError, match="no cell was judged"):
        Cells().assert_all_right()


def test_failure_names_the_wrong_cells_only() -> None:
    cells = Cells()
    for name, seen in (("first", 1), ("second", 0), ("third", 2)):
        cells.expect(f"{name}-rule", name, seen, 0)

    with pytest.raises(AssertionError) as failure:
        cells.assert_all_right()

    assert str(failure.value).splitlines() == [
        "2 of 3 cells are wrong:",
        "[first-rule] first: expected 0, but saw 1",
        "[third-rule] third: expected 0, but saw 2",
    ]
