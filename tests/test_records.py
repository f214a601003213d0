"""The records of runs, and what follows from them: provisional tests, and the tables of the docs."""

from dataclasses import replace

import pytest

from dra_conformance.base.errors import UsageError
from dra_conformance.base.files import data_root
from dra_conformance.cli import isolated
from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.config.lanes import lane_names, load_lane
from dra_conformance.config.version import Version
from dra_conformance.report import records
from dra_conformance.report.model import Program
from dra_conformance.report.outcome import Findings, decide
from hack import recorded_pages
from hack.recording import put_on_record
from samples import BUGGY_TEST, declaration, passing_report, planned, saved, with_known_bug, with_outcome

BUG, OPINION = (known_bugs()[name] for name in ("bystander-unprepares", "force-deleted-pod-unprepared-early"))
AS_LISTED = "the claim was unprepared for a pod that never used it"
AS_WE_THINK = "the claim was unprepared under a force-deleted pod"


@pytest.mark.parametrize(
    ("provisional", "failures", "strict", "outcome"),
    [
        (True, [], True, "passed"),
        (True, ["anything"], False, "warning"),
        (True, [AS_LISTED], False, "known-bug"),
        (True, [AS_LISTED], True, "warning"),
        (False, [AS_WE_THINK], False, "warning"),
        (False, [AS_WE_THINK], True, "warning"),
        (False, [AS_WE_THINK, AS_LISTED], False, "known-bug"),
        (False, [AS_WE_THINK, AS_LISTED], True, "failed"),
        (False, [AS_WE_THINK, "anything"], False, "failed"),
    ],
)
def test_a_provisional_test_and_an_opinion_can_only_warn(provisional, failures, strict, outcome):
    test, bugs = declaration(provisional=provisional), {"opinion": OPINION, "bug": BUG}

    assert decide(test, "main", Findings(failures), bugs, strict=strict).outcome == outcome


def test_the_gate_takes_what_is_provisional_from_the_records_and_not_from_a_report(
    command, catalogue, tmp_path, monkeypatch
):
    passing = passing_report("default", catalogue)
    warned = saved(with_outcome(passing, "warning", advisory="provisional", message="wrong"), tmp_path / "warned")
    excused, before = saved(with_known_bug(passing), tmp_path / "excused"), saved(passing, tmp_path / "before")

    def statuses():
        cases = ([warned], [excused, "--strict"], [warned, "--baseline", before])
        return [command("gate", "--lanes=default", *words)[0] for words in cases]

    assert statuses() == [1, 1, 1]
    monkeypatch.setattr(isolated, "catalogue", lambda lanes=(): [replace(test, provisional=True) for test in catalogue])
    assert statuses() == [0, 0, 1]


def test_the_pages_from_the_records_are_current(catalogue):
    for name, text in recorded_pages.pages(catalogue).items():
        assert (data_root() / "docs" / name).read_text() == text, "run `make docs`"


def test_the_list_of_known_bugs_agrees_with_the_records(catalogue):
    for name, cells in recorded_pages.bugs_by_version(catalogue).items():
        for version, cell in cells.items():
            assert cell not in ("missed", "failed"), f"{name} on {version}"
            assert cell != "red" or known_bugs()[name].is_in(Version.parse(version)), f"{name} on {version}"


def test_only_a_known_bug_or_a_missing_version_keeps_a_test_provisional(catalogue):
    """A lost record, or a new test with none, would quietly turn a requirement into a warning."""
    runnable = {
        test.id
        for version, record in records.load().items()
        for lane in record
        for cluster in planned(lane, version, catalogue)
        for test in cluster.required
    }
    lanes = [lane.outcomes() for record in records.load().values() for lane in record.values()]
    shows_a_bug = {
        test.id
        for test in catalogue
        if test.provoked_bugs or any(each.get(test.id) in test.known_bugs for each in lanes)
    }
    unproven = [test.id for test in catalogue if test.provisional and test.id in runnable - shows_a_bug]

    assert unproven == [], "run them, and `make record`"
    assert {lane for record in records.load().values() for lane in record} >= set(lane_names())


def test_a_test_of_a_users_is_never_provisional(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/test_mine.py").write_text("def test_mine(ns): assert ns")
    (tmp_path / "lane.toml").write_text('[[clusters]]\ntests = ["mine"]')

    test = isolated.catalogue([load_lane(str(tmp_path / "lane.toml"))])[-1]

    assert (test.provisional, bool(test.digest)) == (False, True)


@pytest.fixture
def report(catalogue):
    return passing_report("default", catalogue).model_copy(update={"started": "2026-01-02T03:04:05+00:00"})


def test_a_later_run_replaces_what_it_judged_and_keeps_the_rest(report, catalogue, tmp_path):
    later = with_outcome(with_known_bug(report), "error").model_copy(update={"started": "2026-02-03T00:00:00+00:00"})

    put_on_record([later, report], catalogue, tmp_path)

    run = records.load(tmp_path)["1.34.3"]["default"]
    assert (str(run.day), run.verdict) == ("2026-02-03", "inconclusive")
    assert (run.outcomes()[BUGGY_TEST], run.outcomes()[report.tests[0].id]) == ("cdi-ids-accumulate", "passed")


def test_a_rerun_of_some_tests_leaves_a_whole_pass_standing(report, catalogue, tmp_path):
    put_on_record([with_outcome(report, "skipped")], catalogue, tmp_path)
    alone = records.load(tmp_path)["1.34.3"]["default"].verdict
    put_on_record([report, with_outcome(report, "skipped")], catalogue, tmp_path)

    assert (alone, records.load(tmp_path)["1.34.3"]["default"].verdict) == ("partial", "pass")


def test_results_with_an_older_kubelet_are_not_put_down_to_the_version(report, catalogue, tmp_path):
    report.clusters[0].components["kubelet"] = Program(version="v1.33.4")

    put_on_record([report], catalogue, tmp_path)

    run = records.load(tmp_path)["1.34.3"]["default"]
    assert (run.older, run.tests) == (["1.33.4"], {})


@pytest.mark.parametrize(
    "change", [{"problems": ["interrupted"]}, {"isolated": False}, {"lane": "mine"}, {"candidate": None}]
)
def test_an_unfit_report_is_refused_and_nothing_is_recorded(report, catalogue, tmp_path, change):
    with pytest.raises(UsageError, match="the report of lane"):
        put_on_record([report, report.model_copy(update=change)], catalogue, tmp_path)

    assert records.load(tmp_path) == {}
