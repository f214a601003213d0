import pytest

from dra_conformance.base.errors import LaneDoesNotApply
from dra_conformance.cluster import probe
from dra_conformance.config.cluster_spec import steps_of
from dra_conformance.config.declaration import VersionNeed
from dra_conformance.config.option_types import Shard
from dra_conformance.config.options import Options
from dra_conformance.config.plan import BuildUnderTest, left_out
from dra_conformance.config.version import COMPONENTS, Minors, Version
from samples import declaration, planned


def spec_of(lane, version, position=0):
    return planned(lane, version, [])[position].spec


def test_an_older_version_gets_the_gates_and_apis_that_it_needs():
    spec = spec_of("default", "1.32.3")

    assert spec.gate_flags("kubelet")["DynamicResourceAllocation"] is True
    assert spec.api_groups() == {"resource.k8s.io/v1beta1": True, "resource.k8s.io/v1alpha3": True}


def test_a_gate_that_upstream_turns_on_is_expected_but_not_set():
    spec = spec_of("default", "1.34.3")

    assert spec.gate_flags("kubelet") == {}
    assert spec.expected_gates("kubelet")["DynamicResourceAllocation"] is True


def test_a_rule_follows_the_version_of_its_own_component():
    of_kubelet = declaration(id="kubelet", versions=[VersionNeed(Minors(since=34), ("kubelet",))])
    of_server = declaration(id="server", versions=[VersionNeed(Minors(since=34), ("kube-apiserver",))])

    one_behind = planned("skew", "1.34.3", [of_kubelet, of_server])[0]

    assert one_behind.required == [of_server]
    assert one_behind.not_applicable == [(of_kubelet, "the rule is for 1.34 and later, and the kubelet is v1.33.4")]


def test_a_skew_that_the_apis_do_not_allow_says_why():
    ((_, reason),) = planned("skew", "1.34.3", [declaration()])[2].not_applicable

    assert "v1alpha3, which v1.34.3 does not serve" in reason


@pytest.mark.parametrize(
    ("lane", "version", "reason"),
    [
        ("workload", "1.34.3", "1.36 and later"),
        ("classic", "1.32.3", "1.31 and earlier"),
        ("upgrade", "1.31.4", "share no"),
    ],
)
def test_a_lane_is_refused_outside_its_range(lane, version, reason):
    with pytest.raises(LaneDoesNotApply, match=reason):
        planned(lane, version, [])


def test_a_locked_gate_is_not_turned_off(catalogue):
    plans = {each.spec.name: each for each in planned("gates-off", "1.35.0", catalogue)}
    dra_off = plans.pop("dra-off")

    assert all(each.required for each in plans.values())
    assert {why for _, why in dra_off.not_applicable} == {"DynamicResourceAllocation cannot be turned off from 1.35"}


def test_the_podgroup_trip_needs_a_shared_api(catalogue):
    ((_, reason),) = planned("workload", "1.37.0", catalogue)[2].not_applicable

    assert "1.36 and 1.37 share no version of the PodGroup API" in reason
    assert len(planned("workload", "1.38.0", catalogue)[2].required) == 1


def test_a_trip_never_has_a_kubelet_newer_than_the_server():
    steps = steps_of(spec_of("upgrade", "1.34.3"))

    assert [(s.spec.server.minor, s.spec.versions["kubelet"].minor) for s in steps] == [
        *[(34, 33), (34, 34)],
        *[(34, 33), (33, 33)],
        *[(34, 33), (34, 34)],
    ]
    assert (steps[0].components[0], steps[3].components[-1]) == ("kube-apiserver", "kube-apiserver")


def test_an_existing_cluster_is_not_asked_for_what_needs_kind():
    (each,) = planned("default", "1.34.3", [declaration(labels=["disruptive"])], on_kind=False)

    assert [why for _, why in each.not_applicable] == ["needs kind, because it restarts a component"]


def skipped(plans, options, on_kind):
    selected = {each.spec.name: [test.id for test in each.required] for each in plans}
    return left_out(plans, selected, options, BuildUnderTest({}, on_kind=on_kind))


def test_a_hazardous_test_needs_the_flag_on_an_existing_cluster_only():
    plans = planned("disruptive", "1.34.3", [declaration(area="pools", labels=["hazardous"])])

    assert skipped(plans, Options(), on_kind=True) == {}
    assert skipped(plans, Options(allow_hazardous=True), on_kind=False) == {}
    assert "--allow-hazardous" in str(skipped(plans, Options(), on_kind=False))


def test_shards_share_out_every_test_once(catalogue):
    plans = planned("skew", "1.34.3", catalogue)
    everything = [(each.spec.name, test.id) for each in plans for test in each.required]

    shares = [skipped(plans, Options(shard=Shard(n, 3)), on_kind=True) for n in (1, 2, 3)]

    assert {sum(key not in each for each in shares) for key in everything} == {1}


@pytest.mark.parametrize(
    ("reading", "served", "found"),
    [
        ({}, True, []),
        ({"gates": {}}, True, []),
        ({}, False, ["resource.k8s.io/v1 should be served"]),
        ({"gates": {"KubeletPodResourcesGet": False}}, True, ["KubeletPodResourcesGet should be on in the kubelet"]),
        ({"version": "v1.34.0"}, True, ["the kubelet is v1.34.0, not v1.34.3"]),
        ({"sha256": "other"}, True, ["the kubelet runs a program with SHA-256 other, not ours"]),
    ],
    ids=["as-said", "unreadable-gates", "no-api", "gate-off", "other-version", "other-program"],
)
def test_the_live_cluster_is_held_against_the_lane(reading, served, found):
    spec, group = spec_of("default", "1.34.3"), "resource.k8s.io/v1"
    usual = {"node": None, "version": "v1.34.3", "gates": spec.expected_gates("kubelet"), "sha256": "ours"}
    readings = [probe.Reading("kubelet", **usual | reading)]

    assert probe.mismatches(spec, readings, [group] * served, {group: True}, {"kubelet": "ours"}) == found


def test_a_version_newer_than_we_know_gets_the_newest_rules(catalogue):
    newest, newer = (planned("default", version, catalogue)[0] for version in ("1.37.0", "1.39.0"))

    assert [test for test in newest.required if test not in newer.required and "old_api" not in test.labels] == []
    assert newer.spec.versions == dict.fromkeys(COMPONENTS, Version(39, 0))
