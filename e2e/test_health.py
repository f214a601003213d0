"""The health of devices in the status of a pod."""

import secrets
from collections.abc import Callable
from operator import itemgetter

import pytest

from dra_conformance.testing import (
    PREPARE,
    Claim,
    Cluster,
    Container,
    Deadline,
    Device,
    DeviceSpec,
    Driver,
    Drivers,
    Namespace,
    Pod,
    Template,
    throughout,
    until,
)

pytestmark = [pytest.mark.health, pytest.mark.versions(since="1.34"), pytest.mark.gates(ResourceHealthStatus=True)]

since_1_35 = pytest.mark.versions(since="1.35")


def device_of(pod: Pod) -> Device:
    (device,) = pod.devices()
    return device


@pytest.fixture
def driver(drivers: Drivers) -> Driver:
    return drivers.start(health=True)


@pytest.fixture
def create(ns: Namespace, cluster: Cluster) -> Callable[..., Claim | Template]:
    """Makes the kind of claim for which this kubelet can show health."""
    return ns.create_template if cluster.has_known_bug("no-health-for-named-claims") else ns.create_claim


@pytest.fixture
def run_healthy(ns: Namespace, create: Callable[..., Claim | Template]) -> Callable[..., Pod]:
    """Runs a pod whose status shows its device as healthy."""

    def run(driver: Driver, name: str = "user") -> Pod:
        pod = ns.create_pod(name, [create(driver.device_class, name=name)])
        pod.wait_running(hurry=True)
        driver.report_health(device_of(pod), "Healthy")
        pod.wait_health("Healthy")
        return pod

    return run


@pytest.mark.statements("health-appears-in-container-status", "health-change-updates-pods")
def test_each_pods_status_follows_its_own_device(driver: Driver, run_healthy: Callable[..., Pod]) -> None:
    """Of three pods, the one whose device fails shows it unhealthy and then healthy again, and the others do not."""
    ailing, *others = (run_healthy(driver, name) for name in ("first", "second", "third"))

    driver.report_health(device_of(ailing), "Unhealthy")
    ailing.wait_health("Unhealthy")
    assert [entry["health"] for pod in others for entry in pod.health().values()] == ["Healthy"] * 2

    driver.report_health(device_of(ailing), "Healthy")
    ailing.wait_health("Healthy")


@pytest.mark.known_bug("no-health-for-generated-claims")
@pytest.mark.statements("health-appears-in-container-status")
def test_health_is_shown_for_a_generated_claim(ns: Namespace, driver: Driver, run_healthy: Callable[..., Pod]) -> None:
    """A pod shows the health of a device whose claim was generated, and so has another name than the pod's entry."""
    pod = ns.run_pod("generated", [ns.create_template(driver.device_class)])

    driver.report_health(device_of(pod), "Unhealthy")
    run_healthy(driver)  # So the kubelet has had the report.

    pod.wait_health("Unhealthy", hurry=True, deadline=Deadline.GLANCE)

    driver.report_health(device_of(pod), "Healthy")
    pod.wait_health("Healthy", hurry=True)


@pytest.mark.known_bug("no-health-for-named-claims")
@pytest.mark.statements("health-appears-in-container-status")
def test_health_is_shown_for_a_named_claim(ns: Namespace, driver: Driver, run_healthy: Callable[..., Pod]) -> None:
    """A pod that names its claim shows the health of its device, as one with a template does."""
    pod = ns.run_pod("named", [ns.create_claim(driver.device_class)])

    driver.report_health(device_of(pod), "Unhealthy")
    run_healthy(driver)  # So the kubelet has had the report.

    pod.wait_health("Unhealthy", hurry=True, deadline=Deadline.GLANCE)

    driver.report_health(device_of(pod), "Healthy")
    pod.wait_health("Healthy", hurry=True)


@pytest.mark.known_bug("health-ignores-the-request")
@pytest.mark.statements("health-entry-has-devices-of-its-request")
def test_container_that_names_one_request_shows_the_health_of_its_device_only(
    ns: Namespace, driver: Driver, create: Callable[..., Claim | Template]
) -> None:
    """The status of a container has the device of the request that it names, and not the rest of the claim."""
    claim = create(driver.request("mine"), driver.request("other"))
    pod = ns.run_pod("user", [claim], [Container("main", [claim.only("mine")])])
    (mine,) = pod.seen()

    driver.report_health(mine.device, "Unhealthy")

    def rows() -> list[tuple[Device, str, str | None]]:
        return [row for entry in pod.shown_health().values() for row in entry]

    shown = until("the report to show", rows, lambda found: (mine.device, "Unhealthy", None) in found)
    assert len(shown) == 1, "a container shows the health of a device that it does not have"


@pytest.mark.statements("health-is-unknown-after-driver-leaves", "health-stream-starts-at-registration")
def test_health_is_unknown_while_the_driver_is_away(driver: Driver, run_healthy: Callable[..., Pod]) -> None:
    """A device's health is Unknown while its driver is away, whatever its timeout, and known when that is back."""
    pod = run_healthy(driver)
    driver.report_health(device_of(pod), "Unhealthy", valid_for=600)
    pod.wait_health("Unhealthy")

    driver.stop()
    pod.wait_health("Unknown", hurry=True)

    driver.start()
    pod.wait_health("Unhealthy", hurry=True)


