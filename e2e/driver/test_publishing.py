"""How a driver makes itself and its devices known."""

from collections import Counter

import pytest

from dra_conformance.driver.testing import (
    DriverUnderTest,
    DriverWorkload,
    PluginClient,
    SliceWrites,
    assert_none,
    sources,
)
from dra_conformance.testing import UNPREPARE, Cluster, until

pytestmark = [pytest.mark.driver, pytest.mark.serial, pytest.mark.versions(since="1.32")]

contract = pytest.mark.contract

NOT_SERVED = ("UNIMPLEMENTED", "UNAVAILABLE", "DEADLINE_EXCEEDED")
WATCH_THE_SLICES = "Watch your ResourceSlices, and create again any that is deleted. The kubelet does delete them."


@contract(sources.REGISTRATION, "Have GetInfo give the type DRAPlugin, and only versions that the endpoint serves.")
@pytest.mark.statements("driver-registers-its-plugin", "driver-serves-the-versions-it-names")
def test_it_serves_every_version_that_it_announces(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """The driver registers as a DRA plugin, and its endpoint serves each version of the service that it announces."""
    assert vendor.introduction["type"] == "DRAPlugin"

    for service in plugin.services():
        (answer,) = plugin.call(UNPREPARE, service=service)

        assert not answer.error.startswith(NOT_SERVED), f"{service} is announced: {answer.error}"


@pytest.mark.recommended
@pytest.mark.versions(since="1.34", until="1.36")
@contract(sources.REGISTRATION, "Serve both, which are the same. Older kubelets lack v1, and v1beta1 will be removed.")
@pytest.mark.statements("driver-serves-v1-and-v1beta1")
def test_it_announces_v1_and_v1beta1(plugin: PluginClient) -> None:
    """The driver offers the kubelet both v1 and v1beta1 of the service."""
    assert_none({"v1", "v1beta1"} - set(plugin.services()), "the driver does not announce these versions")


@contract(sources.SLICE_API, "Set pool.resourceSliceCount in every slice to the number of slices of that generation.")
@pytest.mark.statements("driver-completes-its-pools")
def test_pools_are_complete(vendor: DriverUnderTest) -> None:
    """Each pool has as many slices of its newest generation as each of them says."""

    def incomplete() -> list[str]:
        said = {name: [each["spec"]["pool"]["resourceSliceCount"] for each in p] for name, p in vendor.pools().items()}
        return [f"{name} has {len(n)} slices, which say {n}" for name, n in said.items() if set(n) != {len(n)}]

    until("every pool to be complete", incomplete, lambda found: not found, deadline=15)


@contract(sources.DEVICES, "Give each device a name that is unique across all the slices of its pool.")
@pytest.mark.statements("driver-names-each-device-once")
def test_device_names_are_unique_in_their_pool(vendor: DriverUnderTest) -> None:
    """No two devices of a pool have the same name, in one slice or in several."""
    names = Counter(
        (pool, device["name"])
        for pool, slices in vendor.pools().items()
        for each in slices
        for device in each["spec"].get("devices") or []
    )

    assert len(names) > 0, "the slices have no device"
    assert_none([name for name, count in names.items() if count > 1], "these pools have a device's name twice")


@pytest.mark.versions(since="1.35")
@pytest.mark.gates(DRAPartitionableDevices=True)
@contract(sources.PARTITIONS, "Publish each counter set in one slice of its pool only.")
@pytest.mark.statements("driver-names-each-counter-set-once")
def test_counter_set_names_are_unique_in_their_pool(vendor: DriverUnderTest) -> None:
    """No two counter sets of a pool have the same name."""
    names = Counter(
        (pool, counter_set["name"])
        for pool, slices in vendor.pools().items()
        for each in slices
        for counter_set in each["spec"].get("sharedCounters", [])
    )

    vendor.needs(names, "no slice has counters")
    assert_none([name for name, count in names.items() if count > 1], "these pools have a counter set's name twice")


@pytest.mark.one_node
@pytest.mark.hazardous
@contract(sources.PUBLISHING, WATCH_THE_SLICES)
@pytest.mark.statements("driver-restores-its-slices")
def test_deleted_slices_come_back(vendor: DriverUnderTest) -> None:
    """When its slices are deleted, the driver publishes the same devices again."""
    devices = vendor.devices()
    old = vendor.local_slices() or vendor.slices()

    vendor.delete_slices(old)

    vendor.wait_republished(old, devices)


@pytest.mark.one_node
@pytest.mark.hazardous
@pytest.mark.recommended
@contract(sources.PUBLISHING, "Derive names from the hardware. An allocation goes on naming a device after a restart.")
def test_device_names_are_the_same_after_a_restart(vendor: DriverUnderTest) -> None:
    """A restarted driver publishes its devices under the same pool and device names."""
    before = vendor.devices()

    vendor.restart_without_slices()

    until("the same devices as before", vendor.devices, equals=before)


@pytest.mark.one_node
@pytest.mark.hazardous
@pytest.mark.recommended
@contract(sources.REWRITTEN_SLICES, "Sort your devices, and write a slice only if it differs. The order is a priority.")
def test_slices_stay_as_they_are_while_the_devices_do(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Through a restart and a claim, a pool of the same devices is neither written again nor put in another order."""
    vendor.needs(vendor.local_slices(), "no slice is tied to a node")
    writes = SliceWrites(vendor)

    vendor.restart()
    claim = plugin.claim()
    plugin.prepare_patiently(claim).assert_succeeded(claim)
    plugin.unprepare(claim).assert_succeeded(claim)

    vendor.needs(not writes.changed_a_device(), "what its slices say changes with a restart or a claim")
    assert_none(writes.reordered(), "these slices list the same devices in another order")
    assert_none(writes.rewritten(), "these slices were written again with no change")


@contract(sources.PUBLISHING, "Set spec.nodeName to the name of the Node, from the downward API, not to a host name.")
@pytest.mark.statements("driver-names-the-providing-node")
def test_slices_name_the_nodes_on_which_the_driver_runs(vendor: DriverUnderTest) -> None:
    """A slice that is tied to a node names one on which the driver has a pod, so that its devices can be prepared."""
    named = {each["spec"]["nodeName"] for each in vendor.slices() if "nodeName" in each["spec"]}
    vendor.needs(named, "no slice is tied to a node")

    assert_none(named - vendor.pods.nodes(), "slices name these nodes, where the driver has no pod")


@pytest.mark.recommended
@contract(sources.PUBLISHING, "Give each slice an owner reference to its Node, so that it goes when the node does.")
@pytest.mark.statements("driver-lets-the-node-own-its-slices")
def test_slices_are_owned_by_their_node(vendor: DriverUnderTest, cluster: Cluster) -> None:
    """A slice that is tied to a node is owned by that Node."""
    node = cluster.api.get(f"/api/v1/nodes/{vendor.node}")["metadata"]["uid"]

    owners = {
        each["metadata"]["name"]: [owner["uid"] for owner in each["metadata"].get("ownerReferences", [])]
        for each in vendor.local_slices()
    }

    vendor.needs(owners, "no slice is tied to a node")
    assert_none(
        [name for name, uids in owners.items() if node not in uids], "these have no owner reference to their Node"
    )


@pytest.mark.one_node
@pytest.mark.disruptive
@contract(sources.PUBLISHING, WATCH_THE_SLICES)
@pytest.mark.statements("driver-publishes-again-after-a-kubelet-restart")
def test_slices_come_back_after_a_kubelet_restart(
    vendor: DriverUnderTest, workload: DriverWorkload, cluster: Cluster
) -> None:
    """A kubelet that starts deletes its node's slices. The driver publishes them again, and a device then works."""
    devices = vendor.devices()
    old = vendor.local_slices()

    cluster.restart_kubelet(vendor.node)

    vendor.wait_republished(old, devices)
    workload.assert_device_works(workload.run("user", workload.claim()))
