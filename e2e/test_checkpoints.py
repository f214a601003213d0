"""What a kubelet still knows after a restart, and how it catches up with what happened in the meantime."""

from contextlib import ExitStack

import pytest

from dra_conformance.testing import (
    PREPARE,
    Cluster,
    Deadline,
    Driver,
    Drivers,
    HealthReport,
    Namespace,
    PodResources,
    Wording,
    until,
)
from dra_conformance.testing.kubelet_state import CLAIMS, HEALTH, unusable

pytestmark = [pytest.mark.restarts, pytest.mark.disruptive, pytest.mark.versions(since="1.31")]

MAIN = ("main", "claim:claim")


@pytest.mark.gates(KubeletPodResourcesDynamicResources=True)
@pytest.mark.known_bug("force-deleted-pod-unprepared-early", provoked=False)
@pytest.mark.statements(
    "kubelet-checkpoints-prepared-claims",
    "kubelet-unprepares-each-prepared-claim",
    "kubelet-unprepares-after-last-pod",
    "kubelet-wipes-slices-at-start",
    "podresources-needs-no-driver",
)
def test_kubelet_unprepares_for_all_pods_that_went_while_it_was_down(
    ns: Namespace, drivers: Drivers, cluster: Cluster, podresources: PodResources
) -> None:
    """Each claim whose pods all went is unprepared by its drivers, and the pods that stayed keep all that they had."""
    one, two = drivers.start(8), drivers.start(8)
    kept = [ns.create_claim(one.request("a"), two.request("b"), name=f"kept-{number}") for number in range(2)]
    staying = [ns.run_pod(claim.name, [claim]) for claim in kept]
    lost = ns.create_claim(one.device_class, name="forced-shared")
    leaving = []
    for number, shared in enumerate([lost, lost, lost, kept[1]]):
        own = [ns.create_claim(d.device_class, name=f"forced-{number}{key}") for key, d in (("a", one), ("b", two))]
        leaving.append(ns.run_pod(f"forced-{number}", [*own, shared]))
    listed = {pod.name: podresources.listed(pod) for pod in staying}
    old_slices = one.slice_uids()

    with cluster.kubelet_stopped(one.node):
        for pod in leaving:
            pod.delete(force=True)
    one.wait_republished(old_slices)
    new_slices = one.slice_uids()

    wanted = [{claim.uid for claim in kept}] * 2
    until(
        "only the claims of the pods that stayed to be prepared",
        lambda: [one.prepared(), two.prepared()],
        equals=wanted,
        deadline=Deadline.KUBELET_RETRY,
    )
    assert [pod.devices_now() for pod in staying] == [claim.devices() for claim in kept]
    assert podresources.list(one.node) == listed
    assert one.slice_uids() == new_slices, "the kubelet went on deleting slices after its start"

    ns.delete_pods()
    assert one.prepared() == two.prepared() == set()


