"""A pod's claims are prepared and unprepared in several calls, any part of which may fail."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from dra_conformance.testing import (
    INJECTED_FAULT,
    PREPARE,
    UNPREPARE,
    Claim,
    Cluster,
    Deadline,
    Device,
    Driver,
    Drivers,
    Namespace,
    Pod,
    Wording,
    until,
)

pytestmark = [pytest.mark.prepare, pytest.mark.versions(since="1.31")]

REFUSED = "FailedPrepareDynamicResources"


@dataclass(frozen=True)
class Case:
    """The claims of one pod, and the driver that is to fail for one of them."""

    name: str
    claims: list[Claim]
    driver: Driver
    victim: Claim

    def devices(self) -> set[Device]:
        return {device for claim in self.claims for device in claim.devices()}

    def calls(self, method: str) -> int:
        return self.driver.history(self.victim).methods().count(method)


def three_claims(ns: Namespace, name: str, one: Driver, two: Driver) -> list[Claim]:
    """Return a claim of the first driver, a claim of both, and a claim of the second."""
    return [
        ns.create_claim(one.device_class, name=f"{name}-one"),
        ns.create_claim(one.request("a"), two.request("b"), name=f"{name}-both"),
        ns.create_claim(two.device_class, name=f"{name}-two"),
    ]


@pytest.fixture
def cases(ns: Namespace, drivers: Drivers) -> list[Case]:
    """Each of two drivers is asked about two claims of a pod. There is a case for each of these four results."""
    one, two = drivers.start(8), drivers.start(8)
    places = {"one-first": (one, 0), "one-last": (one, 1), "two-first": (two, 1), "two-last": (two, 2)}
    claims = {name: three_claims(ns, name, one, two) for name in places}
    return [Case(name, claims[name], driver, claims[name][index]) for name, (driver, index) in places.items()]


@contextmanager
def all_failing(cases: list[Case], method: str, how: str) -> Iterator[None]:
    with ExitStack() as faults:
        for case in cases:
            faults.enter_context(case.driver.failing(method, case.victim, how))
        yield


def prepared_by_any(drivers: Drivers) -> set[str]:
    return {uid for driver in drivers.all for uid in driver.prepared()}


@pytest.mark.statements("prepare-failure-is-reported-and-retried", "kubelet-prepares-before-pod-starts")
@pytest.mark.parametrize(
    ("how", "complaint"),
    [
        pytest.param("fail", INJECTED_FAULT, id="call", marks=pytest.mark.statements("prepare-error-fails-whole-call")),
        pytest.param(
            "refuse", INJECTED_FAULT, id="error", marks=pytest.mark.statements("prepare-claim-error-fails-claim")
        ),
        pytest.param("omit", PREPARE, id="silence", marks=pytest.mark.statements("prepare-missing-result-is-retried")),
        pytest.param(
            "misname", PREPARE, id="other-uid", marks=pytest.mark.statements("prepare-missing-result-is-retried")
        ),
    ],
)
@pytest.mark.known_bug("rush-allocates-a-device-twice", provoked=False)
def test_pod_waits_for_each_part_of_its_prepare(ns: Namespace, cases: list[Case], how: str, complaint: str) -> None:
    """Whichever driver fails for whichever of a pod's claims, the pod waits. Afterwards it gets every device."""
    with all_failing(cases, PREPARE, how):
        pods = [ns.create_pod(case.name, case.claims) for case in cases]
        for pod in pods:
            pod.wait_event(REFUSED, containing=complaint)

        assert [pod.name for pod in pods if pod.started_containers()] == []

    for pod in pods:
        pod.label(fault="ended")
    for pod, case in zip(pods, cases, strict=True):
        # With ResourceHealthStatus, prepare-appends-devices may make the status invalid, so that it never says Running.
        pod.wait_event("Started", hurry=True)
        assert pod.devices() == case.devices()


@pytest.mark.slow
@pytest.mark.statements("unprepare-failure-is-retried", "pod-stays-until-unprepared")
@pytest.mark.parametrize("how", ["fail", "refuse", "omit", "misname"], ids=["call", "error", "silence", "other-uid"])
@pytest.mark.known_bug("rush-allocates-a-device-twice", provoked=False)
def test_pod_waits_for_each_part_of_its_unprepare(ns: Namespace, drivers: Drivers, cases: list[Case], how: str) -> None:
    """Whichever driver fails for whichever of a pod's claims, it is asked again, and the pod keeps all its claims."""
    pods = [ns.create_pod(case.name, case.claims) for case in cases]
    for pod in pods:
        pod.wait_running()

    def wait_second_call(pod: Pod, case: Case) -> None:
        until(f"a second call for {case.victim}", lambda: case.calls(UNPREPARE) > 1 or pod.is_gone())

    with all_failing(cases, UNPREPARE, how):
        for pod in pods:
            pod.delete(wait=False)
        for pod, case in zip(pods, cases, strict=True):
            wait_second_call(pod, case)

            assert not pod.is_gone(), f"{pod} went though {case.victim} was not unprepared"
            assert [claim.reserved_for() for claim in case.claims] == [{pod.uid}] * 3

    for pod in pods:
        pod.wait_gone(deadline=Deadline.KUBELET_RETRY)
    assert prepared_by_any(drivers) == set()


