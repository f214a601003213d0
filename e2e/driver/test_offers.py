"""What a driver says that it offers. A check of what it does not offer is not applicable."""

import pytest
from kubernetes.utils import parse_quantity

from dra_conformance.driver.testing import DriverUnderTest, DriverWorkload, PluginClient, assert_none, injected, sources
from dra_conformance.testing import Claim, DeviceSpec, Drivers, Namespace, comes_true, until

pytestmark = [pytest.mark.driver, pytest.mark.one_node, pytest.mark.versions(since="1.32")]

contract = pytest.mark.contract
gates = pytest.mark.gates


@gates(DRAConsumableCapacity=True)
@contract(sources.CAPACITY, "Keep your records and CDI devices by claim and share id, and not by device alone.")
@pytest.mark.statements("driver-prepares-each-share", "driver-keeps-a-device-until-unprepare")
def test_shares_of_a_device_are_independent(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Two claims with shares of one device are both prepared, and one keeps its CDI devices when the other goes."""
    shareable = vendor.device_with("allowMultipleAllocations", "no device allows several allocations")
    first, second = (plugin.claim_if_possible(name, *vendor.requests(like=shareable)) for name in ("first", "second"))
    unshared = "the scheduler gave no two shares of a device"
    first, second = vendor.given(first, unshared), vendor.given(second, unshared)
    vendor.given(first.devices() == second.devices(), unshared)
    plugin.prepare(plugin.bound(first)).assert_succeeded(first)

    answer = plugin.prepare(plugin.bound(second))

    allowed = {"", *(each.get("shareID", "") for each in second.results())}
    assert_none({each.share_id for each in answer.devices(second)} - allowed, "the reply has another share id")
    plugin.unprepare(first).assert_succeeded(first)
    vendor.assert_defined(answer.cdi_ids(second))


@gates(DRAConsumableCapacity=True)
@pytest.mark.recommended
@contract(sources.NO_SHARE, "Refuse a result that has no consumed capacity, or give it the whole device.")
def test_result_without_a_share_is_refused_or_served(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """A scheduler without the gate allocates a shareable device whole. That is not prepared with empty variables."""
    requests = vendor.requests(
        like=vendor.device_with("allowMultipleAllocations", "no device allows several allocations")
    )
    share = plugin.bound(vendor.given(plugin.claim_if_possible("share", *requests), "the scheduler gave no share"))
    of_a_share = vendor.needs(injected(vendor, plugin.prepare(share), share), "CDI injects nothing for a share")
    plugin.unprepare(share).assert_succeeded(share)
    allocation = share.get()["status"]["allocation"]
    for result in allocation["devices"]["results"]:
        result.pop("shareID", None)
        result.pop("consumedCapacity", None)
    whole = plugin.claim_with(allocation, requests, "whole")

    answer = plugin.prepare(whole)

    if not answer.refusal(whole):
        of_the_whole = injected(vendor, answer, whole)
        assert of_the_whole, "it was prepared, and gets nothing"
        assert_none(
            {line for line in of_the_whole - of_a_share if line.endswith("=")}, "it was prepared with these empty"
        )


@gates(DRAPartitionableDevices=True)
@contract(sources.PARTITIONS, "Let a device consume only counters that its pool has, and no more than there is.")
@pytest.mark.statements("driver-consumes-only-counters-that-exist")
def test_partitions_fit_their_counters(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Each partition fits into the counters that it draws on, so that it can be allocated, and one is prepared."""
    partition = vendor.device_with("consumesCounters", "no device consumes counters")
    sets = vendor.counter_sets()

    too_large = [
        f"{device.name} takes {amount['value']} of {use['counterSet']}/{name}"
        for device, details in vendor.details().items()
        for use in details.get("consumesCounters", [])
        for name, amount in use["counters"].items()
        if name not in (counters := sets.get((device.pool, use["counterSet"]), {}))
        or parse_quantity(amount["value"]) > parse_quantity(counters[name]["value"])
    ]

    assert_none(too_large, "these partitions can never be allocated")
    claim = plugin.claim_if_possible("claim", *vendor.requests(like=partition))
    claim = vendor.needs_free(claim, "the scheduler gave no partition")
    vendor.assert_defined(plugin.prepare(plugin.bound(claim)).cdi_ids(claim))


@gates(DRADeviceTaints=True)
@pytest.mark.hazardous
@pytest.mark.recommended
@contract(sources.TAINTS, "Keep taints in your own inventory, and not only in the slices, which the kubelet deletes.")
@pytest.mark.statements("driver-restores-its-slices")
def test_taints_are_published_again(vendor: DriverUnderTest) -> None:
    """When its slices are deleted, the driver's devices come back with the taints that they had."""

    def taints() -> set[str]:
        found = vendor.details().items()
        return {f"{d.name}: {t['key']}:{t['effect']}" for d, details in found for t in details.get("taints", [])}

    before = vendor.needs(taints(), "no device has a taint")
    devices = vendor.devices()
    old = vendor.local_slices() or vendor.slices()

    vendor.delete_slices(old)
    vendor.wait_republished(old, devices)

    assert_none(before - taints(), "these taints were lost")


@gates(DRADeviceBindingConditions=True, DRAResourceClaimDeviceStatus=True)
@contract(sources.BINDING, "Watch the claims, and set each binding condition in the device's status once it is ready.")
@pytest.mark.statements("driver-sets-its-binding-conditions")
def test_binding_conditions_come_true(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """An allocated device that has binding conditions gets them all, so that its pod is bound, and is prepared."""
    requests = vendor.requests(like=vendor.device_with("bindingConditions", "no device has binding conditions"))
    unmet = "the scheduler gave no device with binding conditions"
    claim = vendor.given(plugin.claim_if_possible("claim", *requests), unmet)
    wanted = vendor.given({name for each in claim.results() for name in each.get("bindingConditions", [])}, unmet)

    def lacking() -> set[str]:
        conditions = [each for device in claim.status().get("devices", []) for each in device.get("conditions", [])]
        return wanted - {each["type"] for each in conditions if each["status"] == "True"}

    until("every binding condition to be true", lacking, lambda found: not found, show=lambda f: f"not {sorted(f)}")
    plugin.prepare(plugin.bound(claim)).assert_succeeded(claim)


@gates(ResourceHealthStatus=True)
@pytest.mark.recommended
@contract(sources.HEALTH, "List all your devices in each report, under the pool and device names of your slices.")
@pytest.mark.statements("driver-reports-health-of-published-devices")
def test_health_names_the_allocated_device(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """The health stream reports on a prepared device by the names in its allocation, which the kubelet looks for."""
    claim = plugin.claim()
    device = min(claim.devices())
    plugin.prepare(claim).assert_succeeded(claim)

    entries = vendor.needs(plugin.health(device), "the driver reports no health")
    named = {f"{each['device']['pool']}/{each['device']['name']}" for each in entries}
    if f"{device.pool}/{device.name}" not in named:
        pytest.fail(f"no report has {device.pool}/{device.name}; the last has {', '.join(sorted(named))}")


@gates(ResourceHealthStatus=True)
@pytest.mark.recommended
@contract(sources.HEALTH, "List all your devices in each report. One that is left out turns Unknown after a while.")
@pytest.mark.statements("driver-reports-health-of-all-devices")
def test_health_report_has_every_device(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """A report of health has each device that the driver publishes for the node, whether it is in use or not."""
    pools = {each["spec"]["pool"]["name"] for each in vendor.local_slices()}
    devices = vendor.needs([each for each in vendor.devices() if each.pool in pools], "no slice is tied to a node")

    entries = vendor.needs(plugin.health(min(devices)), "the driver reports no health")

    named = {f"{each['device']['pool']}/{each['device']['name']}" for each in entries}
    assert_none({f"{each.pool}/{each.name}" for each in devices} - named, "a report leaves out these devices")


@gates(DRAResourceClaimDeviceStatus=True)
@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.STATUS, "Change only your own entries of status.devices, as server-side apply does.")
@pytest.mark.creates(kind="ConfigMap")
@pytest.mark.statements("driver-reports-status-of-its-own-devices")
def test_status_of_another_drivers_device_is_kept(
    vendor: DriverUnderTest, workload: DriverWorkload, drivers: Drivers, ns: Namespace
) -> None:
    """A driver that reports on its device in a claim's status leaves another driver's entry there."""
    vendor.needs(vendor.may_write_claim_status(), "its pods may not write the status of a claim")
    other = drivers.start([DeviceSpec("foreign")], [vendor.node])
    claim = ns.create_claim(other.request("theirs"), *vendor.requests(), config=vendor.parameters())
    pod = workload.create_held("user", claim)
    pod.wait_scheduled()
    claim.report(other.device(), true=["Ready"])

    workload.let_start(pod)

    def reporters() -> set[str]:
        return {each["driver"] for each in claim.status().get("devices", [])}

    vendor.needs(comes_true(lambda: vendor.name in reporters(), deadline=3), "it writes no status for its device")
    if other.name not in reporters():
        pytest.fail("the driver removed the other driver's entry from status.devices")


def prepare_admin_access(user: Claim, vendor: DriverUnderTest, plugin: PluginClient) -> Claim:
    """Return a prepared claim that has admin access to a device of `user`."""
    in_use = vendor.details().get(min(user.devices()))
    unmet = "the scheduler gave no admin access to the device that is allocated"
    admin = vendor.given(plugin.claim_if_possible("admin", *vendor.requests(like=in_use, adminAccess=True)), unmet)
    vendor.given(admin.devices() & user.devices(), unmet)
    refusal = plugin.prepare(plugin.bound(admin)).refusal(admin)
    vendor.needs(not refusal, f"the driver refuses admin access: {refusal}")
    return admin


@gates(DRAAdminAccess=True)
@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.ADMIN_ACCESS, "For a result with adminAccess, neither set the device up anew nor tear it down.")
@pytest.mark.statements("driver-keeps-a-device-until-unprepare")
def test_admin_access_leaves_the_user_alone(
    vendor: DriverUnderTest, workload: DriverWorkload, plugin: PluginClient, ns: Namespace
) -> None:
    """A device goes on working in its pod while a claim with admin access to it is prepared and unprepared."""
    ns.allow_admin_access()
    claim = workload.claim()
    pod = workload.run("user", claim)

    admin = prepare_admin_access(claim, vendor, plugin)
    plugin.unprepare(admin).assert_succeeded(admin)

    workload.assert_device_works(pod)


@gates(DRAAdminAccess=True)
@contract(sources.ADMIN_ACCESS, "Do not count a result with adminAccess among the users of its device.")
@pytest.mark.statements("driver-keeps-no-device-for-admin-access")
def test_admin_access_keeps_no_user_out(vendor: DriverUnderTest, plugin: PluginClient, ns: Namespace) -> None:
    """While a claim with admin access to a device is prepared, one ordinary claim after another can have that."""
    ns.allow_admin_access()
    user = plugin.claim()
    prepare_admin_access(user, vendor, plugin)

    plugin.prepare(user).assert_succeeded(user)
    plugin.unprepare(user).assert_succeeded(user)

    plugin.assert_device_is_free(user)


@gates(DRAExtendedResource=True)
@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(
    sources.EXTENDED_RESOURCES, "Assume nothing of a claim's name or its requests' names. The scheduler makes them."
)
@pytest.mark.statements("driver-names-the-prepared-devices", "driver-writes-cdi-specs")
def test_extended_resource_gives_a_device(
    vendor: DriverUnderTest, workload: DriverWorkload, plugin: PluginClient, ns: Namespace
) -> None:
    """A pod that asks for the extended resource of the driver's class, and has no claim, gets a device that works."""
    resource = vendor.needs(vendor.extended_resource(), "its class stands for no extended resource")
    vendor.needs(len(vendor.shape.classes) < 2, "an extended resource is of one class, and its claims are of several")
    ordinary = plugin.claim()
    count = len(ordinary.results())
    plugin.delete(ordinary)

    pod = workload.run("user", limits={resource: count})

    claims = vendor.needs(ns.claims(), "a device plugin serves that resource on the node")
    workload.assert_device_works(pod, plugin.prepared_as(*claims))
