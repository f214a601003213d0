"""A report of an earlier release opens whole, also when its tests have since been renamed, merged or removed."""

import json

import pytest

from dra_conformance.config import renames
from dra_conformance.report.stored import load_report
from samples import BUGGY_TEST, passing_report, saved, with_known_bug, with_outcome

FIRST, SECOND, GONE = (f"e2e/test_old.py::test_{name}" for name in ("first", "second", "gone"))


@pytest.fixture
def today(catalogue):
    return passing_report("default", catalogue).model_copy(update={"suite_digest": "today"})


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(renames, "renames", lambda: {FIRST: BUGGY_TEST, SECOND: BUGGY_TEST, GONE: ""})


@pytest.fixture
def old(today, table, tmp_path):
    """Saves the report of a release that had two tests in place of BUGGY_TEST, and one that was since removed."""

    def old(first="passed", second="passed", gone="passed"):
        model = next(test for test in today.tests if test.id == BUGGY_TEST)
        tests = [test for test in today.tests if test.id != BUGGY_TEST]
        for test_id, outcome in ((FIRST, first), (SECOND, second), (GONE, gone)):
            tests.append(model.model_copy(update={"id": test_id, "outcome": outcome, "digest": test_id}))
        report = with_outcome(today.model_copy(update={"tests": tests, "suite_digest": "old"}), "passed")
        return as_released(report, tmp_path / f"{first}-{second}-{gone}")

    return old


def as_released(report, folder):
    file = saved(report, folder)
    file.write_text(
        report.model_dump_json(exclude={"tests": {"__all__": {"state", "failures", "former_id", "removed"}}})
    )
    return file


def loaded(tmp_path, **fields):
    stored = {"id": "test", "cluster": "main", "area": "claims"} | fields
    report = {"schema": 1, "verdict": "fail", "lane": "mine", "clusters": [{"name": "main", "provider": "kind"}]}
    (tmp_path / "report.json").write_text(json.dumps(report | {"tests": [stored]}))
    return load_report(tmp_path)


@pytest.mark.parametrize(
    ("outcome", "seconds", "message", "state", "failures"),
    [
        ("passed", 0, "", "ran", []),
        ("not-applicable", 0.01, "the driver has no taints", "ran", []),
        ("not-applicable", 0, "needs kind", "not-run", []),
        ("error", 0, "the run ended before this test did", "pending", []),
        ("error", 0, "needs 2 nodes", "not-run", []),
        ("error", 2, "the cluster was lost", "ran", []),
        ("known-bug", 2, "one\nat x:1\n\ntwo", "ran", ["one\nat x:1", "two"]),
        ("failed", 2, "one\n\nWhat to change: this\nKubernetes requires this: there", "ran", ["one"]),
        ("warning", 2, "", "ran", []),
    ],
)
def test_state_failures_and_lane_are_derived(tmp_path, outcome, seconds, message, state, failures):
    report = loaded(tmp_path, outcome=outcome, seconds=seconds, message=message)
    (result,) = report.tests

    assert (result.state, result.failures, result.message) == (state, failures, message)
    assert (result.lane, report.cluster_of(result).lane) == ("mine", "mine")


def test_what_a_report_states_is_not_derived(tmp_path):
    (result,) = loaded(tmp_path, outcome="skipped", state="ran", seconds=0).tests
    (excused,) = loaded(tmp_path, outcome="known-bug", message="a\n\nb", failures=["a\n\nb"]).tests

    assert (result.state, excused.failures) == ("ran", ["a\n\nb"])


def test_no_present_id_is_renamed(catalogue):
    assert [test.id for test in catalogue if renames.current_id(test.id) != test.id] == []


def test_no_result_is_lost_and_opening_twice_changes_nothing(old, tmp_path):
    report = load_report(old(first="failed"))

    assert [(test.id, test.former_id, test.removed, test.outcome) for test in report.tests[-3:]] == [
        (BUGGY_TEST, FIRST, False, "failed"),
        (BUGGY_TEST, SECOND, False, "passed"),
        (GONE, None, True, "passed"),
    ]
    assert load_report(saved(report, tmp_path / "again")).model_dump() == report.model_dump()


@pytest.mark.parametrize("which", ["first", "second", "gone"])
def test_an_old_failure_still_fails_the_gate(command, old, today, tmp_path, which):
    assert command("gate", "--lanes=default", old(**{which: "failed"}), saved(today, tmp_path / "new"))[0] == 1


def test_old_passes_do_not_stand_for_the_merged_test(command, old, today, tmp_path):
    assert command("gate", "--lanes=default", old())[0] == 3
    assert command("gate", "--lanes=default", old(), saved(today, tmp_path / "new"))[0] == 0


def test_a_waiver_follows_its_test_but_waives_nothing_of_a_removed_one(command, old, today, tmp_path):
    lines = (f'{{ test = "{test}", until = 2999-01-01, reason = "soon" }}' for test in (FIRST, GONE))
    (tmp_path / "w.toml").write_text(f"waivers = [{', '.join(lines)}]")
    position = [test.id for test in today.tests if test.outcome == "passed"].index(BUGGY_TEST)
    failing = saved(with_outcome(today, "failed", position), tmp_path / "new")

    assert command("gate", "--lanes=default", failing)[0] == 1
    assert command("gate", "--lanes=default", "--waivers=w.toml", failing)[0] == 0
    assert command("gate", "--lanes=default", "--waivers=w.toml", failing, old(gone="failed"))[0] == 1


def test_a_baseline_is_found_under_the_new_id(command, old, today, tmp_path):
    before = old()
    now = with_known_bug(today)
    now.candidate.programs["kubelet"].sha256 = "1" * 64
    status, printed = command("gate", "--lanes=default", saved(now, tmp_path / "new"), "--baseline", before)

    assert (status, "have changed since they passed in the baseline" in printed) == (3, True)


def test_compare_misses_no_removed_test_and_sees_the_worst_of_merged_ones(command, old, today, tmp_path):
    new = saved(today, tmp_path / "new")

    assert command("compare", old(), new)[0] == 0
    for before in (old(first="failed"), old(second="failed")):
        assert f"{BUGGY_TEST} on main: failed -> passed" in command("compare", before, new)[1]


def test_two_old_reports_are_compared_test_by_test(command, old):
    status, printed = command("compare", old(first="failed"), old(second="failed"))

    assert (status, "1 worse, 1 better" in printed) == (1, True)
    assert command("compare", old(), old(gone="failed"))[0] == 1
