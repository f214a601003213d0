"""The suite on a cluster that kind did not make: through a kubeconfig, as one Job, and in shards."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from dra_conformance.base.waits import Deadline
from dra_conformance.cluster import rbac
from dra_conformance.report.stored import load_report
from on_clusters.background import PROGRAM
from on_clusters.plain_kubeadm import AUDIT_LOG, KUBELET_DIR, plain_cluster

ITS_FOLDER = f"--kubelet-dir={KUBELET_DIR}"


def suite(*words):
    ended = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True, timeout=1800)
    print(ended.stderr, "" if words[0] == "job" else ended.stdout)
    return ended


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    archive = tmp_path_factory.mktemp("images") / "dra.tar"
    suite("images", "--suite", "--export", archive).check_returncode()
    with plain_cluster(Path(folder) if (folder := os.environ.get("KUBE_BIN_DIR")) else None) as cluster:
        for node in cluster.nodes.names[1:]:
            cluster.import_image(node, archive)
        yield cluster


@pytest.fixture(scope="module")
def through_kubeconfig(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubeconfig")
    suite("run", "--kubeconfig", cluster.kubeconfig, ITS_FOLDER, "--artifacts", folder)
    return folder


@pytest.fixture
def run_job(cluster):
    """Creates what `job` prints, and gives what `fetch` did. Afterwards the cluster must be as it was."""
    before, manifests = everything(cluster), []

    def run(*words):
        manifests.append(suite("job", *words).stdout)
        kubectl(cluster, "create", "-f-", stdin=manifests[0])
        return suite("fetch", "--kubeconfig", cluster.kubeconfig, "--artifacts=fetched")

    yield run
    kubectl(cluster, "delete", "-f-", stdin=manifests[0])
    assert everything(cluster) == before


def kubectl(cluster, *words, stdin=""):
    script = 'kubectl --kubeconfig=/etc/kubernetes/admin.conf "$@"'
    return cluster.nodes.sh(cluster.nodes.control_plane, script, *words, stdin=stdin, timeout=Deadline.MANY_PODS)


def everything(cluster):
    kinds = "namespaces,clusterroles,clusterrolebindings,deviceclasses,resourceslices,validatingadmissionpolicies"
    return kubectl(cluster, "get", kinds, "--output=name")


def joined(folder):
    assert suite("gate", "--lanes=default", folder, "--artifacts=joined").returncode == 0
    return "joined"


def test_one_job_gives_the_outcomes_of_a_kubeconfig(through_kubeconfig, run_job, outcomes):
    assert run_job(ITS_FOLDER).returncode == 0

    assert load_report(through_kubeconfig).verdict == "pass"
    assert outcomes("fetched") == outcomes(through_kubeconfig)


def test_three_shards_give_them_too(through_kubeconfig, run_job, outcomes):
    assert run_job(ITS_FOLDER, "--shards=3").returncode == 0

    assert outcomes(joined("fetched")) == outcomes(through_kubeconfig)
    assert suite("gate", "--lanes=default", "fetched/shard-1", "fetched/shard-3").returncode == 1


def test_a_small_job_runs_in_shards_that_take_turns(run_job, outcomes):
    """This is the one that CI has time for. Two of its tests share the cluster, and three are serial."""
    chosen = "test_device_of_a_named_claim or test_containers_of_a_pod_share or test_pod_is_woken_when_its_"

    assert run_job(ITS_FOLDER, "--shards=2", "-k", chosen).returncode == 0

    ran = [each for shard in (1, 2) for each in outcomes(f"fetched/shard-{shard}").values() if each == "passed"]
    assert len(ran) == 5


def test_a_job_has_each_right_that_it_needs_and_uses_them(cluster, run_job, outcomes):
    assert run_job(ITS_FOLDER, "--shards=2").returncode == 0

    assert "passed" in outcomes(joined("fetched")).values()
    requests = map(json.loads, cluster.nodes.read(cluster.nodes.control_plane, AUDIT_LOG).splitlines())
    used = {
        "/".join(filter(None, map(each["objectRef"].get, ("resource", "subresource"))))
        for each in requests
        if "objectRef" in each
    }
    always = [
        rule for rule in rbac.rules("every run") if rule.get("apiGroups") in ([""], ["apps"], ["authorization.k8s.io"])
    ]
    unused = {resource for rule in always for resource in rule["resources"]} - used
    assert unused == {"pods/ephemeralcontainers"}  # It is for injected sidecars, which test_policies.py has.


def test_a_job_whose_image_is_not_there_says_so(run_job):
    ended = run_job("--registry=localhost/absent")

    assert (ended.returncode, "images --suite" in ended.stderr) == (3, True)


def test_a_job_with_the_wrong_kubelet_folder_says_so(run_job):
    ended = run_job()

    assert (ended.returncode, "--kubelet-dir" in ended.stdout) == (3, True)
