import json
import shlex
from datetime import timedelta

import pytest

from dra_conformance.report.model import ClusterRecord, Waiver
from dra_conformance.report.waivers import today
from samples import passing_report, saved, with_known_bug, with_outcome

LANES = (
    "default",
    "allocators",
    "alpha",
    "api-faults",
    "disruptive",
    "failover",
    "gate-cycle",
    "gates-off",
    "load",
    "recovery",
    "skew",
    "upgrade",
)


@pytest.fixture
def reports(catalogue):
    return {lane: passing_report(lane, catalogue) for lane in LANES}


@pytest.fixture
def gate(command, tmp_path):
    def judge(reports, *options):
        return command("gate", *(saved(each, tmp_path / name) for name, each in reports.items()), *options)

    return judge


@pytest.fixture
def waivers(tmp_path):
    def write(test, until, more=""):
        line = f'{{ test = "{test}", until = {until}, reason = "being mended"{more} }}'
        (tmp_path / "waivers.toml").write_text(f"waivers = [\n{line},\n]\n")
        return f"--waivers={tmp_path / 'waivers.toml'}"

    return write


def test_all_lanes_that_apply_pass_the_gate_and_the_others_are_named(gate, reports, tmp_path):
    status, printed = gate(reports)

    assert status == 0
    assert f"Verdict: PASS (gate on v1.34.3, over {', '.join(LANES)}:" in printed
    assert "Lane workload does not apply: it is for 1.36 and later" in printed
    assert json.loads((tmp_path / "_artifacts/gate/report.json").read_text())["gate"]["required"] == list(LANES)


@pytest.mark.parametrize("lane", LANES)
def test_a_missing_report_fails_it(gate, reports, lane):
    del reports[lane]

    status, printed = gate(reports)

    assert (status, f"there is no report of lane {lane}" in printed) == (1, True)


@pytest.mark.parametrize("outcome", ["skipped", "not-applicable", "absent"])
def test_a_required_test_that_no_report_ran_fails_it(gate, reports, outcome):
    if outcome == "absent":
        del reports["default"].tests[0]
    else:
        reports["default"] = with_outcome(reports["default"], outcome)

    status, printed = gate(reports)

    assert (status, "no report ran 1 of the tests of lane default" in printed) == (1, True)


def test_partial_reports_add_up(gate, reports):
    whole = reports["default"]

    assert (
        gate(reports | {"default": with_outcome(whole, "skipped", 0), "b": with_outcome(whole, "skipped", 1)})[0] == 0
    )


def test_a_report_of_another_build_fails_it(gate, reports):
    reports["skew"].candidate.programs["kubelet"].sha256 = "1" * 64

    status, printed = gate(reports)

    assert (status, "is about another candidate: its kubelet" in printed) == (1, True)


def test_a_weaker_lane_of_the_same_name_does_not_count(gate, reports):
    reports["default"].lane_sha256 = "other"

    status, printed = gate(reports)

    assert (status, "made with another lane file" in printed) == (1, True)


def test_a_cluster_that_is_not_as_the_lane_says_fails_it(gate, reports):
    reports["default"].clusters = [ClusterRecord(name="main", provider="kind", mismatches=["a gate is off"])]

    assert gate(reports)[0] == 1


@pytest.mark.parametrize("name", ["a-first", "z-last"])
def test_a_later_pass_does_not_hide_a_failure(gate, reports, name):
    both = dict(sorted((reports | {name: with_outcome(reports["default"], "failed")}).items()))

    status, printed = gate(both)

    (failed,) = (test for test in both[name].tests if test.outcome == "failed")
    assert (status, f"Rerun: dra-conformance run --lane default {shlex.quote(failed.id)}" in printed) == (1, True)


def test_an_error_is_inconclusive_until_another_report_judges_the_test(gate, reports):
    erred = with_outcome(reports["default"], "error")

    assert gate(reports | {"default": erred})[0] == 3
    assert gate(reports | {"earlier": erred})[0] == 0


def test_a_narrowed_gate_says_so(gate, reports):
    status, printed = gate({"default": reports["default"]}, "--lanes=default")

    assert status == 0
    assert (
        "PASS (gate on v1.34.3, narrowed to default, without allocators, alpha, api-faults, disruptive, failover"
        in printed
    )


def test_a_gate_narrowed_to_nothing_that_applies_does_not_pass(gate, reports):
    assert gate(reports, "--lanes=classic")[0] == 3


def test_an_existing_cluster_passes_only_a_narrowed_gate(gate, catalogue):
    existing = {"default": passing_report("default", catalogue, on_kind=False)}

    status, printed = gate(existing)

    assert (status, "lane upgrade needs kind" in printed) == (1, True)
    assert gate(existing, "--lanes=default")[0] == 0


@pytest.mark.parametrize(
    ("days", "more", "status", "shown"),
    [(0, "", 0, "Waived until"), (-1, "", 1, "Waiver ran out on"), (9, ', lane = "skew"', 1, "FAILED")],
)
def test_a_waiver_holds_to_its_last_day_and_in_its_lane(gate, reports, waivers, days, more, status, shown):
    reports["default"] = with_outcome(reports["default"], "failed")

    result = gate(reports, waivers(reports["default"].tests[0].id, today() + timedelta(days), more))

    assert (result[0], shown in result[1]) == (status, True)


def test_a_waiver_in_a_report_runs_out_too(gate, reports):
    old = Waiver(reason="was being mended", until=today() - timedelta(1))

    assert gate(reports | {"default": with_outcome(reports["default"], "waived", waiver=old)})[0] == 1
    assert gate(reports | {"default": with_outcome(reports["default"], "waived")})[0] == 1


@pytest.mark.parametrize("outcome", ["error", "skipped"])
def test_only_a_failure_can_be_waived(gate, reports, waivers, outcome):
    reports["default"] = with_outcome(reports["default"], outcome)

    assert gate(reports, waivers(reports["default"].tests[0].id, "2999-01-01"))[0] != 0


@pytest.mark.parametrize(
    ("suffix", "until", "complaint"),
    [
        ("x", "2999-01-01", "waivers[0].test: unknown test"),
        ("", '"01/02/2999"', "waivers[0].until: '01/02/2999' should be a day"),
        ("", '2999-01-01, lane = "defualt"', "did you mean 'default'"),
    ],
)
def test_a_bad_waiver_is_a_usage_error(gate, reports, waivers, suffix, until, complaint):
    status, printed = gate(reports, waivers(reports["default"].tests[0].id + suffix, until))

    assert (status, complaint in printed) == (2, True)


def test_a_baseline_only_makes_the_gate_stricter(gate, reports, tmp_path):
    good = reports["default"]
    buggy, failed = with_known_bug(good), with_outcome(good, "failed")

    def against(baseline, now):
        return gate(reports | {"default": now}, "--baseline", saved(baseline, tmp_path / "baseline"))[0]

    assert [against(buggy, buggy), against(good, buggy), against(failed, failed)] == [0, 1, 1]


def test_an_earlier_verdict_in_the_folder_is_no_evidence(command, reports, tmp_path):
    files = [saved(report, tmp_path / "_artifacts" / lane) for lane, report in reports.items()]
    assert command("gate", "_artifacts")[0] == 0

    files[1].unlink()

    assert command("gate", "_artifacts")[0] == 1


def test_it_does_not_write_over_a_report_that_it_judges(command, reports, tmp_path):
    file = saved(reports["default"], tmp_path / "out")
    before = file.read_bytes()

    assert command("gate", file, "--artifacts=out")[0] == 2
    assert file.read_bytes() == before
