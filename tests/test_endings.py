"""Whose fault the end of a test is."""

import json
import time
from pathlib import Path

import pytest
from pydantic import ValidationError

from dra_conformance.base import waits
from dra_conformance.base.errors import DriverAbsent, HarnessError, NothingToJudge
from dra_conformance.checks.history import Latency
from dra_conformance.config.known_bugs import KnownBug
from dra_conformance.kube.api import ApiError
from dra_conformance.plugin.exceptions import Circumstances, note
from dra_conformance.report.model import Report, verdict_of
from dra_conformance.report.outcome import Findings, decide, result_of
from samples import declaration

NORMAL, STARVED = Latency(0.05, 3), Latency(0.05, 80)


def result(body, latency=NORMAL, test=None, **circumstances):
    findings, usual = Findings(), {"has_tenants": False, "may_be_given": lambda key: key == "labels"}
    try:
        body()
    except (Exception, pytest.fail.Exception, pytest.skip.Exception) as ending:
        note(findings, ending, Circumstances(Path(__file__), **usual | circumstances))
    if findings.timeouts:
        findings.allow_for(latency)
    return decide(test or declaration(), "main", findings, {}, strict=False)


def raising(error):
    def body():
        raise error

    return body


def answer(status, message=""):
    return raising(ApiError("POST /", status, json.dumps({"message": message})))


def unpack_nothing():
    (_,) = []


def unpack_one_node():
    _, _ = ["only"]


FAILED, OURS, THEIRS = ("failed", "kubernetes"), ("error", "suite"), ("error", "cluster")
CLAIM = 'resourceclaims.resource.k8s.io "c" is forbidden: '


@pytest.mark.parametrize("has_tenants", [True, False])
@pytest.mark.parametrize(
    ("body", "ending"),
    [
        (answer(400), FAILED),
        (answer(422), FAILED),
        (answer(500, "This request caused apiserver to panic"), FAILED),
        (answer(403, f"{CLAIM}exceeded quota: dra-conformance, requested: 1, used: 0, limited: 3"), FAILED),
        (answer(403, 'pods "p" is forbidden: exceeded quota: dra-conformance, requested: 1'), FAILED),
        (answer(403, f'{CLAIM}User "system:serviceaccount:dra-1-2:default" cannot update resource'), FAILED),
        (answer(422, "ValidatingAdmissionPolicy 'o1.r-1.dra.test' with binding 'b' denied request: no"), FAILED),
        (lambda: pytest.fail("the driver hung: DEADLINE_EXCEEDED: Timeout"), FAILED),
        (lambda: {"metadata": {}}["metadata"]["labels"], FAILED),
        (unpack_nothing, FAILED),
        (answer(401), THEIRS),
        (answer(403, f"{CLAIM}exceeded quota: dra-conformance-of-the-team, requested: 1"), THEIRS),
        (answer(403, f'{CLAIM}User "jo" cannot create resource'), THEIRS),
        (answer(403, 'pods "p" is forbidden: minimum cpu usage per Container is 50m, but request is 25m'), THEIRS),
        (answer(403, 'pods "p" is forbidden: violates PodSecurity "restricted:latest"'), THEIRS),
        (answer(422, "ValidatingAdmissionPolicy 'house' with binding 'house' denied request: no"), THEIRS),
        (answer(400, 'admission webhook "x" denied the request'), THEIRS),
        (answer(500, 'Internal error occurred: failed calling webhook "x": connection refused'), THEIRS),
        (raising(HarnessError('the node agent could not start: admission webhook "x" denied the request')), THEIRS),
        (lambda: {"main": 1}["mian"], OURS),
        (lambda: [1][4], OURS),
        (lambda: {}.get("mian")["name"], OURS),
        (unpack_one_node, OURS),
        (lambda: int("x"), OURS),
        (raising(HarnessError("ours")), OURS),
        (raising(NothingToJudge("no CDI id")), ("not-applicable", None)),
        (lambda: pytest.skip("not today"), ("skipped", None)),
        (raising(DriverAbsent("it has no pod")), ("error", "driver")),
    ],
)
def test_each_ending_has_one_owner(body, ending, has_tenants):
    found = result(body, has_tenants=has_tenants)

    assert (found.outcome, found.owner) == ending


def test_a_missing_field_is_named():
    assert result(lambda: {}["labels"]).message.startswith("Kubernetes left out the field 'labels'")


def test_a_pod_that_is_forbidden_in_unknown_words_is_a_failure_only_where_there_is_no_policy():
    refused = answer(403, 'pods "p" is forbidden: not on this platform')

    assert [result(refused, has_tenants=each).outcome for each in (False, True)] == ["failed", "error"]


def test_a_webhook_on_kind_is_that_of_the_driver_under_test():
    found = result(answer(400, 'admission webhook "x" denied'), test=declaration(area="driver"), tests_a_driver=True)

    assert (found.outcome, found.owner) == ("failed", "driver")


@pytest.mark.timeout(0.2, method="signal", func_only=True)
def test_a_test_that_runs_out_of_time_has_seen_no_rule_broken():
    assert result(lambda: time.sleep(5)).outcome == "error"


def test_an_obstacle_takes_away_only_the_failures_that_it_can_have_caused():
    findings = Findings(["the pod does not run", "a device was allocated twice"])

    findings.put_down_to("cluster", "no room", ["the pod does not run"])

    assert (findings.failures, findings.errors) == (
        ["a device was allocated twice"],
        ["no room", "the pod does not run"],
    )


@pytest.mark.parametrize(("owner", "verdict"), [(None, "partial"), ("driver", "inconclusive")])
def test_only_what_the_user_left_out_may_go_unjudged(owner, verdict):
    tests = [result_of(declaration(), "main", "passed"), result_of(declaration(), "other", "skipped", owner=owner)]

    assert verdict_of(Report(verdict="pass", lane="default", tests=tests)) == verdict


def test_a_deadline_is_a_failure_only_at_a_normal_pace():
    hang = raising(waits.NotInTime("expected: pod user is running"))

    assert result(hang).outcome == "failed"
    assert [result(hang, latency).outcome for latency in (STARVED, Latency(4, 1))] == ["error"] * 2
    assert "the machine was too slow: a request took 0.05 s" in result(hang, STARVED).message
    assert result(raising(AssertionError("only later")), STARVED, after_a_lapse=True).outcome == "error"


def test_a_wrong_answer_is_a_failure_at_any_pace():
    assert result(raising(AssertionError("another device")), STARVED).outcome == "failed"


def test_a_known_bug_cannot_be_listed_by_the_label_of_a_wait():
    entry = {"title": "t", "link": "l", "component": "kubelet", "since": "1.30", "harm": "stuck", "hits": "h"}

    with pytest.raises(ValidationError, match="would excuse any hang"):
        KnownBug(**entry, failure=["^expected: the pod to go"])
