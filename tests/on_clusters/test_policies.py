"""The suite on a cluster with policies and other tenants. The cases named `whole` run all of the default lane."""

import subprocess
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import yaml
from kubernetes.utils import parse_quantity

from dra_conformance.base.waits import until
from dra_conformance.cluster import rbac
from dra_conformance.cluster.images.driver_image import image_name
from dra_conformance.driver.config import example
from dra_conformance.driver.extension import FIRST_CHECK
from dra_conformance.kube.builders.objects import RUN_LABEL, new
from dra_conformance.report.stored import load_report
from on_clusters.background import PROGRAM
from on_clusters.shared_cluster import GATE_OFF, TENANT, shared_cluster

ONE_TEST = "e2e/test_claims.py::test_device_of_a_named_claim_reaches_the_container"
ON_TWO_NODES = "e2e/test_admin_access.py::test_daemon_set_gets_every_device_even_if_taken"
FINISHES = "e2e/test_reservation.py::test_last_pod_to_finish_frees_its_claims"
SOME = (
    ONE_TEST,
    ON_TWO_NODES,
    FINISHES,
    "e2e/test_reservation.py::test_claim_that_a_pod_merely_owns_outlasts_its_end",
    "e2e/test_podresources.py::test_each_container_is_listed_with_its_own_claims",
    "e2e/test_api.py::test_quota_limits_the_devices_of_a_class",
    "e2e/test_api.py::test_policy_can_confine_a_plugin_to_its_own_node",
)
POLITE = "import signal, sys, time; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); time.sleep(3600)"
HAS_LIMITS = (
    "object.spec.containers.all(c, has(c.resources.limits) && ['cpu', 'memory'].all(r, r in c.resources.limits))"
)
HAS_A_TEAM = "has(object.metadata.labels) && 'team' in object.metadata.labels"
RANGE = {"type": "Container", "min": {"cpu": "50m"}, "max": {"cpu": "800m", "memory": "1Gi"}}

