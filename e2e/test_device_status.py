"""What drivers report in the status of a claim, and who may."""

import pytest

from dra_conformance.testing import ApiError, Claim, Drivers, Json, Objects, Pool, Scheduler, Wording

pytestmark = [pytest.mark.device_status, pytest.mark.gates(DRAResourceClaimDeviceStatus=True)]

granular = pytest.mark.gates(DRAResourceClaimGranularStatusAuthorization=True)

WRITE_STATUS = {"resourceclaims/status": ["get", "update"]}
ON_OWN_NODE = WRITE_STATUS | {"resourceclaims/driver": ["associated-node:update"]}
ON_ANY_NODE = {"resourceclaims/driver": ["arbitrary-node:update"]}


def reported(claim: Claim) -> list[Json | None]:
    return [entry.get("data") for entry in claim.status().get("devices", [])]


@pytest.mark.statements("device-status-is-stored", "device-status-ends-with-the-allocation")
def test_driver_sets_and_changes_the_status_of_its_device(
    drivers: Drivers, scheduler: Scheduler, objects: Objects
) -> None:
    """Conditions, data and network data from the claim's node are stored, and go when the claim is deallocated."""
    driver = drivers.offer()
    claim = scheduler.allocates(driver.device_class)
    (device,) = claim.devices()
    plugin = objects.account(ON_OWN_NODE, driver=driver.name, of=scheduler.pod_of(claim))
    network = {"interfaceName": "net1", "ips": ["192.0.2.5/24"], "hardwareAddress": "02:00:00:00:00:01"}

    claim.report(device, by=plugin, true=["Ready"], data={"round": 1}, networkData=network)
    assert reported(claim) == [{"round": 1}]
    (entry,) = claim.status()["devices"]
    assert (entry["conditions"][0]["type"], entry["networkData"]) == ("Ready", network)

    claim.report(device, by=plugin, data={"round": 2})
    assert reported(claim) == [{"round": 2}]

    scheduler.release(claim)
    assert reported(claim) == []


@pytest.mark.statements("device-status-is-only-for-allocated-devices")
def test_status_must_be_of_an_allocated_device_and_well_formed(
    drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """A device status is refused for a device that the claim lacks, with a bad address, or with nine conditions."""
    driver = drivers.offer(2)
    claim = scheduler.allocates(driver.device_class)
    (device,) = claim.devices()
    (other,) = driver.devices() - claim.devices()
    kinds = [f"Kind{number}" for number in range(9)]

    with pytest.raises(ApiError, match="422", check=words.saying(words.device_not_allocated)):
        claim.report(other)
    with pytest.raises(ApiError, match=r"422 .*networkData\.ips"):
        claim.report(device, networkData={"ips": ["192.0.2.5"]})
    with pytest.raises(ApiError, match=r"422 .*conditions"):
        claim.report(device, true=kinds)
    claim.report(device, true=kinds[:8])


@granular
@pytest.mark.statements("associated-node-right-needs-one-named-node")
def test_nodes_driver_may_not_report_on_a_claim_of_no_node(
    drivers: Drivers, scheduler: Scheduler, objects: Objects
) -> None:
    """A driver with rights for its own node cannot report on a claim that is tied to no node, and is told why."""
    driver = drivers.offer(0)
    device = driver.pools.publish(["disk"], Pool("network")).device("disk")
    claim = scheduler.allocates(driver.device_class)
    plugin = objects.account(ON_OWN_NODE, driver=driver.name, of=scheduler.pod_of(claim))

    with pytest.raises(ApiError, match=r"422 .*arbitrary-node:update"):
        claim.report(device, by=plugin)


@granular
@pytest.mark.parametrize("for_all", [False, True], ids=["for-the-driver", "for-all-drivers"])
@pytest.mark.statements("device-status-needs-the-driver-right", "arbitrary-node-right-is-for-every-claim")
def test_other_account_needs_the_right_for_any_node(
    drivers: Drivers, scheduler: Scheduler, objects: Objects, for_all: bool
) -> None:
    """To report on a device from no node, an account needs that right for that driver, beside writing the status."""
    driver = drivers.offer(1)
    claim = scheduler.allocates(driver.device_class)
    controller = objects.account(WRITE_STATUS | ON_ANY_NODE, driver="another.dra.test")
    with pytest.raises(ApiError, match=r"422 .*arbitrary-node:update"):
        claim.report(driver.device(), by=controller, data={})

    objects.account(ON_ANY_NODE, driver="" if for_all else driver.name)
    claim.report(driver.device(), by=controller, data={"allowed": True})

    assert reported(claim) == [{"allowed": True}]


def entry_of(objects: Objects, driver: str) -> Json:
    return {"driver": f"{driver}.{objects.driver}", "pool": "pool", "device": "dev"}


def allocation_of(*entries: Json) -> Json:
    return {"devices": {"results": [{"request": "main"} | entry for entry in entries]}}


@pytest.mark.statements("device-status-entries-have-their-own-owners")
def test_drivers_apply_their_entries_side_by_side(objects: Objects) -> None:
    """With server-side apply, each of two drivers adds, changes and withdraws its entry, and the other's stays."""
    entries = {name: entry_of(objects, name) for name in "ab"}
    path = objects.claim_with_status({"allocation": allocation_of(*entries.values())})
    claim = objects.api.get(path)
    head = {key: claim[key] for key in ("apiVersion", "kind")} | {"metadata": {"name": claim["metadata"]["name"]}}

    def applied(driver: str, *rounds: int) -> dict[str, int]:
        status = {"devices": [entries[driver] | {"data": {"round": each}} for each in rounds]}
        stored = objects.api.patch(f"{path}/status", head | {"status": status}, "apply", fieldManager=driver)
        return {each["driver"][0]: each["data"]["round"] for each in stored["status"].get("devices", [])}

    assert applied("a", 1) == {"a": 1}
    assert applied("b", 1) == {"a": 1, "b": 1}
    assert applied("a", 2) == {"a": 2, "b": 1}
    assert applied("a") == {"b": 1}


@pytest.mark.statements("device-status-is-not-set-on-create")
def test_new_claim_has_no_device_status(objects: Objects) -> None:
    """A device status that is sent with a new claim is dropped, though an update can write the same."""
    entry = entry_of(objects, "a")
    status = {"allocation": allocation_of(entry), "devices": [entry]}

    assert objects.try_out(objects.claim() | {"status": status}).get("status", {}) == {}

    assert len(objects.api.get(objects.claim_with_status(status))["status"]["devices"]) == 1
