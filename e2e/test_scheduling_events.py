"""Each event that ends a pod's wait makes the scheduler try it again, with no other help.

Other tests' objects would also wake a waiting pod, so these tests are serial.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pytest

from dra_conformance.testing import (
    Cluster,
    DeviceSpec,
    Driver,
    Drivers,
    Namespace,
    Pod,
    Pool,
    Scheduler,
    Template,
    Usable,
    Wording,
)
from dra_conformance.testing.kube_scheduler import scheduler_metrics

pytestmark = [pytest.mark.scheduling, pytest.mark.versions(since="1.31")]


@dataclass(frozen=True)
class Scene:
    ns: Namespace
    driver: Driver
    """It has no devices yet."""
    cluster: Cluster
    scheduler: Scheduler
    words: Wording

    def waiting(self, claim: Usable, because: str | None, only_on: str | None = None) -> Pod:
        """Create a pod that has an empty claim first. With no reason, it is held back before any attempt."""
        empty = self.ns.create_claim(name="empty")
        self.scheduler.wait_caught_up()
        pod = self.ns.create_parked_pod("waiting", [empty, claim], only_on=only_on or self.driver.node)
        if because:
            pod.wait_unschedulable(because)
        self.ns.create_parked_pod("later", []).wait_scheduled()  # The scheduler has then queued the first.
        return pod


Wait = Callable[[Scene], Iterator[Pod]]
"""It yields a pod that waits, and then ends the cause."""


def claim_is_created(scene: Scene) -> Iterator[Pod]:
    scene.driver.pools.publish(["dev"])
    yield scene.waiting(Template("late").entry._replace(key="resourceClaimName"), None)
    scene.ns.create_claim(scene.driver.device_class, name="late")


def status_names_the_claim(scene: Scene) -> Iterator[Pod]:
    scene.driver.pools.publish(["dev"])
    claim = scene.ns.create_claim(scene.driver.device_class)
    pod = scene.waiting(Template("absent"), None)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
    claim.edit_metadata(ownerReferences=[owner])
    scene.scheduler.wait_caught_up()
    yield pod
    statuses = [{"name": "absent", "resourceClaimName": claim.name}]
    scene.cluster.api.patch(f"{pod.path}/status", {"status": {"resourceClaimStatuses": statuses}})


def status_names_another_claim(scene: Scene) -> Iterator[Pod]:
    scene.driver.pools.publish(["dev"])
    claim = scene.ns.create_claim(scene.driver.device_class)
    pod = scene.ns.create_parked_pod("waiting", [Template("unneeded"), Template("absent")])
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
    claim.edit_metadata(ownerReferences=[owner])

    def record(name: str) -> None:
        statuses = [{"name": "unneeded"}, {"name": "absent", "resourceClaimName": name}]
        scene.cluster.api.patch(f"{pod.path}/status", {"status": {"resourceClaimStatuses": statuses}})

    record("gone")
    scene.scheduler.wait_caught_up()
    yield pod
    record(claim.name)


def claim_is_allocated(scene: Scene) -> Iterator[Pod]:
    device = scene.driver.pools.publish(["dev"]).device("dev")
    claim = scene.ns.create_claim(scene.driver.request(selectors=["false"]))
    yield scene.waiting(claim, scene.words.no_fit)
    claim.leave_allocated(device, node=scene.driver.node)


def claim_on_another_node_is_released(scene: Scene) -> Iterator[Pod]:
    there = next(node for node in scene.cluster.nodes if node != scene.driver.node)
    scene.driver.pools.publish(["near"])
    claim = scene.ns.create_claim(scene.driver.device_class)
    claim.leave_allocated(scene.driver.pools.publish(["far"], Pool("far", there)).device("far"), node=there)
    claim.reserve({"apiGroup": "dra.test", "resource": "things", "name": "thing", "uid": "thing"})
    yield scene.waiting(claim, scene.words.claim_is_elsewhere)
    scene.cluster.api.patch(f"{claim.path}/status", {"status": {"reservedFor": None}})


def full_claim_gets_room(scene: Scene) -> Iterator[Pod]:
    scene.driver.pools.publish(["dev"])
    claim = scene.scheduler.allocates(scene.driver.device_class)
    with claim.reservations_full():
        yield scene.waiting(claim, "reservedFor")


def other_claim_is_deallocated(scene: Scene) -> Iterator[Pod]:
    other = scene.ns.create_claim(scene.driver.device_class, name="other")
    other.leave_allocated(scene.driver.pools.publish(["dev"]).device("dev"), node=scene.driver.node)
    yield scene.waiting(scene.ns.create_claim(scene.driver.device_class), scene.words.no_fit)
    scene.cluster.api.patch(f"{other.path}/status", {"status": {"allocation": None}})


def slice_is_created(scene: Scene) -> Iterator[Pod]:
    yield scene.waiting(scene.ns.create_claim(scene.driver.device_class), scene.words.no_fit)
    scene.driver.pools.publish(["dev"])


def slice_is_edited(scene: Scene) -> Iterator[Pod]:
    published = scene.driver.pools.publish([DeviceSpec("dev", {"fast": False})])
    claim = scene.ns.create_claim(scene.driver.request(selectors=[scene.driver.attribute("fast")]))
    yield scene.waiting(claim, scene.words.no_fit)
    published.change([DeviceSpec("dev", {"fast": True})])


def node_is_labelled(scene: Scene) -> Iterator[Pod]:
    api, driver = scene.cluster.api, scene.driver
    label, node = f"{driver.name}/reaches", f"/api/v1/nodes/{driver.node}"
    published = driver.pools.publish(["dev"], Pool("rack", nodes=[driver.node]))
    terms = [{"matchExpressions": [{"key": label, "operator": "Exists"}]}]
    api.patch(published.path, {"spec": {"nodeSelector": {"nodeSelectorTerms": terms}}})
    yield scene.waiting(scene.ns.create_claim(driver.device_class), scene.words.no_fit)
    scene.ns.context.cleanups.append(lambda: api.patch(node, {"metadata": {"labels": {label: None}}}))
    api.patch(node, {"metadata": {"labels": {label: "yes"}}})


def event(wait: Wait, statement: str, *marks: pytest.MarkDecorator) -> object:
    return pytest.param(wait, id=wait.__name__.replace("_", "-"), marks=[pytest.mark.statements(statement), *marks])


@pytest.mark.serial
@pytest.mark.parametrize(
    "wait",
    [
        event(claim_is_created, "new-claim-wakes-its-pod"),
        event(status_names_the_claim, "new-claim-wakes-its-pod"),
        event(status_names_another_claim, "new-claim-wakes-its-pod"),
        event(claim_is_allocated, "change-of-claim-status-wakes-its-pod"),
        event(
            claim_on_another_node_is_released,
            "change-of-claim-status-wakes-its-pod",
            pytest.mark.statements("unused-claim-in-the-way-is-deallocated"),
            pytest.mark.nodes(2),
        ),
        event(full_claim_gets_room, "full-claim-keeps-further-pods-waiting"),
        event(other_claim_is_deallocated, "freed-device-wakes-a-waiting-pod"),
        event(slice_is_created, "slice-change-wakes-a-waiting-pod"),
        event(slice_is_edited, "slice-change-wakes-a-waiting-pod"),
        event(node_is_labelled, "node-change-wakes-a-waiting-pod", pytest.mark.alone),
    ],
)
def test_waiting_pod_is_woken(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler, words: Wording, wait: Wait
) -> None:
    """A pod that waits is scheduled after the one change that ends the cause."""
    steps = wait(Scene(ns, drivers.offer(0), cluster, scheduler, words))
    pod = next(steps)
    assert not pod.is_scheduled()

    next(steps, None)

    pod.wait_scheduled()


@pytest.mark.kube_scheduler
@pytest.mark.alone
@pytest.mark.versions(since="1.32")
@pytest.mark.statements("unrelated-claim-wakes-no-pod")
def test_claims_of_others_do_not_wake_a_pod(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """While eight other claims are created and allocated, a waiting pod is not tried again for each."""
    driver = drivers.offer(8)
    scheduler.holds_back(driver.request(selectors=["false"]))

    def failed_attempts() -> float:
        return scheduler_metrics(ns).total("scheduler_schedule_attempts_total", result="unschedulable")

    before = failed_attempts()
    for _ in range(8):
        scheduler.allocates(driver.device_class)

    assert before >= 1
    assert failed_attempts() - before <= 2  # Events from before the pod's first attempt may still wake it.
