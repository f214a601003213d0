"""What a run does to meet a cluster's policies, and to keep clear of its tenants."""

import inspect
import json
import re
from types import SimpleNamespace

import pytest

from dra_conformance.base.errors import ClusterObstacle
from dra_conformance.base.files import data_root
from dra_conformance.checks.history import History, Revision
from dra_conformance.cluster import rbac
from dra_conformance.cluster.existing import node_choice
from dra_conformance.cluster.limit_ranges import PodFitter, with_limits
from dra_conformance.driver import tenants
from dra_conformance.kube.api import ApiError
from dra_conformance.kube.builders import pods
from dra_conformance.kube.builders.objects import owned
from dra_conformance.testing import injected, obstacles
from dra_conformance.testing.context import Context
from dra_conformance.testing.preflight import Preflight
from samples import passing_report, planned, saved


def pod(*containers):
    return owned(pods.pod("p", [], containers or [pods.Container("main")], "image", nested=False), "r1", "ns")


@pytest.mark.parametrize(
    ("entry", "cpu"),
    [
        ({"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}}, ("25m", "200m")),
        ({"type": "Container", "min": {"cpu": "50m"}}, ("50m", "200m")),
        ({"type": "Container", "min": {"cpu": "0.5"}}, ("500m", "500m")),
        ({"type": "Container", "max": {"cpu": "20m"}}, ("20m", "20m")),
        ({"type": "Container", "maxLimitRequestRatio": {"cpu": "3"}}, ("67m", "200m")),
        ({"type": "Pod", "min": {"cpu": "40m"}, "max": {"cpu": "301m"}}, ("40m", "150m")),
    ],
)
def test_each_container_is_put_within_a_limit_range(entry, cpu):
    spec = with_limits(pod(pods.Container("init", role="init"), pods.Container("main"))["spec"], [entry])

    for container in (*spec["initContainers"], *spec["containers"]):
        requests, limits = container["resources"]["requests"], container["resources"]["limits"]
        assert (requests["cpu"], limits["cpu"]) == cpu
        assert 0 < int(requests["memory"]) <= int(limits["memory"])


def test_what_a_test_has_limited_itself_stays():
    spec = with_limits(pod(pods.Container("main", limits={"cpu": 1, "a.test/widget": 2}))["spec"], [])

    assert spec["containers"][0]["resources"]["limits"].items() >= {"cpu": 1, "a.test/widget": 2}.items()


class Admission:
    """It refuses a pod with no limits, or any pod."""

    def __init__(self, refusal, ranges=(), always=False):
        self.refusal, self.ranges, self.always, self.requests = refusal, list(ranges), always, 0

    def items(self, path):
        return [{"spec": {"limits": self.ranges}}]

    def create(self, path, body):
        self.requests += 1
        if self.always or not body["spec"]["containers"][0]["resources"]["limits"]:
            raise self.refusal
        return body


@pytest.mark.parametrize(
    "api",
    [
        Admission(ClusterObstacle("a policy wants limits")),
        Admission(ApiError("POST", 403, ""), [{"type": "Container", "min": {"cpu": "50m"}}]),
    ],
)
def test_after_one_refusal_every_pod_has_limits(api):
    fitter = PodFitter()

    stored = [fitter.create(api, pod()) for _ in range(3)]

    assert (api.requests, "memory" in stored[0]["spec"]["containers"][0]["resources"]["limits"]) == (4, True)


def test_limits_hide_no_refusal_by_kubernetes_and_a_policy_that_stays_is_told():
    with pytest.raises(ApiError):
        PodFitter().create(Admission(ApiError("POST", 422, "")), pod())
    with pytest.raises(ClusterObstacle, match="no bare pods"):
        PodFitter().create(Admission(ClusterObstacle("no bare pods"), always=True), pod())


def test_an_injected_container_is_stopped_only_once_ours_have_ended():
    def body(ours):
        statuses = [{"name": "proxy", "state": {"running": {}}}, {"name": "main", "state": {ours: {}}}]
        return {
            "spec": {"containers": [{"name": "proxy"}, {"name": "main"}]},
            "status": {"containerStatuses": statuses},
        }

    assert "proxy" not in json.dumps(injected.without(body("running"), {"proxy"}))
    assert [[*injected.outliving(body(s)["status"], {"proxy"})] for s in ("running", "terminated")] == [[], ["proxy"]]


def node(name, cpu="4", version="v1.34.3"):
    info = {"operatingSystem": "linux", "kubeletVersion": version, "architecture": "amd64"}
    status = {"nodeInfo": info, "conditions": [{"type": "Ready", "status": "True"}]}
    return {
        "metadata": {"name": name},
        "spec": {},
        "status": status | {"allocatable": {"cpu": cpu, "memory": "8Gi", "pods": "110"}},
    }


def test_nodes_with_room_come_first_and_each_that_is_left_out_has_its_reason():
    tenant = {"spec": {"containers": [{"resources": {"requests": {"cpu": "1900m"}}}]}}
    nodes = [node("full", "2"), node("tight", "2500m"), node("old", version="v1.33.4"), node("free"), node("spare")]
    api = SimpleNamespace(items=lambda path, **_: nodes if path.endswith("nodes") else [tenant])

    usable, left_out = node_choice.survey(api, None, [])

    assert [node_choice.choose(api, usable, n, left_out) for n in (2, 4)] == [
        ["free", "spare"],
        ["free", "spare", "tight"],
    ]
    assert {name: why[:16] for name, why in left_out.items()} == {"old": "v1.33.4 on amd64", "full": "Insufficient cpu"}
    with pytest.raises(ClusterObstacle, match=r"full \(Insufficient cpu"):
        node_choice.choose(api, usable[:1], 1, {})


def test_a_node_is_exhausted_only_by_what_tenants_hold_for_themselves():
    def held(node, namespace="team", **result):
        results = [{"driver": "d", "pool": node, "device": "gpu", **result}]
        return {"metadata": {"namespace": namespace}, "status": {"allocation": {"devices": {"results": results}}}}

    names = ["taken", "shared", "watched", "ours"]
    slices = [
        {"spec": {"driver": "d", "nodeName": n, "pool": {"name": n}, "devices": [{"name": "gpu"}]}} for n in names
    ]
    claims = [held("taken"), held("shared", shareID="1"), held("watched", adminAccess=True), held("ours", "dra-r1-a")]
    api = SimpleNamespace(
        find=lambda _: {"preferredVersion": {"groupVersion": "resource.k8s.io/v1"}},
        items=lambda path, **_: slices if path.endswith("slices") else claims,
    )

    stocks = tenants.stocks(api, "d", names, "r1")

    assert [name for name in names if stocks[name].is_exhausted] == ["taken"]
    assert sorted(names, key=lambda name: stocks[name].rank)[:2] == ["watched", "ours"]


def stage_with(*statuses, restarted=()):
    """Of an existing cluster, on which one pod went through these."""
    stage = Context.__new__(Context)
    stage.specs, stage.namespace, stage.injected = [planned("default", "1.34.3", [])[0].spec], "ns", {"p": {"proxy"}}
    stage.history = History(pods=[Revision("pod p", "1", [], {}, each) for each in statuses], restarted=list(restarted))
    stage.info = SimpleNamespace(has_tenants=True, addon=None, placement=SimpleNamespace(nodes=[]))
    stage.api, stage.reworded = SimpleNamespace(items=lambda *_, **__: []), []
    stage.filled = set()
    return stage


def unschedulable(message):
    return {"conditions": [{"type": "PodScheduled", "message": f"0/2 nodes are available: 2 {message}. More."}]}


def waiting(container, reason):
    return {"containerStatuses": [{"name": container, "state": {"waiting": {"reason": reason}}}]}


@pytest.mark.parametrize(
    ("status", "is_obstacle"),
    [
        (unschedulable("Insufficient cpu"), True),
        (unschedulable("Too many pods"), True),
        (unschedulable("Insufficient cpu.example.com/core"), False),
        (unschedulable("cannot allocate all claims"), False),
        ({"reason": "OutOfcpu"}, True),
        ({"conditions": [{"type": "DisruptionTarget", "reason": "PreemptionByScheduler"}]}, True),
        ({"conditions": [{"type": "DisruptionTarget", "reason": "DeletionByDeviceTaintManager"}]}, False),
        (waiting("main", "ImagePullBackOff"), True),
        (waiting("proxy", "CreateContainerError"), True),
        (waiting("main", "CreateContainerError"), False),
    ],
)
def test_what_is_an_obstacle_and_for_how_long(status, is_obstacle):
    assert bool(obstacles.standing(stage_with(status))) == is_obstacle
    assert (obstacles.standing(stage_with(status, {})), bool(obstacles.passing(stage_with(status, {})))) == (
        [],
        is_obstacle,
    )


def test_a_restart_on_an_existing_cluster_is_its_own_doing_unless_it_was_a_panic():
    stage = stage_with(restarted=["kube-scheduler-a"])
    assert obstacles.passing(stage) == ["kube-scheduler-a restarted, and nothing shows that it crashed"]

    stage.history.panics["kube-scheduler-a"] = "It ended with status 2"

    assert obstacles.passing(stage) == []


@pytest.mark.parametrize("version", ["1.29.4", "1.30.3", "1.31.4", "1.33.4", "1.34.3", "1.36.2", "1.37.0"])
def test_the_preflight_tries_out_each_kind_that_the_lane_makes(catalogue, version):
    (default,), sent = planned("default", version, catalogue, on_kind=False), []

    def create(path, body, **query):
        sent.append((body["kind"], query.get("dryRun")))
        return body

    api, spec = SimpleNamespace(create=create, items=lambda _: []), default.spec
    placement = pods.Placement("image", ["node"])
    facts = {"run": "r1", "spec": spec, "resource_api_version": spec.resource_api_version(), "placement": placement}

    Preflight(default.required).dry_run(SimpleNamespace(api=lambda: api, agent_pods={}, has_tenants=True, **facts))

    assert [kind for kind, dry_run in sent if not dry_run] == ["Namespace", "ServiceAccount"]
    rare = {kind for test in default.required for kind in test.creates}
    assert {kind for kind, _ in sent} >= {"Pod", "ResourceClaim", "ResourceClaimTemplate", *rare}


def test_a_gate_that_is_declared_off_takes_away_its_tests_and_no_other(catalogue):
    plain, declared = (
        planned("default", "1.34.3", catalogue, on_kind=False, gates_off=off)[0] for off in ([], ["DRAAdminAccess"])
    )

    gone = [test for test in plain.required if test not in declared.required]
    assert gone == [test for test in plain.required if test.gates.get("DRAAdminAccess")] != []
    assert {why for test, why in declared.not_applicable if test in gone} == {
        "needs DRAAdminAccess, which --gate-off declares off"
    }


def test_the_gate_accepts_what_was_declared_off_and_says_so(command, catalogue, tmp_path):
    report = passing_report("default", catalogue, on_kind=False)
    for test in report.tests:
        test.outcome = "not-applicable" if test.area == "admin_access" else test.outcome
    assert command("gate", "--lanes=default", saved(report, tmp_path / "r"))[0] == 1

    report.candidate.gates_off = ["DRAAdminAccess"]
    status, printed = command("gate", "--lanes=default", saved(report, tmp_path / "r"))

    assert (status, "without DRAAdminAccess" in printed.splitlines()[-1]) == (0, True)


def test_the_gate_requires_the_tests_of_what_was_declared_on(command, catalogue, tmp_path):
    report = passing_report("default", catalogue, on_kind=False)
    report.arguments += ["--gate-on", "DRADeviceTaints"]
    of_taints = {test.id for test in catalogue if test.gates.get("DRADeviceTaints")}
    for test in (test for test in report.tests if test.id in of_taints):
        test.outcome, report.verdict = "error", "inconclusive"

    assert command("gate", "--lanes=default", saved(report, tmp_path / "r"))[0] == 3


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--gate-off=DRAAdminAcess", "did you mean 'DRAAdminAccess'"),
        ("--gate-off=DRAAdminAccess --gate-on=DRAAdminAccess", "both --gate-on and --gate-off"),
        ("--pod-label=team", "should be a key with a value"),
        ("--pod-label=team=a,cost=b", "once for each label"),
        ("--namespace-label=team=a --namespace-label=team=b", "gives team two values"),
        ("--namespace-label=dra-conformance/run=other", "set by the suite itself"),
        ("--namespace-label=resource.kubernetes.io/admin-access=true", "set by the suite itself"),
    ],
)
def test_a_bad_description_of_the_cluster_is_refused(command, words, complaint):
    status, printed = command("run", "--kubeconfig=absent", *words.split())

    assert (status, complaint in printed) == (2, True)


