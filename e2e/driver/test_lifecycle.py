"""A driver's devices in real pods, prepared and unprepared by the real kubelet."""

import pytest

from dra_conformance.driver.testing import (
    DriverUnderTest,
    DriverWorkload,
    PluginClient,
    sources,
    unless_another_shape_works,
)
from dra_conformance.testing import until

pytestmark = [pytest.mark.driver, pytest.mark.one_node, pytest.mark.versions(since="1.32")]

contract = pytest.mark.contract

TURNS = 4


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.PREPARING, "Mend any error of prepare, and return CDI ids that give the container its device.")
@pytest.mark.statements("driver-writes-cdi-specs", "driver-publishes-its-devices", "driver-speaks-the-kubelets-version")
def test_device_reaches_the_container(vendor: DriverUnderTest, workload: DriverWorkload, plugin: PluginClient) -> None:
    """A pod with a claim of the driver's class runs, and its device works. The same check fails without a claim."""
    claim = workload.claim()

    with unless_another_shape_works(vendor, plugin, claim):
        pod = workload.run("user", claim)

    workload.assert_device_works(pod)
    workload.require_a_check_that_can_fail(claim)


@pytest.mark.sharing
@pytest.mark.recommended
@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.SHARING, "Let several containers use one prepared claim, or set claim.shareable to false.")
@pytest.mark.statements("driver-keeps-a-device-until-unprepare")
def test_two_pods_share_a_claim(workload: DriverWorkload) -> None:
    """The device works in two pods that share its claim, and still in one when the other has gone."""
    claim = workload.claim()
    first, second = workload.run("first", claim), workload.run("second", claim)

    workload.assert_device_works(first)
    workload.assert_device_works(second)

    first.delete()

    workload.assert_device_works(second)


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(
    sources.MANAGING, "Keep a device and its CDI definition until unprepare. A new container gets no new prepare."
)
@pytest.mark.statements("driver-keeps-a-device-until-unprepare")
def test_device_works_after_its_container_restarts(workload: DriverWorkload) -> None:
    """A container that is killed and started again in the same pod has its device."""
    pod = workload.run("user", workload.claim(), fields={"restartPolicy": "Always"})

    workload.restart_container(pod)

    workload.assert_device_works(pod)


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.MANAGING, "Make NodeUnprepareResources succeed. Until it does, the pod and its claim stay.")
@pytest.mark.statements("driver-answers-unprepare-for-each-claim")
def test_device_is_released_with_its_pod(workload: DriverWorkload) -> None:
    """A deleted pod goes away, which the kubelet allows only after unprepare, and its claim is deallocated."""
    claim = workload.claim()
    pod = workload.run("user", claim)

    pod.delete()

    claim.wait_deallocated()


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.MANAGING, "Have NodeUnprepareResources undo all that prepare did, in your own records too.")
@pytest.mark.statements("driver-unprepare-undoes-prepare")
def test_device_is_reused_many_times(workload: DriverWorkload) -> None:
    """Pod after pod, each with a new claim, gets a device that works."""
    for turn in range(TURNS):
        claim = workload.claim(f"claim-{turn}")
        pod = workload.run(f"user-{turn}", claim)

        workload.assert_device_works(pod)

        pod.delete()
        claim.wait_deallocated()


@pytest.mark.recommended
@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@pytest.mark.gates(KubeletPodResourcesDynamicResources=True)
@contract(sources.PLUGIN_DOCS, "Remove a claim's CDI devices in NodeUnprepareResources.")
@pytest.mark.statements("driver-unprepare-undoes-prepare")
def test_no_cdi_file_outlives_its_claim(vendor: DriverUnderTest, workload: DriverWorkload) -> None:
    """The CDI devices that were defined for a claim are gone once its pod is, whichever file they were in."""
    before = vendor.cdi()
    claim = workload.claim()
    pod = workload.run("user", claim)
    cdi_ids = vendor.needs(workload.cdi_ids(pod), "the driver replies with no CDI id")

    pod.delete()

    vendor.assert_no_cdi_left(claim.uid, cdi_ids, since=before)


@pytest.mark.recommended
@contract(sources.MANAGING, "Remove a claim's files in NodeUnprepareResources, or they fill the node in the end.")
@pytest.mark.statements("driver-unprepare-undoes-prepare")
def test_no_file_of_its_own_outlives_its_claim(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """The files beside the driver's socket that are named after a claim's UID are gone once that is unprepared."""
    claim = plugin.claim()

    def files() -> list[str]:
        return sorted(name for name in vendor.own_files() if claim.uid in name)

    plugin.prepare(claim).assert_succeeded(claim)
    vendor.needs(files(), "no file beside its socket is named after a claim")

    plugin.unprepare(claim).assert_succeeded(claim)

    until("no file of the claim", files, lambda left: not left, deadline=5)


@pytest.mark.hazardous
@pytest.mark.recommended
@contract(sources.SOCKETS, "Handle SIGTERM, and remove both sockets before you exit.")
def test_no_socket_outlives_its_instance(vendor: DriverUnderTest) -> None:
    """A driver that is stopped in good order and replaced leaves no socket on which nothing listens."""
    before = vendor.dead_sockets()

    vendor.restart()

    until("no new dead socket", lambda: vendor.dead_sockets() - before, lambda new: not new, deadline=5)
