"""The planner's half of a hindcast. `make hindcast` is the other half, on a real cluster."""

from types import SimpleNamespace

import pytest

from dra_conformance.cluster import probe
from dra_conformance.config import apis
from dra_conformance.config.cluster_spec import BuildDefaults, Release
from dra_conformance.config.features import DRA, GATES
from dra_conformance.config.known_bugs import expected_on, known_bugs
from dra_conformance.config.lanes import load_lane
from dra_conformance.config.version import COMPONENTS, NEWEST_MINOR, OLDEST_MINOR, SCHEDULER, Version
from dra_conformance.kube.api import ApiError
from dra_conformance.kube.metrics import Metrics
from dra_conformance.report.outcome import Findings, decide
from dra_conformance.testing.wording import Wording
from hindcast.hiding import hidden
from samples import declaration, passing_report, planned, saved, with_outcome

NEXT, AFTER_NEXT = NEWEST_MINOR + 1, NEWEST_MINOR + 2


def build_of(minor):
    """As the tables have it. Those of the future also differ from them, in each way that upstream has changed one."""
    version = Version(minor, 0)
    gates = {name: gate.on_by_default_in(version) for name, gate in GATES.items() if gate.exists_in(version)}
    stable = [name for name in gates if GATES[name].locked_in(version)]
    served = {name: found for name in apis.RESOURCES if (found := apis.versions_of(name, version))}
    if minor >= NEXT:
        del gates[DRA]
        gates |= {"DRAPreemption": False, "DRAListTypeAttributes": False}
    if minor >= AFTER_NEXT:
        del gates["DRAAdminAccess"], gates["DRADeviceCompatibilityGroups"]
        gates |= {"DRAResourcePoolStatus": True, "DRAWorkloadResourceClaims": True, "GenericWorkload": True}
        stable += ["DRAWorkloadResourceClaims"]
        served |= {apis.POOL_STATUS: ["v1beta3"], apis.POD_GROUPS: ["v1"], apis.WORKLOADS: ["v1"]}
    return BuildDefaults(gates, stable, served)


def plan_for(lane, minor, catalogue, build=None):
    return planned(lane, f"1.{minor}.0", catalogue, told={minor: build or build_of(minor)})[0]


def mismatches(spec, build, **otherwise):
    readings = [probe.Reading(each, None, None, build.gates | spec.gate_flags(each) | otherwise) for each in COMPONENTS]
    return probe.mismatches(spec, readings, [], {}, {})


HINDCASTS = [
    (lane, minor)
    for minor in range(OLDEST_MINOR + 1, AFTER_NEXT + 1)
    for lane in ("default", "alpha")
    if Version(minor - 1, 0) in load_lane(lane).file.minors
]


@pytest.mark.parametrize(("lane", "minor"), HINDCASTS)
def test_nothing_from_our_tables_fails_a_minor_that_they_do_not_know(catalogue, lane, minor):
    build, version = build_of(minor), Version(minor, 0)
    old_bugs = {name for name, bug in known_bugs().items() if bug.since < minor}
    truth = plan_for(lane, minor, catalogue)
    met = {name for name in old_bugs if known_bugs()[name].affects(truth.spec)}
    provoked = {name for test in truth.required for name in test.known_bugs} & met
    can_serve = {each for name in apis.RESOURCES for each in Release(version, build).group_versions_of(name)}

    with hidden(minor):
        blind = plan_for(lane, minor, catalogue, build)

        assert version.is_new
        assert {name for each in COMPONENTS for name in blind.spec.gate_flags(each)} <= set(build.gates)
        assert set(blind.spec.api_groups()) <= can_serve
        assert blind.spec.resource_api_version() == build.api_versions[apis.CLAIMS][0]
        assert mismatches(blind.spec, build) == []
        assert {name for name in provoked if not known_bugs()[name].affects(blind.spec)} == set()
    earlier = {test.id for test in planned(lane, f"1.{minor - 1}.0", catalogue)[0].required}
    assert {test.id for test in truth.required} & earlier <= {test.id for test in blind.required}


