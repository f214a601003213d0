"""PodResources tells apart devices that are alike: namesakes in several pools or drivers, and shares of one device."""

import pytest

from dra_conformance.testing import Cluster, DeviceSpec, Drivers, Namespace, PodResources
from dra_conformance.testing.inventories import AwkwardInventory
from dra_conformance.testing.namesakes import OF_SEVERAL_POOLS, serve

pytestmark = [pytest.mark.podresources, pytest.mark.gates(KubeletPodResourcesDynamicResources=True)]


@pytest.mark.versions(since="1.31")
@pytest.mark.parametrize("inventory", OF_SEVERAL_POOLS, ids=str)
@pytest.mark.statements("podresources-names-each-device", "podresources-gives-cdi-ids-of-device")
def test_each_device_of_an_awkward_inventory_is_listed_once(
    ns: Namespace, drivers: Drivers, cluster: Cluster, podresources: PodResources, inventory: AwkwardInventory
) -> None:
    """Devices of several pools and drivers each have an entry of their own, with the CDI ids that they were given."""
    served = serve(inventory, drivers, cluster.nodes, reply="two-cdi-ids")
    claim = ns.create_claim(*served.requests)
    pod = ns.run_pod("user", [claim])
    returned = {k: v for each in served.drivers if each.history(claim) for k, v in each.cdi_ids(claim).items()}

    entry = podresources.listed(pod).containers["main"]

    assert entry.devices() == sorted(served.devices) == sorted(pod.devices())
    assert entry.cdi_ids() == set().union(*returned.values())
    assert [each.device for each in entry.dynamic if not returned[each.device] <= set(each.cdi_ids)] == []


@pytest.mark.versions(since="1.35")
@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.statements("podresources-gives-share-id")
def test_each_share_is_listed_with_its_id(ns: Namespace, drivers: Drivers, podresources: PodResources) -> None:
    """Two shares of one device have an entry each, with its share id, and a whole device has no share id."""
    sharing = drivers.start([DeviceSpec("shared", fields={"allowMultipleAllocations": True})])
    claim = ns.create_claim(sharing.request("a"), sharing.request("b"), drivers.start(1).request("c"))
    pod = ns.run_pod("user", [claim])

    listed = [(each.device.name, each.share_id) for each in podresources.listed(pod).containers["main"].dynamic]

    assert sorted(listed) == sorted((result["device"], result.get("shareID", "")) for result in claim.results())
    assert len(set(listed)) == 3
