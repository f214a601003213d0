import ast
import itertools
from random import Random
from typing import get_args

import pytest
import yaml

from dra_conformance import cli
from dra_conformance.checks.oracle.claims import ResourceClaim
from dra_conformance.checks.oracle.inventory import Inventory
from dra_conformance.checks.oracle.search import assignment
from dra_conformance.config.known_bugs import CaseFailure, Signature
from dra_conformance.config.version import Version
from dra_conformance.explore import findings, summary
from dra_conformance.explore.allocation.features import AllocationProblem
from dra_conformance.explore.allocation.forms import Form, in_another_form
from dra_conformance.explore.allocation.generator import allocation_cases
from dra_conformance.explore.fuzzer import Fuzzer, shrink
from dra_conformance.explore.lifecycle.generator import LifecycleModel, lifecycle_cases
from dra_conformance.explore.lifecycle.scenario import failed_containers
from dra_conformance.explore.scenario import V1, CaseStep
from dra_conformance.explore.triage import Cause, Counterexample, Triage, known_causes
from dra_conformance.kube.builders.objects import DeviceSpec, Pool
from dra_conformance.kube.builders.resource import counter_slice, lay_out_counters
from samples import alpha_spec

SPEC = alpha_spec("1.34.3")
ADMIN = Cause(Signature(rules=["refusal"], labels=["admin access"]), "admin-gets-one-device-twice")


def failure(*labels, rule="refusal", text="wrong"):
    return CaseFailure(rule, text, frozenset(labels))


def bugs_of(found):
    return [cause.bug for cause in known_causes(SPEC) if cause.signature.matches(found)]


def fuzz(triage, *faulty):
    """Explore a scheduler that is wrong whenever one of these features is in play."""
    generator = allocation_cases(SPEC, Random(1))

    def execute(_, steps):
        labels = generator.labels_of(steps)
        return [failure(*labels)] if labels & set(faulty) else []

    Fuzzer(generator, execute, triage, lambda _: False).run(60)
    for finding in triage.findings:
        triage.conclude(finding, execute("allocation", finding.steps))
    return {each.name: each.failure.labels for each in triage.findings}


def test_shrinking_keeps_just_the_parts_that_the_failure_needs():
    drawn = {"steps": [{"kind": "a", "x": 1}, {"kind": "b", "x": 2, "y": [3, 4]}, {"kind": "c"}], "z": True}

    shrunk = shrink(drawn, lambda part: any(4 in step.get("y", []) for step in part["steps"]))

    assert shrunk == {"steps": [{"kind": "b", "x": None, "y": [4]}], "z": None}


@pytest.mark.parametrize(
    ("version", "expected"), [("1.34.3", [(1, True, True)]), ("1.35.0", [(2, False, True), (2, True, False)])]
)
def test_counters_are_with_their_devices_only_before_1_35(version, expected):
    devices = V1.pool_slice("a", "driver", Pool("pool", slices=2), [DeviceSpec("dev")])
    bodies = [counter_slice("b", devices, {"set": {"units": "1"}}), devices]

    specs = [body["spec"] for body in lay_out_counters(bodies, Version.parse(version))]

    assert [(s["pool"]["resourceSliceCount"], "devices" in s, "sharedCounters" in s) for s in specs] == expected


def test_each_cause_is_one_finding_shrunk_to_its_label():
    assert fuzz(Triage([], strict=False), "admin access", "taints") == {
        "refusal-admin-access": {"admin access"},
        "refusal-taints": {"taints"},
    }


@pytest.mark.parametrize(("strict", "more"), [(False, set()), (True, {ADMIN.bug})])
def test_known_bug_is_set_aside_unless_strict_and_hides_no_other(strict, more):
    triage = Triage([ADMIN], strict=strict)

    assert fuzz(triage, "admin access", "taints").keys() == {"refusal-taints"} | more
    assert bool(triage.set_aside) != strict


def test_signature_needs_its_rule_and_all_its_labels():
    seen = [failure("admin access", "all"), failure("all"), failure("admin access", rule="count")]

    assert list(map(ADMIN.signature.matches, seen)) == [True, False, False]


def test_finding_that_did_not_come_again_hides_nothing():
    triage = Triage([], strict=False)
    triage.end_shrinking("allocation", [], failure("all"))
    assert not triage.is_new(failure("all", "count"))

    triage.conclude(triage.findings[0], [])

    assert triage.is_new(failure("all", "count"))
    assert summary.figures(triage, 60)["findings"] == []


