"""Access to devices that others may be using, for monitoring and management."""

from collections.abc import Callable
from functools import partial

import pytest

from dra_conformance.testing import (
    ApiError,
    Cluster,
    CounterConsumption,
    DeviceSpec,
    Drivers,
    Namespace,
    Request,
    Scheduler,
    Wording,
    until,
)
from dra_conformance.testing.by_hand import controller_metrics

pytestmark = [pytest.mark.admin_access, pytest.mark.gates(DRAAdminAccess=True)]


@pytest.mark.versions(since="1.33", of="control plane")
@pytest.mark.parametrize("create", [Namespace.create_claim, Namespace.create_template], ids=["claim", "template"])
@pytest.mark.statements("admin-claim-needs-consent", "admin-template-needs-consent")
def test_admin_access_needs_the_namespaces_consent(
    ns: Namespace, drivers: Drivers, create: Callable[[Namespace, Request], object], words: Wording
) -> None:
    """A request for it is refused until the namespace has the label, with exactly the value `true`."""
    request = drivers.offer(0).request(adminAccess=True)

    with pytest.raises(ApiError, check=words.saying(words.no_consent_to_admin_access)):
        create(ns, request)
    ns.allow_admin_access("True")
    with pytest.raises(ApiError, check=words.saying(words.no_consent_to_admin_access)):
        create(ns, request)

    ns.allow_admin_access()
    create(ns, request)


