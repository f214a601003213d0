"""Drivers that come, go and are updated, and what becomes of their slices."""

import pytest

from dra_conformance.testing import (
    PREPARE,
    UNPREPARE,
    Call,
    Claim,
    Cluster,
    Deadline,
    Driver,
    Drivers,
    Namespace,
    Pod,
    Pool,
    Wording,
    comes_true,
    throughout,
    until,
)

pytestmark = pytest.mark.registration

NOTIFY = "NotifyRegistrationStatus"


def kubelet_since(minor: str) -> pytest.MarkDecorator:
    return pytest.mark.versions(since=minor, of="kubelet")


def ended(driver: Driver, method: str) -> list[Call]:
    return [call for call in driver.calls() if call.method == method and call.end]


def run_a_pod(ns: Namespace, driver: Driver, name: str = "user", *, hurry: bool = False) -> tuple[Pod, Claim]:
    claim = ns.create_claim(driver.device_class, name=name)
    pod = ns.create_pod(name, [claim])
    pod.wait_running(hurry=hurry)
    assert pod.devices() == claim.devices()
    return pod, claim


def assert_slices_outlast_the_grace(driver: Driver, uids: set[str]) -> None:
    assert uids
    throughout("the same slices", driver.slice_uids, equals=uids, seconds=Deadline.SLICE_GRACE)


@kubelet_since("1.34")
@pytest.mark.parametrize(
    "method",
    [
        "GetInfo",
        pytest.param(NOTIFY, marks=pytest.mark.known_bug("notification-not-retried")),
    ],
)
@pytest.mark.statements("kubelet-retries-failed-registration")
def test_registration_is_retried(ns: Namespace, drivers: Drivers, method: str) -> None:
    """If a call of the registration fails, the kubelet makes it again, and the driver then works."""
    driver = drivers.create()
    with driver.failing(method):
        driver.start(wait=False)
        until(f"the kubelet to call {method}", lambda: ended(driver, method))

    drivers.start(nodes=driver.nodes)

    retried = comes_true(lambda: not ended(driver, method)[-1].error)

    assert retried, f"the kubelet registers other drivers, but did not call {method} again"
    run_a_pod(ns, driver, hurry=True)


@kubelet_since("1.34")
@pytest.mark.statements("kubelet-refuses-unsupported-plugin")
def test_driver_with_no_known_service_is_turned_away(drivers: Drivers, words: Wording) -> None:
    """A driver that offers no service that the kubelet knows is told that none of its versions is supported."""
    driver = drivers.create(services=["v1alpha3"])

    driver.start(wait=False)

    answers = until("the kubelet's answer", lambda: ended(driver, NOTIFY))
    assert words.says(words.no_supported_service, answers[0].error)


@kubelet_since("1.34")
@pytest.mark.statements("kubelet-refuses-unsupported-plugin")
def test_driver_with_no_service_is_turned_away(drivers: Drivers) -> None:
    """A driver that announces no service at all is told that it is not registered."""
    driver = drivers.create()
    driver.offer_services()

    driver.start(wait=False)

    assert until("the kubelet's answer", lambda: ended(driver, NOTIFY))[0].error


@kubelet_since("1.34")
@pytest.mark.statements("kubelet-picks-a-supported-service", "kubelet-speaks-v1-and-v1beta1")
def test_driver_may_come_back_with_other_services(ns: Namespace, drivers: Drivers) -> None:
    """Each call goes to a service that the driver announced last, wherever that stands among unknown ones."""
    driver = drivers.start(services=["v1"])
    pod, claim = run_a_pod(ns, driver, "first")

    for services, known in ((["v1beta1", "v1alpha3"], "v1beta1"), (["v1alpha3", "v1"], "v1")):
        driver.stop()
        driver.offer_services(*services)
        driver.start()
        old_pod, old_claim = pod, claim
        pod, claim = run_a_pod(ns, driver, known, hurry=True)
        old_pod.delete()

        calls = [driver.history(claim)[-1], driver.history(old_claim)[-1]]
        assert [(call.method, call.service) for call in calls] == [(PREPARE, known), (UNPREPARE, known)]