@pytest.mark.versions(since="1.34", of="kubelet")
@pytest.mark.known_bug("restart-forgets-claims-in-use")
@pytest.mark.statements("kubelet-metric-claims-in-use")
def test_claims_in_use_are_counted_after_a_restart(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """A kubelet that has restarted still counts the claim of a running pod as in use."""
    ns.run_pod("user", [ns.create_claim(driver.device_class)])

    def gauge() -> float:
        return cluster.kubelet_metrics(driver.node).total("dra_resource_claims_in_use", driver_name=driver.name)

    assert gauge() == 1

    cluster.restart_kubelet(driver.node)

    assert gauge() == 1, "a claim that a running pod uses is no longer counted"


@pytest.mark.versions(since="1.36")
@pytest.mark.gates(ResourceHealthStatus=True, ResourceHealthStatusMessage=True)
@pytest.mark.statements("health-survives-kubelet-restart", "health-stream-starts-at-registration")
def test_health_outlasts_a_crash(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """A kubelet that was killed shows the last report about each device that the driver has not reported anew."""
    driver = drivers.start(3, health=True)
    pod = ns.run_pod("user", [ns.create_claim(driver.request(count=3))])
    held = {MAIN: driver.devices()}
    report = dict.fromkeys(driver.devices(), HealthReport("Healthy", valid_for=600))
    for change in ({}, {driver.device(1): HealthReport("Unhealthy", "too hot", valid_for=600)}):
        report |= change
        driver.send_health(report)
        pod.wait_shown_health(held, report)

    # A kubelet that stops in good order races to forget all health, as it does whenever a stream ends.
    cluster.crash_kubelet(driver.node)

    # Only a status that the new kubelet has written can show this report.
    news = {driver.device(2): HealthReport("Unhealthy", "new", valid_for=600)}
    driver.send_health(news)
    pod.wait_shown_health(held, report | news)


@pytest.mark.gates(ResourceHealthStatus=True, ResourceHealthStatusMessage=True)
@pytest.mark.turns_off("ResourceHealthStatus", "ResourceHealthStatusMessage")
@pytest.mark.statements("health-message-needs-its-gate", "health-needs-its-gate", "health-resumes-with-its-gate")
def test_health_follows_the_kubelets_gates(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """A kubelet leaves out the message or all health while it lacks their gate, and shows them again with it."""
    driver = drivers.start(1, health=True)
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])
    device = driver.device()

    def wait_shown(state: str, message: str = "") -> None:
        pod.wait_shown_health({MAIN: {device}}, {device: HealthReport(state, message)})

    driver.report_health(device, "Healthy", "first")
    wait_shown("Healthy", "first")

    with cluster.gate_off("ResourceHealthStatusMessage", ["kubelet"]):
        driver.report_health(device, "Unhealthy", "second")
        wait_shown("Unhealthy")

        with cluster.gate_off("ResourceHealthStatus", ["kubelet"]):
            driver.report_health(device, "Healthy", "third")
            pod.wait_shown_health({}, {})
        wait_shown("Healthy")

    wait_shown("Healthy", "third")


@pytest.mark.versions(since="1.34", of="kubelet")
@pytest.mark.statements("kubelet-checkpoints-prepared-claims", "kubelet-unprepares-each-prepared-claim")
@pytest.mark.parametrize("moment", ["before-prepare", "during-prepare"])
def test_pod_waits_while_its_claim_cannot_be_recorded(
    ns: Namespace, driver: Driver, words: Wording, moment: str
) -> None:
    """A pod does not start while the kubelet cannot write its checkpoint. It does once the kubelet can again."""
    claim = ns.create_claim(driver.device_class)

    with ExitStack() as bad_disk:
        with driver.holding(PREPARE, claim):
            if moment == "before-prepare":
                bad_disk.enter_context(unusable(ns, driver.node, CLAIMS))
            pod = ns.create_pod("user", [claim])
            if moment == "during-prepare":
                driver.wait_call(PREPARE, claim)
                bad_disk.enter_context(unusable(ns, driver.node, CLAIMS))
        pod.wait_event("FailedPrepareDynamicResources", words.checkpoint_not_written)

        assert pod.started_containers() == []

    pod.wait_running(deadline=Deadline.KUBELET_RETRY)
    assert pod.devices() == claim.devices()


@pytest.mark.versions(since="1.34", of="kubelet")
@pytest.mark.statements("kubelet-unprepares-each-prepared-claim")
def test_claim_is_unprepared_though_that_cannot_be_recorded(ns: Namespace, driver: Driver) -> None:
    """A kubelet that cannot write its checkpoint still unprepares, and the pod goes once it can again."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])

    with unusable(ns, driver.node, CLAIMS):
        pod.delete(wait=False)
        driver.wait_unprepared(claim)

    pod.wait_gone(deadline=Deadline.KUBELET_RETRY)


@pytest.mark.versions(since="1.36")
@pytest.mark.gates(ResourceHealthStatus=True)
@pytest.mark.statements("health-appears-in-container-status", "health-is-unknown-after-driver-leaves")
def test_health_is_shown_though_it_cannot_be_recorded(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """A kubelet that can neither read nor write its record of health starts, and shows what the driver reports."""
    driver = drivers.start(1, health=True)
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])
    driver.report_health(driver.device(), "Healthy")
    pod.wait_health("Healthy")

    with unusable(ns, driver.node, HEALTH):
        cluster.crash_kubelet(driver.node)
        driver.report_health(driver.device(), "Unhealthy")
        pod.wait_health("Unhealthy")

        with driver.not_serving():
            pod.wait_health("Unknown", hurry=True)