def test_doctor_asks_for_every_verb_of_every_rule():
    asked = []

    def review(path, body):
        asked.append(body["spec"])
        return {"status": {"allowed": body["spec"].get("resourceAttributes", {}).get("subresource") != "log"}}

    assert rbac.denied(SimpleNamespace(create=review), rbac.rules("every run")) == ["get pods/log"]
    assert len(asked) > 100
    assert {"nonResourceAttributes": {"verb": "get", "path": "/metrics"}} in asked


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        ("set_quota|set_quota_after_the_claims|charged|count_what_exists", "ResourceQuota"),
        ("run_daemon_set", "DaemonSet"),
        (
            "admit_slices_only_if|refusing|refuse_pool_status_updates|admit_status_only_in_dry_runs",
            "ValidatingAdmissionPolicy",
        ),
        ("let_start", "ConfigMap"),
    ],
)
def test_a_test_that_makes_a_rare_kind_says_so(catalogue, call, kind):
    def makes_it(test):
        file, _, line = test.source.rpartition(":")
        lines = (data_root() / file).read_text().splitlines(keepends=True)[int(line) - 1 :]
        calls = re.findall(rf"\b({call})\(", "".join(inspect.getblock(lines)))
        return [each for each in calls if each != "charged" or "allocatable" not in file]

    assert {test.id for test in catalogue if makes_it(test)} == {test.id for test in catalogue if kind in test.creates}
