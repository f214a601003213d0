import json
import random
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import yaml

from dra_conformance import cli
from dra_conformance.base.errors import HarnessError
from dra_conformance.cli import fetch
from dra_conformance.cli.in_cluster import pod, result_configmaps, sonobuoy, waiting
from dra_conformance.cli.in_cluster.pod import PodConfig
from dra_conformance.cluster import node_agent, rbac
from dra_conformance.config.lanes import load_lane
from dra_conformance.kube.builders.pods import Placement
from dra_conformance.report.artifacts import Artifacts
from dra_conformance.report.formats.junit import junit
from dra_conformance.report.model import Report
from samples import BUGGY_TEST, passing_report, with_outcome


@pytest.fixture
def printed(command):
    def by_kind(*words):
        status, text = command("job", *words)
        assert status == 0, text
        return {body.get("kind"): body for body in yaml.safe_load_all(text)}

    return by_kind


def pod_of(bodies):
    return bodies["Job"]["spec"]["template"]["spec"]


def granted(rules):
    return {
        (group, resource, verb)
        for rule in rules
        for group in rule.get("apiGroups", [])
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_the_job_runs_the_image_that_images_names(command, printed):
    names = command("images", "--suite", "--registry=registry.test/a")[1].split()

    (container,) = pod_of(printed("--registry=registry.test/a"))["containers"]

    assert (container["image"], container["args"]) == (names[1], ["--lane", "default", "--registry", "registry.test/a"])
    assert names[:1] == command("images", "--registry=registry.test/a")[1].split()


def test_shards_run_at_once_share_the_workers_and_are_never_tried_again(printed):
    spec = (bodies := printed("--shards=3"))["Job"]["spec"]

    assert (spec["completions"], spec["parallelism"], spec["backoffLimitPerIndex"]) == (3, 3, 0)
    assert pod_of(bodies)["containers"][0]["args"][-2:] == ["--shards=3", "-n4"]


def test_its_rbac_rules_have_no_wildcard_and_reach_no_secret_and_no_stranger(printed):
    rbac = granted(printed()["ClusterRole"]["rules"])

    assert not {word for right in rbac for word in right} & {"*", "secrets", "escalate", "bind", "impersonate"}
    assert {verb for _, resource, verb in rbac if resource == "nodes"} == {"get", "list"}


def test_it_holds_the_rules_that_it_gives_the_test_driver():
    bodies = node_agent.manifests("r1", Placement("image", ["n"]), node_agent.NodePaths(), classic=True, inspects=False)

    assert (
        granted(rule for body in bodies for rule in body.get("rules", [])) - granted(rbac.rules("every run")) == set()
    )


def test_the_users_files_travel_with_it_and_the_lane_keeps_its_identity(printed, tmp_path):
    (tmp_path / "mine.toml").write_text('\ufeff[[clusters]]\nareas = ["claims"] # é\n', newline="\r\n")
    (tmp_path / "w.toml").write_text(f'waivers = [{{ test = "{BUGGY_TEST}", until = 2099-01-01, reason = "a: b" }}]')
    (tmp_path / "docker.json").write_text(json.dumps({"auths": {"registry.test": {"auth": "eDp5"}}}))

    bodies = printed("--lane=mine.toml", "--waivers=w.toml", "--pull-secret=docker.json", "--registry=registry.test")

    (container,) = pod_of(bodies)["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert container["args"] == [
        *("--lane", f"{mounts['files']}/mine.toml"),
        *("--registry", "registry.test"),
        *("--pull-secret", f"{mounts['pull-secret']}/{next(iter(bodies['Secret']['data']))}"),
        *("--waivers", f"{mounts['files']}/waivers"),
    ]
    (tmp_path / "there.toml").write_text(bodies["ConfigMap"]["data"]["mine.toml"])
    assert load_lane("there.toml").sha256 == load_lane("mine.toml").sha256
    assert bodies["ConfigMap"]["data"]["waivers"] == (tmp_path / "w.toml").read_text()


def test_a_namespace_that_is_named_is_neither_made_nor_deleted_and_all_in_it_has_our_name(printed, tmp_path):
    (tmp_path / "mine.toml").write_text('[[clusters]]\nareas = ["claims"]\n')
    (tmp_path / "docker.json").write_text(json.dumps({"auths": {"registry.test": {"auth": "eDp5"}}}))

    bodies = printed("--namespace=team-a", "--lane=mine.toml", "--registry=registry.test", "--pull-secret=docker.json")

    names, pod = {kind: body["metadata"]["name"] for kind, body in bodies.items()}, pod_of(bodies)
    assert "Namespace" not in bodies
    assert [name for name in names.values() if not name.startswith("dra-conformance")] == []
    assert {body["metadata"].get("namespace") for body in bodies.values()} == {"team-a", None}
    assert pod["imagePullSecrets"] == [{"name": names["Secret"]}]
    assert [volume.get("configMap") or volume["secret"] for volume in pod["volumes"][1:]] == [
        {"name": names["ConfigMap"]},
        {"secretName": names["Secret"]},
    ]
    assert names["ClusterRole"] != printed("--namespace=default")["ClusterRole"]["metadata"]["name"]


def test_by_default_it_has_a_namespace_of_its_own_and_no_autoscaler_evicts_it(printed):
    bodies = printed()

    assert bodies["Namespace"]["metadata"]["name"] == bodies["Job"]["metadata"]["namespace"] == "dra-conformance"
    assert bodies["Job"]["spec"]["template"]["metadata"]["annotations"] == {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }


@pytest.mark.parametrize(("words", "told"), [([], True), (["--sonobuoy"], True), (["--registry=registry.test"], False)])
def test_an_image_that_no_cluster_can_pull_comes_with_the_step_to_take(capsys, words, told):
    assert cli.main(["job", *words]) == 0

    assert ("images --suite --export" in capsys.readouterr().err) == told


def test_the_troubles_of_a_job_hold_nothing_of_the_namespaces_other_tenants():
    class Shared:
        def items(self, path, labelSelector="", **_):
            owners = ["pod"] if labelSelector.endswith("=job") else ["job", "pod", "tenant"]
            if path.endswith("/pods"):
                return [{"metadata": {"name": uid, "uid": uid}} for uid in owners]
            return [{"reason": "Failed", "message": uid, "involvedObject": {"uid": uid}} for uid in owners]

        def text(self, path, **_):
            return f"log of {path.split('/')[-2]}"

    told = waiting.troubles(Shared(), {"metadata": {"uid": "job", "namespace": "team-a"}})

    assert told.splitlines() == ["Failed: job", "Failed: pod", "log of pod"]


def test_the_job_meets_policies_on_labels_and_limits(printed):
    bodies = printed("--namespace-label=team=a", "--pod-annotation=mesh.test/inject=false")

    (container,) = pod_of(bodies)["containers"]
    assert bodies["Namespace"]["metadata"]["labels"] == {"team": "a"}
    assert bodies["Job"]["spec"]["template"]["metadata"]["annotations"]["mesh.test/inject"] == "false"
    assert ("team=a" in container["args"], set(container["resources"]["limits"])) == (True, {"cpu", "memory"})


def waited_for(pods, events):
    metadata = {"name": "it", "uid": "job", "namespace": "ns", "creationTimestamp": "today"}
    body = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "status": {}}
    api = SimpleNamespace(get=lambda _: body, items=lambda path, **_: pods if path.endswith("pods") else events)
    waiting.await_end(api, body | {"spec": {"completions": 1}})


