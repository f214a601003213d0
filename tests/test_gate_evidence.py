"""A required test counts only by a judged result, from a sound run of the released lane, on this candidate."""

import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dra_conformance.base.files import data_root
from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.config.lanes import load_lane
from dra_conformance.report.model import GateRecord, Program
from dra_conformance.report.outcome import Findings, decide
from dra_conformance.report.release_gate import judging
from dra_conformance.report.waivers import today
from samples import BUGGY_TEST, declaration, passing_report, saved, with_known_bug, with_outcome


@pytest.fixture
def good(catalogue):
    return passing_report("default", catalogue)


@pytest.fixture
def judge(command, tmp_path):
    def run(*reports, lane="default", options=()):
        files = [saved(each, tmp_path / f"in/{number}") for number, each in enumerate(reports)]
        return command("gate", *files, f"--lanes={lane}", *options)

    return run


def changed(report, **fields):
    return report.model_copy(update=fields, deep=True)


def test_a_pass_of_an_edited_lane_does_not_make_up_for_an_interrupted_run(judge, good):
    unjudged = [changed(test, outcome="error") for test in good.tests if test.outcome == "passed"]
    interrupted = changed(good, tests=unjudged, problems=["interrupted"], verdict="inconclusive")

    assert judge(interrupted, changed(good, lane_sha256="edited"))[0] == 3


def test_nothing_that_passed_in_a_run_with_a_problem_counts(judge, good):
    status, printed = judge(changed(good, verdict="inconclusive", problems=["the candidate changed between rounds"]))

    assert (status, "does not count: the candidate changed between rounds" in printed) == (3, True)


def test_an_upgrade_from_the_candidate_itself_proves_nothing(judge, catalogue):
    report = passing_report("upgrade", catalogue)
    assert judge(report, lane="upgrade")[0] == 0

    report.clusters[0].components = dict(report.candidate.programs)
    status, printed = judge(report, lane="upgrade")
    assert (status, "is the candidate itself" in printed) == (3, True)

    report.clusters[0].components["kubelet"] = Program(version="v1.34.3", sha256="1" * 64)
    assert judge(report, lane="upgrade")[0] == 0


def test_the_older_end_of_a_report_cannot_make_the_upgrade_inapplicable(judge, catalogue):
    report = with_outcome(passing_report("upgrade", catalogue), "skipped")
    report.clusters[0].components = {"kube-apiserver": Program(version="v1.31.4")}

    assert judge(report, lane="upgrade")[0] == 1


@pytest.mark.parametrize(
    "edit",
    [
        {"known_bug": "https://example.test/1"},
        {"failures": ["something else"]},
        {"failures": ["a device is listed with another device's CDI ids", "and more"]},
        {"failures": []},
    ],
)
def test_a_known_bug_is_judged_by_todays_list(judge, good, edit):
    listed = with_known_bug(changed(good, suite="0.0.1"))
    assert judge(listed)[0] == 0

    listed.tests = [changed(test, **edit) if test.id == BUGGY_TEST else test for test in listed.tests]
    status, printed = judge(listed)

    assert (status, "This release lists no such bug" in printed) == (1, True)


@pytest.mark.parametrize("rest", ["\npanic: out of range\n\ngoroutine 1 [running]:", "\n", "\n\n\n"])
def test_a_known_bug_whose_failure_has_blank_lines_is_one_to_the_gate_too(judge, good, catalogue, rest):
    test = next(each for each in catalogue if each.id == BUGGY_TEST)
    findings = Findings(["a device is listed with another device's CDI ids" + rest] * 2)
    result = decide(test, "main", findings, {"it": known_bugs()["cdi-ids-accumulate"]}, strict=False)
    good.tests = [changed(result, lane="default") if each.id == BUGGY_TEST else each for each in good.tests]

    assert (result.outcome, judge(good)[0]) == ("known-bug", 0)


def test_a_bug_of_another_version_or_a_warning_excuses_nothing(judge, good):
    position = [test.id for test in good.tests if test.outcome == "passed"].index(
        "e2e/test_allocation.py::test_all_needs_at_least_one_device"
    )
    link, message = "https://github.com/kubernetes/kubernetes/pull/129560", "a request for all was met with no device"

    assert judge(with_outcome(good, "known-bug", position, known_bug=link, message=message))[0] == 1
    assert judge(with_outcome(good, "warning"))[0] == 1


def test_a_pass_that_lists_a_failure_is_damage(judge, good):
    status, printed = judge(with_outcome(good, "passed", failures=["it broke"]))

    assert (status, "is damaged" in printed) == (1, True)


def test_a_baseline_of_a_renamed_lane_is_compared_or_refused(judge, good, catalogue, tmp_path):
    (tmp_path / "mine.toml").write_text((data_root() / "lanes/default.toml").read_text())
    renamed = passing_report("mine.toml", catalogue)

    assert judge(with_known_bug(good), options=["--baseline", saved(renamed, tmp_path / "old")])[0] == 1
    status, printed = judge(good, options=["--baseline", saved(changed(renamed, lane_sha256="x"), tmp_path / "old")])
    assert (status, "nothing could be compared" in printed) == (2, True)


def test_lanes_may_be_named_twice(judge, good):
    status, printed = judge(good, lane="alpha", options=["--lanes=default"])

    assert (status, "there is no report of lane alpha" in printed) == (1, True)


