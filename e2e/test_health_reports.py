"""Each device has a health of its own, which depends on the last report about it and on nothing earlier."""

import time
from collections.abc import Callable
from itertools import pairwise

import pytest

from dra_conformance.testing import (
    Claim,
    Cluster,
    Container,
    Deadline,
    Device,
    DevicePlugins,
    DeviceSpec,
    Driver,
    Drivers,
    HealthReport,
    Namespace,
    Pod,
    Template,
    until,
)
from dra_conformance.testing.inventories import AwkwardInventory
from dra_conformance.testing.namesakes import OF_SEVERAL_POOLS, serve

pytestmark = [pytest.mark.health, pytest.mark.versions(since="1.34"), pytest.mark.gates(ResourceHealthStatus=True)]

since_1_35 = pytest.mark.versions(since="1.35")

LONG = 600
"""A report with this timeout outlasts any test, where the kubelet knows timeouts."""
HEALTHY, UNHEALTHY, UNKNOWN = (HealthReport(state, valid_for=LONG) for state in ("Healthy", "Unhealthy", "Unknown"))
MAIN = ("main", "claim:claim")

Create = Callable[..., Claim | Template]


@pytest.fixture
def driver(drivers: Drivers) -> Driver:
    return drivers.start(health=True)


@pytest.fixture
def create(ns: Namespace, cluster: Cluster) -> Create:
    """Makes the kind of claim for which this kubelet can show health."""
    return ns.create_template if cluster.has_known_bug("no-health-for-named-claims") else ns.create_claim


def states(pod: Pod) -> dict[Device, str]:
    return {device: state for rows in pod.shown_health().values() for device, state, _ in rows}


def follow(driver: Driver, pod: Pod, *reports: HealthReport) -> None:
    """Send each report for the pod's device, and require that the pod, left alone, comes to show just that."""
    (device,) = pod.devices()
    for report in reports:
        driver.send_health({device: report})
        pod.wait_shown_health({MAIN: {device}}, {device: report})


@pytest.mark.statements("health-is-kept-by-driver-pool-and-device", "health-change-updates-pods")
@pytest.mark.parametrize("inventory", OF_SEVERAL_POOLS, ids=str)
def test_each_device_of_an_awkward_inventory_has_its_own_health(
    ns: Namespace, drivers: Drivers, cluster: Cluster, create: Create, inventory: AwkwardInventory
) -> None:
    """When one device after another fails, the status of a pod that has them all changes for that device alone."""
    served = serve(inventory, drivers, cluster.nodes, health=True)
    pod = ns.run_pod("user", [create(*served.requests, name="claim")])
    assert pod.devices() == served.devices

    for failed in (None, *sorted(served.devices)):
        report = {device: UNHEALTHY if device == failed else HEALTHY for device in served.devices}
        for driver in served.drivers:
            driver.send_health(report)
        pod.wait_shown_health({MAIN: served.devices}, report)


@pytest.mark.statements("health-change-updates-pods")
@pytest.mark.known_bug("rush-allocates-a-device-twice", provoked=False)
def test_one_report_reaches_every_pod_that_it_concerns(ns: Namespace, drivers: Drivers, create: Create) -> None:
    """Pods that are left alone follow a report that changes the first, the last or all of their claims' devices."""
    driver = drivers.start(6, health=True)
    pods = {name: ns.create_pod(name, [create(driver.request(count=2), name=name)]) for name in "abc"}
    for pod in pods.values():
        pod.wait_running()
    devices = {name: sorted(pod.devices()) for name, pod in pods.items()}
    report: dict[Device, HealthReport] = {}

    for positions, health in (([0, 1], HEALTHY), ([1], UNHEALTHY), ([0], UNHEALTHY), ([0, 1], HEALTHY)):
        report |= {each[position]: health for each in devices.values() for position in positions}
        driver.send_health(report)
        for name, pod in pods.items():
            pod.wait_shown_health({("main", f"claim:{name}"): set(devices[name])}, report)


