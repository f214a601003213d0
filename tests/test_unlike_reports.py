"""`gate` and `compare` end with 0 only if the reports judged what was asked, and of the same thing."""

import pytest

from dra_conformance.report.model import DriverRecord, GateRecord, verdict_of
from samples import BUGGY_TEST, passing_report, saved, with_known_bug, with_outcome

FOUND = DriverRecord(device_class="gpu", images={"driver:1": "sha256:1"})


@pytest.fixture
def good(catalogue):
    return passing_report("default", catalogue)


@pytest.fixture
def driver(catalogue):
    return changed(passing_report("driver", catalogue), driver="a.test", tested_driver=FOUND)


@pytest.fixture
def on(command, tmp_path):
    def run(words, *reports):
        return command(*words.split(), *(saved(each, tmp_path / f"in/{n}") for n, each in enumerate(reports)))

    return run


def changed(report, **fields):
    return report.model_copy(update=fields, deep=True)


def but_for(report, kept, outcome):
    """A copy in which all tests that passed, but for the first few, have another outcome or none."""
    lost = [test.id for test in report.tests if test.outcome == "passed"][kept:]
    tests = [changed(t, outcome=outcome) if t.id in lost else t for t in report.tests if outcome or t.id not in lost]
    return changed(report, tests=tests, verdict=verdict_of(changed(report, tests=tests)))


@pytest.mark.parametrize(
    ("fields", "what"),
    [
        ({"driver": "b.test"}, "name"),
        ({"driver": "b.test", "tested_driver": None}, "name"),
        ({"tested_driver": changed(FOUND, device_class="nic")}, "class"),
        ({"tested_driver": changed(FOUND, images={"driver:1": "sha256:2"})}, "images"),
        ({"arguments": ["--set", "mode=b"]}, "--set"),
        ({"driver": None, "tested_driver": None, "arguments": ["--helm", "b"]}, "--helm"),
    ],
)
@pytest.mark.parametrize("outcome", ["error", "skipped", "passed"])
def test_the_gate_joins_no_reports_of_different_drivers(on, driver, fields, what, outcome):
    other = changed(but_for(driver, 0, outcome), **fields)

    for reports in ((driver, other), (other, driver)):
        status, printed = on("gate --lanes=driver", *reports)
        assert (status, f"different drivers, which differ in {what}" in printed) == (3, True)


def test_reports_of_one_driver_add_up_and_the_failure_of_any_driver_counts(on, driver):
    never_met = changed(but_for(driver, 0, "error"), driver=None, tested_driver=None)
    shards = [with_outcome(driver, "skipped", position) for position in (0, 1)]

    assert on("gate --lanes=driver", never_met, *shards)[0] == 0
    assert on("gate --lanes=driver", driver, changed(with_outcome(driver, "failed"), driver="b.test"))[0] == 1


def test_drivers_of_a_lane_that_is_not_required_do_not_matter(on, good, driver):
    assert on("gate --lanes=default", good, driver, changed(driver, driver="b.test"))[0] == 0


def test_a_pass_on_other_nodes_makes_up_for_no_error(on, good):
    erred = changed(with_outcome(good, "error"), arguments=["--node-selector", "pool=gpu"])

    status, printed = on("gate --lanes=default", erred, good)

    assert (status, "1 of its errors were judged only with another --node-selector" in printed) == (3, True)
    assert on("gate --lanes=default", erred, good, changed(good, arguments=erred.arguments))[0] == 0


def test_a_pass_does_not_make_up_for_a_run_that_never_reached_another_cluster(on, good):
    lost = changed(good, candidate=None, clusters=[], tests=[], verdict="inconclusive", problems=["no answer"])
    lost.arguments = ["--context", "b"]

    assert [on("gate --lanes=default", lost, changed(good, arguments=["--context", c]))[0] for c in "ab"] == [3, 0]


@pytest.mark.parametrize("outcome", ["error", "skipped"])
def test_a_known_bug_cannot_be_held_against_a_baseline_that_did_not_judge_it(on, good, tmp_path, outcome):
    tests = [changed(test, outcome=outcome) if test.id == BUGGY_TEST else test for test in good.tests]
    saved(changed(good, tests=tests), tmp_path / "old")

    status, printed = on("gate --lanes=default --baseline=old", with_known_bug(good))

    assert (status, "the baseline did not judge 1 " in printed) == (3, True)
    assert on("gate --lanes=default --baseline=old", good)[0] == 0


def test_a_check_that_passed_in_the_baseline_must_still_be_judged(on, driver, tmp_path):
    saved(driver, tmp_path / "old")
    poorer = with_outcome(driver, "not-applicable")

    assert [on(f"gate --lanes=driver {more}", poorer)[0] for more in ("", "--baseline=old")] == [0, 3]


@pytest.mark.parametrize("outcome", ["skipped", "error", "not-applicable", None])
def test_compare_says_how_many_tests_b_did_not_judge(on, good, outcome):
    judged = sum(test.outcome == "passed" for test in good.tests)

    status, printed = on("compare", good, fewer := but_for(good, 1, outcome))

    assert (status, f"B did not judge {judged - 1} of the {judged} tests" in printed) == (3, True)
    assert (on("compare", fewer, good)[0], on("compare", good, with_outcome(fewer, "failed"))[0]) == (0, 1)


def test_compare_allows_for_tests_of_other_versions_but_needs_something_in_common(on, good, catalogue):
    assert on("compare", good, passing_report("default", catalogue, "v1.33.4"))[0] == 0
    assert on("compare", but_for(good, 0, "error"), good)[0] == 3


def test_a_gap_in_a_gate_is_no_failure_to_compare(on, good):
    whole = changed(good, gate=GateRecord(required=["default"]))
    holed = changed(whole, verdict="fail", gate=GateRecord(required=["default"], gaps=["there is no report"]))

    assert on("compare", whole, holed)[0] == 3


@pytest.mark.parametrize("outcome", ["error", "skipped"])
def test_a_table_with_a_cell_that_was_not_judged_is_not_whole(on, good, outcome):
    status, printed = on("compare --table", with_outcome(good, outcome))

    assert (status, "1 of the cells were not judged" in printed) == (3, True)
    assert on("compare --table", with_outcome(good, "skipped", 0), with_outcome(good, "skipped", 1))[0] == 0


def test_the_table_of_bugs_from_an_interrupted_run_is_not_whole(on, good):
    cut = changed(good, problems=["interrupted"], verdict="inconclusive")

    assert [on("compare --bugs", report)[0] for report in (good, cut)] == [0, 3]
