"""Devices for which the kubelet need not call their driver."""

from collections.abc import Callable

import pytest

from dra_conformance.testing import PREPARE, UNPREPARE, Cluster, DeviceSpec, Driver, Drivers, Namespace, Objects

pytestmark = [pytest.mark.optional_operations, pytest.mark.gates(DRAOptionalNodeOperations=True)]


@pytest.fixture
def publish(cluster: Cluster) -> Callable[..., None]:
    """Gives the driver the device `spared`, in a slice that has skipped the operations since before it was there."""

    def skipping(driver: Driver, *operations: str) -> None:
        published = driver.pools.publish([])
        cluster.api.patch(published.path, {"spec": {"skipNodeOperations": operations}})
        published.change([DeviceSpec("spared")])

    return skipping


@pytest.mark.parametrize("operations", [["*"], [PREPARE, UNPREPARE]], ids=["all", "both"])
@pytest.mark.statements("kubelet-skips-operations-that-all-devices-skip")
def test_pod_needs_no_driver_for_a_device_that_skips_both_calls(
    ns: Namespace, drivers: Drivers, publish: Callable[..., None], operations: list[str]
) -> None:
    """The allocation records what its slice skips, and a pod then starts and goes with no driver on its node."""
    driver = drivers.offer(0)
    publish(driver, *operations)
    claim = ns.create_claim(driver.device_class)

    pod = ns.run_pod("user", [claim])

    assert [sorted(result["skipNodeOperations"]) for result in claim.results()] == [operations]
    pod.delete()
    claim.wait_deallocated()


@pytest.mark.disruptive
@pytest.mark.statements("kubelet-checkpoints-skipped-operations")
def test_kubelet_that_restarts_still_skips_unprepare(
    ns: Namespace, drivers: Drivers, cluster: Cluster, publish: Callable[..., None]
) -> None:
    """After a restart of the kubelet, a pod whose device skips both calls still goes with no driver on its node."""
    driver = drivers.offer(0)
    publish(driver, "*")
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])

    cluster.restart_kubelet(driver.node)

    pod.delete()
    claim.wait_deallocated()


@pytest.mark.statements("kubelet-calls-if-one-device-does-not-skip")
def test_call_is_made_if_any_device_of_the_claim_needs_it(
    ns: Namespace, drivers: Drivers, publish: Callable[..., None]
) -> None:
    """A claim with one device that skips both calls and one that skips none is prepared and unprepared."""
    driver = drivers.start(devices=1)
    publish(driver, "*")
    claim = ns.create_claim(driver.request(count=2))

    ns.run_pod("user", [claim]).delete()

    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]


@pytest.mark.statements("skipped-node-operations-are-known")
def test_prepare_is_not_skipped_without_unprepare(objects: Objects) -> None:
    """A slice may skip unprepare alone, but not prepare alone."""

    def refusal(operation: str) -> str:
        body = objects.slice([DeviceSpec("dev")])
        body["spec"]["skipNodeOperations"] = [operation]
        return objects.refusal(body)

    assert refusal(UNPREPARE) == ""
    assert "skipNodeOperations" in refusal(PREPARE)
