"""The list of known bugs is complete, and agrees with upstream's releases."""

import pytest

from dra_conformance.config.features import BASELINE, GATES
from dra_conformance.config.known_bugs import CaseFailure, excusable_on, known_bugs
from dra_conformance.config.version import NEWEST_MINOR, Version
from samples import alpha_spec

FIXES = {
    "all-with-counters-crashes-the-scheduler": ["1.35.6", "1.36.2"],
    "claim-statuses-flap": ["1.36.6"],
    "class-configuration-unscoped": ["1.32.10", "1.33.6", "1.34.2"],
    "controller-ignores-claims": ["1.33.6"],
    "get-returns-finished-pods": ["1.34.7", "1.35.4"],
    "prepare-appends-devices": ["1.34.12", "1.36.4"],
    "rule-without-selector-taints-all": ["1.37.1"],
    "sum-of-counts-crashes-the-scheduler": ["1.34.12", "1.35.9", "1.36.5", "1.37.1"],
    "taint-spares-extended-resources": ["1.37.2"],
}


def has(version, name):
    return known_bugs()[name].is_in(Version.parse(version))


@pytest.mark.parametrize(("name", "patch"), [(name, patch) for name, patches in FIXES.items() for patch in patches])
def test_a_backport_ends_the_bug_at_its_patch(name, patch):
    fix = Version.parse(patch)

    assert has(f"1.{fix.minor}.{fix.patch - 1}", name)
    assert not has(patch, name)
    assert not has("1.38.0", name)


def test_the_crash_on_all_partitions_is_in_the_first_releases_of_two_minors():
    releases = ["1.34.3", "1.35.0", "1.36.0", "1.37.0"]

    assert [each for each in releases if has(each, "all-with-counters-crashes-the-scheduler")] == ["1.35.0", "1.36.0"]


@pytest.mark.parametrize(
    "name",
    [
        "capacity-name-taken-literally",
        "competing-classes-lose-the-resource",
        "device-selector-with-two-terms",
        "finished-pod-reserved-again",
        "health-changes-its-order",
        "huge-version-stops-selectors",
        "incomplete-pool-blocks-other-nodes",
        "name-with-two-slashes",
        "node-memory-stops-extended-resources",
        "shared-device-given-away-whole",
        "toleration-without-effect-evicts",
    ],
)
def test_a_bug_that_1_38_fixes_is_in_all_of_1_37(name):
    assert [has(each, name) for each in ("1.37.0", "1.37.3", "1.38.0", "1.39.0")] == [True, True, False, False]


@pytest.mark.parametrize(
    "name", ["claim-listed-twice-is-never-prepared", "long-name-gets-no-extended-claim", "tolerations-unlimited"]
)
def test_a_bug_with_no_known_fix_is_in_later_minors(name):
    assert all(has(f"1.{minor}.0", name) for minor in (37, 38, NEWEST_MINOR + 2))


def test_a_fix_in_a_patch_is_in_a_later_minor_too():
    """Upstream fixes its main branch first, and then backports."""
    assert [name for name, bug in known_bugs().items() if bug.fixed and bug.fixed[-1].patch] == []


def test_a_signature_excuses_only_its_own_kind_of_test():
    bug = known_bugs()["admin-gets-one-device-twice"].model_copy(update={"failure": ["by hand"]})
    generated = CaseFailure("exclusivity", "given\ntwice", frozenset(["admin access", "count"]))

    assert CaseFailure.parse(str(generated)) == generated
    assert [bug.predicts(each) for each in (str(generated), "by hand")] == [True, True]
    assert [bug.predicts(each) for each in (generated.text, str(CaseFailure("refusal", "by hand")))] == [False, False]


@pytest.mark.parametrize(
    ("claim", "excused"),
    [("forced", True), ("forced-forced-x7k2p", True), ("forced-extended-resources-ntcgp", True), ("gentle", False)],
)
def test_early_unprepare_is_known_for_each_claim_of_a_force_deleted_pod(claim, excused):
    """Kubernetes names a generated claim after its pod."""
    failure = f"claim {claim} was unprepared while a container had its device open"

    assert known_bugs()["force-deleted-pod-unprepared-early"].predicts(failure) == excused


@pytest.mark.parametrize(
    ("violation", "excused"),
    [
        ("device d/p/gpu-0 is allocated to both request a of claim one and request a of claim two", True),
        ("capacity d/bandwidth of device d/p/nic is 100, but 110 of it was allocated", True),
        ("counter shared/memory of pool d/p is 1, but 2 of it was allocated", True),
        ("request a of claim one got 2 devices, and not 1", False),
    ],
)
def test_race_of_a_rush_is_known_where_only_the_history_shows_it(violation, excused):
    assert known_bugs()["rush-allocates-a-device-twice"].predicts(f"invalid allocation: {violation}") == excused


def test_each_bug_has_a_url_of_upstream():
    assert [
        name for name, bug in known_bugs().items() if not bug.url.startswith("https://github.com/kubernetes/")
    ] == []


@pytest.mark.parametrize("key", ["link", "title", "hits"])
def test_no_two_bugs_share(key):
    values = [getattr(bug, key) for bug in known_bugs().values()]

    assert [value for value in values if values.count(value) > 1] == []


def test_each_bug_says_in_one_short_sentence_whom_it_hits():
    sentences = [bug.hits for bug in known_bugs().values()]

    assert [each for each in sentences if len(each) > 130 or not each.endswith(".") or ". " in each] == []


def test_no_bug_names_a_gate_that_every_cluster_has_on():
    assert [name for name, bug in known_bugs().items() if set(bug.gates) & set(BASELINE)] == []


def test_a_test_declares_the_gates_of_its_bugs(catalogue):
    """A gate that the bug does not need would turn it into a failure wherever that gate is off."""
    undeclared = {
        (name, gate)
        for test in catalogue
        for name in test.known_bugs
        for gate in known_bugs()[name].gates
        if not test.gates.get(gate)
        and any(
            GATES[gate].exists_in(version) and all(version in need.minors for need in test.versions)
            for version in (Version(minor, 0) for minor in range(known_bugs()[name].since, NEWEST_MINOR + 1))
        )
    }

    # Those tests' rules hold with any gates, and only these break them.
    assert undeclared == {
        ("untimed-allocation-is-refused", "DRADeviceBindingConditions"),
        ("capacity-of-the-wrong-device", "DRAConsumableCapacity"),
    }


@pytest.mark.parametrize(
    ("version", "function", "excused"),
    [("1.36.3", "syncSlice", True), ("1.36.3", "applyPatches", False), ("1.38.0", "syncSlice", False)],
)
@pytest.mark.parametrize("component", ["kube-scheduler", "kube-controller-manager"])
def test_crash_that_tests_cause_together_is_known_by_its_stack_in_any_test(version, function, excused, component):
    failure = (
        f"{component}-node restarted by itself\npanic: runtime error: index out of range [2] with length 2\n"
        f"goroutine 4 [running]:\nk8s.io/dra/tracker.(*Tracker).{function}(0x1)\n\ttracker.go:1\n"
        "k8s.io/dra/tracker.(*Tracker).syncSlice(0x1)"
    )

    assert any(bug.predicts(failure) for bug in excusable_on(alpha_spec(version), []).values()) == excused