@pytest.mark.timeout(20)
def test_fetch_waits_neither_for_an_injected_container_nor_for_a_pod_that_is_refused():
    states = [{"name": "proxy", "state": {"running": {}}}, {"name": "suite", "state": {"terminated": {}}}]
    waited_for([{"status": {"phase": "Running", "containerStatuses": states}}], [])

    refusal = {
        "reason": "FailedCreate",
        "message": 'admission webhook "house" denied',
        "involvedObject": {"uid": "job"},
    }
    with pytest.raises(HarnessError, match=r"refuses the Job's pod: .*house"):
        waited_for([], [refusal])


def test_an_argument_is_not_expanded_by_the_kubelet(printed):
    assert pod_of(printed("--kubelet-dir=/data/$(HOME)"))["containers"][0]["args"][-1] == "/data/$$(HOME)"


def test_the_pod_keeps_to_the_chosen_nodes():
    affinity = PodConfig("image", [], node_selector="pool in (a, b),x!=1, !spot,gpu").spec("account")["affinity"]

    (term,) = affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert [list(each.values()) for each in term["matchExpressions"]] == [
        ["pool", "In", ["a", "b"]],
        ["x", "NotIn", ["1"]],
        ["spot", "DoesNotExist"],
        ["gpu", "Exists"],
        ["kubernetes.io/os", "In", ["linux"]],
    ]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("job --lane upgrade", "lane upgrade needs kind"),
        ("job --shards 0", "not a number from 1 to 32"),
        ("job --sonobuoy --shards 2", "--shards cannot go with --sonobuoy"),
        ("job --namespace Mine", "lower-case letters"),
        ("job --namespace kube-system", "reserved for Kubernetes"),
        ("job --node-selector a=b=c", "should look like KEY=VALUE"),
        ("job --toleration a:Never", "unknown effect"),
        ("job --waivers missing.toml", "missing.toml: No such file"),
        ("job -m slwo", "unknown mark 'slwo'"),
        ("job -k no_such_words", "no test is selected"),
        ("job test_mine.py", "only the suite's own tests"),
        ("job --lane driver", "tests a driver"),
        ("inside", "this is no pod"),
    ],
)
def test_what_cannot_work_is_refused_before_any_pod_runs(command, tmp_path, monkeypatch, words, complaint):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    (tmp_path / "test_mine.py").write_text("def test_mine(ns): assert ns")

    status, text = command(*words.split())

    assert (status, complaint in text) == (2, True), text


