"""Components and nodes that restart or lose their power while claims are in use."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from dra_conformance.testing import (
    INJECTED_FAULT,
    PREPARE,
    UNPREPARE,
    Cluster,
    Deadline,
    Driver,
    Drivers,
    Namespace,
    PodResources,
    Pool,
    Scheduler,
    comes_true,
    throughout,
    until,
)

pytestmark = [pytest.mark.restarts, pytest.mark.disruptive, pytest.mark.versions(since="1.31")]


@pytest.mark.statements("kubelet-rediscovers-plugins-at-start")
def test_pod_created_while_the_kubelet_is_down_runs(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """A pod that was created while its kubelet was down gets its device when the kubelet is back."""
    claim = ns.create_claim(driver.device_class)

    with cluster.kubelet_stopped(driver.node):
        pod = ns.create_pod("user", [claim])
        pod.wait_scheduled()
    pod.wait_running(hurry=True)

    assert pod.devices() == claim.devices()


@pytest.mark.statements("prepare-failure-is-reported-and-retried")
def test_kubelet_resumes_a_failed_prepare_unless_the_pod_was_deleted(
    ns: Namespace, driver: Driver, cluster: Cluster
) -> None:
    """After a restart, the kubelet prepares for a pod that it had refused, but not for one deleted in the meantime."""
    wanted, dropped = (ns.create_claim(driver.device_class, name=name) for name in ("wanted", "dropped"))
    with driver.failing(PREPARE):
        staying, leaving = (ns.create_pod(claim.name, [claim]) for claim in (wanted, dropped))
        for pod in (staying, leaving):
            pod.wait_event("FailedPrepareDynamicResources", containing=INJECTED_FAULT)

        with cluster.kubelet_stopped(driver.node):
            leaving.delete(wait=False)

    staying.wait_running(hurry=True)
    leaving.wait_gone()

    assert staying.devices() == wanted.devices()
    registered = max(call.start for call in driver.calls() if call.method == "GetInfo")
    assert [call for call in driver.history(dropped) if call.method == PREPARE and call.start > registered] == []


@pytest.mark.known_bug("force-deleted-pod-unprepared-early", provoked=False)
@pytest.mark.statements("kubelet-checkpoints-prepared-claims", "unprepare-failure-is-retried")
def test_kubelet_resumes_a_failed_unprepare(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """After a restart, the kubelet unprepares for a pod that is being deleted, and for one that was force-deleted."""
    gentle, forced = (ns.create_claim(driver.device_class, name=name) for name in ("gentle", "forced"))
    pods = [ns.run_pod(claim.name, [claim]) for claim in (gentle, forced)]
    with driver.failing(UNPREPARE):
        pods[0].delete(wait=False)
        pods[1].delete(force=True)
        for claim in (gentle, forced):
            driver.wait_call(UNPREPARE, claim)

        cluster.restart_kubelet(driver.node)

        assert driver.prepared() == {gentle.uid, forced.uid}

    for claim in (gentle, forced):
        driver.wait_unprepared(claim, deadline=Deadline.KUBELET_RETRY)
    pods[0].wait_gone()


@pytest.mark.statements("kubelet-prepares-before-pod-starts", "kubelet-calls-each-allocated-driver")
def test_restart_during_one_drivers_prepare_still_ends_in_a_running_pod(
    ns: Namespace, driver: Driver, other_driver: Driver, cluster: Cluster
) -> None:
    """A prepare that a kubelet's restart cut off is repeated, and the container gets the devices of both drivers."""
    claim = ns.create_claim(driver.request("a"), other_driver.request("b"))
    with other_driver.holding(PREPARE):
        pod = ns.create_pod("user", [claim])
        other_driver.wait_call(PREPARE, claim)

        cluster.restart_kubelet(driver.node)

    pod.wait_running(hurry=True)

    assert pod.devices() == claim.devices()
    assert [bool(call.error) for call in other_driver.history(claim)] == [True, False]


@pytest.mark.statements("kubelet-checkpoints-prepared-claims", "pod-stays-until-unprepared")
def test_restart_during_one_drivers_unprepare_repeats_the_call(
    ns: Namespace, driver: Driver, other_driver: Driver, cluster: Cluster
) -> None:
    """An unprepare that a kubelet's restart cut off is repeated, and the pod goes when both drivers have answered."""
    claim = ns.create_claim(driver.request("a"), other_driver.request("b"))
    pod = ns.run_pod("user", [claim])
    with other_driver.holding(UNPREPARE):
        pod.delete(wait=False)
        other_driver.wait_call(UNPREPARE, claim)

        cluster.restart_kubelet(driver.node)

    pod.wait_gone(deadline=Deadline.KUBELET_RETRY)

    assert driver.prepared() == other_driver.prepared() == set()
    assert other_driver.history(claim).methods() == [PREPARE, UNPREPARE, UNPREPARE]


