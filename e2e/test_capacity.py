"""Devices that several claims share by capacity."""

import pytest

from dra_conformance.testing import DeviceSpec

pytestmark = [pytest.mark.capacity, pytest.mark.gates(DRAConsumableCapacity=True)]


def shareable(name="shared", attributes=None, **policy):
    memory = {"value": "8Gi"} | ({"requestPolicy": policy} if policy else {})
    return DeviceSpec(name, attributes or {}, {"allowMultipleAllocations": True, "capacity": {"memory": memory}})


def needing(driver, amount, name="main", **more):
    return driver.request(name, capacity={"requests": {"memory": amount}}, **more)


def consumed(claim):
    return [result.get("consumedCapacity", {}).get("memory") for result in claim.results()]


@pytest.mark.upstream("U089")
def test_claims_share_a_device_up_to_its_capacity(ns, drivers, words):
    """Two pods of 4Gi run on a device of 8Gi, and one of 8Gi waits until both have gone."""
    driver = drivers.start([shareable()])
    halves = [ns.run_pod(name, [ns.create_claim(needing(driver, "4Gi"), name=name)]) for name in ("left", "right")]
    assert [pod.devices() for pod in halves] == [driver.devices()] * 2
    whole = ns.create_pod("whole", [ns.create_claim(needing(driver, "8Gi"), name="whole")])
    whole.wait_unschedulable(words.no_fit)

    halves[0].delete()
    ns.create_parked_pod("bystander", []).wait_scheduled()
    assert not whole.is_scheduled()

    halves[1].delete()
    whole.wait_running()
    assert whole.devices() == driver.devices()


@pytest.mark.upstream("U090")
def test_container_gets_each_share_and_an_unshared_device(ns, drivers):
    """Two shares of one device have ids of their own, an ordinary device has none, and all three are prepared."""
    driver = drivers.start([shareable(attributes={"plain": False}), DeviceSpec("plain", {"plain": True})])
    plain = driver.request("c", selectors=[driver.attribute("plain")])
    # 1.34 holds every request against the first device's capacity (issue 133705), so the plain one must come first.
    claim = ns.create_claim(plain, needing(driver, "1Gi", "a"), needing(driver, "1Gi", "b"))

    pod = ns.run_pod("user", [claim])

    shares = {result["request"]: result.get("shareID") for result in claim.results()}
    assert (len({shares["a"], shares["b"]} - {None}), shares["c"]) == (2, None)
    assert {seen.request: seen.device.name for seen in pod.seen()} == {"a": "shared", "b": "shared", "c": "plain"}


@pytest.mark.versions(since="1.35", of="kubelet")
def test_podresources_tells_the_shares_of_a_device_apart(ns, drivers, podresources):
    """List and Get give each share of a device with the id that it has in the allocation."""
    driver = drivers.start([shareable()])
    claim = ns.create_claim(needing(driver, "1Gi", "a"), needing(driver, "1Gi", "b"))

    pod = ns.run_pod("user", [claim])

    shares = sorted(result["shareID"] for result in claim.results())
    for entry in (podresources.listed(pod), podresources.get(pod)):
        assert sorted(listed.share_id for listed in entry.containers["main"].dynamic) == shares


def test_requests_of_one_claim_add_up(drivers, scheduler):
    """A claim cannot have two shares of 5Gi of a device of 8Gi, but it can have two of 4Gi."""
    driver = drivers.offer([shareable()])

    scheduler.refuses(needing(driver, "5Gi", "a"), needing(driver, "5Gi", "b"))

    assert consumed(scheduler.allocates(needing(driver, "4Gi", "a"), needing(driver, "4Gi", "b"))) == ["4Gi"] * 2


def test_request_without_an_amount_takes_the_whole_capacity(drivers, scheduler):
    """A request that names no amount takes a shareable device's whole capacity, if that has no policy."""
    driver = drivers.offer([shareable()])

    assert consumed(scheduler.allocates(driver.device_class)) == ["8Gi"]
    scheduler.refuses(needing(driver, "1"))


@pytest.mark.parametrize(
    "policy",
    [{"validValues": ["1Gi", "2Gi", "3Gi"]}, {"validRange": {"min": "1Gi", "step": "1Gi", "max": "3Gi"}}],
    ids=["values", "range"],
)
def test_policy_rounds_up_defaults_and_caps(drivers, scheduler, policy):
    """Under a capacity's policy an amount is rounded up, none gives the default, and too large a one is not met."""
    driver = drivers.offer([shareable(default="2Gi", **policy)])

    scheduler.refuses(needing(driver, "3073Mi"))
    claim = scheduler.allocates(needing(driver, "1", "a"), driver.request("b"), needing(driver, "2049Mi", "c"))

    assert consumed(claim) == ["1Gi", "2Gi", "3Gi"]
    assert consumed(scheduler.allocates(needing(driver, "1Gi"))) == ["1Gi"], "a valid amount was rounded up"


@pytest.mark.known_bug("capacity-of-the-wrong-device")
def test_amount_selects_among_unshared_devices(drivers, scheduler):
    """A request for an amount passes over a device that is too small, and takes an unshared one whole."""
    sizes = [DeviceSpec(f"dev-{size}", capacity={"memory": f"{size}Gi"}) for size in (2, 8)]
    driver = drivers.offer(sizes)
    scheduler.release(scheduler.allocates(needing(driver, "1Gi")))

    claim, refusal = scheduler.answers(needing(driver, "3Gi"))

    if refusal:  # The bug holds every request against the first device, so it does not show in the other order.
        turned = drivers.offer(sizes[::-1])
        assert scheduler.allocates(needing(turned, "3Gi")).device_names() == ["dev-8"]
    assert not refusal, f"a device with enough capacity was passed over unless it came first: {refusal}"
    assert claim.device_names() == ["dev-8"]
    scheduler.refuses(needing(driver, "3Gi"))


def test_distinct_attribute_keeps_two_requests_apart(drivers, scheduler):
    """Under distinctAttribute, two requests get shares of different devices, though the first has room for both."""
    driver = drivers.offer([shareable(f"dev-{number}", {"card": number}) for number in range(2)])
    requests = [needing(driver, "1Gi", name) for name in "ab"]

    claim = scheduler.allocates(*requests, constraints=[driver.constraint("card", distinct=True)])

    assert claim.device_names() == ["dev-0", "dev-1"]


@pytest.mark.known_bug("distinct-attribute-repeats")
def test_distinct_attribute_holds_among_the_devices_of_one_request(drivers, scheduler):
    """Under distinctAttribute, a request for three gets three different values, though a repeat comes first."""
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {"card": card}) for n, card in enumerate((0, 1, 0, 2))])

    claim = scheduler.allocates(driver.request(count=3), constraints=[driver.constraint("card", distinct=True)])

    assert {"dev-1", "dev-3"} < set(claim.device_names()), "devices with the same value were taken for distinct"
