"""A cluster that kubeadm alone makes, with its defaults, on containers that stand for three machines."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml

from dra_conformance.base.waits import Deadline, until
from dra_conformance.cluster.images.node_image import PROGRAMS
from dra_conformance.cluster.kind import registry, settings
from dra_conformance.cluster.kind.components import node_is_ready
from dra_conformance.cluster.kind.host import Host
from dra_conformance.cluster.kind.private_podman import create_network
from dra_conformance.cluster.kind.tool import kind_of
from dra_conformance.config import published

KUBELET_DIR = "/var/data/kubelet"
SETTINGS = "/etc/kubernetes/settings"
AUDIT_LOG = f"{SETTINGS}/audit.log"

RESTRICTED = {
    "apiVersion": "pod-security.admission.config.k8s.io/v1",
    "kind": "PodSecurityConfiguration",
    "defaults": dict.fromkeys(("enforce", "warn", "audit"), "restricted"),
    "exemptions": {"namespaces": ["kube-system"]},
}
FILES = {
    "admission-control-config-file": {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": RESTRICTED}],
    },
    "audit-policy-file": {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts:dra-conformance"]}],
    },
}


@contextmanager
def plain_cluster(bin_dir=None):
    """It is in the ledger, and its containers have kind's label, only so that `clean` can remove it."""
    provider = Host()
    image = provider.node_image(provider.build(None, published.DEFAULT, None, bin_dir))
    if not provider.engine.private:
        pytest.skip("this needs the private Podman; set DRA_CONFORMANCE_ENGINE=private")
    entry = registry.new_entry(kind_of(published.kind_release(image.version, image.assembled)), provider.engine, 3, "")
    try:
        _make(entry.record.cluster, image)
        yield entry.record.cluster
    finally:
        entry.delete()


def _make(cluster, image):
    nodes, first = cluster.nodes, cluster.nodes.control_plane
    create_network(cluster.engine, cluster.name)
    for node in nodes.names:
        _boot(cluster, node, image)
    for flag, content in FILES.items():
        nodes.write(first, f"{SETTINGS}/{flag}", yaml.safe_dump(content))
    configuration = yaml.safe_dump_all(_configuration(nodes.address(first), image.version))

    def kubeadm(node, verb):
        nodes.write(node, "/etc/kubeadm.yaml", configuration)
        nodes.sh(node, "until test -e /kind/images/imported; do sleep 0.2; done", timeout=Deadline.COMPONENT)
        nodes.sh(node, 'kubeadm "$1" --config=/etc/kubeadm.yaml', verb, timeout=Deadline.CLUSTER_START)

    kubeadm(first, "init")
    with ThreadPoolExecutor() as pool:
        list(pool.map(kubeadm, nodes.names[1:], ["join"] * 2))
    nodes.route_between_pods()
    cluster.kubeconfig.write_text(nodes.read(first, "/etc/kubernetes/admin.conf"))
    until(
        "three ready nodes, of which only the control plane is tainted",
        lambda: [len(n["spec"].get("taints", [])) for n in cluster.api().items("/api/v1/nodes") if node_is_ready(n)],
        equals=[1, 0, 0],
        deadline=Deadline.COMPONENT,
    )


def _boot(cluster, node, image):
    engine = cluster.engine
    volume = engine.run("volume", "create", f"--label={node}=true").strip()
    engine.run(
        *("run", "--detach", "--tty", "--privileged", "--cgroupns=private", f"--name={node}", f"--hostname={node}"),
        *(f"--net={cluster.name}", f"--label=io.x-k8s.kind.cluster={cluster.name}"),
        *("--tmpfs=/tmp", "--tmpfs=/run", f"--volume={volume}:/var:suid,exec,dev", image.name),
    )
    until(f"{node} to boot", lambda: "Multi-User" in engine.run("logs", node), deadline=Deadline.COMPONENT)


def _configuration(address, version):
    def document(kind, api="kubeadm.k8s.io/v1beta4", **fields):
        return {"apiVersion": api, "kind": kind, **fields}

    def listed(flags):
        return [{"name": name, "value": value} for name, value in flags.items()]

    def mounting(*paths):
        return {"extraVolumes": [{"name": f"v{n}", "hostPath": p, "mountPath": p} for n, p in enumerate(paths)]}

    def registration(**more):
        return {"kubeletExtraArgs": listed({"root-dir": KUBELET_DIR} | more)}

    token = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}"
    server = {flag: f"{SETTINGS}/{flag}" for flag in FILES} | {"audit-log-path": AUDIT_LOG}
    discovery = {"apiServerEndpoint": f"{address}:6443", "token": token, "unsafeSkipCAVerification": True}
    return [
        document(
            "InitConfiguration",
            bootstrapTokens=[{"token": token}],
            localAPIEndpoint={"advertiseAddress": address},
            nodeRegistration=registration(),
            skipPhases=["preflight", "addon/coredns"],  # Both would pull images.
        ),
        document(
            "JoinConfiguration",
            discovery={"bootstrapToken": discovery},
            nodeRegistration=registration(),
            skipPhases=["preflight"],
        ),
        document(
            "ClusterConfiguration",
            kubernetesVersion=str(version),
            apiServer=mounting(PROGRAMS, SETTINGS) | {"extraArgs": listed(server)},
            controllerManager=mounting(PROGRAMS),
            scheduler=mounting(PROGRAMS),
        ),
        # All the rest is what a node needs to be a container.
        document(
            "KubeletConfiguration",
            "kubelet.config.k8s.io/v1beta1",
            cgroupDriver="cgroupfs",
            cgroupRoot="/kubelet",
            failSwapOn=False,
            evictionHard={"nodefs.available": "0%"},
            imageGCHighThresholdPercent=100,
            **settings.kubelet_leniency(version),
        ),
        document("KubeProxyConfiguration", "kubeproxy.config.k8s.io/v1alpha1", conntrack={"maxPerCore": 0}),
    ]