def test_hiding_a_minor_hides_what_it_changed(catalogue):
    with hidden(36):
        blind = planned("default", "1.36.3", catalogue)[0]

        assert not blind.spec.has_gate("DRAPartitionableDevices")
        assert known_bugs()["success-counted-as-error"].affects(blind.spec)
        assert blind.spec.pod_group_version() is None


def test_what_a_lane_sets_is_held_against_a_new_minor_and_a_default_is_not(catalogue):
    build = build_of(NEXT)
    default, alpha = (plan_for(lane, NEXT, catalogue).spec for lane in ("default", "alpha"))

    assert mismatches(default, build, DRAResourcePoolStatus=True) == []
    assert "DRAResourcePoolStatus should be on in the kube-apiserver" in mismatches(
        alpha, build, DRAResourcePoolStatus=False
    )
    assert "DRAAdminAccess should be on in the kube-apiserver" in mismatches(default, build, DRAAdminAccess=False)


def test_the_tests_follow_the_builds_own_gates(catalogue):
    def areas(lane, minor):
        return {test.area for test in plan_for(lane, minor, catalogue).required}

    assert areas("default", AFTER_NEXT) - areas("default", NEXT) == {"pool_status"}
    assert "list_attributes" not in areas("default", NEXT)
    assert areas("alpha", NEXT) - areas("alpha", AFTER_NEXT) == {"compatibility_groups"}


def test_no_test_turns_off_a_gate_that_the_build_may_have_locked(catalogue):
    switching = {
        minor: [t for t in plan_for("workload", minor, catalogue).required if t.turns_off]
        for minor in (NEXT, AFTER_NEXT)
    }

    assert (bool(switching[NEXT]), switching[AFTER_NEXT]) == (True, [])


def test_a_build_tells_its_gates_and_the_report_names_those_with_no_test(catalogue):
    def metrics(**gates):
        lines = (
            f'kubernetes_feature_enabled{{name="{name}",stage="{stage}"}} {on}' for name, (stage, on) in gates.items()
        )
        return Metrics("\n".join(lines))

    server = metrics(
        DRAPreemption=("ALPHA", 0), DRADeviceTaints=("", 1), DRAResourcePoolStatus=("BETA", 1), Other=("", 1)
    )
    told = probe.gates_of(
        [server, metrics(DRAConsumableCapacity=("BETA", 0)), metrics(DRAConsumableCapacity=("BETA", 1))]
    )
    described = probe.describe_new_minor(Release(Version(NEXT, 0), told), catalogue)

    assert told.stable_gates == ["DRADeviceTaints"]
    assert described.untested_gates == ["DRAPreemption"]
    assert described.changed_defaults == {"DRAConsumableCapacity": False, "DRAResourcePoolStatus": True}
    assert probe.gates_of([Metrics("")]).gates is None


def test_a_build_tells_its_api_versions():
    served = {
        "resource.k8s.io/v2": ["resourceclaims"],
        "resource.k8s.io/v1": ["resourceclaims", "resourceclaims/status", "devicetaintrules"],
        "resource.k8s.io/v1beta3": ["devicetaintrules"],
        "other.example/v1": ["workloads"],
    }
    answers = {f"/apis/{name}": {"resources": [{"name": each} for each in kinds]} for name, kinds in served.items()}
    answers["/apis"] = {"groups": [{"versions": [{"groupVersion": name} for name in served]}]}

    found = probe.api_versions_of(SimpleNamespace(get=answers.get, find=answers.get), Version(NEXT, 0))

    assert found == {"resourceclaims": ["v1"], "devicetaintrules": ["v1", "v1beta3"]}


