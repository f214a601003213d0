"""Which plugins the kubelet calls for an allocation of `v1alpha2`, by its resource handles."""

import json

import pytest

from dra_conformance.testing import PREPARE, Claim, Cluster, Driver, Json, Namespace

pytestmark = [pytest.mark.classic, pytest.mark.versions(until="1.30")]


def handle_for(driver: Driver) -> Json:
    result = {"request": "main", "driver": driver.name, "pool": driver.node, "device": driver.device().name}
    return {"driverName": driver.name, "data": json.dumps({"results": [result]})}


def allocate(cluster: Cluster, claim: Claim, driver: Driver, handles: list[Json]) -> None:
    status = {"driverName": driver.name, "allocation": {"resourceHandles": handles, "shareable": True}}
    cluster.api.patch(f"{claim.path}/status", {"status": status})


@pytest.mark.statements("classic-handles-reach-their-plugins")
def test_each_handle_goes_to_the_plugin_that_it_names(
    ns: Namespace, driver: Driver, other_driver: Driver, cluster: Cluster
) -> None:
    """An allocation with a handle for each of two plugins gives the container the device of each handle."""
    claim = ns.create_claim(driver.device_class)
    allocate(cluster, claim, driver, [handle_for(driver), handle_for(other_driver)])

    pod = ns.run_pod("user", [claim], only_on=driver.node)

    assert pod.devices() == {driver.device(), other_driver.device()}


@pytest.mark.statements("classic-handle-data-is-passed-on")
def test_plugin_is_given_the_data_of_its_handle(
    ns: Namespace, driver: Driver, other_driver: Driver, cluster: Cluster
) -> None:
    """The call to each plugin has the data of the handle that names it, as it was written."""
    claim = ns.create_claim(driver.device_class)
    allocate(cluster, claim, driver, [handle_for(driver), handle_for(other_driver)])

    ns.run_pod("user", [claim], only_on=driver.node)

    for each in (driver, other_driver):
        given = [named.get("handle") for call in each.calls() if call.method == PREPARE for named in call.claims]
        assert given == [handle_for(each)["data"]]


@pytest.mark.statements("classic-allocation-without-handles-goes-to-its-driver")
def test_allocation_without_handles_is_prepared_by_its_driver(
    ns: Namespace, driver: Driver, other_driver: Driver, cluster: Cluster
) -> None:
    """With no handle, the kubelet calls the driver that the claim's status names, and no other."""
    claim = ns.create_claim(driver.device_class)
    allocate(cluster, claim, driver, [])

    ns.run_pod("user", [claim], only_on=driver.node)

    assert driver.history(claim).methods() == [PREPARE]
    assert other_driver.history(claim).methods() == []
