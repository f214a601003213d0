"""The check that all agree, on one good story and on each way to spoil it, and the check that all fall quiet."""

import copy
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from dra_conformance.base.waits import NotInTime
from dra_conformance.checks.agreement import STATEMENTS, Accounts, disagreements
from dra_conformance.testing import Device, Rest, rest

MINE, OTHER = Device("d", "p", "mine"), Device("d", "p", "other")
MAIN = ("user", "main")
POD = {
    "metadata": {"name": "user", "uid": "pod"},
    "spec": {
        "nodeName": "node",
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "template"}],
        "containers": [{"name": "main", "resources": {"claims": [{"name": "gpu", "request": "a"}]}}],
    },
    "status": {"phase": "Running", "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "made"}]},
}
RESULTS = [
    {"request": "a/first", "driver": "d", "pool": "p", "device": "mine"},
    {"request": "b", "driver": "d", "pool": "p", "device": "other"},
]
CLAIM = {
    "metadata": {
        "name": "made",
        "uid": "claim",
        "finalizers": ["protection"],
        "ownerReferences": [{"kind": "Pod", "name": "user", "uid": "pod"}],
    },
    "status": {"allocation": {"devices": {"results": RESULTS}}, "reservedFor": [{"resource": "pods", "uid": "pod"}]},
}
GOOD = Accounts(
    [POD], [CLAIM], {"d": {"claim"}}, {MAIN: {MINE}}, {MAIN: {MINE}}, {MAIN: {MINE: "Healthy"}}, {MINE: "Healthy"}
)
NO_CONTAINER = {"opened": {}, "listed": {}, "shown_health": {}}


def changed(body, part, **fields):
    found = copy.deepcopy(body)
    found[part].update(fields)
    return found


ENDED = changed(POD, "status", phase="Succeeded")
NAMED = changed(CLAIM, "metadata", ownerReferences=[])
SPOILT = [
    ("reservation-of-a-removed-pod-is-dropped", {"pods": [], "claims": [NAMED], "prepared": {}} | NO_CONTAINER),
    ("reservation-of-a-finished-pod-is-dropped", {"pods": [ENDED], "claims": [NAMED], "prepared": {}} | NO_CONTAINER),
    (
        "reservation-of-a-live-pod-is-kept",
        {"claims": [changed(CLAIM, "status", reservedFor=[{"resource": "things", "uid": "thing"}])]},
    ),
    ("reservation-of-a-live-pod-is-kept", {"claims": [], "prepared": {}} | NO_CONTAINER),
    (
        "unused-claim-is-deallocated",
        {"pods": [], "claims": [changed(NAMED, "status", reservedFor=[])], "prepared": {}} | NO_CONTAINER,
    ),
    (
        "generated-claim-goes-when-its-pod-ends",
        {"pods": [ENDED], "claims": [CLAIM | {"status": {}}], "prepared": {}} | NO_CONTAINER,
    ),
    (
        "template-yields-a-claim-for-each-pod",
        {"claims": [CLAIM, changed(CLAIM, "metadata", name="again", uid="again") | {"status": {}}]},
    ),
    ("kubelet-unprepares-after-last-pod", {"prepared": {"d": set()}}),
    ("kubelet-unprepares-after-last-pod", {"prepared": {"d": {"claim", "gone"}}}),
    ("kubelet-passes-cdi-ids-to-runtime", {"opened": {MAIN: {MINE, OTHER}}}),
    ("podresources-names-each-device", {"listed": {}}),
    ("podresources-names-each-device", {"listed": {MAIN: {MINE, Device("d", "p", "foreign")}}}),
    ("podresources-omits-ended-pods", {"listed": {MAIN: {MINE}, ("gone", "main"): set()}}),
    ("health-appears-in-container-status", {"reported_health": {}}),
]


def test_one_story_is_no_disagreement():
    starting = changed(POD, "status", phase="Pending")

    assert disagreements(GOOD) == []
    assert disagreements(replace(GOOD, pods=[starting], **NO_CONTAINER)) == []
    assert disagreements(replace(GOOD, pods=[starting], prepared={"d": set()}, **NO_CONTAINER)) == []


def test_reservation_that_no_controller_looks_at_may_stay():
    entries = [{"resource": "pods", "uid": "stranger"}, {"apiGroup": "dra.test", "resource": "pods", "uid": "thing"}]
    reserved = changed(NAMED, "status", reservedFor=entries)

    assert disagreements(Accounts(claims=[reserved], kept_by_hand={"stranger"})) == []


def test_claim_that_the_test_allocated_for_nobody_may_stay_so():
    unused = changed(NAMED, "status", reservedFor=[])

    assert disagreements(Accounts(claims=[unused], kept_by_hand={"claim"})) == []


@pytest.mark.parametrize(("statement", "change"), SPOILT)
def test_each_other_story_breaks_just_its_statement(statement, change):
    (found,) = disagreements(replace(GOOD, **change))

    assert found.startswith(f"[{statement}] ")


def test_each_statement_of_the_check_can_be_broken():
    assert {statement for statement, _ in SPOILT} == set(STATEMENTS)


@pytest.mark.parametrize(
    ("stretches", "complaint"),
    [
        ([""], None),
        (["w", "w", ""], None),
        (["w", "c", "w"], None),
        (["wc", "ww", "wc"], "seen: w, 4 times$"),
    ],
)
def test_only_what_goes_on_in_every_stretch_is_noise(stretches, complaint, monkeypatch):
    so_far = iter(Counter("earlier" + "".join(stretches[:count])) for count in range(len(stretches) + 1))
    monkeypatch.setattr(rest, "_SECONDS_OF_QUIET", 0)
    monkeypatch.setattr(Rest, "_activity", lambda _: next(so_far))

    with pytest.raises(NotInTime, match=complaint) if complaint else nullcontext():
        Rest(SimpleNamespace(step=lambda *_: nullcontext()), None).wait_quiet()