OWN_TESTS = """
from dra_conformance.testing import Container

def test_typo(ns):
    assert ns.create_parked_pod("p", []).get()["status"]["phse"]

def test_misuse(driver):
    driver.device(4)

def test_field_that_is_left_out(ns):
    assert ns.create_parked_pod("p", []).get()["status"]["resourceClaimStatuses"]

def test_refusal_by_its_own_quota(ns, objects):
    ns.set_quota({"count/resourceclaims.resource.k8s.io": 0})
    for _ in range(100):
        objects.create(objects.claim())

def test_refusal_by_a_policy(objects):
    assert objects.refusal(objects.claim(objects.request("banned")))

def test_no_room(ns):
    ns.create_pod("huge", [], [Container("main", millicores=10**6)]).wait_running(deadline=3)

def test_no_room_is_no_refusal(ns):
    ns.create_pod("huge", [], [Container("main", millicores=10**6)]).wait_unschedulable()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with shared_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def suite(cluster):
    """Gives the exit status and all that was printed. Afterwards nothing of the run may be left."""

    def labelled():
        return {each["metadata"]["name"] for each in cluster.api.items("/api/v1/namespaces", labelSelector=RUN_LABEL)}

    def run(command, *words, user=None, declared=(f"--gate-off={GATE_OFF}",)):
        before, reports = labelled(), [] if command == "doctor" else ["--artifacts=out"]
        line = [PROGRAM, command, f"--kubeconfig={user or cluster.kubeconfig}", *reports, *declared, *words]
        ended = subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=1800)
        print(ended.stdout)
        assert labelled() <= before
        return ended.returncode, ended.stdout

    return run


@pytest.fixture(scope="module")
def plain_outcomes(suite, outcomes):
    @cache
    def of(tests):
        assert suite("run", *tests)[0] == 0
        assert "passed" in outcomes().values()
        return outcomes()

    return of


def all_that_was_written():
    return "\n".join(file.read_text(errors="replace") for file in Path("out").rglob("*") if file.is_file())


POLICIES = {
    "limit-range": (lambda c: c.in_each_namespace(new("v1", "LimitRange", "house", spec={"limits": [RANGE]})), []),
    "sidecar": (lambda c: c.injecting(POLITE), []),
    "limits": (lambda c: c.refusing("pods", HAS_LIMITS, everywhere=True), []),
    "namespace-label": (
        lambda c: c.refusing("namespaces", HAS_A_TEAM, everywhere=True),
        ["--namespace-label=team=release"],
    ),
    "pod-label": (lambda c: c.refusing("pods", HAS_A_TEAM, everywhere=True), ["--pod-label=team=release"]),
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("tests", [SOME, ()], ids=["some", "whole"])
def test_a_policy_that_can_be_met_changes_no_outcome(cluster, suite, plain_outcomes, tests, policy, outcomes):
    expected, (in_force, options) = plain_outcomes(tests), POLICIES[policy]

    with in_force(cluster):
        status, _ = suite("run", *options, *tests)

    assert (status, outcomes()) == (0, expected)


@pytest.mark.parametrize(
    ("resource", "unless", "manner", "advice"),
    [
        ("namespaces", HAS_A_TEAM, {"everywhere": True}, "--namespace-label"),
        ("pods", "has(object.metadata.ownerReferences)", {"reason": "Forbidden"}, "--pod-label"),
        ("pods", "!has(object.spec.volumes)", {"everywhere": True}, "a privileged DaemonSet"),
        ("resourceclaims", "false", {}, "a test's ResourceClaim"),
        ("resourcequotas", "false", {}, "not creates(kind='ResourceQuota')"),
    ],
    ids=["namespaces", "bare-pods", "driver-pod", "claims", "quotas"],
)
def test_any_other_ends_the_run_early_and_is_named(cluster, suite, resource, unless, manner, advice):
    with cluster.refusing(resource, unless, **manner):
        began = time.monotonic()
        status, printed = suite("run")
        taken = time.monotonic() - began

    assert (status, taken < 60, "Running" in printed) == (3, True, False)
    assert [word for word in ("'house-rule'", "not in this house", advice) if word not in printed] == []


def test_a_kind_that_is_refused_stops_only_a_run_that_makes_it(cluster, suite, outcomes):
    with cluster.refusing("resourcequotas", "false"):
        status, _ = suite("run", "-m", "not creates(kind='ResourceQuota')", "-k", "quota or named_claim_reaches")
        doctors_status, printed = suite("doctor")

    assert (status, outcomes()[ONE_TEST]) == (0, "passed")
    assert (doctors_status, "FAIL  admission" in printed, "'house-rule'" in printed) == (1, True, True)


def test_a_sidecar_that_ends_badly_is_the_clusters_doing(cluster, suite, outcomes):
    with cluster.injecting(POLITE.replace("sys.exit()", "sys.exit(9)")):
        status, printed = suite("run", FINISHES)

    assert (status, outcomes()[FINISHES], "injected container a-proxy" in printed) == (3, "error", True)


def test_each_ending_has_its_owner(cluster, suite):
    Path("test_mine.py").write_text(OWN_TESTS)

    with cluster.refusing("resourceclaims", "object.spec.devices.requests[0].name != 'banned'"):
        suite("run", "test_mine.py")

    mine = [test for test in load_report(Path("out")).tests if test.id.startswith("test_mine")]
    assert {test.id.partition("::test_")[2]: (test.outcome, test.owner) for test in mine} == {
        "typo": ("error", "suite"),
        "misuse": ("error", "suite"),
        "field_that_is_left_out": ("failed", "kubernetes"),
        "refusal_by_its_own_quota": ("failed", "kubernetes"),
        "refusal_by_a_policy": ("error", "cluster"),
        "no_room": ("error", "cluster"),
        "no_room_is_no_refusal": ("error", "cluster"),
    }


def test_nodes_that_tenants_have_filled_are_named(cluster, suite):
    def filler(node):
        pods = cluster.api.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}")
        requests = [each["resources"].get("requests", {}) for pod in pods for each in pod["spec"]["containers"]]
        free = parse_quantity(cluster.api.get(f"/api/v1/nodes/{node}")["status"]["allocatable"]["cpu"])
        free -= sum(parse_quantity(each.get("cpu", 0)) for each in requests)
        return cluster.tenants_pod(f"batch-{node}", node, f"{int(1000 * free) - 60}m")

    with cluster.having(*map(filler, cluster.nodes), namespace=TENANT) as pods:
        cluster.wait_scheduled(*pods)
        status, printed = suite("run", ONE_TEST)

    assert (status, "Insufficient cpu" in printed, TENANT in all_that_was_written()) == (3, True, False)


def test_a_tainted_node_is_named_and_what_needs_it_is_not_passed_over(cluster, suite, outcomes):
    path = f"/api/v1/nodes/{cluster.nodes[1]}"
    cluster.api.patch(path, {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})
    try:
        status, printed = suite("run", ONE_TEST, ON_TWO_NODES)
    finally:
        cluster.api.patch(path, {"spec": {"taints": None}})

    assert (status, outcomes()[ONE_TEST], outcomes()[ON_TWO_NODES]) == (3, "passed", "error")
    assert f"Nodes left out: {cluster.nodes[1]} (tainted gpu:NoSchedule)" in printed


def test_a_gate_that_is_off_must_be_declared_and_is_in_the_verdict(suite, outcomes):
    its_tests = "e2e/test_prioritized_list.py"
    status, printed = suite("run", ONE_TEST, declared=())
    assert (status, f"--gate-off {GATE_OFF}" in printed) == (1, True)

    status, printed = suite("run", ONE_TEST, its_tests)

    assert (status, f"without {GATE_OFF}" in printed.splitlines()[-1]) == (0, True)
    assert {outcome for test, outcome in outcomes().items() if test.startswith(its_tests)} == {"not-applicable"}


def test_doctor_names_a_right_that_is_lacking(cluster, suite):
    lacking = [rule for rule in rbac.rules("every run") if rule.get("resources") != ["resourcequotas"]]

    status, printed = suite("doctor", user=cluster.user("lesser", lacking))

    assert (status, "may not create resourcequotas, get resourcequotas\n" in printed) == (1, True)
    assert suite("doctor")[0] == 0


def test_whole_the_listed_rights_suffice_for_what_disturbs(suite):
    status, _ = suite("run", "--lane=disruptive", "--allow-hazardous")

    assert (status, load_report(Path("out")).verdict) == (0, "pass")


def test_a_driver_is_tested_where_tenants_have_left_it_devices(cluster, suite, outcomes):
    manifests = (example().parent / "deploy.yaml").read_text().replace(", --features", "")
    bodies = yaml.safe_load_all(manifests.replace("localhost/dra-conformance-driver:kind", image_name()))
    request = {"name": "all", "exactly": {"deviceClassName": "standalone.dra.test"}}

    def occupy(node):
        claim = new("resource.k8s.io/v1", "ResourceClaim", node, spec={"devices": {"requests": [request]}})
        held = cluster.having(claim, cluster.tenants_pod(node, node, claim=node), namespace=TENANT)
        cluster.wait_scheduled(stack.enter_context(held)[1])

    def slices():
        return cluster.api.items("/apis/resource.k8s.io/v1/resourceslices", labelSelector=f"!{RUN_LABEL}")

    with ExitStack() as stack:
        stack.enter_context(cluster.having(*bodies))
        until("the driver to publish", lambda: len(slices()), equals=2)
        occupy(max(cluster.nodes))

        status, printed = suite("driver", f"--config={example()}", FIRST_CHECK)

        assert (status, outcomes()[FIRST_CHECK]) == (0, "passed")
        assert f"Nodes left out: {max(cluster.nodes)} (other tenants hold 1 of its 1 devices)" in printed
        occupy(min(cluster.nodes))

        status, printed = suite("driver", f"--config={example()}", FIRST_CHECK)

        assert (status, "no node can be used" in printed, TENANT in all_that_was_written()) == (3, True, False)