def test_the_gate_requires_what_the_build_has_on(command, catalogue, tmp_path):
    version, told = f"v1.{AFTER_NEXT}.0", {AFTER_NEXT: build_of(AFTER_NEXT)}
    whole = passing_report("default", catalogue, version, told=told)
    lacking = whole.model_copy(update={"tests": [test for test in whole.tests if test.area != "pool_status"]})

    assert command("gate", "--lanes=default", saved(whole, tmp_path / "a"))[0] == 0
    assert command("gate", "--lanes=default", saved(lacking, tmp_path / "b"))[0] == 1


def test_an_upgrade_to_a_new_minor_has_an_older_end(catalogue):
    assert planned("upgrade", f"1.{AFTER_NEXT}.2", catalogue)[0].spec.server == Version(NEXT, 0)


def words_of(minor):
    return Wording(dict.fromkeys(COMPONENTS, Version(minor, 0)), notes := []), notes


@pytest.mark.parametrize(
    ("minor", "refusal", "accepted", "noted"),
    [
        (NEWEST_MINOR, "0/2 nodes: cannot allocate all claims", True, False),
        (NEWEST_MINOR, "0/2 nodes: no devices fit", False, False),
        (NEXT, "0/2 nodes: cannot allocate all claims", True, False),
        (NEXT, "0/2 nodes: no devices fit", True, True),
        (NEXT, "", False, False),
        (NEXT, 'admission webhook "guard" denied the request', False, False),
    ],
)
def test_other_words_will_do_only_for_a_refusal_by_a_new_minor(minor, refusal, accepted, noted):
    words, notes = words_of(minor)

    assert (words.says(words.no_fit, refusal), bool(notes)) == (accepted, noted)


def test_a_reason_that_we_know_as_another_is_no_new_wording():
    words, notes = words_of(NEXT)

    assert not words.rewords(SCHEDULER, words.no_fit, "0/2 nodes: 2 Insufficient cpu")
    assert not words.rewords(SCHEDULER, "what the test's driver said", "no devices fit")
    with pytest.raises(AssertionError, match="expected a refusal"):
        words.saying(words.immutable)(ApiError("POST /", 500, "it broke"))
    assert notes == []


def test_new_wording_warns_and_hides_no_failure():
    def outcome(*failures):
        return decide(declaration(), "main", Findings(list(failures), reworded=["other words"]), {}, strict=True)

    assert (outcome().outcome, outcome().advisory, outcome("wrong").outcome) == ("warning", "new wording", "failed")


@pytest.mark.parametrize(("minor", "status"), [(NEXT, 0), (NEWEST_MINOR, 1)])
def test_the_gate_allows_new_wording_on_a_new_minor_only(command, catalogue, tmp_path, minor, status):
    report = passing_report("default", catalogue, f"v1.{minor}.0")
    report = with_outcome(report, "warning", advisory="new wording", message="other words")

    assert command("gate", "--lanes=default", saved(report, tmp_path / "a"))[0] == status


def test_new_wording_is_not_worse_than_a_pass(command, catalogue, tmp_path):
    before = passing_report("default", catalogue, f"v1.{NEXT}.0")
    after = with_outcome(before, "warning", advisory="new wording")

    assert command("compare", saved(before, tmp_path / "a"), saved(after, tmp_path / "b"))[0] == 0


@pytest.mark.parametrize(("minor", "outcome"), [(NEXT, "known-bug"), (NEWEST_MINOR, "failed")])
def test_a_known_bug_is_known_in_other_words_on_a_new_minor(catalogue, minor, outcome):
    bugs = expected_on(plan_for("default", minor, catalogue).spec, ["all-under-a-constraint-ends-the-search"])
    reworded, another = (
        Findings([text]) for text in ("the next alternative was not tried: no fit", "no pod ran: no fit")
    )

    assert decide(declaration(), "main", reworded, bugs, strict=False).outcome == outcome
    assert decide(declaration(), "main", another, bugs, strict=False).outcome == "failed"
