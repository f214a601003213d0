"""Pods and claims with devices of several drivers."""

import pytest

from dra_conformance.testing import (
    INJECTED_FAULT,
    PREPARE,
    UNPREPARE,
    Claim,
    Cluster,
    Container,
    Driver,
    Drivers,
    Namespace,
    until,
)

pytestmark = [pytest.mark.multi_driver, pytest.mark.versions(since="1.31")]


def offering(services: list[str], since: str) -> object:
    marks = [pytest.mark.versions(since=since, of="kubelet")]
    return pytest.param(services, id="+".join(services), marks=marks)


@pytest.fixture
def joint(ns: Namespace, driver: Driver, other_driver: Driver) -> Claim:
    """A claim with one device of each driver."""
    return ns.create_claim(driver.request("a"), other_driver.request("b"))


@pytest.mark.parametrize(
    "services",
    [
        offering(["v1beta1"], "1.32"),
        offering(["v1"], "1.34"),
        offering(["v1", "v1beta1"], "1.32"),
    ],
)
@pytest.mark.statements("kubelet-calls-each-allocated-driver", "kubelet-picks-a-supported-service")
def test_pod_gets_four_claims_of_two_drivers(ns: Namespace, drivers: Drivers, services: list[str]) -> None:
    """Each driver is asked for its own two claims, through a version of the service that it offers."""
    pair = [drivers.start(services=services) for _ in range(2)]
    claims = {
        ns.create_claim(pair[number % 2].device_class, name=f"c{number}"): pair[number % 2] for number in range(4)
    }

    pod = ns.run_pod("user", list(claims))

    assert pod.devices() == {device for claim in claims for device in claim.devices()}
    assert len(pod.devices()) == 4
    for driver in pair:
        assert driver.prepared() == {claim.uid for claim, owner in claims.items() if owner is driver}
        assert {call.service for call in driver.calls() if call.service} <= set(services)


@pytest.mark.statements("kubelet-calls-each-allocated-driver")
def test_claim_of_two_drivers_is_prepared_and_unprepared_by_both(
    ns: Namespace, driver: Driver, other_driver: Driver, joint: Claim
) -> None:
    """Both drivers of a claim are called once to prepare and once to unprepare, and the container gets both devices."""
    pod = ns.run_pod("user", [joint])

    assert {device.driver for device in pod.devices()} == {driver.name, other_driver.name}

    pod.delete()

    assert driver.history(joint).methods() == other_driver.history(joint).methods() == [PREPARE, UNPREPARE]


@pytest.mark.statements("prepare-failure-is-reported-and-retried")
def test_pod_waits_for_the_one_driver_that_fails_to_prepare(ns: Namespace, other_driver: Driver, joint: Claim) -> None:
    """A pod does not start while one of its claim's two drivers fails to prepare, and gets both devices after."""
    with other_driver.failing(PREPARE):
        pod = ns.create_pod("user", [joint])
        pod.wait_event("FailedPrepareDynamicResources", containing=INJECTED_FAULT)

        assert pod.started_containers() == []

    pod.wait_running(hurry=True)

    assert pod.devices() == joint.devices()


@pytest.mark.slow
@pytest.mark.statements("pod-stays-until-unprepared", "unprepare-failure-is-retried")
def test_pod_waits_for_the_one_driver_that_fails_to_unprepare(
    ns: Namespace, driver: Driver, other_driver: Driver, joint: Claim
) -> None:
    """A pod whose claim has two drivers succeeds only when both have unprepared."""
    with other_driver.failing(UNPREPARE):
        pod = ns.create_pod("brief", [joint], [Container("main", [joint], exits=0)])
        other_driver.wait_call(UNPREPARE, joint, count=2)

        assert pod.get()["status"]["phase"] != "Succeeded"

    pod.wait_finished()

    assert driver.prepared() == other_driver.prepared() == set()


@pytest.mark.alone
@pytest.mark.versions(since="1.34", of="kubelet")
@pytest.mark.statements("kubelet-metric-claims-in-use")
def test_claims_in_use_are_counted_by_driver(
    ns: Namespace, driver: Driver, other_driver: Driver, joint: Claim, cluster: Cluster
) -> None:
    """The kubelet's gauge of claims in use counts each prepared claim under each of its drivers, until its pod goes."""

    def gauge() -> dict[str, float]:
        samples = cluster.kubelet_metrics(driver.node).samples("dra_resource_claims_in_use")
        return {labels["driver_name"]: value for labels, value in samples}

    pod = ns.run_pod("user", [joint])

    assert gauge() == {driver.name: 1, other_driver.name: 1, "<any>": 1}

    further = ns.run_pod("further", [ns.create_claim(driver.device_class, name=name) for name in ("one", "two")])
    with other_driver.failing(PREPARE):
        refused = ns.create_pod("refused", [ns.create_claim(other_driver.device_class, name="refused")])
        refused.wait_event("FailedPrepareDynamicResources", containing=INJECTED_FAULT)

        assert gauge() == {driver.name: 3, other_driver.name: 1, "<any>": 3}

        refused.delete()
    further.delete()
    pod.delete()

    until("no claim to be in use", gauge, equals={"<any>": 0})
