"""A real cluster as someone else's: with policies, tenants, a gate off, and a user who has only the listed rights."""

import subprocess
import threading
from contextlib import contextmanager, suppress

import yaml

from dra_conformance.base.errors import HarnessError
from dra_conformance.base.waits import Deadline, until
from dra_conformance.cluster import rbac
from dra_conformance.cluster.images.driver_image import image_name
from dra_conformance.cluster.kind import registry
from dra_conformance.cluster.node_agent import troubles
from dra_conformance.kube.api import ApiError
from dra_conformance.kube.builders.objects import RUN_LABEL, collection_of, new, path_of
from dra_conformance.kube.builders.pods import WORKLOAD
from dra_conformance.kube.watch import Watch
from on_clusters.background import PROGRAM

GATE_OFF = "DRAPrioritizedList"
LANE = f"""
[[clusters]]
nodes = 2
areas = ["claims"]
gates = {{ {GATE_OFF} = false }}
other_gates = {{ MutatingAdmissionPolicy = true }}
api_groups = {{ "admissionregistration.k8s.io/v1beta1" = true }}
"""
TENANT = "tenant-of-payroll"
_RBAC = "rbac.authorization.k8s.io"
_OF_TESTS = {
    "matchExpressions": [
        {"key": RUN_LABEL, "operator": "Exists"},
        {"key": "pod-security.kubernetes.io/enforce", "operator": "NotIn", "values": ["privileged"]},
    ]
}


@contextmanager
def shared_cluster(folder):
    (folder / "shared.toml").write_text(LANE)
    words = ["run", "--keep", "--kubernetes=1.34", "--lane=shared.toml", "-k", "named_claim_reaches", "--artifacts=."]
    started = subprocess.run([PROGRAM, *words], cwd=folder, capture_output=True, text=True, timeout=1800)
    ours = []
    for entry in registry.idle_entries():
        if f"Keeping cluster {entry.record.cluster.name}" in started.stderr:
            ours.append(entry)
        else:
            entry.release()
    try:
        assert started.returncode == 0, started.stdout + started.stderr
        yield SharedCluster(ours[0].record.cluster, folder)
    finally:
        for entry in ours:
            entry.delete()


class SharedCluster:
    def __init__(self, cluster, folder):
        self.api, self.nodes, self._admin, self._folder = cluster.api(), cluster.nodes.names, cluster.kubeconfig, folder
        self.create(new("v1", "Namespace", TENANT))
        self.kubeconfig = self.user("tester", rbac.rules("every run", "driver lane"))

    def create(self, body, namespace=None):
        body["metadata"] |= {"namespace": namespace} if namespace else {}
        return path_of(self.api.create(collection_of(body), body))

    def user(self, name, rules):
        """The kubeconfig of an account with just these rights."""
        account = self.create(new("v1", "ServiceAccount", name), "default")
        role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name}
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]
        self.create(new(f"{_RBAC}/v1", "ClusterRole", name, rules=rules))
        self.create(new(f"{_RBAC}/v1", "ClusterRoleBinding", name, roleRef=role, subjects=subjects))
        token = self.api.create(f"{account}/token", {"spec": {"expirationSeconds": 14400}})["status"]["token"]
        config = yaml.safe_load(self._admin.read_text())
        config["users"][0]["user"] = {"token": token}
        (self._folder / name).write_text(yaml.safe_dump(config))
        return self._folder / name

    @contextmanager
    def having(self, *bodies, namespace=None):
        paths = [self.create(body, namespace) for body in bodies]
        try:
            yield paths
        finally:
            for path in reversed(paths):
                self.api.delete(path)
            until("all to be gone", lambda: not any(map(self.api.find, paths)), deadline=Deadline.COMPONENT)

    @contextmanager
    def refusing(self, kind, unless, reason="Invalid", everywhere=False):
        """The policy `house-rule`, by default for the namespaces of tests."""
        validations = [{"expression": unless, "message": "not in this house", "reason": reason}]
        policy, binding = _policy("Validating", "v1", kind, everywhere, validations=validations)
        binding["spec"]["validationActions"] = ["Deny"]
        with self._in_force(policy, binding):
            yield

    def injecting(self, program):
        """A container that runs this Python, as the first of each pod of a test."""
        sidecar = f"Object.spec.containers{{name: 'a-proxy', image: '{image_name()}', command: {[*WORKLOAD[:3], '-c', program]!r}}}"  # noqa: E501
        patch = {"expression": f"[JSONPatch{{op: 'add', path: '/spec/containers/0', value: {sidecar}}}]"}
        mutations = [{"patchType": "JSONPatch", "jsonPatch": patch}]
        return self._in_force(
            *_policy("Mutating", "v1beta1", "pods", False, mutations=mutations, reinvocationPolicy="Never")
        )

    @contextmanager
    def in_each_namespace(self, body):
        """As a controller does it, a moment after the namespace was made."""
        watch, ended, done = Watch(self.api, "/api/v1/namespaces"), threading.Event(), set()

        def add():
            while not ended.wait(0.05):
                for name in {each["metadata"]["name"] for each in watch.present()} - done:
                    done.add(name)
                    with suppress(HarnessError):
                        self.create(body | {"metadata": dict(body["metadata"])}, name)

        done.update(each["metadata"]["name"] for each in watch.present())
        (thread := threading.Thread(target=add)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            watch.stop()

    def tenants_pod(self, name, node, cpu="0", claim=None):
        container = {
            "name": "main",
            "image": image_name(),
            "command": WORKLOAD,
            "resources": {"requests": {"cpu": cpu}},
        }
        spec = {"containers": [container], "terminationGracePeriodSeconds": 1}
        spec["nodeSelector"] = {"kubernetes.io/hostname": node}
        spec["resourceClaims"] = [{"name": "it", "resourceClaimName": claim}] if claim else []
        return new("v1", "Pod", name, spec=spec)

    def wait_scheduled(self, *paths):
        """From then on they hold their CPU and devices, whenever the kubelet starts them."""

        def are_scheduled():
            return all("nodeName" in self.api.get(path)["spec"] for path in paths)

        until("the tenant's pods to be scheduled", are_scheduled, show=lambda _: troubles(self.api, TENANT))

    @contextmanager
    def _in_force(self, policy, binding):
        """The API server learns of policies in order, so one that a later one refuses shows that it has these."""
        never = [{"expression": "object.metadata.name != 'canary'"}]
        canary, its_binding = _policy("Validating", "v1", "configmaps", True, name="canary", validations=never)
        its_binding["spec"]["validationActions"] = ["Deny"]

        def is_refused():
            try:
                self.api.create("/api/v1/namespaces/default/configmaps", new("v1", "ConfigMap", "canary"), dryRun="All")
            except ApiError:
                return True
            return False

        try:
            with self.having(canary, its_binding, policy, binding):
                until("the policy to be in force", is_refused, times=8)
                yield
        finally:
            until("the policy to be lifted", is_refused, equals=False, times=8)


def _policy(sort, version, resource, everywhere, name="house-rule", **spec):
    version, kind = f"admissionregistration.k8s.io/{version}", f"{sort}AdmissionPolicy"
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}
    where = {} if everywhere else {"matchResources": {"namespaceSelector": _OF_TESTS}}
    return (
        new(version, kind, name, spec={"matchConstraints": {"resourceRules": [rule]}, "failurePolicy": "Fail", **spec}),
        new(version, f"{kind}Binding", name, spec={"policyName": name, **where}),
    )