@pytest.mark.slow
@pytest.mark.statements(
    "absent-driver-holds-pod-back", "pod-stays-until-unprepared", "container-keeps-devices-for-life"
)
@pytest.mark.parametrize("absent", [0, 1], ids=["first", "second"])
def test_pod_waits_for_each_of_its_drivers(ns: Namespace, drivers: Drivers, words: Wording, absent: int) -> None:
    """While either of its drivers is away, a pod neither starts nor goes, but one that runs keeps its devices."""
    one, two = pair = drivers.offer(), drivers.offer()
    pair[1 - absent].start()
    claims = three_claims(ns, "claim", one, two)

    pod = ns.create_pod("user", claims)
    pod.wait_event(REFUSED, containing=words.driver_not_registered)
    assert pod.started_containers() == []

    pair[absent].start()
    pod.wait_running(hurry=True)
    pair[absent].stop()
    plain = ns.run_pod("plain", only_on=pod.node)
    assert pod.devices_now() == {device for claim in claims for device in claim.devices()}

    pod.delete(wait=False)
    until("the container to stop", pair[absent].in_use, equals=set())
    plain.delete()  # It is deleted later and has gone, so the kubelet has had the time to remove the other.
    assert not pod.is_gone(), "the pod went though one of its drivers was away"

    pair[absent].start()
    pod.wait_gone(deadline=Deadline.KUBELET_RETRY)
    assert prepared_by_any(drivers) == set()


@pytest.mark.statements(
    "kubelet-prepares-for-first-pod",
    "kubelet-unprepares-after-last-pod",
    "kubelet-calls-each-allocated-driver",
    "kubelet-names-claim-in-calls",
)
def test_each_claim_of_a_pod_has_a_life_of_its_own(ns: Namespace, driver: Driver, other_driver: Driver) -> None:
    """Of a pod's claims, each is prepared once by its own drivers, and unprepared once, when its last pod goes."""
    early, late = (three_claims(ns, name, driver, other_driver) for name in ("early", "late"))
    claims, shared = early + late, [early[0], early[1], late[1], late[2]]
    asked = [(driver, claim) for claim in early[:2] + late[:2]] + [(other_driver, c) for c in early[1:] + late[1:]]

    def calls() -> dict[tuple[str, str], list[str]]:
        pairs = ((each, claim) for each in (driver, other_driver) for claim in claims)
        return {(each.name, claim.name): found for each, claim in pairs if (found := each.history(claim).methods())}

    def expected(ended: list[Claim]) -> dict[tuple[str, str], list[str]]:
        return {(each.name, c.name): [PREPARE, UNPREPARE] if c in ended else [PREPARE] for each, c in asked}

    owner = ns.run_pod("owner", claims)
    guests = [ns.create_pod(claim.name, [claim]) for claim in shared]
    for guest, claim in zip(guests, shared, strict=True):
        guest.wait_running()
        assert guest.devices() == claim.devices()
    assert calls() == expected([])

    owner.delete()
    assert calls() == expected([early[2], late[0]])

    ns.delete_pods()
    assert calls() == expected(claims)
    named = {tuple(sorted(each.items())) for call in driver.calls() + other_driver.calls() for each in call.claims}
    assert named == {(("name", claim.name), ("namespace", ns.name), ("uid", claim.uid)) for claim in claims}


@pytest.mark.versions(since="1.32", of="kubelet")
@pytest.mark.statements("kubelet-metric-grpc-operations")
def test_calls_are_counted_by_driver_method_and_code(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """The kubelet's histogram of gRPC calls has each call that the driver got, under its method and its status code."""
    with driver.failing(PREPARE):
        pod = ns.create_pod("user", [ns.create_claim(driver.device_class)])
        pod.wait_event(REFUSED, containing=INJECTED_FAULT)
    pod.wait_running(hurry=True)
    pod.delete()

    counted = {
        (labels["method_name"].rpartition("/")[2], labels["grpc_status_code"]): count
        for labels, count in cluster.kubelet_metrics(driver.node).samples("dra_grpc_operations_duration_seconds_count")
        if labels["driver_name"] == driver.name
    }

    assert counted == Counter((c.method, "Internal" if c.error else "OK") for c in driver.calls() if c.service)