def test_the_baseline_is_never_written_over(judge, good, tmp_path):
    assert judge(good)[0] == 0
    before = (baseline := tmp_path / "_artifacts/gate/report.json").read_bytes()

    statuses = [judge(with_known_bug(good), options=["--baseline", baseline.parent])[0] for _ in range(2)]

    assert (statuses, baseline.read_bytes()) == ([2, 2], before)


def test_a_report_in_the_artifacts_folder_is_never_deleted(command, good, tmp_path):
    saved(with_outcome(good, "failed"), tmp_path / "r/round-1")
    saved(good, tmp_path / "r/round-2")

    assert [command("gate", "--lanes=default", "--artifacts=r", "r")[0] for _ in range(2)] == [1, 1]


def test_a_rerun_does_not_write_over_the_report_that_it_repeats(command, good, tmp_path):
    before = (first := saved(with_outcome(good, "failed"), tmp_path / "r")).read_bytes()

    assert (command("run", "--rerun-failed=r", "--artifacts=r")[0], first.read_bytes()) == (2, before)


def test_a_failure_behind_a_link_counts_and_a_broken_link_is_an_error(command, good, tmp_path):
    saved(good, tmp_path / "r/good")
    (tmp_path / "r/loop").symlink_to(tmp_path / "r")
    (tmp_path / "r/linked").symlink_to(tmp_path / "elsewhere")
    assert command("gate", "r", "--lanes=default")[0] == 2

    saved(with_outcome(good, "failed"), tmp_path / "elsewhere")

    assert command("gate", "r", "--lanes=default")[0] == 1


def test_a_folder_that_cannot_be_read_is_an_error(command, good, tmp_path, monkeypatch):
    real = type(tmp_path).iterdir

    def iterdir(folder):  # Permissions would not stop root.
        if folder.name == "closed":
            raise PermissionError(13, "Permission denied", str(folder))
        return real(folder)

    saved(good, tmp_path / "r/good")
    saved(good, tmp_path / "r/closed")
    monkeypatch.setattr(type(tmp_path), "iterdir", iterdir)

    status, printed = command("gate", "r", "--lanes=default")

    assert (status, "closed: cannot be searched for reports: Permission denied" in printed) == (2, True)


@pytest.mark.parametrize(
    "field",
    [
        '"lane": "\\ud800"',
        '"seconds": NaN',
        '"seconds": 1e999',
        f'"more": {"[" * 500}{"]" * 500}',
        f'"tests": [{"{}," * 1_000_000}{{}}]',
        f'"tests": [{"{}," * 400_000}{{}}]',
    ],
    ids=["surrogate", "nan", "infinite", "deep", "too-many", "many"],
)
def test_an_unreadable_report_is_refused_quickly_and_no_earlier_pass_stands(command, judge, good, tmp_path, field):
    assert judge(good)[0] == 0
    (tmp_path / "bad.json").write_text(f"{good.model_dump_json()[:-1]}, {field}}}")
    began = time.process_time()

    status, printed = command("gate", "bad.json", "--lanes=default")

    assert (status, printed.startswith("error: bad.json: "), time.process_time() - began < 5) == (2, True, True)
    assert json.loads((tmp_path / "_artifacts/gate/report.json").read_text())["verdict"] == "inconclusive"


TESTS = [declaration(id=f"e2e/test_x.py::test_{name}") for name in "ab"]
WHOLE = passing_report("default", TESTS)
TERMS = judging.Terms([load_lane("default")], [], TESTS, today())


@st.composite
def runs(draw):
    """A report as a run may leave it."""
    report = WHOLE.model_copy(deep=True)
    for test in report.tests:
        test.outcome = draw(st.sampled_from(["passed", "passed", "passed", "failed", "error", "skipped"]))
    mishap = draw(st.sampled_from([None, None, None, "interrupted", "edited", "mismatch", "other"]))
    report.problems = ["interrupted"] * (mishap == "interrupted")
    report.clusters[0].mismatches = ["a gate is off"] * (mishap == "mismatch")
    report.lane_sha256 += "x" * (mishap == "edited")
    report.candidate.programs["kubelet"].sha256 += "x" * (mishap == "other")
    report.verdict = judging.verdict_of(report)
    return report


DAMAGES = [
    {"verdict": "pass"},
    {"lane": "alpha"},
    {"lane_sha256": ""},
    {"candidate": None},
    {"clusters": []},
    {"tests": []},
    {"tests": WHOLE.tests[:1]},
    {"gate": GateRecord(required=[])},
    {"suite": "0.0.1"},
]


def passes(reports):
    return judging.judge({str(number): each for number, each in enumerate(reports)}, TERMS).verdict == "pass"


@settings(max_examples=300)
@given(st.lists(runs(), min_size=1, max_size=3), st.randoms())
def test_no_removal_duplication_reordering_or_damage_makes_a_pass(reports, random):
    assert passes(random.sample(reports, len(reports))) == passes(reports) == passes(reports + reports[:1])
    if passes(reports):
        assert not any(report.verdict == "fail" for report in reports)
        return
    for number, report in enumerate(reports):
        others = reports[:number] + reports[number + 1 :]
        stands_against_it = report.verdict == "fail" or any(other.candidate != report.candidate for other in others)
        assert stands_against_it or not passes(others)
        for damage in DAMAGES:
            if damage.get("tests") != WHOLE.tests[:1] or report.verdict == "fail":  # Else it is a forged pass.
                assert not passes([*others, changed(report, **damage)]), damage