@pytest.mark.known_bug("no-health-for-named-claims")
@pytest.mark.statements(
    "health-is-reported-for-each-container",
    "health-entry-is-named-after-claim",
    "health-entry-has-devices-of-its-request",
)
def test_each_container_and_pod_shows_the_health_of_its_own_claims(ns: Namespace, driver: Driver) -> None:
    """A container has one entry for each claim that it names, and a claim's health stands wherever it is named."""
    unused, one, two = (ns.create_claim(driver.device_class, name=name) for name in ("unused", "one", "two"))
    containers = [Container("bare"), Container("last", [two]), Container("main", [two, one])]
    pod = ns.run_pod("named", [unused, one, two], containers)
    guests = [ns.create_pod(name, [two]) for name in ("guest", "visitor")]
    for guest in guests:
        guest.wait_running()
    driver.send_health(dict.fromkeys(driver.devices(), UNHEALTHY))
    pod.wait_health("Unhealthy", deadline=Deadline.GLANCE, hurry=True)
    shared = {("main", "claim:two"): two.devices()}

    for first, second in ((UNHEALTHY, HEALTHY), (HEALTHY, UNHEALTHY)):
        report = dict.fromkeys(one.devices(), first) | dict.fromkeys(two.devices(), second)
        driver.send_health(report)
        pod.wait_shown_health(
            shared | {("main", "claim:one"): one.devices(), ("last", "claim:two"): two.devices()}, report
        )
        for guest in guests:
            guest.wait_shown_health(shared, report)


# Earlier kubelets have bugs with named claims and with requests, which simpler tests show.
@pytest.mark.versions(since="1.36")
@pytest.mark.statements("health-entry-is-named-after-claim", "health-entry-has-devices-of-its-request")
def test_each_request_that_a_container_names_has_an_entry(ns: Namespace, drivers: Drivers, driver: Driver) -> None:
    """An entry has the devices of its request, and those that a driver gives for no request, and no others."""
    vague = drivers.start(1, health=True, reply="no-request")
    named = ns.create_claim(driver.request("a"), driver.request("b", count=2), driver.request("c"), name="object")
    entry, template, unneeded = named.entry.named("named"), ns.create_template(vague.request("x")), Template("none")
    uses = [unneeded.entry, entry._replace(request="c"), template.only("x"), entry._replace(request="b")]
    pod = ns.create_pod("user", [template, unneeded, entry], [Container("main", uses), Container("whole", [entry])])
    pod.wait_event("FailedResourceClaimCreation")
    pod.declare_no_claim(unneeded)
    pod.wait_running()
    report = dict.fromkeys(named.devices("b") | vague.devices(), UNHEALTHY) | dict.fromkeys(named.devices("c"), HEALTHY)

    driver.send_health(report)
    vague.send_health(report)

    held = {
        ("main", "claim:named/b"): named.devices("b"),
        ("main", "claim:named/c"): named.devices("c"),
        ("main", "claim:gen/x"): vague.devices(),
        ("whole", "claim:named"): named.devices(),
    }
    pod.wait_shown_health(held, report)


@pytest.mark.statements("health-appears-in-container-status", "health-change-updates-pods", "health-only-informs")
def test_health_follows_each_change_of_state(ns: Namespace, driver: Driver, create: Create) -> None:
    """From each of the three states to each other, the status follows by itself, and the container runs on."""
    tour = [UNKNOWN, HEALTHY, UNHEALTHY, UNKNOWN, UNHEALTHY, HEALTHY, UNKNOWN]
    assert len(set(pairwise(tour))) == 6
    pod = ns.run_pod("user", [create(driver.device_class, name="claim")])
    containers = pod.running_containers()

    follow(driver, pod, *tour)

    assert (pod.running_containers(), pod.is_leaving()) == (containers, False)


@pytest.mark.gates(ResourceHealthStatusMessage=True)
@pytest.mark.statements("health-message-is-shown")
def test_message_comes_and_goes_in_each_state(ns: Namespace, driver: Driver, create: Create) -> None:
    """In each state, the status gains the driver's message, however short, and loses it with the next report."""
    pod = ns.run_pod("user", [create(driver.device_class, name="claim")])

    follow(
        driver,
        pod,
        *(HealthReport(each.state, message) for each in (HEALTHY, UNKNOWN, UNHEALTHY) for message in ("!", "")),
    )