class Store:
    """Stands for the ConfigMaps of a namespace, and for its Job of two shards."""

    def __init__(self):
        self.bodies = {"dra-conformance": {"metadata": {"uid": "now", "namespace": "ns"}, "spec": {"completions": 2}}}

    def create(self, _, body):
        self.bodies[body["metadata"]["name"]] = body

    def find(self, path):
        return self.bodies.get(path.rpartition("/")[2])

    def items(self, *_, **__):
        return []


@pytest.fixture
def fetched(command, monkeypatch, tmp_path, catalogue):
    store = Store()
    monkeypatch.setattr(fetch.access, "connect", lambda *_: (store, ""))
    monkeypatch.setattr(fetch, "await_end", lambda *_: None)

    def after(*outcomes, uid="now", shards=2):
        store.__init__()
        store.bodies["dra-conformance"]["spec"]["completions"] = shards
        for shard, outcome in enumerate(outcomes, 1):
            (artifacts := Artifacts(tmp_path / "pod", "")).prepare()
            artifacts.write(with_outcome(passing_report("default", catalogue, on_kind=False), outcome))
            result_configmaps.leave(store, "ns", uid, shard, artifacts.folder)
        return command("fetch", "--kubeconfig=x")

    return after


@pytest.mark.parametrize(
    ("outcomes", "status"),
    [(["skipped", "passed"], 0), (["passed", "error"], 3), (["failed", "error"], 1), (["passed"], 3), (["failed"], 1)],
)
def test_fetch_ends_with_the_worst_of_the_shards_and_a_missing_one_is_no_pass(fetched, outcomes, status):
    assert fetched(*outcomes)[0] == status


def test_nothing_of_an_earlier_job_or_an_earlier_fetch_is_taken_for_this_ones(fetched, tmp_path):
    fetched("passed", "passed")
    assert len(list(tmp_path.glob("_artifacts/job/shard-*/report.json"))) == 2

    status, text = fetched("passed", "passed", uid="earlier")

    assert (status, "shard 1 left no reports" in text) == (3, True)
    assert list(tmp_path.glob("_artifacts/job/**/report.json")) == []


def test_a_fetch_of_fewer_shards_leaves_none_of_the_others_and_no_verdict_of_their_gate(fetched, command, tmp_path):
    fetched("passed", "passed", "passed", shards=3)
    assert command("gate", "--lanes=default", "_artifacts/job", "--artifacts=_artifacts/job")[0] == 0

    assert fetched("error", "error")[0] == 3

    assert {file.parent.name for file in tmp_path.glob("_artifacts/job/**/report.json")} == {"shard-1", "shard-2"}


def test_a_fetch_of_one_pod_that_left_nothing_leaves_none_of_the_four_reports(fetched, tmp_path):
    assert fetched("passed", shards=1)[0] == 0

    assert fetched(shards=1)[0] == 3

    assert list((tmp_path / "_artifacts/job").iterdir()) == []


def test_reports_that_fill_several_config_maps_come_back_whole_or_not_at_all(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/big").write_bytes(content := random.randbytes(2 * result_configmaps.PART_BYTES))
    result_configmaps.leave(store := Store(), "ns", "now", 1, tmp_path / "in")

    result_configmaps.collect(store, "ns", "now", 1, tmp_path / "out")
    assert (tmp_path / "out/deep/big").read_bytes() == content

    store.bodies["reports-now-1-2"]["binaryData"]["reports.zip"] = "AAAA"
    with pytest.raises(HarnessError, match="are damaged"):
        result_configmaps.collect(store, "ns", "now", 1, tmp_path / "out")
    del store.bodies["reports-now-1-1"]
    with pytest.raises(HarnessError, match="only a part"):
        result_configmaps.collect(store, "ns", "now", 1, tmp_path / "out")


def test_sonobuoy_gets_a_failing_result_when_the_arguments_are_refused(command, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("token")
    monkeypatch.setattr(pod, "FOLDER", tmp_path)
    variables = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "1"}
    for name, value in (variables | {sonobuoy.RESULTS_VARIABLE: str(tmp_path)}).items():
        monkeypatch.setenv(name, value)

    assert command("inside", "--lane=defualt")[0] == 2

    with tarfile.open((tmp_path / "done").read_text()) as results:
        (name,) = sonobuoy.definition(PodConfig("image", []))["sonobuoy-config"]["result-files"]
        assert "did you mean 'default'" in ElementTree.parse(results.extractfile(f"./{name}")).find(".//error").text


def test_a_run_that_judged_nothing_is_not_green_in_junit():
    assert ElementTree.fromstring(junit(Report(verdict="inconclusive", lane="default"))).find(".//error") is not None


def test_sonobuoy_hears_of_progress(catalogue, monkeypatch):
    heard, tests = [], with_outcome(passing_report("default", catalogue), "failed").tests[:2]

    class Worker(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

    with HTTPServer(("127.0.0.1", 0), Worker) as server:
        monkeypatch.setenv("SONOBUOY_PROGRESS_PORT", str(server.server_port))
        threading.Thread(target=server.handle_request, daemon=True).start()
        sonobuoy.tell_progress(tests, 7)

    ((path, update),) = heard
    assert (path, update["completed"], update["total"], update["failures"]) == ("/progress", 2, 7, [tests[0].id])
