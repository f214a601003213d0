"""A driver's devices in real pods, prepared and unprepared by the real kubelet."""

import pytest

from dra_conformance.testing import until
from dra_conformance.testing.vendor import sources

pytestmark = [pytest.mark.driver, pytest.mark.serial, pytest.mark.versions(since="1.32")]

contract = pytest.mark.contract

TURNS = 8


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.PREPARING, "Return CDI ids whose containerEdits give the container all that it needs of the device.")
def test_device_reaches_the_container(vendor, workload):
    """A pod with a claim of the driver's class runs, and its device works. The same check fails without a claim."""
    claim = workload.claim()

    pod = workload.run("user", claim)

    assert claim.devices() <= vendor.devices()
    workload.assert_device_works(pod)
    workload.require_a_check_that_can_fail()


@pytest.mark.sharing
@pytest.mark.recommended
@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.SHARING, "Let several containers use one prepared claim, or set claim.shareable to false.")
def test_two_pods_share_a_claim(workload):
    """The device works in two pods that share its claim, and still in one when the other has gone."""
    claim = workload.claim()
    first, second = workload.run("first", claim), workload.run("second", claim)

    workload.assert_device_works(first)
    workload.assert_device_works(second)

    first.delete()

    workload.assert_device_works(second)


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.MANAGING, "Make NodeUnprepareResources succeed. Until it does, the pod and its claim stay.")
def test_device_is_released_with_its_pod(workload):
    """A deleted pod goes away, which the kubelet allows only after unprepare, and its claim is deallocated."""
    claim = workload.claim()
    pod = workload.run("user", claim)

    pod.delete()

    claim.wait_deallocated()


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.MANAGING, "Have NodeUnprepareResources undo all that prepare did, in your own records too.")
def test_device_is_reused_many_times(workload):
    """Pod after pod, each with a new claim, gets a device that works."""
    for turn in range(TURNS):
        claim = workload.claim(f"claim-{turn}")
        pod = workload.run(f"user-{turn}", claim)

        workload.assert_device_works(pod)

        pod.delete()
        claim.wait_deallocated()


@pytest.mark.recommended
@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.PLUGIN_DOCS, "Remove a claim's CDI files in NodeUnprepareResources.")
def test_no_cdi_file_outlives_its_claim(vendor, workload):
    """The CDI files that were written for a claim are gone once its pod is."""
    before, claim = vendor.cdi(), workload.claim()
    pod = workload.run("user", claim)
    cdi_ids = workload.cdi_ids(pod)

    pod.delete()

    assert vendor.cdi().files_of(claim.uid, cdi_ids, since=before) == set()


@pytest.mark.hazardous
@pytest.mark.recommended
@contract(sources.SOCKETS, "Handle SIGTERM, and remove both sockets before you exit.")
def test_no_socket_outlives_its_instance(vendor):
    """A driver that is stopped in good order and replaced leaves no socket on which nothing listens."""
    before = vendor.dead_sockets()

    vendor.restart()

    until("no new dead socket", lambda: vendor.dead_sockets() - before, lambda new: not new, deadline=5)
