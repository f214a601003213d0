import itertools
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import yaml

from dra_conformance.base.errors import HarnessError, UsageError
from dra_conformance.cluster import node_agent, probe
from dra_conformance.cluster.existing import access, leases, node_choice
from dra_conformance.cluster.existing.leases import ShardLock
from dra_conformance.kube.builders.objects import RUN_LABEL
from dra_conformance.kube.builders.pods import Placement
from samples import planned


@pytest.fixture
def server():
    """It answers every request with the credentials that it was sent."""

    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(self.headers.get("Authorization", "").encode())

    with HTTPServer(("127.0.0.1", 0), Echo) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def kubeconfig(tmp_path, server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "token").write_text("from-file")
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    (folder / "login").write_text(f"#!/bin/sh\necho '{json.dumps(credential | {'status': {'token': 'from-plugin'}})}'")
    (folder / "login").chmod(0o755)
    plugin = {"apiVersion": credential["apiVersion"], "interactiveMode": "Never"}
    users = {
        "inline": {"token": "inline"},
        "file": {"tokenFile": "token"},
        "plugin": {"exec": plugin | {"command": "./login"}},
        "broken": {"exec": plugin | {"command": sys.executable, "args": ["-c", "exit('please log in')"]}},
    }
    config = {
        "current-context": "inline",
        "clusters": [{"name": "only", "cluster": {"server": server}}],
        "users": [{"name": name, "user": user} for name, user in users.items()],
        "contexts": [{"name": name, "context": {"cluster": "only", "user": name}} for name in users],
    }
    (folder / "config").write_text("\ufeff" + yaml.safe_dump(config), newline="\r\n")
    return folder / "config"


@pytest.mark.parametrize(("context", "token"), [(None, "inline"), ("file", "from-file"), ("plugin", "from-plugin")])
def test_each_context_brings_its_own_credentials(kubeconfig, context, token):
    before = kubeconfig.read_bytes()

    api, name = access.connect(kubeconfig, context)

    assert (api.text("/"), name) == (f"Bearer {token}", context or "inline")
    assert kubeconfig.read_bytes() == before


@pytest.mark.parametrize(("context", "complaint"), [("plugn", "did you mean 'plugin'"), ("broken", "please log in")])
def test_a_context_that_cannot_be_used_says_why(kubeconfig, context, complaint):
    with pytest.raises(UsageError, match=complaint):
        access.connect(kubeconfig, context)


def test_a_broken_kubeconfig_is_never_quoted(tmp_path):
    (tmp_path / "config").write_text("users:\n- token: secret: [\n")

    with pytest.raises(UsageError, match="not valid YAML, at line 2") as caught:
        access.connect(tmp_path / "config", None)

    assert "secret" not in str(caught.value)


class Lists:
    """Gives one list after another, and then the last for ever."""

    def __init__(self, *lists):
        self._lists = list(lists)

    def items(self, path, **query):
        return self._lists.pop(0) if len(self._lists) > 1 else self._lists[0]


def node(name, taints=(), ready="True", system="linux"):
    info = {"operatingSystem": system, "kubeletVersion": "v1.34.3", "architecture": "amd64"}
    status = {"nodeInfo": info, "conditions": [{"type": "Ready", "status": ready}]}
    return {"metadata": {"name": name}, "spec": {"taints": list(taints)}, "status": status}


@pytest.mark.parametrize(("tolerated", "usable"), [("gpu=other", []), ("gpu", ["a"]), ("gpu=yes:NoSchedule", ["a"])])
def test_only_ready_linux_nodes_whose_taints_are_tolerated_are_used(tolerated, usable):
    tainted = node("a", [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}])
    api = Lists([tainted, node("down", ready="False"), node("windows", system="windows"), node("plain")])

    found, _ = node_choice.survey(api, None, [node_choice.toleration(tolerated)])

    assert [each["metadata"]["name"] for each in found] == [*usable, "plain"]


def test_with_no_usable_node_the_reasons_are_given():
    with pytest.raises(HarnessError, match="tainted gpu:NoSchedule"):
        node_choice.survey(Lists([node("a", [{"key": "gpu", "effect": "NoSchedule"}])]), None, [])