@pytest.mark.parametrize(("hasty", "bugs"), [(True, ["failed-binding-leaves-its-devices-taken"]), (False, [])])
def test_claim_that_stays_allocated_is_known_only_if_its_pod_may_have_gone_unbound(hasty, bugs):
    steps = [CaseStep("create", {"pod": "a", "holds": ["shared"], "hasty": hasty}), CaseStep("delete", {"pod": "a"})]
    text = "claim shared is allocated, but reserved for nothing"

    assert bugs_of(failure(*LifecycleModel.of(steps).labels, rule="claims are reserved", text=text)) == bugs


@pytest.mark.parametrize("waits", [True, False])
def test_pod_that_waits_while_its_slice_shrinks_is_kept_from_the_known_crash(waits):
    def publish(size):
        devices = [{"name": f"dev-{number}", "allowMultipleAllocations": True} for number in range(size)]
        spec = {"driver": "d", "pool": {"name": "p", "generation": 1, "resourceSliceCount": 1}, "devices": devices}
        return CaseStep("publish", {"manifests": [{"kind": "ResourceSlice", "metadata": {"name": "s"}, "spec": spec}]})

    requests = [{"name": "r", "exactly": {"deviceClassName": "d", "count": 2}}]
    claim = {"kind": "ResourceClaim", "spec": {"devices": {"requests": requests}}}
    steps = [publish(2), CaseStep("ask", {"manifests": [claim], "waits": waits}), publish(1)]

    labels = allocation_cases(SPEC, Random(1)).labels_of(steps)

    assert Triage(known_causes(SPEC), strict=False).is_costly(labels) == waits


def panic_in(function):
    stack = f"goroutine 4 [running]:\nk8s.io/dra/tracker.(*Tracker).{function}(0x1)\n\tk8s.io/dra/tracker.go:646"
    return failure("all", rule="crash", text=f"crashed\npanic: runtime error: index out of range [2]\n\n{stack}")


@pytest.mark.parametrize(
    ("function", "comes_again", "expected"),
    [
        ("other", False, [("panic-in-tracker-tracker-other", True)]),
        ("other", True, [("crash-all", False)]),
        ("syncSlice", False, []),
    ],
)
def test_unknown_panic_is_one_finding_whether_or_not_it_comes_again(function, comes_again, expected):
    triage, panic = Triage(known_causes(SPEC), strict=False), panic_in(function)
    triage.note_panics("allocation", [], [panic, failure("all"), panic])
    triage.end_shrinking("allocation", [], panic)
    for finding in triage.findings:
        triage.conclude(finding, [panic] * comes_again)

    triage.confirm_races()

    assert [(each.name, each.is_race) for each in triage.findings] == expected
    assert summary.figures(triage, 60)["unconfirmed"] == []


def test_known_bug_is_not_set_aside_where_it_is_fixed():
    old, new = ({cause.bug for cause in known_causes(alpha_spec(version))} for version in ("1.34.3", "1.36.2"))

    assert "tolerated-taint-evicts" in old - new


def test_eviction_of_a_later_pod_that_tolerates_the_taint_is_the_known_bug():
    steps = [
        CaseStep("create", {"pod": "a", "holds": ["template"]}),
        CaseStep("taint", {"pod": "a"}),
        CaseStep("create", {"pod": "a", "holds": ["tolerant"]}),
    ]

    assert bugs_of(failure(*LifecycleModel.of(steps).labels, rule="pods run")) == ["tolerated-taint-evicts"]
    assert bugs_of(failure(*LifecycleModel.of(steps[::2]).labels, rule="pods run")) == []


@pytest.mark.parametrize(("source", "kept"), [("shared", 3), ("group", 2)])
def test_no_member_is_expected_to_run_on_the_tainted_device_that_its_group_keeps(source, kept):
    create = CaseStep("create", {"pod": "a", "holds": [source]})

    assert len(LifecycleModel.of([create, CaseStep("taint", {"pod": "a"}), create]).steps) == kept


@pytest.mark.parametrize(
    ("text", "bugs"),
    [("seen: Pending\nThe kubelet has started all of its containers.", ["prepare-appends-devices"]), ("Pending", [])],
)
def test_pod_that_came_with_another_is_the_known_bug_only_if_its_status_lags_behind(text, bugs):
    assert bugs_of(failure("sharing", "hasty", rule="pods run", text=text)) == bugs


@pytest.mark.parametrize(
    ("reason", "kubelet_restarted", "failed"),
    [("StartError", True, []), ("StartError", False, ["main"]), ("Error", True, ["main"]), (None, False, [])],
)
def test_container_may_be_restarted_only_if_the_kubelet_broke_off_its_start(reason, kubelet_restarted, failed):
    last_state = {"terminated": {"reason": reason}} if reason else {}
    status = {"containerStatuses": [{"name": "main", "lastState": last_state}]}

    assert list(failed_containers(status, kubelet_restarted=kubelet_restarted)) == failed


