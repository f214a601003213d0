"""A node that loses its power, and a container runtime that restarts, while claims are in use."""

from contextlib import contextmanager

import pytest

from dra_conformance.testing import PREPARE, UNPREPARE, Deadline, throughout, until

pytestmark = [pytest.mark.restarts, pytest.mark.disruptive, pytest.mark.nodes(2), pytest.mark.versions(since="1.31")]

RESTARTING = {"restartPolicy": "Always"}


@pytest.fixture
def worker(cluster):
    return cluster.nodes[-1]


@pytest.fixture
def driver(drivers, worker):
    return drivers.start(nodes=[worker])


@contextmanager
def out_of_service(cluster, node):
    """With NoExecute, the taint would remove the test driver's own pod too."""
    path, taint = f"/api/v1/nodes/{node}", {"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}
    cluster.api.update(path, lambda body: body["spec"].setdefault("taints", []).append(taint))
    try:
        yield
    finally:
        cluster.api.update(path, lambda body: body["spec"]["taints"].remove(taint))


def test_runtime_restarts_under_pods_with_devices(ns, driver, cluster, podresources):
    """When the runtime restarts, a container keeps its device, and a pod that was being prepared gets its own."""
    used, coming = (ns.create_claim(driver.device_class, name=name) for name in ("used", "coming"))
    old = ns.run_pod("old", [used])
    containers = old.running_containers()

    with driver.holding(PREPARE):
        new = ns.create_pod("new", [coming])
        driver.wait_call(PREPARE, coming)
        cluster.restart_runtime(driver.node)
    new.wait_running(hurry=True)

    assert new.devices() == coming.devices()
    assert (old.running_containers(), old.devices_now()) == (containers, used.devices())
    assert podresources.get(old).containers["main"].devices() == sorted(used.devices())
    assert driver.history(used).methods() == [PREPARE]
    old.delete()
    assert driver.prepared() == {coming.uid}


@pytest.mark.known_bug("prepare-appends-devices")
def test_pods_come_back_with_their_node(ns, driver, cluster, podresources):
    """After a power cut, a pod that restarts has its claim prepared anew. One that does not restart gives it back."""
    kept, lost = (ns.create_claim(driver.device_class, name=name) for name in ("kept", "lost"))
    restarting, ending = ns.create_pod("restarting", [kept], fields=RESTARTING), ns.run_pod("ending", [lost])
    restarting.wait_running()
    containers, devices = restarting.running_containers(), kept.devices()

    with cluster.node_down(driver.node):
        pass
    driver.wait_unprepared(lost, deadline=Deadline.KUBELET_RETRY)
    ending.wait_finished("Failed")
    lost.wait_deallocated()
    restarting.label(nudged="yes")
    # With ResourceHealthStatus, the bug also makes the pod's status invalid, so that it never shows the new container.
    until("a new container to open its device", driver.in_use, equals={kept.uid}, deadline=Deadline.KUBELET_RETRY)

    listed = podresources.get(restarting).containers["main"].devices()
    assert set(listed) == kept.devices() == devices
    assert driver.history(kept).methods() == [PREPARE, PREPARE]
    assert len(listed) == 1, "a device is listed again for each time that it was prepared"
    restarting.wait_restarted(containers)
    assert restarting.devices_now() == devices


@pytest.mark.slow
@pytest.mark.upstream("U184")
def test_claim_leaves_a_dead_node_only_when_that_is_out_of_service(ns, drivers, cluster, worker):
    """A dead node keeps its claims until it is tainted out-of-service. They can then move, and it unprepares later."""
    survivor = cluster.nodes[0]
    driver = drivers.start(nodes=[survivor, worker])
    claim = ns.create_claim(driver.device_class)
    stranded = ns.run_pod("stranded", [claim], only_on=worker)
    held = claim.status()

    with cluster.node_down(worker):
        stranded.delete(wait=False)
        until(
            "the node to be given up",
            lambda: stranded.condition("Ready"),
            lambda ready: ready["status"] == "False",
            deadline=Deadline.COMPONENT,
        )
        throughout("the claim to stay with its pod", claim.status, equals=held, seconds=3)

        with out_of_service(cluster, worker):
            stranded.wait_gone()
        claim.wait_deallocated()
        successor = ns.run_pod("successor", [claim])

    def on_the_worker():
        return [call.method for call in driver.history(claim) if call.node == worker and call.succeeded_for(claim.uid)]

    until("the node to unprepare", on_the_worker, equals=[PREPARE, UNPREPARE], deadline=Deadline.KUBELET_RETRY)
    assert [device.pool for device in successor.devices_now()] == [survivor]
