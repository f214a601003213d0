from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_conformance.base.files import data_root
from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.report.model import ClusterRecord, Outcome, Report, verdict_of
from dra_conformance.report.outcome import Findings, decide, result_of
from samples import declaration, planned

BUG = known_bugs()["bystander-unprepares"]
BUGS = {"bystander-unprepares": BUG}
AS_LISTED = "the claim was unprepared for a pod that never used it"
CONSEQUENCE = "claim c was unprepared while a container had its device open"


@pytest.mark.parametrize(
    ("findings", "bugs", "outcome"),
    [
        (Findings(), {}, "passed"),
        (Findings([AS_LISTED]), {}, "failed"),
        (Findings([AS_LISTED]), BUGS, "known-bug"),
        (Findings([AS_LISTED, CONSEQUENCE]), BUGS, "known-bug"),
        (Findings([CONSEQUENCE]), BUGS, "failed"),
        (Findings([AS_LISTED, "the kubelet restarted by itself"]), BUGS, "failed"),
        (Findings([AS_LISTED], ["the history is lost"]), BUGS, "error"),
        (Findings(["wrong"], ["the history is thin"]), {}, "failed"),
        (Findings(skipped="its own choice"), {}, "skipped"),
    ],
)
def test_a_known_bug_excuses_only_the_failure_that_it_lists(findings, bugs, outcome):
    assert decide(declaration(), "main", findings, bugs, strict=False).outcome == outcome


def test_strict_counts_a_known_bug_as_a_failure():
    assert decide(declaration(), "main", Findings([AS_LISTED]), BUGS, strict=True).outcome == "failed"


def test_a_pass_in_spite_of_a_bug_is_a_pass_with_a_stale_entry():
    result = decide(declaration(provoked_bugs=[*BUGS]), "main", Findings(), BUGS, strict=False)

    assert (result.outcome, result.stale_bugs) == ("passed", [BUG.link])


def test_a_test_that_does_not_provoke_a_bug_cannot_make_it_stale():
    result = decide(declaration(known_bugs=[*BUGS]), "main", Findings(), BUGS, strict=False)

    assert (result.outcome, result.stale_bugs) == ("passed", [])


def test_a_bug_that_a_test_only_may_meet_hides_none_that_it_provokes(catalogue):
    (test,) = (each for each in catalogue if each.id.endswith("made_again_waits_for_its_namesake"))
    bugs = {name: known_bugs()[name] for name in test.known_bugs}

    assert (len(bugs), test.provoked_bugs) == (2, ["namesake-claim-confused"])
    assert decide(test, "main", Findings(), bugs, strict=False).stale_bugs == [bugs["namesake-claim-confused"].link]
    both = Findings(["the pod started on the old claim of that name", CONSEQUENCE.replace("claim c", "claim claim")])
    assert decide(test, "main", both, bugs, strict=False).known_bug == bugs["namesake-claim-confused"].link


def test_an_unmet_recommendation_is_a_warning_that_says_what_to_change():
    test = declaration(labels=["recommended"], advice="Do it.", references=["https://example.test/rule"])

    result = decide(test, "main", Findings(["wrong"]), {}, strict=True)

    assert result.outcome == "warning"
    assert "What to change: Do it.\nKubernetes recommends this: https://example.test/rule" in result.message


@pytest.mark.parametrize(
    ("version", "affected"),
    [("1.33.4", False), ("1.34.0", True), ("1.34.1", True), ("1.34.2", False), ("1.35.0", False)],
)
def test_a_bug_ends_at_its_first_fixed_patch(version, affected):
    assert known_bugs()["idle-connection-deadlock"].affects(planned("default", version, [])[0].spec) == affected


def test_every_known_bug_has_a_test_and_a_link_that_leads_somewhere(catalogue):
    headings = (data_root() / "docs/known-bugs.md").read_text().lower().replace(" ", "-")

    assert {name for test in catalogue for name in test.known_bugs} == set(known_bugs())
    for bug in known_bugs().values():
        assert bug.link.startswith("https://github.com/kubernetes/") or f"#-{bug.link.partition('#')[2]}\n" in headings


@given(st.lists(st.sampled_from(get_args(Outcome)), max_size=5), st.booleans(), st.booleans())
def test_the_verdict_is_never_better_than_the_evidence(outcomes, problem, mismatch):
    report = Report(
        verdict="pass",
        lane="x",
        tests=[result_of(declaration(), "main", outcome) for outcome in outcomes],
        problems=["interrupted"] * problem,
        clusters=[ClusterRecord(name="main", provider="kind", mismatches=["a gate is off"] * mismatch)],
    )
    nothing_ran = set(outcomes) <= {"skipped", "not-applicable"}

    verdict = verdict_of(report)

    assert (verdict == "fail") == (mismatch or "failed" in outcomes)
    assert (verdict == "pass") == (
        not (mismatch or problem or nothing_ran or {"failed", "error", "skipped"} & set(outcomes))
    )
    assert verdict != "partial" or not (problem or nothing_ran or "error" in outcomes)
