"""A driver whose files cannot be written, or have been damaged."""

import pytest

from dra_conformance.driver.testing import DriverUnderTest, NodeFaults, PluginClient, sources

pytestmark = [
    pytest.mark.driver,
    pytest.mark.one_node,
    pytest.mark.hazardous,
    pytest.mark.needs_kind,
    pytest.mark.versions(since="1.32"),
]

contract = pytest.mark.contract


@pytest.mark.parametrize("fault", ["disk_full", "cdi_read_only"])
@contract(sources.PREPARING, "Return the error of each write, and take a claim for prepared only after the last.")
@pytest.mark.statements("driver-reports-what-it-cannot-prepare", "driver-writes-cdi-specs")
def test_prepare_that_cannot_write_is_refused_and_can_be_repeated(
    vendor: DriverUnderTest, plugin: PluginClient, node_faults: NodeFaults, fault: str
) -> None:
    """While writes fail, a prepare is refused, or its CDI ids resolve all the same. Afterwards it succeeds."""
    claim = plugin.claim()

    with getattr(node_faults, fault)():
        answer = plugin.prepare(claim)
        if not answer.refusal(claim):
            vendor.assert_defined(answer.cdi_ids(claim))

    vendor.assert_defined(plugin.prepare_patiently(claim).cdi_ids(claim))
    plugin.unprepare(claim).assert_succeeded(claim)
    plugin.assert_device_is_free(claim)


@contract(sources.MANAGING, "Write a new checkpoint beside the old one, and then rename it.")
@pytest.mark.statements("driver-unprepare-is-idempotent", "driver-unprepare-undoes-prepare")
def test_unprepare_on_a_full_disk_can_be_finished_by_a_new_instance(
    plugin: PluginClient, node_faults: NodeFaults
) -> None:
    """After an unprepare whose writes failed, the driver can start anew, unprepare the claim and serve another."""
    claim = plugin.claim()
    plugin.prepare(claim).assert_succeeded(claim)

    with node_faults.disk_full():
        plugin.unprepare(claim)
    node_faults.kill()

    plugin.unprepare(claim).assert_succeeded(claim)
    plugin.assert_device_is_free(claim)


@pytest.mark.recommended
@contract(sources.MANAGING, "Fail the unprepare, and drop the claim from your checkpoint only when all is undone.")
@pytest.mark.statements("driver-unprepare-undoes-prepare")
def test_cdi_file_that_could_not_be_removed_goes_later(
    vendor: DriverUnderTest, plugin: PluginClient, node_faults: NodeFaults
) -> None:
    """An unprepare that cannot remove a claim's CDI devices is refused, and the kubelet's next one removes them."""
    claim = plugin.claim()
    before = vendor.cdi()
    cdi_ids = plugin.prepare(claim).cdi_ids(claim)
    vendor.needs(vendor.cdi().left_of(claim.uid, cdi_ids, since=before), "it writes no CDI device for a claim")

    with node_faults.cdi_read_only():
        refusal = plugin.unprepare(claim).refusal(claim)
    if refusal:
        plugin.unprepare(claim).assert_succeeded(claim)

    vendor.assert_no_cdi_left(claim.uid, cdi_ids, since=before)


@pytest.mark.recommended
@contract(sources.DAMAGED_CHECKPOINT, "Set a damaged checkpoint aside, say so in an event, and go on without it.")
def test_driver_serves_again_after_its_checkpoint_was_cut_short(
    vendor: DriverUnderTest, plugin: PluginClient, node_faults: NodeFaults
) -> None:
    """With the files of its last prepare cut in half, as by a power cut, the driver starts and serves the claim."""
    claim = plugin.claim()
    plugin.prepare(claim).assert_succeeded(claim)

    node_faults.cut_checkpoint_short()

    vendor.assert_defined(plugin.prepare_patiently(claim).cdi_ids(claim))
    plugin.unprepare(claim).assert_succeeded(claim)
