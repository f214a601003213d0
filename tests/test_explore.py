import ast
from random import Random

import pytest
import yaml
from hypothesis import given

from dra_conformance import cli
from dra_conformance.checks.oracle.claims import ResourceClaim
from dra_conformance.explore import findings, summary
from dra_conformance.explore.allocation import worlds
from dra_conformance.explore.allocation.features import Question
from dra_conformance.explore.causes import Sign, known_signs
from dra_conformance.explore.hunt import Hunt
from dra_conformance.explore.ledger import Finding, Ledger
from dra_conformance.explore.lifecycle import lives
from dra_conformance.explore.story import Fault, Step
from samples import alpha_spec

SPEC = alpha_spec("1.34.3")
WORLDS, LIVES = worlds.genre(SPEC), lives.genre(SPEC)
ADMIN = Sign(frozenset(["refusal"]), frozenset(["admin access"]), "admin-gets-one-device-twice")


def fault(*traits, rule="refusal", text="wrong"):
    return Fault(rule, text, frozenset(traits))


def hunt(ledger, *faulty):
    """Against a scheduler that is wrong whenever one of these features is in play."""

    def play(_, steps):
        traits = WORLDS.foresee(steps)
        return [fault(*traits)] if traits & set(faulty) else []

    hunter, dice = Hunt(WORLDS, play, ledger, lambda _: False), Random(1)
    for _ in range(3):
        hunter.run(dice, 60)
        for finding in ledger.findings:
            ledger.conclude(finding, play("allocation", finding.steps))
    return {each.name: each.fault.traits for each in ledger.findings}


def test_each_cause_is_one_finding_shrunk_to_its_trait():
    assert hunt(Ledger([], strict=False), "admin access", "taints") == {
        "refusal-admin-access": {"admin access"},
        "refusal-taints": {"taints"},
    }


@pytest.mark.parametrize(("strict", "more"), [(False, set()), (True, {ADMIN.bug})])
def test_known_bug_is_set_aside_unless_strict_and_hides_no_other(strict, more):
    ledger = Ledger([ADMIN], strict=strict)

    assert hunt(ledger, "admin access", "taints").keys() == {"refusal-taints"} | more
    assert bool(ledger.set_aside) != strict


def test_sign_needs_its_rule_and_all_its_traits():
    seen = [fault("admin access", "all"), fault("all"), fault("admin access", rule="count")]

    assert list(map(ADMIN.fits, seen)) == [True, False, False]


def test_finding_that_did_not_come_again_hides_nothing():
    ledger = Ledger([], strict=False)
    ledger.settle("allocation", [], fault("all"))
    assert not ledger.is_new(fault("all", "count"))

    ledger.conclude(ledger.findings[0], [])

    assert ledger.is_new(fault("all", "count"))
    assert summary.figures(ledger, 60)["findings"] == []


def test_known_bug_is_not_set_aside_where_it_is_fixed():
    old, new = ({sign.bug for sign in known_signs(alpha_spec(version))} for version in ("1.34.3", "1.36.2"))

    assert "tolerated-taint-evicts" in old - new


def test_eviction_of_a_later_pod_that_tolerates_the_taint_is_the_known_bug():
    story = [("create", ["template"]), ("taint", []), ("create", ["tolerant"])]
    steps = [Step(verb, {"pod": "a"} | ({"holds": holds} if holds else {})) for verb, holds in story]

    def causes(steps):
        ended = fault(*lives.Model.of(steps).traits, rule="pods run")
        return [sign.bug for sign in known_signs(alpha_spec("1.34.3")) if sign.fits(ended)]

    assert (causes(steps), causes(steps[::2])) == (["tolerated-taint-evicts"], [])


@pytest.mark.parametrize(("held", "bugs"), [({"slots": "4"}, ["admin-access-needs-capacity"]), ({}, [])])
def test_refused_admin_access_is_known_by_the_capacity_held_though_nothing_is_shareable_any_more(held, bugs):
    admin = ResourceClaim("admin", {"devices": {"requests": [{"name": "one", "exactly": {"adminAccess": True}}]}})
    holder = ResourceClaim("holder", {}, {"devices": {"results": [{"consumedCapacity": held}]}})
    refusal = fault(*Question([admin], [holder], [], {}, []).traits())

    assert [sign.bug for sign in known_signs(alpha_spec("1.34.3")) if sign.fits(refusal)] == bugs


def test_error_of_the_harness_is_not_shrunk_as_a_fault():
    played = []

    def play(_, steps):
        played.append(steps)
        raise OSError("no cluster")

    with pytest.raises(OSError, match="no cluster"):
        Hunt(WORLDS, play, Ledger([], strict=True), lambda _: False).run(Random(1), 50)
    assert len(played) == 1


@given(LIVES.plots.map(LIVES.tell))
def test_every_step_of_a_lifecycle_makes_sense_where_it_stands(steps):
    assert lives.Model.of(steps).steps == steps


def test_finding_is_a_test_with_manifests_and_the_clusters_words_stay_text():
    body, hostile = {"kind": "ResourceClaim", "spec": {}}, '"""\n```\n@someone <b>'
    steps = [Step("ask", {"manifests": [body, body], "apart": True}), Step("release", {"claim": "claim-0"})]
    finding = Finding("allocation", steps, fault("all", text=hostile), ADMIN, "a-name")

    files = findings.files(finding, SPEC, ["--kubernetes=1.34.3"])

    (test,) = (node for node in ast.parse(files["test_a_name.py"]).body if isinstance(node, ast.FunctionDef))
    assert list(map(ast.unparse, test.body[1:])) == [
        "story.ask(HERE / '1-ask.yaml', apart=True)",
        "story.release(claim='claim-0')",
        "story.finish()",
        "assert story.broken('refusal') == []",
    ]
    assert list(yaml.safe_load_all(files["1-ask.yaml"])) == [body, body]
    assert f"````text\n{hostile}\n````" in files["report.md"]


def test_version_that_is_too_old_is_refused_at_once(capsys):
    assert cli.main(["explore", "--kubernetes", "1.31"]) == 2
    assert "1.33 or later" in capsys.readouterr().err