@pytest.mark.nodes(2)
@pytest.mark.statements("kubelet-wipes-slices-at-start")
def test_starting_kubelet_deletes_its_own_slices_only(drivers: Drivers, cluster: Cluster) -> None:
    """A kubelet that starts deletes its node's slices, and leaves those of another node and of all nodes."""
    here, there = cluster.nodes[-1], cluster.nodes[0]
    driver = drivers.offer(0)
    for pool in (Pool("here", here), Pool("there", there), Pool("everywhere")):
        driver.pools.publish(["dev"], pool)

    cluster.restart_kubelet(here)

    left = until("a slice to go", lambda: {device.pool for device in driver.published()}, lambda pools: len(pools) < 3)
    assert left == {"there", "everywhere"}


@pytest.mark.known_bug("controller-ignores-claims")
@pytest.mark.statements("reservation-of-a-removed-pod-is-dropped", "unused-claim-is-deallocated")
def test_controller_manager_releases_a_pod_that_went_while_it_was_down(
    ns: Namespace, driver: Driver, cluster: Cluster, scheduler: Scheduler
) -> None:
    """A controller manager that starts drops reservations for pods that are gone, and deallocates their claims."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])

    with cluster.stopped("kube-controller-manager"):
        pod.delete()
        assert claim.reserved_for() == {pod.uid}

    scheduler.release(scheduler.allocates(driver.device_class))

    assert comes_true(lambda: not claim.reservations()), "the controller is at work again, but keeps a pod that is gone"
    assert not claim.is_allocated()


@pytest.mark.statements("kubelet-refuses-unreserved-pod", "reservation-is-for-one-incarnation")
def test_reservation_of_a_predecessor_does_not_admit_a_pod(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """With no controller to mend it, an entry with the pod's name but another UID leaves the pod refused."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())

    with cluster.stopped("kube-controller-manager"):
        claim.reserve({"resource": "pods", "name": "pod", "uid": str(uuid.uuid4())})
        pod = ns.create_pod("pod", [claim], node=driver.node)
        pod.wait_refused(claim)
        assert pod.started_containers() == []

        claim.reserve({"resource": "pods", "name": "pod", "uid": pod.uid})
        pod.wait_running(hurry=True)