@since_1_35
@pytest.mark.statements("kubelet-keeps-one-connection")
def test_health_and_prepare_share_one_connection(
    ns: Namespace, driver: Driver, run_healthy: Callable[..., Pod]
) -> None:
    """While the kubelet is both watching health and preparing a claim, it has one connection to the driver."""
    run_healthy(driver)
    claim = ns.create_claim(driver.device_class)

    with driver.holding(PREPARE):
        ns.create_pod("second", [claim])
        driver.wait_call(PREPARE, claim)

        assert len(driver.connections()) == 1


@since_1_35
@pytest.mark.statements("kubelet-keeps-disconnected-plugin", "health-appears-in-container-status")
def test_health_is_watched_again_after_a_dropped_connection(driver: Driver, run_healthy: Callable[..., Pod]) -> None:
    """When a driver's service is back after an outage, a new pod is prepared and its device's health is shown."""
    before = run_healthy(driver, "before")

    with driver.not_serving():
        before.wait_health("Unknown", hurry=True)

    run_healthy(driver, "after")


@pytest.mark.versions(since="1.36")
@pytest.mark.statements("health-change-updates-pods")
def test_health_is_watched_again_after_the_driver_ends_its_stream(
    driver: Driver, run_healthy: Callable[..., Pod]
) -> None:
    """A report that comes after the driver has ended its stream in good order still reaches the pod."""
    pod = run_healthy(driver)
    (device,) = pod.devices()

    driver.end_health_streams()
    driver.report_health(device, "Unhealthy")

    pod.wait_health("Unhealthy")


@since_1_35
@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.statements("health-appears-in-container-status")
def test_health_is_shown_for_a_share_of_a_device(
    ns: Namespace, drivers: Drivers, run_healthy: Callable[..., Pod]
) -> None:
    """A report on the health of a shared device reaches a pod that has a share of it."""
    driver = drivers.start([DeviceSpec("shared", fields={"allowMultipleAllocations": True})], health=True)

    run_healthy(driver)

    assert ns.claims()[0].results()[0]["shareID"]


@pytest.mark.gates(ResourceHealthStatusMessage=True)
@pytest.mark.statements("health-message-is-shown")
def test_drivers_message_reaches_the_status(driver: Driver, run_healthy: Callable[..., Pod]) -> None:
    """A driver's message about a device's health reaches the pod's status, even when only the message changes."""
    pod = run_healthy(driver)

    for message in ("too hot", "cooling down"):
        driver.report_health(device_of(pod), "Unhealthy", message)
        pod.wait_health("Unhealthy", message)


@pytest.mark.gates(ResourceHealthStatusMessage=True)
@pytest.mark.statements("health-message-is-truncated")
def test_message_is_cut_only_past_its_limit(driver: Driver, run_healthy: Callable[..., Pod]) -> None:
    """A health message of 1024 characters is shown whole. A longer one is cut to that length, and ends in dots."""
    pod = run_healthy(driver)

    for sent, shown in (("a" * 1024, "a" * 1024), ("b" * 1025, "b" * 1021 + "...")):
        driver.report_health(device_of(pod), "Unhealthy", sent)
        pod.wait_health("Unhealthy", shown)


@since_1_35
@pytest.mark.statements("health-timeout-is-per-device")
def test_report_is_forgotten_after_the_time_that_the_driver_gives(
    driver: Driver, run_healthy: Callable[..., Pod]
) -> None:
    """A report that the driver calls valid for one second makes way for Unknown long before the usual 30 s."""
    pod = run_healthy(driver)

    driver.report_health(device_of(pod), "Healthy", valid_for=1)

    pod.wait_health("Unknown", hurry=True)


@pytest.mark.parametrize(
    "service",
    [
        pytest.param("v1alpha1", marks=pytest.mark.versions(until="1.39", of="kubelet")),
        pytest.param("v1", marks=pytest.mark.versions(since="1.37", of="kubelet")),
    ],
)
@pytest.mark.statements("health-stream-starts-at-registration")
def test_health_is_watched_through_each_version_of_the_service(
    drivers: Drivers, run_healthy: Callable[..., Pod], service: str
) -> None:
    """A driver that offers just that version of the health service has its reports shown."""
    driver = drivers.start(health=[service])
    pod = run_healthy(driver)

    driver.report_health(device_of(pod), "Unhealthy")

    pod.wait_health("Unhealthy")


@pytest.mark.slow
@pytest.mark.known_bug("health-changes-its-order")
def test_status_rests_while_health_is_unchanged(
    ns: Namespace, driver: Driver, create: Callable[..., Claim | Template]
) -> None:
    """However often the kubelet looks at a pod again, it writes the health of its devices only when that changes."""
    claim = create(*map(driver.request, "abcd"))
    pod = ns.run_pod("user", [claim], [Container("main", [claim.only(request) for request in "abcd"])])
    for device in pod.devices():
        driver.report_health(device, "Healthy")
    pod.wait_health("Healthy")
    settled = pod.get()["status"]["containerStatuses"][0]["allocatedResourcesStatus"]

    def shown() -> object:
        pod.label(looked=secrets.token_hex(4))
        now = pod.get()["status"]["containerStatuses"][0]["allocatedResourcesStatus"]
        assert sorted(now, key=itemgetter("name")) == sorted(settled, key=itemgetter("name"))
        assert now == settled, "the same health was written again in another order"
        return now

    throughout("the same health", shown, seconds=12)