class Leases:
    """The namespaces of some runs, and their Leases."""

    def __init__(self, *runs):
        self.runs, self.stored = set(runs), {}

    def items(self, path, **query):
        return [{"metadata": {"labels": {RUN_LABEL: run}}} for run in self.runs.copy()]

    def find(self, path):
        return self.stored.get(path)

    def patch(self, path, body, how="merge"):
        old = self.stored.get(path, {"metadata": {}})
        self.stored[path] = old | body | {"metadata": old["metadata"] | body["metadata"]}


def test_only_a_run_whose_lease_is_not_renewed_is_dead(monkeypatch):
    api = Leases("dead", "killed-early", "live", "starting", "ending")
    for run in ("dead", "live", "ending"):
        leases.renew(api, run)

    def meanwhile(seconds):
        api.runs = (api.runs - {"ending"}) | {"new"}
        for run in ("live", "starting"):
            leases.renew(api, run)

    monkeypatch.setattr(leases, "time", SimpleNamespace(sleep=meanwhile, monotonic=itertools.count().__next__))

    assert leases.dead_runs(api, silence=3) == ["dead", "killed-early"]


def test_a_shard_that_runs_tests_one_at_a_time_has_no_other_at_work():
    api, at_work, company = Leases(*"123"), set(), []

    def shard(run):
        leases.renew(api, run)
        lock = ShardLock(api, run)
        for mode in ("shared", "exclusive"):
            lock.take(mode)
            at_work.add(run)
            time.sleep(0.1 * int(run))
            company.extend([at_work - {run}] if mode == "exclusive" else [])
            at_work.remove(run)
        api.runs.remove(run)

    with ThreadPoolExecutor() as pool:
        list(pool.map(shard, "123"))

    assert company == [set()] * 3


def test_a_dead_shard_holds_nobody_up_for_long():
    api = Leases("dead", "live")
    for run in api.runs:
        leases.renew(api, run)
    ShardLock(api, "dead").take("exclusive")
    began = time.monotonic()

    ShardLock(api, "live", silence=1.5).take("shared")

    assert 1.5 < time.monotonic() - began < 20


def test_all_that_is_deployed_has_the_runs_label_and_paths_stay_text():
    path = '/data/kubelet", privileged: [$x'

    bodies = node_agent.manifests(
        "r1", Placement("image", ["n"]), node_agent.NodePaths(path), classic=True, inspects=False
    )

    assert {body["metadata"]["labels"][RUN_LABEL] for body in bodies} == {"r1"}
    pod = bodies[-1]["spec"]["template"]["spec"]
    assert (pod["volumes"][0]["hostPath"]["path"], pod["hostPID"]) == (f"{path}/plugins", False)


def test_the_driver_pod_may_use_openshifts_privileged_constraint():
    bodies = node_agent.manifests(
        "r1", Placement("image", ["n"]), node_agent.NodePaths(), classic=False, inspects=False
    )

    rules = [
        rule for body in bodies for rule in body.get("rules", []) if rule["apiGroups"] == ["security.openshift.io"]
    ]

    assert [(rule["resourceNames"], rule["verbs"]) for rule in rules] == [(["privileged"], ["use"])]


@pytest.mark.parametrize("auths", [{}, {"registry.test": {}}, {"registry.test": {}, "other.test": {"auth": "eDp5"}}])
def test_a_pull_secret_that_leaves_its_credentials_to_a_helper_is_refused(command, kubeconfig, tmp_path, auths):
    (tmp_path / "docker.json").write_text(json.dumps({"auths": auths, "credsStore": "desktop"}))

    status, printed = command(
        "run", "--kubeconfig", kubeconfig, "--registry=registry.test/a", "--pull-secret=docker.json"
    )

    assert (status, "leaves its credentials to a helper" in printed) == (2, True)


def test_a_gate_that_is_declared_on_is_expected_and_its_tests_are_required(catalogue):
    readings = [probe.Reading("kube-apiserver", None, None, {"DRADeviceTaints": True})]
    plain, declared = (
        planned("default", "1.34.3", catalogue, on_kind=False, gates_on=on)[0] for on in ([], ["DRADeviceTaints"])
    )

    assert probe.gates_otherwise(plain.spec, readings) == {"DRADeviceTaints": True}
    assert probe.mismatches(declared.spec, readings, [], {}, {}) == []
    assert {test.area for test in declared.required} - {test.area for test in plain.required} == {"taints"}
