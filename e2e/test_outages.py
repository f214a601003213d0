"""Pods that nobody touches recover once their kubelet or their node is back."""

import pytest

from dra_conformance.testing import PREPARE, Cluster, Deadline, Drivers, Namespace, Rest, until

pytestmark = [pytest.mark.recovery, pytest.mark.disruptive, pytest.mark.slow, pytest.mark.versions(since="1.34")]


@pytest.mark.statements(
    "kubelet-rediscovers-plugins-at-start", "prepare-failure-is-reported-and-retried", *Rest.STATEMENTS
)
def test_pods_recover_unaided_from_a_kubelets_restart(
    ns: Namespace, drivers: Drivers, cluster: Cluster, rest: Rest
) -> None:
    """A pod that was refused, one that was being prepared and one that came meanwhile all run. A deleted one goes."""
    driver = drivers.start(health=True)
    names = ("refused", "halfway", "newcomer", "leaving")
    claims = {name: ns.create_claim(driver.device_class, name=name) for name in names}
    leaving = ns.run_pod("leaving", [claims["leaving"]])

    with driver.failing(PREPARE, claims["refused"]), driver.holding(PREPARE, claims["halfway"]):
        pods = [ns.create_pod(name, [claims[name]]) for name in ("refused", "halfway")]
        for pod in pods:
            driver.wait_call(PREPARE, claims[pod.name])
        with cluster.kubelet_stopped(driver.node):
            leaving.delete(wait=False)
            pods.append(ns.create_pod("newcomer", [claims["newcomer"]]))
            pods[-1].wait_scheduled()

    for pod in pods:
        pod.wait_running(deadline=Deadline.KUBELET_RETRY)
    leaving.wait_gone(deadline=Deadline.KUBELET_RETRY)
    rest.check()


@pytest.mark.nodes(2)
@pytest.mark.statements("kubelet-rediscovers-plugins-at-start", "kubelet-prepares-before-pod-starts")
def test_pods_recover_unaided_from_a_reboot(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """After a power cut, a pod that restarts and one that came meanwhile both get to open their devices."""
    driver = drivers.start(nodes=cluster.nodes[-1:], health=True)
    old, new = (ns.create_claim(driver.device_class, name=name) for name in ("old", "new"))
    ns.create_pod("restarting", [old], fields={"restartPolicy": "Always"}).wait_running()

    with cluster.node_down(driver.node):
        ns.create_pod("newcomer", [new]).wait_scheduled()

    until("both to open their devices", driver.in_use, equals={old.uid, new.uid}, deadline=Deadline.KUBELET_RETRY)
