"""What a driver has prepared after each step of a sequence, held against a model."""

import pytest

from dra_conformance.driver.sequences import FIXED, Steps, generated, has_a_restart
from dra_conformance.driver.testing import DriverUnderTest, PluginClient, SequencePlayer, sources

pytestmark = [
    pytest.mark.driver,
    pytest.mark.one_node,
    pytest.mark.versions(since="1.32"),
    pytest.mark.timeout(4 * 3600, func_only=True),  # Each step has its deadline, and users choose how many there are.
    pytest.mark.statements(
        "driver-prepare-is-idempotent",
        "driver-unprepare-is-idempotent",
        "driver-unprepare-undoes-prepare",
        "driver-keeps-a-device-until-unprepare",
    ),
]

contract = pytest.mark.contract


def sequences(vendor: DriverUnderTest) -> list[Steps]:
    return [*FIXED, *generated(vendor.config.sequences)]


@contract(sources.MANAGING, "Let a repeated, failed or cancelled call leave the record of a prepared claim as it was.")
def test_claim_is_prepared_from_its_prepare_to_its_unprepare(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Whatever calls come between, a claim has its CDI devices until its unprepare, and its device is then free."""
    SequencePlayer(vendor, plugin).assert_agrees([each for each in sequences(vendor) if not has_a_restart(each)])


@pytest.mark.hazardous
@contract(sources.MANAGING, "Keep each change in your checkpoint before you answer, and go on from it at start.")
def test_what_is_prepared_is_the_same_after_a_restart(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """After a kill or a restart, prepared claims have their CDI devices and replies, and unprepared ones stay free."""
    SequencePlayer(vendor, plugin).assert_agrees([each for each in sequences(vendor) if has_a_restart(each)])
