import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_conformance.report.artifacts import Artifacts
from dra_conformance.report.formats import text
from dra_conformance.report.model import DriverRecord
from dra_conformance.report.rounds import merge
from samples import declaration, passing_report, saved, with_outcome

PASSING = passing_report("default", [declaration(), declaration(id="e2e/test_x.py::test_z")])


@given(st.lists(st.sampled_from(["passed", "known-bug", "failed", "error"]), min_size=1, max_size=6))
def test_no_number_of_passes_makes_up_for_a_bad_round(outcomes):
    merged = merge([with_outcome(PASSING, outcome) for outcome in outcomes], len(outcomes))

    assert merged.verdict == ("fail" if "failed" in outcomes else "inconclusive" if "error" in outcomes else "pass")
    assert merged.tests[0].attempts == {outcome: outcomes.count(outcome) for outcome in outcomes}
    assert merged.tests[1].attempts == {"passed": len(outcomes)}


def test_the_failure_rate_is_told_with_the_failure_itself():
    merged = merge([PASSING, with_outcome(PASSING, "failed", message="it broke"), PASSING, PASSING], 4)

    assert merged.tests[0].message == "it broke"
    assert list(text.notes(merged)) == [
        ("Failure rate 25%", "e2e/test_x.py::test_y: 3 passed, 1 failed"),
        ("Rounds", "4; 1 of 2 tests had the same outcome in each"),
    ]


@pytest.mark.parametrize(
    ("rounds", "problem"),
    [
        ([PASSING], "only 1 of 2 rounds were run"),
        ([PASSING, passing_report("default", [declaration()], "v1.34.0")], "the candidate changed between rounds"),
    ],
)
def test_rounds_that_are_missing_or_of_another_candidate_are_no_pass(rounds, problem):
    merged = merge(rounds, 2)

    assert (merged.verdict, merged.problems) == ("inconclusive", [problem])


def test_rounds_of_different_drivers_are_no_pass():
    rounds = [PASSING.model_copy(update={"tested_driver": DriverRecord(images={"a:latest": each})}) for each in "12"]

    assert merge(rounds, 2).problems == ["the driver changed between rounds"]


def test_a_new_run_removes_the_rounds_of_an_earlier_one_and_nothing_else(tmp_path):
    artifacts = Artifacts(tmp_path, "default")
    old, foreign = saved(PASSING, artifacts.round(3)), saved(PASSING, tmp_path / "round-4")
    artifacts.note(artifacts.round(3))
    (notes := artifacts.round(3) / "notes.txt").touch()

    artifacts.begin()

    assert (old.exists(), foreign.exists(), notes.exists()) == (False, True, True)