@kubelet_since("1.34")
@pytest.mark.statements("kubelet-deregisters-removed-socket")
def test_driver_is_not_called_without_its_registration_socket(
    ns: Namespace, drivers: Drivers, driver: Driver, words: Wording
) -> None:
    """A driver that removes its registration socket gets no call, though it still serves, until it registers anew."""
    driver.unregister()
    drivers.start(0)  # It registers later, so the kubelet has seen the other go.
    claim = ns.create_claim(driver.device_class)

    pod = ns.create_pod("user", [claim])
    pod.wait_event("FailedPrepareDynamicResources", containing=words.driver_not_registered)
    assert driver.history(claim) == []

    driver.start()
    pod.wait_running(hurry=True)
    assert pod.devices() == claim.devices()


@kubelet_since("1.35")
@pytest.mark.statements("kubelet-keeps-one-connection")
def test_driver_that_registers_anew_has_one_connection(ns: Namespace, driver: Driver) -> None:
    """The kubelet keeps no connection from an earlier registration to a service that has stayed open."""
    run_a_pod(ns, driver, "before")

    driver.unregister()
    driver.start()
    run_a_pod(ns, driver, "after", hurry=True)

    until("one connection", lambda: len(driver.connections()), equals=1, deadline=Deadline.GLANCE)


@pytest.mark.statements("kubelet-calls-announced-endpoint")
def test_service_may_share_the_socket_of_registration(ns: Namespace, drivers: Drivers) -> None:
    """A driver with one socket for both prepares and unprepares like any other."""
    driver = drivers.start(shares_socket=True)
    pod, claim = run_a_pod(ns, driver)

    pod.delete()

    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]


@kubelet_since("1.34")
@pytest.mark.statements("kubelet-keeps-disconnected-plugin")
def test_service_may_start_after_registration(ns: Namespace, drivers: Drivers) -> None:
    """The kubelet accepts a driver that does not serve yet, and its pod runs once it does."""
    driver = drivers.create()
    driver.start(serving=False)
    claim = ns.create_claim(driver.device_class)
    pod = ns.create_pod("user", [claim])
    pod.wait_event("FailedPrepareDynamicResources", containing="Unavailable")

    driver.serve()
    pod.wait_running(hurry=True)

    assert pod.devices() == claim.devices()


@kubelet_since("1.34")
@pytest.mark.slow
@pytest.mark.statements("kubelet-keeps-disconnected-plugin", "kubelet-cancels-wipe-when-driver-returns")
def test_short_outage_of_the_service_does_no_harm(ns: Namespace, driver: Driver) -> None:
    """A driver whose service was away for five seconds keeps its slices, and the kubelet calls it again."""
    pod, claim = run_a_pod(ns, driver)
    uids = driver.slice_uids()

    with driver.not_serving():
        throughout("the same slices", driver.slice_uids, equals=uids, seconds=5)
    assert_slices_outlast_the_grace(driver, uids)
    pod.delete()

    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]


@kubelet_since("1.34")
@pytest.mark.statements("kubelet-keeps-one-connection")
def test_all_calls_come_over_one_connection(ns: Namespace, driver: Driver) -> None:
    """The connection that is open during a prepare is the only one during the unprepare too."""
    claim = ns.create_claim(driver.device_class)

    with driver.holding(PREPARE):
        pod = ns.create_pod("user", [claim])
        driver.wait_call(PREPARE, claim)
        connections = driver.connections()
    pod.wait_running()
    with driver.holding(UNPREPARE):
        pod.delete(wait=False)
        driver.wait_call(UNPREPARE, claim)

        assert len(connections) == 1
        assert driver.connections() == connections


