"""Whose fault the end of a test is."""

from pathlib import Path

import pytest
from pydantic import ValidationError

from dra_conformance.base import waits
from dra_conformance.base.errors import HarnessError, NothingToJudge
from dra_conformance.history.pace import Pace
from dra_conformance.kube.api import ApiError
from dra_conformance.plugin.endings import note
from dra_conformance.results.known_bugs import KnownBug
from dra_conformance.results.outcome import Findings, decide
from samples import declaration

NORMAL, STARVED = Pace(0.05, 3), Pace(0.05, 80)


def result(body, pace=NORMAL, on_kind=True, after_a_lapse=False):
    findings = Findings()
    try:
        body()
    except Exception as ending:
        note(findings, ending, Path(__file__), on_kind=on_kind, after_a_lapse=after_a_lapse)
    if findings.late:
        findings.allow_for(pace)
    return decide(declaration(), "main", findings, {}, strict=False)


def raising(error):
    def body():
        raise error

    return body


def unpack_nothing():
    (_,) = []


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        (raising(ApiError("POST /", 400, "")), "failed"),
        (raising(ApiError("POST /", 422, "")), "failed"),
        (raising(ApiError("POST /", 500, "This request caused apiserver to panic")), "failed"),
        (raising(ApiError("POST /", 401, "")), "error"),
        (lambda: {"metadata": {}}["metadata"]["labels"], "failed"),
        (lambda: [][0], "failed"),
        (unpack_nothing, "failed"),
        (lambda: int("x"), "error"),
        (raising(HarnessError("ours")), "error"),
        (raising(NothingToJudge("no CDI id")), "not-applicable"),
    ],
)
def test_what_kubernetes_did_is_a_failure_and_what_we_did_an_error(body, outcome):
    assert result(body).outcome == outcome


def test_a_missing_field_is_named():
    assert result(lambda: {}["labels"]).message.startswith("Kubernetes left out the field 'labels'")


def test_a_clusters_own_policy_is_no_failure():
    assert result(raising(ApiError("POST /", 400, 'admission webhook "x" denied')), on_kind=False).outcome == "skipped"


def test_a_deadline_is_a_failure_only_at_a_normal_pace():
    hang = raising(waits.NotInTime("expected: pod user is running"))

    assert result(hang).outcome == "failed"
    assert [result(hang, pace).outcome for pace in (STARVED, Pace(4, 1))] == ["error"] * 2
    assert "the machine was too slow: a request took 0.05 s" in result(hang, STARVED).message
    assert result(raising(AssertionError("only later")), STARVED, after_a_lapse=True).outcome == "error"


def test_a_wrong_answer_is_a_failure_at_any_pace():
    assert result(raising(AssertionError("another device")), STARVED).outcome == "failed"


def test_a_known_bug_cannot_be_listed_by_the_label_of_a_wait():
    entry = {"title": "t", "link": "l", "component": "kubelet", "since": "1.30", "until": "1.31"}

    with pytest.raises(ValidationError, match="would excuse any hang"):
        KnownBug(**entry, failure=["^expected: the pod to go"])