@pytest.mark.nodes(2)
@pytest.mark.creates(kind="DaemonSet")
@pytest.mark.statements("admin-access-to-all-includes-devices-in-use", "admin-access-reaches-devices-in-use")
def test_daemon_set_gets_every_device_even_if_taken(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """With admin access, each pod of a DaemonSet gets all the devices of its node, and their holders keep them."""
    driver = drivers.start(devices=2, nodes=cluster.nodes[:2])
    ordinary = ns.create_claim(driver.device_class)
    user = ns.run_pod("user", [ordinary])
    ns.allow_admin_access()

    monitors = ns.run_daemon_set([ns.create_template(driver.request(count=None, adminAccess=True))], driver.nodes)

    assert {pod.node: pod.devices() for pod in monitors} == {
        node: {driver.device(0, node), driver.device(1, node)} for node in driver.nodes
    }
    assert user.devices_now() == ordinary.devices()


@pytest.mark.statements("admin-access-leaves-devices-free", "admin-access-is-marked-in-results")
def test_admin_access_leaves_the_device_free_for_others(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """A device that is allocated for admin access is marked so, and one ordinary claim still gets it, but not two."""
    driver = drivers.offer(1)
    ns.allow_admin_access()

    admin = scheduler.allocates(driver.request(adminAccess=True))
    ordinary = scheduler.allocates(driver.device_class)

    assert admin.devices() == ordinary.devices()
    assert [result.get("adminAccess", False) for result in admin.results() + ordinary.results()] == [True, False]
    scheduler.refuses(driver.device_class)


@pytest.mark.known_bug("admin-gets-one-device-twice")
@pytest.mark.statements("exact-count-gets-that-many")
def test_admin_request_for_two_gets_two_different_devices(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler
) -> None:
    """A count means distinct devices, with admin access as without."""
    driver = drivers.offer(2)
    ns.allow_admin_access()

    claim = scheduler.allocates(driver.request(count=2, adminAccess=True))

    assert claim.device_names() == ["dev-0", "dev-1"], "an admin request got the same device twice"
    scheduler.refuses(driver.request(count=3, adminAccess=True))


@pytest.mark.gates(DRAPartitionableDevices=True)
@pytest.mark.known_bug("admin-access-needs-counters")
@pytest.mark.statements("admin-access-reaches-devices-in-use")
def test_admin_access_needs_nothing_of_a_counter(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """A partition whose holder has used up its counter is still allocated for admin access."""
    driver = drivers.offer(0)
    driver.pools.publish([DeviceSpec("part", consumes=[CounterConsumption({"slots": "1"})])], counters={"slots": "1"})
    ns.allow_admin_access()
    scheduler.allocates(driver.request(adminAccess=True))
    holder = scheduler.allocates(driver.device_class)

    admin, refusal = scheduler.decides(driver.request(adminAccess=True))

    assert not refusal, f"admin access was refused once the counter was used up: {refusal}"
    assert admin.devices() == holder.devices()


@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.known_bug("admin-access-needs-capacity")
@pytest.mark.statements("admin-access-ignores-what-others-consume")
def test_admin_access_needs_nothing_of_a_capacity(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """A shareable device whose holder has all of its capacity is still allocated for admin access."""
    driver = drivers.offer([DeviceSpec("shared", fields={"allowMultipleAllocations": True}, capacity={"slots": "1"})])
    ns.allow_admin_access()
    scheduler.allocates(driver.request(adminAccess=True))
    holder = scheduler.allocates(driver.device_class)

    admin, refusal = scheduler.decides(driver.request(adminAccess=True))

    assert not refusal, f"admin access was refused once the capacity was used up: {refusal}"
    assert admin.devices() == holder.devices()


@pytest.mark.known_bug("admin-claim-blocks-the-next")
@pytest.mark.statements("admin-access-leaves-devices-free")
def test_admin_access_leaves_the_device_free_for_the_pods_next_claim(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler
) -> None:
    """A pod that lists a claim for admin access and then an ordinary one gets the only device for both."""
    driver = drivers.offer(1)
    ns.allow_admin_access()
    admin = ns.create_claim(driver.request(adminAccess=True), name="admin")
    ordinary = ns.create_claim(driver.device_class, name="ordinary")

    refusal = scheduler.decides_on([admin, ordinary])

    assert not refusal, f"admin access took the device from the pod's next claim: {refusal}"
    assert admin.devices() == ordinary.devices()


@pytest.mark.statements(
    "admin-access-false-is-ordinary", "admin-access-reaches-devices-in-use", "admin-access-is-marked-in-results"
)
def test_only_the_request_with_admin_access_has_it(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """Of a claim's requests, only that with adminAccess true gets a device in use, and only its result says so."""
    busy, idle = drivers.offer(1), drivers.offer(2)
    ns.allow_admin_access()
    scheduler.allocates(busy.request(adminAccess=False))

    mixed = scheduler.allocates(
        idle.request("unset"), busy.request("true", adminAccess=True), idle.request("false", adminAccess=False)
    )

    marked = {result["request"]: result.get("adminAccess", False) for result in mixed.results()}
    assert marked == {"unset": False, "true": True, "false": False}
    assert mixed.devices("true") == busy.devices()
    scheduler.refuses(busy.request(adminAccess=False))
    scheduler.refuses(idle.device_class)


@pytest.mark.alone
@pytest.mark.versions(since="1.34", until="1.36", of="control plane")  # The metrics have other names before and after.
@pytest.mark.statements("admin-access-is-counted-in-metrics")
def test_metrics_tell_claims_with_admin_access(ns: Namespace, drivers: Drivers) -> None:
    """A generated claim counts as one with admin access if any of its requests has that, and otherwise does not."""
    driver = drivers.offer(0)
    ns.allow_admin_access()
    plain = driver.request("plain", adminAccess=False)
    admin = ns.create_template(plain, driver.request("admin", adminAccess=True), name="admin")
    ordinary = ns.create_template(plain, name="ordinary")

    def counted() -> list[float]:
        metrics = controller_metrics(ns)
        existing = metrics.total("resourceclaim_controller_resource_claims", admin_access="true")
        created = partial(metrics.total, "resourceclaim_controller_creates_total", status="success")
        return [existing, created(admin_access="true"), created(admin_access="false")]

    _, with_it, without = until("the claims of earlier tests to be gone", counted, lambda seen: seen[0] == 0)

    ns.create_parked_pod("monitor", [admin, ordinary, admin.entry.named("again")])

    until("two claims with admin access, and one without", counted, equals=[2, with_it + 2, without + 1])
