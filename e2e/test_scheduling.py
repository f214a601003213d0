"""Where pods with claims go, and when those that wait are tried again.

Other tests' objects would also wake a waiting pod, so the tests of what wakes it are serial.
"""

import pytest

from dra_conformance.testing import (
    Cluster,
    Container,
    DeviceClass,
    DeviceSpec,
    Driver,
    Drivers,
    Namespace,
    Pool,
    Scheduler,
    Wording,
    comes_true,
    until,
)

pytestmark = pytest.mark.scheduling

structured = pytest.mark.versions(since="1.31")

PROTECTION = "resource.kubernetes.io/delete-protection"


@pytest.mark.versions(since="1.31", of="kubelet")  # Older ones lose count of pods that start at the same moment.
@pytest.mark.statements(
    "claim-of-several-waiting-pods-is-allocated-once",
    "allocated-claim-is-reserved-for-further-pods",
    "containers-can-share-a-claim",
)
def test_pods_created_together_share_the_only_device(ns: Namespace, drivers: Drivers) -> None:
    """Five pods of one claim, three of them with two containers, all run with the node's single device."""
    driver = drivers.start(devices=1)
    claim = ns.create_claim(driver.device_class)
    shapes = [("main", "second")] * 3 + [("main",)] * 2

    pods = {
        ns.create_pod(f"pod-{number}", [claim], [Container(name, [claim]) for name in shape]): shape
        for number, shape in enumerate(shapes)
    }

    for pod, shape in pods.items():
        pod.wait_running()
        assert [pod.devices(name) for name in shape] == [driver.devices()] * len(shape)
    assert claim.reserved_for() == {pod.uid for pod in pods}


@pytest.mark.slow
@pytest.mark.statements("freed-device-wakes-a-waiting-pod", "template-yields-a-claim-for-each-pod")
def test_pods_take_turns_on_one_device(ns: Namespace, drivers: Drivers) -> None:
    """Of five pods with a claim each, one at a time is scheduled, and each gets the device after the last has gone."""
    driver = drivers.start(devices=1)
    template = ns.create_template(driver.device_class)
    waiting = [ns.create_pod(f"pod-{number}", [template]) for number in range(5)]

    while waiting:
        (pod,) = until("the next pod to be scheduled", lambda: [pod for pod in waiting if pod.is_scheduled()])
        pod.wait_running()

        assert pod.devices() == driver.devices()
        assert [other for other in waiting if other.is_scheduled()] == [pod]

        pod.delete()
        waiting.remove(pod)


@structured
@pytest.mark.statements("device-in-flight-is-taken")
def test_pods_that_come_at_once_get_different_devices(scheduler: Scheduler, drivers: Drivers) -> None:
    """Twelve claims that are scheduled in a rush on twelve devices get one each."""
    driver = drivers.offer(12)

    claims = [scheduler.submit(driver.device_class) for _ in range(12)]
    for claim in claims:
        scheduler.pod_of(claim).wait_scheduled()

    assert sorted(device for claim in claims for device in claim.devices()) == sorted(driver.devices())


@pytest.mark.versions(since="1.31", until="1.31")  # Later the list has room for 256, which is more than a node.
@pytest.mark.statements("full-claim-keeps-further-pods-waiting", "allocated-claim-is-reserved-for-further-pods")
def test_claim_is_shared_by_as_many_pods_as_it_can_list(ns: Namespace, drivers: Drivers) -> None:
    """32 pods are scheduled on one claim, and the next is not."""
    claim = ns.create_claim(drivers.offer(1).device_class)

    for number in range(32):
        ns.create_parked_pod(f"pod-{number}", [claim]).wait_scheduled()

    ns.create_parked_pod("one-more", [claim]).wait_unschedulable("reservedFor")
    assert len(claim.reserved_for()) == 32


@structured
@pytest.mark.nodes(2)
@pytest.mark.statements("pod-goes-where-its-devices-are")
def test_pod_of_an_allocated_claim_must_go_to_its_node(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler, words: Wording
) -> None:
    """A pod whose claim is allocated on one node is not scheduled on another, though there are devices there too."""
    here, there = cluster.nodes[:2]
    claim = scheduler.allocates(drivers.offer(1, [here, there]).device_class, only_on=here)

    ns.create_parked_pod("misfit", [claim], only_on=there).wait_unschedulable(words.claim_is_elsewhere)

    assert ns.create_parked_pod("free", [claim]).wait_scheduled() == here


