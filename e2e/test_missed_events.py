"""The scheduler and the controllers miss what happens while their watches are broken, and learn of it from a list.

A client then gets no last state of a deleted object, and sees a replaced one as a change of its predecessor.
"""

import pytest

from dra_conformance.base.errors import HarnessError
from dra_conformance.base.waits import stretched
from dra_conformance.testing import (
    Cluster,
    Container,
    Deadline,
    Device,
    Drivers,
    Namespace,
    Pool,
    Scheduler,
    Wording,
    comes_true,
    throughout,
    until,
)
from dra_conformance.testing.by_hand import ByHand
from dra_conformance.testing.taints import Source, Taints, selector_of, taint, tainted

pytestmark = [pytest.mark.disruptive, pytest.mark.slow, pytest.mark.versions(since="1.34", of="control plane")]


@pytest.mark.restarts
@pytest.mark.statements(
    "reservation-of-a-removed-pod-is-dropped",
    "reservation-of-a-live-pod-is-kept",
    "template-yields-a-claim-for-each-pod",
    "freed-device-wakes-a-waiting-pod",
)
def test_claims_follow_the_pods_that_came_and_went_unseen(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """Pods that were deleted unseen lose their claims, a new one gets its own, and the device is free."""
    by_hand = ByHand(ns, drivers.offer(1))
    claims = {name: by_hand.claim(name) for name in ("deleted", "kept", "vanished")}
    pods = {name: ns.create_unscheduled_pod(name, [claim]) for name, claim in claims.items()}
    for name, claim in claims.items():
        by_hand.allocate(claim, pods[name], device=by_hand.driver.device() if name == "vanished" else None)
    template = ns.create_template(by_hand.driver.device_class)
    by_hand.wait_controller_caught_up()
    scheduler.refuses(by_hand.driver.device_class)

    with cluster.missing_events():
        for name in ("deleted", "vanished"):
            pods[name].delete()
        claims["vanished"].edit_metadata(finalizers=None)
        claims["vanished"].delete()
        new = ns.create_parked_pod("new", [template])

    until("the deleted pod's claim to be free", claims["deleted"].is_allocated, equals=False, deadline=Deadline.RELIST)
    until("the new pod to be scheduled", new.is_scheduled, deadline=Deadline.RELIST)
    assert new.claim(template).devices() == by_hand.driver.devices()
    assert claims["kept"].reserved_for() == {pods["kept"].uid}


@pytest.mark.restarts
@pytest.mark.known_bug("pod-that-was-replaced-unseen-keeps-its-claim", provoked=False)
@pytest.mark.statements("reservation-of-a-removed-pod-is-dropped", "reservation-is-for-one-incarnation")
def test_pod_that_was_replaced_unseen_loses_its_claim(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """The claim of a pod that was deleted unseen is freed, also if another pod has taken that name meanwhile."""
    by_hand = ByHand(ns, drivers.offer(0))
    replaced, deleted = claims = [by_hand.claim(name) for name in ("replaced", "deleted")]
    pods = [ns.create_unscheduled_pod(claim.name, [claim]) for claim in claims]
    for claim, pod in zip(claims, pods, strict=True):
        by_hand.allocate(claim, pod)
    by_hand.wait_controller_caught_up()

    with cluster.missing_events():
        for pod in pods:
            pod.delete()
        ns.create_unscheduled_pod(replaced.name, [])

    until("the deleted pod's claim to be free", deleted.is_allocated, equals=False, deadline=Deadline.RELIST)
    is_freed = comes_true(lambda: not replaced.is_allocated())
    assert is_freed, "a claim stays reserved for a pod that was replaced while the controller could not watch"


@pytest.mark.workload
@pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True)
@pytest.mark.statements("group-claim-is-released-with-the-group")
def test_group_that_went_unseen_loses_its_claim(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """The claim of a group that was deleted unseen is freed, and that of another group is not."""
    by_hand = ByHand(ns, drivers.offer(0))
    freed, kept = by_hand.claim("freed"), by_hand.claim("kept")
    leaving, staying = ns.create_group([freed], "leaving"), ns.create_group([kept], "staying")
    by_hand.allocate(freed, leaving)
    by_hand.allocate(kept, staying)
    by_hand.wait_controller_caught_up()

    with cluster.missing_events():
        by_hand.let_go(leaving)
        leaving.delete()

    until("the claim to be free", freed.is_allocated, equals=False, deadline=Deadline.RELIST)
    assert kept.reserved_for() == {staying.uid}


@pytest.mark.taints
@pytest.mark.hazardous
@pytest.mark.gates(DRADeviceTaints=True)
@pytest.mark.statements("taint-that-ends-has-no-more-effect", "no-execute-taint-evicts")
@pytest.mark.parametrize(
    "source",
    [
        pytest.param("slice", marks=pytest.mark.known_bug("slice-that-went-unseen-evicts")),
        pytest.param("rule", marks=pytest.mark.gates(DRADeviceTaintRules=True)),
    ],
)
def test_eviction_follows_the_taints_and_claims_that_changed_unseen(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster, source: Source
) -> None:
    """A taint that was deleted unseen evicts no more. One that stands evicts from a claim that replaced another."""
    taints, by_hand = Taints(ns, drivers, scheduler), ByHand(ns, drivers.offer(0))
    pools = by_hand.driver.pools
    standing = pools.publish([tainted("standing", taint("NoExecute"))]).device("standing")
    ending = Device(by_hand.driver.name, "ending", "ending")
    if source == "rule":
        end = taints.create_rule(selector_of(ending), taint("NoExecute")).delete
    else:
        end = pools.publish([tainted(ending.name, taint("NoExecute"))], Pool(ending.pool, by_hand.driver.node)).delete
    old_claims = [by_hand.allocate(by_hand.claim(name), finalizers=[]) for name in ("replaced", "deleted")]
    old_pod = ns.create_unscheduled_pod("deleted", [])
    taints.evict_a_witness(source)

    with cluster.missing_events():
        end()
        old_pod.delete()
        for claim in old_claims:
            claim.delete()
        by_hand.hold("replaced", standing)

    taints.wait_evicted([old_pod.name, "replaced"], deadline=Deadline.RELIST)
    taints.evict_a_witness(source)
    spared = by_hand.hold("spared", ending)
    taints.evict_a_witness(source)
    throughout("the pod to stay, since its device's taint is gone", spared.is_leaving, equals=False, seconds=1)


@pytest.mark.taints
@pytest.mark.hazardous
@pytest.mark.gates(DRADeviceTaints=True, DRADeviceTaintRules=True, DRAExtendedResource=True)
@pytest.mark.known_bug("scheduler-misreads-taint-rules")
@pytest.mark.statements(
    "taint-that-ends-has-no-more-effect",
    "claim-that-can-be-met-is-allocated",
    "resource-without-a-class-gets-no-devices",
)
def test_scheduler_forgets_the_rules_slices_and_classes_that_went_unseen(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster, words: Wording
) -> None:
    """What was deleted unseen counts no more: a rule withholds nothing, and a slice or a class gives nothing."""
    taints = Taints(ns, drivers, scheduler)
    barred, withdrawn, served = drivers.offer(1), drivers.offer(0), drivers.offer(1)
    published = withdrawn.pools.publish(["withdrawn"])
    resource = f"{served.name}/widget"
    widgets = served.create_class("widgets", resource=resource)
    scheduler.wait_caught_up()
    rule = taints.create_rule({"driver": barred.name}, taint("NoSchedule"))
    taints.wait_scheduler_has_rules()

    with cluster.missing_events():
        rule.delete()
        published.delete()
        served.delete_class(widgets)
        waiting = scheduler.pod_of(scheduler.submit(barred.device_class))

    until("the device to be allocated, since its rule is gone", waiting.is_scheduled, deadline=Deadline.RELIST)
    scheduler.refuses(withdrawn.device_class)
    asking = ns.create_parked_pod("asking", [], [Container("main", limits={resource: 1})])
    asking.wait_unschedulable(words.lack_of(resource))


@pytest.mark.taints
@pytest.mark.gates(DRADeviceTaints=True)
@pytest.mark.versions(since="1.35", of="control plane")  # See tolerated-taint-evicts.
@pytest.mark.statements("taint-affects-only-users-of-the-device", "toleration-seconds-delay-eviction")
def test_pod_that_replaced_another_unseen_is_not_evicted_in_its_place(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """When a toleration runs out, its pod is evicted, but not a pod without that device that has taken its name."""
    taints, driver = Taints(ns, drivers, scheduler), drivers.offer(0)
    added, notice = taints.now(), round(stretched(25))
    driver.pools.publish([tainted(name, taint("NoExecute", added=added)) for name in "abc"])
    for_a_while = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": notice}]
    replaced, deleted, twin = (
        ns.create_parked_pod(name, [ns.create_claim(driver.request(tolerations=for_a_while), name=name)])
        for name in ("replaced", "deleted", "twin")
    )
    node = replaced.wait_scheduled()
    for pod in (deleted, twin):
        pod.wait_scheduled()
    taints.evict_a_witness("slice")

    with cluster.missing_events():
        if replaced.is_leaving() and taints.now() >= added + notice:
            raise HarnessError(f"the set-up took more than the {notice} s that the pods had left. Try --stretch")
        assert not replaced.is_leaving(), "a pod was evicted before its toleration had run out"
        for pod in (replaced, deleted):
            pod.delete(force=True)
        successor = ns.create_parked_pod(replaced.name, [], node=node)
        until(
            "the tolerations to run out",
            taints.now,
            lambda now: now > added + notice,
            deadline=notice + Deadline.GLANCE,
        )

    until("the twin to be evicted", twin.is_leaving, deadline=Deadline.RELIST)
    throughout("the successor to stay", successor.is_leaving, equals=False, seconds=2)