@pytest.mark.versions(since="1.30", until="1.30")
@pytest.mark.statements("kubelet-publishes-its-drivers-slices")
def test_kubelet_publishes_one_slice_for_its_node(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """On 1.30 each kubelet keeps one slice for the driver, which its Node controls and a pod's run does not replace."""
    driver = drivers.start(nodes=cluster.nodes)
    uids = driver.slice_uids()

    run_a_pod(ns, driver)

    owners = [
        (each["nodeName"], owner["kind"], owner["name"], owner["controller"])
        for each in driver.slices()
        for owner in each["metadata"]["ownerReferences"]
    ]
    assert sorted(owners) == sorted((node, "Node", node, True) for node in cluster.nodes)
    assert driver.slice_uids() == uids


@kubelet_since("1.31")
@pytest.mark.slow
@pytest.mark.statements("kubelet-wipes-slices-of-unregistered-driver", "wiped-slices-leave-claims-alone")
def test_slices_of_a_driver_that_has_left_are_deleted(ns: Namespace, driver: Driver, other_driver: Driver) -> None:
    """The kubelet deletes its node's slices of a driver that has unregistered, once, and touches nothing else."""
    pod, claim = run_a_pod(ns, driver)
    allocated = claim.status()
    driver.pools.publish(["local"])
    leaving, staying = driver.slice_uids(), other_driver.slice_uids()
    remote = driver.pools.publish(["remote"], Pool("everywhere"))

    driver.stop()

    driver.wait_wiped(leaving)
    assert (driver.published(), other_driver.slice_uids()) == ({remote.device("remote")}, staying)
    assert (claim.status(), pod.devices_now()) == (allocated, claim.devices())

    driver.start()
    throughout("the new slices to stay", driver.slice_uids, equals=driver.slice_uids(), seconds=10)


@kubelet_since("1.31")
@pytest.mark.slow
@pytest.mark.known_bug("slices-outlive-a-crash")
@pytest.mark.parametrize("shares_socket", [False, True], ids=["two-sockets", "one-socket"])
@pytest.mark.statements("kubelet-wipes-slices-of-disconnected-driver")
def test_slices_of_a_driver_that_has_crashed_are_deleted(drivers: Drivers, shares_socket: bool) -> None:
    """The kubelet deletes the slices of a driver that no longer answers, though its sockets are still there."""
    crashed, orderly = (drivers.start(shares_socket=shares_socket) for _ in range(2))
    its_slices, the_others = crashed.slice_uids(), orderly.slice_uids()

    crashed.stop(leave_sockets=True)
    orderly.stop()
    orderly.wait_wiped(the_others)

    wiped = comes_true(lambda: its_slices.isdisjoint(crashed.slice_uids()))
    assert wiped, "the slices of a driver that unregistered were deleted, but not those of one that crashed"


@kubelet_since("1.34")
@pytest.mark.slow
@pytest.mark.statements("kubelet-wipes-slices-of-disconnected-driver")
def test_slices_of_a_driver_that_never_serves_are_deleted(drivers: Drivers) -> None:
    """The kubelet deletes the slices of a driver that is registered but never serves."""
    driver = drivers.create()

    driver.start(serving=False)

    driver.wait_wiped(driver.slice_uids())


@kubelet_since("1.33")
@pytest.mark.slow
@pytest.mark.parametrize(
    "longest_name",
    [
        pytest.param(False, id="short-name"),
        pytest.param(True, id="longest-name"),
    ],
)
@pytest.mark.statements("kubelet-tracks-every-plugin-instance", "kubelet-keeps-slices-while-an-instance-serves")
def test_new_instance_takes_over_in_a_rolling_update(ns: Namespace, drivers: Drivers, longest_name: bool) -> None:
    """When the old instance stops after the new has started, the slices stay, and the new one gets all the calls."""
    driver = drivers.start(longest_name=longest_name)
    old_pod, old_claim = run_a_pod(ns, driver, "old")
    uids = driver.slice_uids()

    driver.start(instance="b")
    driver.stop(instance="")
    assert_slices_outlast_the_grace(driver, uids)
    _, new_claim = run_a_pod(ns, driver, "new")
    old_pod.delete()

    assert [(call.method, call.instance) for call in driver.history(old_claim)] == [(PREPARE, ""), (UNPREPARE, "b")]
    assert [(call.method, call.instance) for call in driver.history(new_claim)] == [(PREPARE, "b")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "crashes",
    [
        pytest.param(False, id="stops", marks=kubelet_since("1.33")),
        pytest.param(True, id="crashes", marks=kubelet_since("1.34")),
    ],
)
@pytest.mark.statements("kubelet-tracks-every-plugin-instance", "kubelet-keeps-slices-while-an-instance-serves")
def test_old_instance_serves_on_if_the_new_one_goes(ns: Namespace, driver: Driver, crashes: bool) -> None:
    """If the newer of a driver's two instances goes, the slices stay, and the calls go to the older."""
    uids = driver.slice_uids()

    driver.start(instance="b")
    driver.stop(instance="b", leave_sockets=crashes)
    assert_slices_outlast_the_grace(driver, uids)
    _, claim = run_a_pod(ns, driver)

    assert [(call.method, call.instance) for call in driver.history(claim)] == [(PREPARE, "")]


@kubelet_since("1.34")
@pytest.mark.slow
@pytest.mark.statements("kubelet-tracks-every-plugin-instance", "kubelet-keeps-slices-while-an-instance-serves")
def test_any_one_of_three_instances_is_enough(ns: Namespace, drivers: Drivers) -> None:
    """Whichever instance is left, and whether the others stop or crash, the slices stay and that one is called."""
    instances = ("", "b", "c")
    rows = {(survivor, crash): drivers.start(1) for survivor in instances for crash in (False, True)}
    for instance in instances[1:]:
        for driver in rows.values():
            driver.start(instance=instance)

    def slices() -> dict[tuple[str, bool], set[str]]:
        return {row: driver.slice_uids() for row, driver in rows.items()}

    before = slices()
    for (survivor, crash), driver in rows.items():
        for instance in instances:
            if instance != survivor:
                driver.stop(instance=instance, leave_sockets=crash)
    throughout("the same slices", slices, equals=before, seconds=Deadline.SLICE_GRACE)
    claim = ns.create_claim(*(driver.request(f"r{number}") for number, driver in enumerate(rows.values())))
    ns.run_pod("user", [claim]).delete()

    called = {row: [(call.method, call.instance) for call in driver.history(claim)] for row, driver in rows.items()}
    assert called == {row: [(PREPARE, row[0]), (UNPREPARE, row[0])] for row in rows}


@kubelet_since("1.33")
@pytest.mark.statements("kubelet-tracks-every-plugin-instance", "kubelet-deregisters-removed-socket")
def test_instance_may_come_back_beside_another(ns: Namespace, driver: Driver) -> None:
    """An instance that has left while another stayed is registered anew, and then serves alone."""
    driver.start(instance="b")
    driver.stop(instance="b")
    driver.start(instance="b")
    driver.stop(instance="")

    _, claim = run_a_pod(ns, driver, hurry=True)

    assert [call.instance for call in driver.history(claim)] == ["b"]


@kubelet_since("1.33")
@pytest.mark.recommended
@pytest.mark.statements("kubelet-prefers-newest-plugin-instance")
def test_newest_instance_is_called(ns: Namespace, driver: Driver) -> None:
    """While two instances of a driver run, the kubelet calls the one that registered last."""
    driver.start(instance="b")

    _, claim = run_a_pod(ns, driver)

    assert [call.instance for call in driver.history(claim)] == ["b"]


@kubelet_since("1.33")
@pytest.mark.slow
@pytest.mark.statements("kubelet-cancels-wipe-when-driver-returns", "kubelet-wipes-slices-of-unregistered-driver")
def test_driver_that_is_back_within_the_grace_keeps_its_slices(driver: Driver) -> None:
    """A driver that is away for 15 s keeps them. One that stays away loses them."""
    uids = driver.slice_uids()

    driver.stop()
    throughout("the same slices", driver.slice_uids, equals=uids, seconds=15)
    driver.start()
    assert_slices_outlast_the_grace(driver, uids)

    driver.stop()

    driver.wait_wiped(uids)
