"""A driver that is killed, updated or rebooted, and one whose scheduler errs."""

import pytest

from dra_conformance.testing import Deadline
from dra_conformance.testing.vendor import sources

pytestmark = [pytest.mark.driver, pytest.mark.hazardous, pytest.mark.versions(since="1.32")]

contract = pytest.mark.contract


def assert_unharmed_by(disturb, workload):
    """A running pod keeps its device and can be deleted, and a new one gets a device that works."""
    claim = workload.claim()
    pod = workload.run("before", claim)
    containers = pod.running_containers()

    disturb()

    assert pod.running_containers() == containers
    workload.assert_device_works(pod)

    pod.delete(wait=False)
    pod.wait_gone(deadline=Deadline.KUBELET_RETRY)  # The kubelet may ask before it has taken the driver back.
    claim.wait_deallocated()

    workload.assert_device_works(workload.run("after", workload.claim("later")))


@contract(sources.PLUGIN_DOCS, "At start, leave prepared devices as they are, and be ready to unprepare them.")
def test_pods_survive_the_driver_being_killed(vendor, workload):
    """After SIGKILL and a new start, a running pod's device works, the pod can be deleted, and a new one runs."""
    assert_unharmed_by(vendor.kill, workload)


@contract(sources.PLUGIN_DOCS, "On SIGTERM, stop serving but unprepare nothing. The next instance takes over.")
def test_pods_survive_a_rolling_update(vendor, workload):
    """After a rolling update, a running pod's device works, the pod can be deleted, and a new one runs."""
    assert_unharmed_by(vendor.roll, workload)


@pytest.mark.recommended
@contract(sources.PLUGIN_DOCS, "Keep a checkpoint, or name files after the claim's UID and remove them without one.")
def test_new_instance_undoes_what_the_old_one_prepared(vendor, plugin):
    """Unprepare removes a claim's CDI files though another process wrote them."""
    claim, before = plugin.claim(), vendor.cdi()
    cdi_ids = plugin.prepare(claim).cdi_ids(claim)

    vendor.kill()
    plugin.unprepare(claim).assert_succeeded(claim)

    assert vendor.cdi().files_of(claim.uid, cdi_ids, since=before) == set()


@contract(sources.PREPARING, "Write your checkpoint atomically, and finish or redo a prepare that was cut short.")
def test_prepare_that_was_cut_short_can_be_repeated(vendor, plugin):
    """After SIGKILL in the middle of a prepare, the same claim can be prepared, and then unprepared."""
    claim = plugin.claim()

    plugin.kill_while_preparing(claim)

    cdi_ids = plugin.prepare(claim).cdi_ids(claim)
    assert vendor.cdi().unresolved(cdi_ids) == set()
    plugin.unprepare(claim).assert_succeeded(claim)


@contract(sources.REBOOT, "On every prepare, write the claim's CDI files again, even if your checkpoint has it.")
def test_prepare_after_a_reboot_restores_the_cdi_files(vendor, plugin):
    """A reboot empties the CDI folder and spares the checkpoint. The kubelet's repeated prepare mends that."""
    claim, before = plugin.claim(), vendor.cdi()
    cdi_ids = plugin.prepare(claim).cdi_ids(claim)

    vendor.kill(losing=vendor.cdi().files_of(claim.uid, cdi_ids, since=before))
    cdi_ids = plugin.prepare(claim).cdi_ids(claim)

    assert vendor.cdi().unresolved(cdi_ids) == set()


@pytest.mark.recommended
@contract(sources.PLUGIN_DOCS, "Record which claim holds each device, and refuse the device to any other.")
def test_device_is_not_prepared_for_two_claims(plugin):
    """If the same device is allocated to a second claim, that one is refused until the first is unprepared."""
    first = plugin.claim()
    plugin.prepare(first).assert_succeeded(first)
    second = plugin.forged_claim(first, sorted(first.devices()))

    plugin.prepare(second).assert_refused(second, "one device was prepared for two claims")

    plugin.unprepare(first).assert_succeeded(first)
    plugin.prepare(second).assert_succeeded(second)