@structured
@pytest.mark.nodes(2)
@pytest.mark.statements("scheduler-never-deallocates-a-claim-in-use")
def test_claim_of_another_consumer_is_not_deallocated_for_a_pod(
    ns: Namespace, drivers: Drivers, cluster: Cluster, words: Wording
) -> None:
    """A claim that is reserved for something other than a pod keeps its device, though a pod waits for it elsewhere."""
    here, there = cluster.nodes[:2]
    driver = drivers.offer(1, [here, there])
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(0, here))
    claim.reserve({"apiGroup": "dra.test", "resource": "things", "name": "thing", "uid": "thing"})

    ns.create_parked_pod("misfit", [claim], only_on=there).wait_unschedulable(words.claim_is_elsewhere)

    assert (claim.devices(), claim.reserved_for()) == ({driver.device(0, here)}, {"thing"})


@structured
@pytest.mark.statements("scheduler-adds-the-finalizer-before-it-allocates")
def test_allocated_claim_is_never_without_its_protection(drivers: Drivers, scheduler: Scheduler) -> None:
    """The scheduler adds the finalizer that keeps a claim from being deleted before it writes the allocation."""
    claim = scheduler.allocates(drivers.offer().device_class)

    finalizers = {tuple(each.finalizers) for each in claim.revisions() if each.results}

    assert finalizers == {(PROTECTION,)}


@structured
@pytest.mark.known_bug("controller-ignores-claims")
@pytest.mark.statements("deleted-claim-is-deallocated-and-goes")
def test_deleted_claim_that_nothing_uses_loses_its_protection(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler
) -> None:
    """A claim that is allocated but reserved for nobody, as a failed binding leaves it, goes when it is deleted."""
    driver = drivers.offer()
    claim = ns.create_claim(driver.device_class)
    claim.edit_metadata(finalizers=[PROTECTION])
    claim.allocate(driver.device())

    claim.delete()
    scheduler.release(scheduler.allocates(driver.device_class))

    gone = comes_true(lambda: claim.uid not in {each.uid for each in ns.claims()})
    assert gone, "the controller deallocates other claims, but keeps a deleted one that nothing uses"


@structured
@pytest.mark.statements("claim-keeps-finalizers-of-others", "claim-finalizer-goes-with-the-allocation")
def test_finalizer_of_someone_else_is_left_alone(ns: Namespace, drivers: Drivers) -> None:
    """A claim keeps another controller's finalizer while it is allocated, and when it is deallocated."""
    claim = ns.create_claim(drivers.offer().device_class)
    claim.edit_metadata(finalizers=["dra.test/keep"])
    pod = ns.create_parked_pod("user", [claim])
    pod.wait_scheduled()
    assert sorted(claim.revisions()[-1].finalizers) == ["dra.test/keep", PROTECTION]

    pod.delete()

    left = until(
        "the claim to lose its protection", lambda: claim.revisions()[-1].finalizers, lambda f: PROTECTION not in f
    )
    assert left == ["dra.test/keep"]


