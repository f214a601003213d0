"""Pods that are in no PodGroup, on a cluster where groups can own claims."""

import pytest

from dra_conformance.testing import Cluster, Driver, Drivers, Namespace, Scheduler, Template, comes_true, throughout
from dra_conformance.testing.by_hand import reservation

pytestmark = [
    pytest.mark.workload,
    pytest.mark.versions(since="1.36"),
    pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True),
]

SECONDS_FOR_A_CRASH_TO_SHOW = 10


@pytest.mark.disruptive
@pytest.mark.known_bug("foreign-claim-crashes-the-control-plane")
@pytest.mark.statements("scheduler-checks-the-owner-of-a-generated-claim")
def test_pod_in_no_group_waits_for_a_claim_of_its_own(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A pod whose status gives a claim that it does not own is not scheduled, and the scheduler runs on."""
    template = Template("absent")
    claim = ns.create_claim(drivers.offer().device_class)
    pod = ns.create_parked_pod("stranger", [template])
    scheduler.wait_caught_up()
    statuses = [{"name": template.name, "resourceClaimName": claim.name}]

    with cluster.stopped("kube-controller-manager"):  # It shares the check, and would crash too.
        try:
            cluster.api.patch(f"{pod.path}/status", {"status": {"resourceClaimStatuses": statuses}})
            throughout("the pod to wait", pod.is_scheduled, equals=False, seconds=SECONDS_FOR_A_CRASH_TO_SHOW)
        finally:
            with cluster.stopped("kube-scheduler"):
                pod.delete()

    assert not claim.is_allocated()


@pytest.mark.disruptive
@pytest.mark.known_bug("foreign-claim-crashes-the-kubelet")
@pytest.mark.statements("kubelet-checks-owner-of-generated-claim")
def test_kubelet_refuses_a_foreign_claim_of_a_pod_in_no_group(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """A pod whose status gives a claim that it does not own is not started, and the kubelet runs on."""
    template = Template("absent")
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())
    pod = ns.create_pod("stranger", [template], fields={"schedulerName": "nobody.dra.test"})
    claim.reserve(reservation(pod))
    statuses = [{"name": template.name, "resourceClaimName": claim.name}]
    binding = {"metadata": {"name": pod.name}, "target": {"name": driver.node}}

    with cluster.stopped("kube-controller-manager"):  # It shares the check, and would crash too.
        try:
            cluster.api.patch(f"{pod.path}/status", {"status": {"resourceClaimStatuses": statuses}})
            cluster.api.create(f"{pod.path}/binding", binding)
            was_refused = comes_true(lambda: pod.events("FailedPrepareDynamicResources"))
        finally:
            pod.delete(force=True)
            ns.run_pod("plain", only_on=driver.node)  # The kubelet is back, if it has crashed.
            cluster.restart_kubelet(driver.node)  # This notes a crash, which the end of the block would excuse.

    assert driver.history(claim) == [], "a generated claim was prepared for a pod that does not own it"
    assert was_refused, "the kubelet did not refuse the pod"
