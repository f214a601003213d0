"""The limit on the time for which the scheduler searches one node for devices."""

import pytest

from dra_conformance.testing import DeviceSpec, Drivers, Scheduler, Wording

pytestmark = [pytest.mark.filter_timeout, pytest.mark.gates(DRASchedulerFilterTimeout=True)]


@pytest.mark.slow
@pytest.mark.hazardous
def test_search_that_would_never_end_is_given_up(drivers: Drivers, scheduler: Scheduler, words: Wording) -> None:
    """The scheduler gives up a search through all orders of 24 devices, says so, and serves the next pod."""
    driver = drivers.offer([DeviceSpec(f"dev-{number}", {"group": number // 24}) for number in range(25)])
    requests = [driver.request(f"r{number}") for number in range(25)]

    hopeless = scheduler.holds_back(*requests, constraints=[driver.constraint("group")], because=words.search_timed_out)

    assert len(scheduler.allocates(driver.device_class).devices()) == 1
    assert not hopeless.is_allocated()
    scheduler.pod_of(hopeless).delete()