@structured
@pytest.mark.nodes(2)
@pytest.mark.statements("allocation-without-node-selector-serves-any-node", "kubelet-prepares-on-each-node")
def test_pods_on_two_nodes_share_a_network_device(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """A device that every node can reach is prepared on each node where a pod of its claim runs."""
    driver = drivers.start(devices=0, nodes=cluster.nodes[:2])
    device = driver.pools.publish(["disk"], Pool("network")).device("disk")
    claim = ns.create_claim(driver.device_class)

    pods = [ns.run_pod(f"pod-{number}", [claim], only_on=node) for number, node in enumerate(driver.nodes)]

    assert [pod.devices() for pod in pods] == [{device}] * 2
    assert [call.node for call in driver.history(claim)] == driver.nodes


@pytest.mark.versions(since="1.32")
@pytest.mark.nodes(2)
@pytest.mark.statements("selector-with-unknown-field-aborts", "selector-can-test-for-a-field")
def test_selector_that_fails_on_one_node_blocks_the_pod(
    drivers: Drivers, cluster: Cluster, scheduler: Scheduler, words: Wording
) -> None:
    """An error in a selector stops scheduling, though it matches on another node. With a guard, the pod goes there."""
    lacking, having = cluster.nodes[:2]
    driver = drivers.offer(1, [lacking])
    driver.pools.publish([DeviceSpec("fast", {"fast": True})], Pool("other", having))
    fast = driver.attribute("fast")
    guarded = scheduler.allocates(driver.request(selectors=[f"has({fast}) && {fast}"]))
    assert scheduler.pod_of(guarded).node == having
    scheduler.release(guarded)

    scheduler.refuses(driver.request(selectors=[fast]), because=words.selector_failed)


@pytest.mark.statements(
    "claim-being-deleted-gets-no-new-pod", "reserved-claim-stays-allocated", "deleted-claim-is-deallocated-and-goes"
)
def test_deleted_claim_lasts_as_long_as_its_pod_and_takes_no_other(
    ns: Namespace, driver: Driver, scheduler: Scheduler
) -> None:
    """A claim that is deleted while in use keeps its device, admits no new pod, and goes when its pod has."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])
    status = claim.status()

    claim.delete()
    scheduler.wait_caught_up()
    late = ns.create_parked_pod("late", [claim])
    scheduler.wait_caught_up()

    assert pod.devices_now() == claim.devices()
    assert (claim.reserved_for(), late.is_scheduled()) == ({pod.uid}, False)
    assert {each.uid: each.status() for each in ns.claims()} == {claim.uid: status}

    pod.delete()
    claim.wait_gone()

    assert not late.is_scheduled()


@pytest.mark.serial
@pytest.mark.statements("pod-waits-for-a-missing-class", "class-change-wakes-a-waiting-pod")
def test_pod_is_woken_when_its_class_appears(ns: Namespace, driver: Driver, words: Wording) -> None:
    """A pod whose class does not exist is scheduled once it does."""
    claim = ns.create_claim(DeviceClass(f"late.{driver.name}", driver.name))
    pod = ns.create_parked_pod("user", [claim])
    pod.wait_unschedulable(f"late.{driver.name} {words.no_such_class}")

    driver.create_class("late")

    assert pod.wait_scheduled() == driver.node


@structured
@pytest.mark.serial
@pytest.mark.statements("class-change-wakes-a-waiting-pod")
def test_pod_is_woken_when_its_class_is_edited(drivers: Drivers, scheduler: Scheduler) -> None:
    """A pod whose class matches nothing is scheduled once the class is changed to match."""
    driver = drivers.offer()
    picky = driver.create_class("picky", selectors=["false"])
    claim = scheduler.holds_back(picky)

    driver.edit_class(picky)

    assert scheduler.pod_of(claim).wait_scheduled() == driver.node


@pytest.mark.versions(since="1.31")
@pytest.mark.serial
@pytest.mark.statements("slice-change-wakes-a-waiting-pod")
def test_pod_is_woken_when_its_driver_starts(ns: Namespace, drivers: Drivers, words: Wording) -> None:
    """A pod that found no device runs once the driver has started and published some."""
    driver = drivers.create()
    claim = ns.create_claim(driver.device_class)
    pod = ns.create_pod("user", [claim])
    pod.wait_unschedulable(words.no_fit)

    driver.start()
    pod.wait_running(hurry=True)

    assert pod.devices() == claim.devices()


@structured
@pytest.mark.serial
@pytest.mark.statements("freed-device-wakes-a-waiting-pod")
def test_pod_is_woken_when_a_device_is_freed(drivers: Drivers, scheduler: Scheduler) -> None:
    """A pod that found the only device taken is scheduled once that is deallocated."""
    driver = drivers.offer(1)
    holder = scheduler.allocates(driver.device_class)
    waiting = scheduler.holds_back(driver.device_class)

    scheduler.release(holder)

    scheduler.pod_of(waiting).wait_scheduled()
    assert waiting.devices() == driver.devices()


@pytest.mark.versions(since="1.31")
@pytest.mark.known_bug("claim-listed-twice-needs-two-devices")
@pytest.mark.recommended
def test_claim_that_a_pod_lists_twice_is_allocated_once(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """A pod that has one claim under two names is scheduled with the only device."""
    driver = drivers.offer(1)
    claim = ns.create_claim(driver.device_class)

    refusal = scheduler.decides_on([claim, claim.entry.named("again")])

    assert not refusal, f"a claim that is listed twice was not met with one device: {refusal}"
    assert claim.devices() == driver.devices()


@pytest.mark.versions(since="1.31")
@pytest.mark.nodes(2)
@pytest.mark.known_bug("scoring-trips-over-an-allocated-claim")
@pytest.mark.statements("allocated-claim-is-reserved-for-further-pods", "claim-is-allocated-when-a-pod-needs-it")
def test_pod_with_a_choice_of_nodes_may_have_an_allocated_and_a_new_claim(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler
) -> None:
    """A pod is scheduled whose one claim is allocated for all nodes, and whose other can be met on any."""
    driver = drivers.offer(0)
    driver.pools.publish(["a", "b"], Pool("network"))
    old = scheduler.allocates(driver.device_class)
    new = ns.create_claim(driver.device_class)

    refusal = scheduler.decides_on([old, new])

    assert not refusal, f"a pod with an allocated and a new claim was refused: {refusal}"
    assert new.device_names() != old.device_names()