def test_configuration_that_misses_a_result_of_the_wrong_alternative_is_the_known_bug():
    assert bugs_of(failure("all as a later alternative", rule="configuration")) == ["all-fails-as-an-alternative"]


@pytest.mark.parametrize(("held", "bugs"), [({"slots": "4"}, ["admin-access-needs-capacity"]), ({}, [])])
def test_refused_admin_access_is_known_by_the_capacity_held_though_nothing_is_shareable_any_more(held, bugs):
    admin = ResourceClaim("admin", {"devices": {"requests": [{"name": "one", "exactly": {"adminAccess": True}}]}})
    holder = ResourceClaim("holder", {}, {"devices": {"results": [{"consumedCapacity": held}]}})
    refusal = failure(*AllocationProblem([admin], [holder], [], {}, []).labels())

    assert bugs_of(refusal) == bugs


@pytest.mark.parametrize(("held", "bugs"), [(str(2**63 - 1), ["huge-request-wraps-around"]), ("2", [])])
def test_overbooked_device_is_known_by_a_huge_request_that_another_claim_has_made(held, bugs):
    request = {"name": "one", "exactly": {"capacity": {"requests": {"slots": held}}}}
    holder = ResourceClaim("holder", {"devices": {"requests": [request]}}, {"devices": {"results": []}})
    labels = AllocationProblem([], [holder], [], {}, []).labels()

    assert bugs_of(failure(*labels, "policies", "sharing", rule="capacity")) == bugs


def test_error_of_the_harness_is_not_shrunk_as_a_failure():
    executed = []

    def execute(_, steps):
        executed.append(steps)
        raise OSError("no cluster")

    with pytest.raises(OSError, match="no cluster"):
        Fuzzer(allocation_cases(SPEC, Random(1)), execute, Triage([], strict=True), lambda _: False).run(50)
    assert len(executed) == 1


def test_every_step_of_a_lifecycle_makes_sense_where_it_stands():
    generator = lifecycle_cases(SPEC, Random(1))
    cases = [generator.steps_of(drawn) for drawn in itertools.islice(generator.inputs, 500)]

    assert [LifecycleModel.of(steps).steps for steps in cases] == cases
    assert len({step.method for steps in cases for step in steps}) == 9


def test_finding_is_a_test_with_manifests_and_the_clusters_words_stay_text():
    body, hostile = {"kind": "ResourceClaim", "spec": {}}, '"""\n```\n@someone <b>'
    steps = [CaseStep("ask", {"manifests": [body, body], "apart": True}), CaseStep("release", {"claim": "claim-0"})]
    finding = Counterexample("allocation", steps, failure("all", text=hostile), ADMIN, "a-name")

    files = findings.files(finding, SPEC, ["--kubernetes=1.34.3"])

    (test,) = (node for node in ast.parse(files["test_a_name.py"]).body if isinstance(node, ast.FunctionDef))
    assert list(map(ast.unparse, test.body[1:])) == [
        "scenario.ask(HERE / '1-ask.yaml', apart=True)",
        "scenario.release(claim='claim-0')",
        "scenario.finish()",
        "assert scenario.broken('refusal') == []",
    ]
    assert list(yaml.safe_load_all(files["1-ask.yaml"])) == [body, body]
    assert f"````text\n{hostile}\n````" in files["report.md"]


def test_version_that_is_too_old_is_refused_at_once(capsys):
    assert cli.main(["explore", "--kubernetes", "1.31"]) == 2
    assert "1.33 or later" in capsys.readouterr().err


@pytest.mark.parametrize("form", get_args(Form))
def test_oracle_answers_alike_in_each_form_of_an_inventory(form):
    generator = allocation_cases(SPEC, Random(2))
    answers = set()
    for steps in filter(None, map(generator.steps_of, itertools.islice(generator.inputs, 200))):
        published = steps[0].arguments["manifests"]
        asked = next(step for step in steps if step.method.startswith("ask")).arguments["manifests"][0]

        def can_be_met(bodies, asked=asked):
            classes = {body["metadata"]["name"]: body["spec"] for body in bodies if body["kind"] == "DeviceClass"}
            inventory = Inventory.of([body["spec"] for body in bodies if body["kind"] == "ResourceSlice"], classes)
            return assignment([ResourceClaim("new", asked["spec"])], [], inventory, ["node-a"]) is not None

        answers.add((can_be_met(published), can_be_met(in_another_form(published, form))))

    assert answers == {(True, True), (False, False)}


def test_pod_waits_only_where_a_step_that_could_wake_it_follows():
    generator = allocation_cases(SPEC, Random(1))
    cases = map(generator.steps_of, itertools.islice(generator.inputs, 300))

    following = {
        after and after.method
        for steps in cases
        for step, after in itertools.zip_longest(steps, steps[1:])
        if "waits" in step.arguments
    }

    assert following == {"publish", "release"}