@pytest.mark.statements("kubelet-checkpoints-prepared-claims", "kubelet-unprepares-after-last-pod")
def test_restarted_kubelet_knows_every_pod_of_a_claim(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """After a kubelet's restart, a claim of two pods stays prepared when either one of them goes."""
    claims = [ns.create_claim(driver.device_class, name=name) for name in "ab"]
    pods = [[ns.run_pod(f"{claim.name}-{number}", [claim]) for number in range(2)] for claim in claims]

    cluster.restart_kubelet(driver.node)
    pods[0][0].delete()
    pods[1][1].delete()

    assert driver.prepared() == driver.in_use() == {claim.uid for claim in claims}


@pytest.mark.statements("scheduler-state-is-in-the-claims")
def test_scheduler_that_restarts_knows_which_devices_are_taken(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A scheduler that restarts gives a pod that came meanwhile only a device that was still free."""
    driver = drivers.offer(2)
    holder = scheduler.allocates(driver.device_class)

    with cluster.stopped("kube-scheduler"):
        late = scheduler.submit(driver.device_class)
    scheduler.pod_of(late).wait_scheduled()

    assert late.devices() == driver.devices() - holder.devices()
    scheduler.refuses(driver.device_class)


@pytest.mark.known_bug("static-pod-names-a-claim")
@pytest.mark.statements("node-cannot-mirror-a-pod-with-claims")
def test_static_pod_may_not_name_a_claim(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """A static pod that names a claim gets no mirror pod, which would let its node read the claim. Others get one."""
    node = cluster.nodes[-1]
    claim = ns.create_claim(drivers.offer().device_class)

    def mirrored() -> set[str]:
        return {pod["metadata"]["name"].removesuffix(f"-{node}") for pod in ns.pods()}

    cluster.add_static_pod(node, ns.pod_body("claiming", [claim]))
    cluster.add_static_pod(node, ns.pod_body("plain", []))
    until("the plain pod to be mirrored", mirrored, lambda names: "plain" in names)

    throughout("no mirror of the pod with a claim", mirrored, equals={"plain"}, seconds=3)


@pytest.fixture
def worker(cluster: Cluster) -> str:
    return cluster.nodes[-1]


@pytest.fixture
def worker_driver(drivers: Drivers, worker: str) -> Driver:
    """A running driver on the node that a test may cut off."""
    return drivers.start(nodes=[worker])


@contextmanager
def out_of_service(cluster: Cluster, node: str) -> Iterator[None]:
    """With NoExecute, the taint would remove the test driver's own pod too."""
    path = f"/api/v1/nodes/{node}"
    taint = {"key": "node.kubernetes.io/out-of-service", "effect": "NoSchedule"}
    cluster.api.update(path, lambda body: body["spec"].setdefault("taints", []).append(taint))
    try:
        yield
    finally:
        cluster.api.update(path, lambda body: body["spec"]["taints"].remove(taint))


@pytest.mark.nodes(2)
@pytest.mark.statements("kubelet-passes-cdi-ids-to-runtime", "kubelet-unprepares-after-last-pod")
def test_runtime_restarts_under_pods_with_devices(
    ns: Namespace, worker_driver: Driver, cluster: Cluster, podresources: PodResources
) -> None:
    """When the runtime restarts, a container keeps its device, and a pod that was being prepared gets its own."""
    used, coming = (ns.create_claim(worker_driver.device_class, name=name) for name in ("used", "coming"))
    old = ns.run_pod("old", [used])
    containers = old.running_containers()

    with worker_driver.holding(PREPARE):
        new = ns.create_pod("new", [coming])
        worker_driver.wait_call(PREPARE, coming)
        cluster.restart_runtime(worker_driver.node)
    new.wait_running(deadline=Deadline.KUBELET_RETRY)

    assert new.devices() == coming.devices()
    assert (old.running_containers(), old.devices_now()) == (containers, used.devices())
    assert podresources.get(old).containers["main"].devices() == sorted(used.devices())
    assert worker_driver.history(used).methods() == [PREPARE]
    old.delete()
    assert worker_driver.prepared() == {coming.uid}


@pytest.mark.known_bug("prepare-appends-devices")
@pytest.mark.nodes(2)
@pytest.mark.statements(
    "kubelet-prepares-before-pod-starts", "kubelet-unprepares-finished-pod", "podresources-names-each-device"
)
def test_pods_come_back_with_their_node(
    ns: Namespace, worker_driver: Driver, cluster: Cluster, podresources: PodResources
) -> None:
    """After a power cut, a pod that restarts has its claim prepared anew. One that does not restart gives it back."""
    kept, lost = (ns.create_claim(worker_driver.device_class, name=name) for name in ("kept", "lost"))
    restarting, ending = (
        ns.create_pod("restarting", [kept], fields={"restartPolicy": "Always"}),
        ns.run_pod("ending", [lost]),
    )
    restarting.wait_running()
    containers = restarting.running_containers()
    devices = kept.devices()

    with cluster.node_down(worker_driver.node):
        pass
    worker_driver.wait_unprepared(lost, deadline=Deadline.KUBELET_RETRY)
    ending.wait_finished("Failed")
    lost.wait_deallocated()
    restarting.label(nudged="yes")
    # With ResourceHealthStatus, the bug also makes the pod's status invalid, so that it never shows the new container.
    until(
        "a new container to open its device", worker_driver.in_use, equals={kept.uid}, deadline=Deadline.KUBELET_RETRY
    )

    listed = podresources.get(restarting).containers["main"].devices()
    assert set(listed) == kept.devices() == devices
    assert worker_driver.history(kept).methods() == [PREPARE, PREPARE]
    assert len(listed) == 1, "a device is listed again for each time that it was prepared"
    restarting.wait_restarted(containers)
    assert restarting.devices_now() == devices


@pytest.mark.slow
@pytest.mark.nodes(2)
@pytest.mark.statements("out-of-service-node-frees-its-claims", "kubelet-unprepares-each-prepared-claim")
def test_claim_leaves_a_dead_node_only_when_that_is_out_of_service(
    ns: Namespace, drivers: Drivers, cluster: Cluster, worker: str
) -> None:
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

    def on_the_worker() -> list[str]:
        return [call.method for call in driver.history(claim) if call.node == worker and call.succeeded_for(claim.uid)]

    until("the node to unprepare", on_the_worker, equals=[PREPARE, UNPREPARE], deadline=Deadline.KUBELET_RETRY)
    assert [device.pool for device in successor.devices_now()] == [survivor]
