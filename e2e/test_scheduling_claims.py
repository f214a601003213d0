"""Pods with several claims, in each state and at each place of the list, and many pods at one moment."""

from itertools import permutations

import pytest

from dra_conformance.testing import (
    Cluster,
    Container,
    DeviceClass,
    Drivers,
    FirstAvailable,
    Namespace,
    Pool,
    Request,
    Scheduler,
    Template,
    Usable,
    Wording,
    until,
)
from dra_conformance.testing.kube_scheduler import scheduler_metrics
from dra_conformance.testing.namespace import PARKING_MOUNT, PARKING_VOLUME

pytestmark = [pytest.mark.scheduling, pytest.mark.versions(since="1.31")]

STATES = ("new", "unused", "in-use", "reserved", "generated", "unneeded")


@pytest.mark.statements(
    "claims-are-allocated-and-reserved-before-binding",
    "claim-is-allocated-when-a-pod-needs-it",
    "allocated-claim-is-reserved-for-further-pods",
    "scheduler-skips-an-entry-that-needs-no-claim",
)
def test_each_claim_is_served_whatever_its_state_and_place(ns: Namespace, drivers: Drivers) -> None:
    """A bound pod has each claim reserved. A new claim has got devices of its own request, and an old one kept its."""
    driver = drivers.offer(64)
    spare = drivers.offer(2 * len(STATES), [driver.node])
    template = ns.create_template(driver.request("generated", 3))
    in_use = ns.create_claim(driver.device_class, name="in-use")
    users = [ns.create_parked_pod("sharer", [in_use])]
    users[0].wait_scheduled()
    shared = in_use.devices()

    for turn in range(len(STATES)):
        new = ns.create_claim(driver.request("new", 2), name=f"new-{turn}")
        unused, reserved = (ns.create_claim(spare.device_class, name=f"{n}-{turn}") for n in ("unused", "reserved"))
        unused.leave_allocated(spare.device(2 * turn), node=spare.node)
        reserved.leave_allocated(spare.device(2 * turn + 1), node=spare.node)
        unneeded = Template("unneeded")
        entries: list[Usable] = [new, unused, in_use, reserved, template, unneeded]
        pod = ns.create_parked_pod(f"pod-{turn}", entries[turn:] + entries[:turn], only_on=driver.node)
        users.append(pod)
        reserved.reserve({"resource": "pods", "name": pod.name, "uid": pod.uid})
        declared = {"status": {"resourceClaimStatuses": [{"name": unneeded.name}]}}
        ns.context.api.patch(f"{pod.path}/status", declared, "strategic")

        pod.wait_scheduled()

        generated = pod.claim(template)
        assert [claim.reserved_for() for claim in (new, unused, reserved, generated)] == [{pod.uid}] * 4
        assert (len(new.devices("new")), len(generated.devices("generated"))) == (2, 3)
        assert (unused.devices(), reserved.devices()) == ({spare.device(2 * turn)}, {spare.device(2 * turn + 1)})
        assert (in_use.devices(), in_use.reserved_for()) == (shared, {each.uid for each in users})