@pytest.mark.statements("health-is-unknown-without-service")
def test_device_is_unknown_if_its_driver_has_no_health_service(
    ns: Namespace, drivers: Drivers, driver: Driver, create: Create
) -> None:
    """In a claim of two drivers, the device of the one that reports nothing is Unknown beside its healthy namesake."""
    silent = drivers.start()
    pod = ns.run_pod("user", [create(silent.request("a"), driver.request("b"), name="claim")])
    report = dict.fromkeys(driver.devices(), HEALTHY)

    driver.send_health(report)

    pod.wait_shown_health({MAIN: pod.devices()}, report)


@pytest.mark.statements("health-resource-id-names-device")
@pytest.mark.parametrize(
    "reply",
    [
        pytest.param("no-cdi-id", id="without-cdi-id"),
        pytest.param("plain", id="with-cdi-id", marks=pytest.mark.known_bug("health-names-a-cdi-id")),
    ],
)
def test_device_stands_under_its_driver_pool_and_name(
    ns: Namespace, drivers: Drivers, create: Create, reply: str
) -> None:
    """The id of a device in a pod's status is DRIVER/POOL/DEVICE, by which it can be found in the slices."""
    driver = drivers.start(2, health=True, reply=reply)
    pod = ns.run_pod("user", [create(driver.request(count=2), name="claim")])
    report = {driver.device(0): HEALTHY, driver.device(1): UNHEALTHY}

    driver.send_health(report)

    pod.wait_shown_health({MAIN: driver.devices()}, report)
    assert set(pod.health()) == {"/".join(each) for each in report}, "a device stands under its CDI id"


@pytest.mark.versions(since="1.36")
@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.statements("health-resource-id-is-unique")
def test_device_with_two_shares_stands_once(ns: Namespace, drivers: Drivers) -> None:
    """A claim with two shares of a device that has no CDI id shows that device once, and its next device too."""
    shareable = [DeviceSpec(name, {"name": name}, {"allowMultipleAllocations": True}) for name in ("twice", "once")]
    driver = drivers.start(shareable, health=True, reply="no-cdi-id")
    wanted = {"a": "twice", "b": "twice", "c": "once"}
    requests = (driver.request(key, selectors=[f'{driver.attribute("name")} == "{wanted[key]}"']) for key in wanted)
    pod = ns.run_pod("user", [ns.create_claim(*requests)])
    report = {driver.device(0): UNHEALTHY, driver.device(1): HEALTHY}

    driver.send_health(report)

    pod.wait_shown_health({MAIN: driver.devices()}, report)


@since_1_35
@pytest.mark.statements(
    "health-of-omitted-device-times-out", "health-timeout-is-per-device", "health-change-updates-pods"
)
def test_device_that_reports_leave_out_lasts_for_its_own_timeout(
    ns: Namespace, drivers: Drivers, create: Create
) -> None:
    """Of devices that are no longer reported, only one whose timeout has passed turns Unknown, until it is reported."""
    driver = drivers.start(8, health=True)
    pod = ns.run_pod("user", [create(driver.request(count=2), name="claim")])
    brief, lasting = sorted(pod.devices())
    others = dict.fromkeys(driver.devices() - pod.devices(), HEALTHY)
    held, report = {MAIN: {brief, lasting}}, {brief: UNHEALTHY, lasting: UNHEALTHY}
    driver.send_health(others | report)
    pod.wait_shown_health(held, report)

    def after_another_report() -> str:
        driver.send_health(others)
        return states(pod)[brief]

    sent = time.monotonic()
    driver.send_health(others | {brief: HealthReport("Unhealthy", "stale", valid_for=4)})
    until("the device that is left out to be Unknown", after_another_report, equals="Unknown")

    assert time.monotonic() - sent >= 4, "a device that was left out turned Unknown before its timeout"
    pod.wait_shown_health(held, {lasting: UNHEALTHY})

    driver.send_health(report)
    pod.wait_shown_health(held, report)


@since_1_35
@pytest.mark.slow
@pytest.mark.statements(
    "health-times-out-after-30-seconds", "health-timeout-not-positive-is-default", "health-timeout-is-per-device"
)
def test_report_lasts_30_seconds_unless_it_says_otherwise(ns: Namespace, driver: Driver, create: Create) -> None:
    """With a timeout of zero or less, a device turns Unknown no sooner than after 30 s. A longer one outlasts that."""
    pod = ns.run_pod("user", [create(driver.request(count=4), name="claim")])
    zero, minus_one, negative, lasting = sorted(pod.devices())
    timeouts = {zero: 0, minus_one: -1, negative: -LONG, lasting: LONG}
    report = {device: HealthReport("Healthy", valid_for=seconds) for device, seconds in timeouts.items()}
    held = {MAIN: set(report)}

    sent = time.monotonic()
    driver.send_health(report)
    pod.wait_shown_health(held, report)

    def some_are_unknown() -> bool:
        pod.label(looked=str(time.monotonic()))  # The kubelet looks at a timeout only when it syncs the pod.
        return "Unknown" in states(pod).values()

    until("a report to time out", some_are_unknown)

    assert time.monotonic() - sent >= 30, f"a report timed out early: {states(pod)}"
    pod.wait_shown_health(held, {lasting: HEALTHY}, hurry=True)

    renewed = dict.fromkeys(report, HEALTHY)
    driver.send_health(renewed)
    pod.wait_shown_health(held, renewed)


@pytest.mark.statements("health-follows-newest-instance", "health-stream-starts-at-registration")
def test_health_comes_from_the_new_instance_in_a_rolling_update(ns: Namespace, driver: Driver, create: Create) -> None:
    """The reports of a driver's new instance are shown, both while the old one still runs and after it has gone."""
    pod = ns.run_pod("user", [create(driver.device_class, name="claim")])
    (device,) = pod.devices()
    follow(driver, pod, HEALTHY)

    driver.start(instance="b")
    driver.send_health({device: UNHEALTHY}, instance="b")
    pod.wait_shown_health({MAIN: {device}}, {device: UNHEALTHY})

    def after_another_report() -> dict[Device, str]:
        driver.send_health({device: HEALTHY}, instance="b")
        return states(pod)

    driver.stop(instance="")
    until("the new instance's report to show", after_another_report, equals={device: "Healthy"}, times=5)


@pytest.mark.statements("health-is-frozen-after-pod-ends")
def test_report_does_not_reach_a_pod_that_has_ended(ns: Namespace, drivers: Drivers, create: Create) -> None:
    """When a device fails under its next pod, the status of the pod that had it before does not say so."""
    driver = drivers.start(1, health=True)
    earlier = create(driver.device_class, name="earlier")
    ended = ns.create_pod("ended", [earlier], [Container("main", [earlier], exits=0)])
    ended.wait_finished()

    follow(driver, ns.run_pod("next", [create(driver.device_class, name="claim")]), UNHEALTHY, HEALTHY)

    assert set(states(ended).values()) <= {"Unknown"}


@pytest.mark.alone
@pytest.mark.statements("health-stands-beside-plugin-health")
def test_health_of_a_claim_stands_beside_that_of_a_plugins_device(
    ns: Namespace, driver: Driver, device_plugins: DevicePlugins, create: Create
) -> None:
    """A container with a device plugin's resource and a claim has an entry for each."""
    device_plugins.start(driver.node)
    claim = create(driver.device_class, name="claim")
    pod = ns.run_pod("user", [claim], [Container("main", [claim], limits={device_plugins.resource: 1})])
    widget = Device("", "", pod.variable("PLUGIN_DEVICES"))
    report = dict.fromkeys(pod.devices(), UNHEALTHY)

    driver.send_health(report)

    pod.wait_shown_health(
        {MAIN: pod.devices(), ("main", device_plugins.resource): {widget}}, report | {widget: HEALTHY}
    )