@pytest.mark.kube_scheduler
@pytest.mark.statements(
    "pod-waits-for-a-missing-claim",
    "claim-being-deleted-gets-no-new-pod",
    "claims-of-a-pod-are-allocated-all-or-none",
    "pod-status-says-why-claims-do-not-fit",
    "pod-without-claims-is-unaffected",
)
def test_one_unusable_claim_holds_back_its_pod_and_the_other_claims(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """A claim that is missing, being deleted or too large keeps its pod waiting, whether it comes first or last."""
    driver = drivers.offer(2)
    sound = ns.create_claim(driver.device_class, name="sound")
    missing = sound.entry._replace(name="missing", target="missing")
    leaving = ns.create_claim(driver.device_class, name="leaving")
    leaving.edit_metadata(finalizers=["dra.test/keep"])
    leaving.delete()
    large = ns.create_claim(driver.request(count=2), name="large")
    scheduler.wait_caught_up()
    unusable: list[Usable] = [missing, leaving, large]

    pods = [
        ns.create_parked_pod(f"{claims[0].entry.name}-{claims[1].entry.name}", claims)
        for each in unusable
        for claims in permutations([sound, each])
    ]

    for pod in pods[-2:]:
        pod.wait_unschedulable(words.no_fit)
        until(f"an event of {pod}", lambda p=pod: words.no_fit in " ".join(p.events("FailedScheduling")))  # type: ignore[misc]
    ns.create_parked_pod("plain", []).wait_scheduled()
    assert [pod.name for pod in pods if pod.is_scheduled()] == []
    assert [claim.name for claim in (sound, leaving, large) if any(r.results for r in claim.revisions())] == []
    assert ns.create_parked_pod("control", [sound]).wait_scheduled() == driver.node


@pytest.mark.kube_scheduler
@pytest.mark.statements("pod-waits-for-a-missing-class")
@pytest.mark.parametrize(
    "kind", ["exactly", pytest.param("alternative", marks=pytest.mark.gates(DRAPrioritizedList=True))]
)
def test_missing_class_is_named_wherever_it_stands(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording, kind: str
) -> None:
    """A pod waits for a class that the last request of its last claim names, even as its last alternative."""
    driver = drivers.offer()
    absent = Request("last", DeviceClass(f"absent.{driver.name}", driver.name), 1)
    last = absent if kind == "exactly" else FirstAvailable("last", [driver.request("first"), absent])
    allocated = scheduler.allocates(driver.device_class)
    new = ns.create_claim(driver.device_class, name="new")
    claim = ns.create_claim(driver.request("first"), last)
    scheduler.wait_caught_up()

    pod = ns.create_parked_pod("user", [allocated, new, claim], only_on=driver.node)

    pod.wait_unschedulable(f"{absent.device_class.name} {words.no_such_class}")
    driver.create_class("absent")
    pod.wait_scheduled()


@pytest.mark.nodes(2)
@pytest.mark.statements(
    "pod-goes-where-its-devices-are",
    "allocation-without-node-selector-serves-any-node",
    "devices-must-be-on-an-eligible-node",
)
def test_each_claim_of_a_pod_narrows_its_nodes(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler, words: Wording
) -> None:
    """A claim that is allocated for one node confines its pod and the pod's new claim, at each place of the list."""
    here, there = cluster.nodes[:2]
    local, network = drivers.offer(8, [here, there]), drivers.offer(0)
    network.pools.publish(["disk"], Pool("network"))
    anywhere = scheduler.allocates(network.device_class, only_on=here)
    confined = scheduler.allocates(local.device_class, only_on=here)
    assert ns.create_parked_pod("roaming", [anywhere], only_on=there).wait_scheduled() == there

    for turn in range(3):
        new = ns.create_claim(local.device_class, name=f"new-{turn}")
        claims = [anywhere, new, confined]
        claims = claims[turn:] + claims[:turn]
        misfit = ns.create_parked_pod(f"misfit-{turn}", claims, only_on=there)
        misfit.wait_unschedulable(words.claim_is_elsewhere)
        misfit.delete()

        assert ns.create_parked_pod(f"free-{turn}", claims).wait_scheduled() == here
        assert [device.pool for device in new.devices()] == [here]


@pytest.mark.statements(
    "claim-of-several-waiting-pods-is-allocated-once", "scheduler-keeps-concurrent-changes-to-a-claim"
)
def test_pods_that_are_woken_at_once_share_one_allocation(ns: Namespace, drivers: Drivers) -> None:
    """Eight pods that wait for one claim are all reserved on its first allocation, and none loses its reservation."""
    driver = drivers.offer(8)
    entry = Template("claim").entry._replace(key="resourceClaimName")
    pods = [ns.create_parked_pod(f"pod-{number}", [entry]) for number in range(8)]

    claim = ns.create_claim(driver.device_class, name=entry.target)

    for pod in pods:
        pod.wait_scheduled()
    assert claim.reserved_for() == {pod.uid for pod in pods}
    allocated = [each for each in claim.revisions() if each.results]
    assert len({repr(each.results) for each in allocated}) == 1
    assert [len(each.consumers) for each in allocated] == list(range(1, 9))


@pytest.mark.kube_scheduler
@pytest.mark.alone
@pytest.mark.statements("devices-are-not-preempted", "scheduler-counts-pods-that-wait-for-devices")
def test_pod_of_higher_priority_waits_for_a_device(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """An urgent pod evicts no pod for its device. It is counted as waiting, and gets the device once that is free."""
    driver = drivers.offer(1)
    holder = scheduler.allocates(driver.device_class)
    claim = ns.create_claim(driver.device_class)
    parked = Container("main", [claim], fields=PARKING_MOUNT, millicores=0)
    fields = PARKING_VOLUME | {"priorityClassName": "system-cluster-critical"}

    urgent = ns.create_pod("urgent", [claim], [parked], fields=fields)

    urgent.wait_unschedulable(words.no_fit)
    scheduler.wait_caught_up()
    assert not scheduler.pod_of(holder).is_leaving()
    until(
        "[scheduler-counts-pods-that-wait-for-devices] the pod to be counted",
        lambda: scheduler_metrics(ns).total("scheduler_unschedulable_pods", plugin="DynamicResources") >= 1,
    )
    scheduler.release(holder)
    urgent.wait_scheduled()
    assert claim.devices() == driver.devices()


@pytest.mark.gates(DRAWorkloadResourceClaims=False)  # With it, see foreign-claim-crashes-the-control-plane.
@pytest.mark.statements("scheduler-checks-the-owner-of-a-generated-claim")
def test_claim_in_a_pods_status_must_be_its_own(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """Of two pods whose status gives one claim for a template, only its owner is scheduled."""
    template = Template("absent")
    claim = ns.create_claim(drivers.offer().device_class)
    stranger, owner = (ns.create_parked_pod(name, [template]) for name in ("stranger", "owner"))
    reference = {"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid, "controller": True}
    claim.edit_metadata(ownerReferences=[reference])
    scheduler.wait_caught_up()

    for pod in (stranger, owner):
        statuses = [{"name": template.name, "resourceClaimName": claim.name}]
        ns.context.api.patch(f"{pod.path}/status", {"status": {"resourceClaimStatuses": statuses}})

    owner.wait_scheduled()
    scheduler.wait_caught_up()
    assert (stranger.is_scheduled(), claim.reserved_for()) == (False, {owner.uid})
