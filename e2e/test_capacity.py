"""Devices that several claims share by capacity."""

from collections.abc import Mapping, Sequence

import pytest

from dra_conformance.testing import (
    Claim,
    Cluster,
    DeviceSpec,
    Driver,
    Drivers,
    Json,
    Namespace,
    Objects,
    PodResources,
    Request,
    Scheduler,
    Wording,
    comes_true,
)

pytestmark = [pytest.mark.capacity, pytest.mark.gates(DRAConsumableCapacity=True)]


def shareable(name: str = "shared", attributes: Mapping[str, int] | None = None, **policy: object) -> DeviceSpec:
    memory = {"value": "8Gi"} | ({"requestPolicy": policy} if policy else {})
    return DeviceSpec(name, attributes or {}, {"allowMultipleAllocations": True, "capacity": {"memory": memory}})


def needing(
    driver: Driver, amount: str, name: str = "main", count: int | None = 1, selectors: Sequence[str] = ()
) -> Request:
    return driver.request(name, count, selectors, capacity={"requests": {"memory": amount}})


def consumed(claim: Claim) -> list[str | None]:
    return [result.get("consumedCapacity", {}).get("memory") for result in claim.results()]


@pytest.mark.statements("shares-never-exceed-capacity", "released-share-returns-its-capacity")
def test_claims_share_a_device_up_to_its_capacity(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """Two pods of 4Gi run on a device of 8Gi, and one of 8Gi waits until both have gone."""
    driver = drivers.start([shareable()])
    halves = [ns.run_pod(name, [ns.create_claim(needing(driver, "4Gi"), name=name)]) for name in ("left", "right")]
    assert [pod.devices() for pod in halves] == [driver.devices()] * 2
    scheduler.wait_caught_up()
    whole = ns.create_pod("whole", [ns.create_claim(needing(driver, "8Gi"), name="whole")])
    whole.wait_unschedulable(words.no_fit)

    halves[0].delete()
    scheduler.wait_caught_up()
    assert not whole.is_scheduled()

    halves[1].delete()
    whole.wait_running()
    assert whole.devices() == driver.devices()


@pytest.mark.statements("share-has-its-own-id", "shareable-device-serves-several-requests")
def test_container_gets_each_share_and_an_unshared_device(ns: Namespace, drivers: Drivers) -> None:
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
@pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True)
@pytest.mark.statements("podresources-gives-share-id")
def test_podresources_tells_the_shares_of_a_device_apart(
    ns: Namespace, drivers: Drivers, podresources: PodResources
) -> None:
    """List and Get give each share of a device with the id that it has in the allocation."""
    driver = drivers.start([shareable()])
    claim = ns.create_claim(needing(driver, "1Gi", "a"), needing(driver, "1Gi", "b"))

    pod = ns.run_pod("user", [claim])

    shares = sorted(result["shareID"] for result in claim.results())
    for entry in (podresources.listed(pod), podresources.get(pod)):
        assert sorted(listed.share_id for listed in entry.containers["main"].dynamic) == shares


@pytest.mark.statements("shares-never-exceed-capacity", "capacity-without-policy-is-taken-as-asked")
def test_requests_of_one_claim_add_up(drivers: Drivers, scheduler: Scheduler) -> None:
    """A claim cannot have two shares of 5Gi of a device of 8Gi, but it can have two of 4Gi."""
    driver = drivers.offer([shareable()])

    scheduler.refuses(needing(driver, "5Gi", "a"), needing(driver, "5Gi", "b"))

    assert consumed(scheduler.allocates(needing(driver, "4Gi", "a"), needing(driver, "4Gi", "b"))) == ["4Gi"] * 2


@pytest.mark.statements("unasked-capacity-without-policy-takes-all")
def test_request_without_an_amount_takes_the_whole_capacity(drivers: Drivers, scheduler: Scheduler) -> None:
    """A request that names no amount takes a shareable device's whole capacity, if that has no policy."""
    driver = drivers.offer([shareable()])

    assert consumed(scheduler.allocates(driver.device_class)) == ["8Gi"]
    scheduler.refuses(needing(driver, "1"))


@pytest.mark.parametrize(
    "policy",
    [{"validValues": ["1Gi", "2Gi", "3Gi"]}, {"validRange": {"min": "1Gi", "step": "1Gi", "max": "3Gi"}}],
    ids=["values", "range"],
)
@pytest.mark.statements("unasked-capacity-takes-the-default")
def test_policy_rounds_up_defaults_and_caps(drivers: Drivers, scheduler: Scheduler, policy: Json) -> None:
    """Under a capacity's policy an amount is rounded up, none gives the default, and too large a one is not met."""
    driver = drivers.offer([shareable(default="2Gi", **policy)])

    scheduler.refuses(needing(driver, "3073Mi"))
    claim = scheduler.allocates(needing(driver, "1", "a"), driver.request("b"), needing(driver, "2049Mi", "c"))

    assert consumed(claim) == ["1Gi", "2Gi", "3Gi"]
    assert consumed(scheduler.allocates(needing(driver, "1Gi"))) == ["1Gi"], "a valid amount was rounded up"


@pytest.mark.known_bug("capacity-of-the-wrong-device")
@pytest.mark.statements("capacity-request-filters-devices", "unshareable-device-is-taken-whole")
def test_amount_selects_among_unshared_devices(drivers: Drivers, scheduler: Scheduler) -> None:
    """A request for an amount passes over a device that is too small, and takes an unshared one whole."""
    sizes = [DeviceSpec(f"dev-{size}", capacity={"memory": f"{size}Gi"}) for size in (2, 8)]
    driver = drivers.offer(sizes)

    claim, refusal = scheduler.decides(needing(driver, "3Gi"))

    if refusal:  # The bug holds every request against the first device, so it does not show in the other order.
        turned = drivers.offer(sizes[::-1])
        assert scheduler.allocates(needing(turned, "3Gi")).device_names() == ["dev-8"]
    assert not refusal, f"a device with enough capacity was passed over unless it came first: {refusal}"
    assert claim.device_names() == ["dev-8"]
    scheduler.refuses(needing(driver, "3Gi"))


@pytest.mark.hazardous
@pytest.mark.disruptive
@pytest.mark.known_bug("capacity-of-the-wrong-device")
@pytest.mark.statements("exact-count-gets-that-many")
def test_request_may_take_more_devices_than_one_slice_has(
    drivers: Drivers, scheduler: Scheduler, cluster: Cluster
) -> None:
    """A request for two devices gets one from each of two slices. The scheduler stays up."""
    driver = drivers.offer(1)
    driver.pools.publish(["extra"])

    with scheduler.risking_a_crash(cluster, driver.request(count=2)) as pod:
        scheduled = comes_true(pod.is_scheduled)

    assert scheduled, "the pod that asks for a device of each slice was not scheduled"


@pytest.mark.statements("distinct-attribute-needs-different-values")
def test_distinct_attribute_keeps_two_requests_apart(drivers: Drivers, scheduler: Scheduler) -> None:
    """Under distinctAttribute, two requests get shares of different devices, though the first has room for both."""
    driver = drivers.offer([shareable(f"dev-{number}", {"card": number}) for number in range(2)])
    requests = [needing(driver, "1Gi", name) for name in "ab"]

    claim = scheduler.allocates(*requests, constraints=[driver.constraint("card", distinct=True)])

    assert claim.device_names() == ["dev-0", "dev-1"]


@pytest.mark.known_bug("distinct-attribute-repeats")
@pytest.mark.statements("distinct-attribute-needs-different-values")
def test_distinct_attribute_holds_among_the_devices_of_one_request(drivers: Drivers, scheduler: Scheduler) -> None:
    """Under distinctAttribute, a request for three gets three different values, though a repeat comes first."""
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {"card": card}) for n, card in enumerate((0, 1, 0, 2))])

    claim = scheduler.allocates(driver.request(count=3), constraints=[driver.constraint("card", distinct=True)])

    assert {"dev-1", "dev-3"} < set(claim.device_names()), "devices with the same value were taken for distinct"


@pytest.mark.known_bug("distinct-attribute-compares-addresses")
@pytest.mark.statements("distinct-attribute-needs-different-values")
def test_distinct_attribute_compares_the_values_of_different_devices(drivers: Drivers, scheduler: Scheduler) -> None:
    """Under distinctAttribute, a second request passes over another device that has the first one's value."""
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {"card": card}) for n, card in enumerate((0, 0, 1))])

    claim = scheduler.allocates(*map(driver.request, "ab"), constraints=[driver.constraint("card", distinct=True)])

    assert "dev-2" in claim.device_names(), "two requests got different devices with the same value"


@pytest.mark.known_bug("capacity-name-taken-literally")
@pytest.mark.parametrize("long_in", ["request", "slice"])
@pytest.mark.statements("bare-name-is-in-the-drivers-domain")
def test_capacity_has_the_drivers_domain_by_default(drivers: Drivers, scheduler: Scheduler, long_in: str) -> None:
    """A capacity's name means the same with the driver's domain as without, in a request and in a slice."""
    driver = drivers.offer(0)
    names = {"request": "memory", "slice": "memory", long_in: f"{driver.name}/memory"}
    fields = {"allowMultipleAllocations": True}
    driver.pools.publish([DeviceSpec("shared", fields=fields, capacity={names["slice"]: "8Gi"})])
    scheduler.allocates(driver.request(capacity={"requests": {names["slice"]: "1Gi"}}))

    claim, refusal = scheduler.decides(driver.request(capacity={"requests": {names["request"]: "2Gi"}}))

    assert not refusal, f"the capacity was found under one of its two names only: {refusal}"
    assert list(claim.results()[0]["consumedCapacity"].values()) == ["2Gi"]


@pytest.mark.known_bug("shared-device-given-away-whole")
@pytest.mark.statements("shared-device-made-dedicated-takes-no-more")
def test_device_that_stops_being_shareable_stays_taken(drivers: Drivers, scheduler: Scheduler) -> None:
    """A device that is published anew as exclusive is not allocated until its last share is released."""
    driver = drivers.offer(0)
    published = driver.pools.publish([DeviceSpec("dev", fields={"allowMultipleAllocations": True})])
    holder = scheduler.allocates(driver.device_class)

    published.change([DeviceSpec("dev")])
    rival, refusal = scheduler.decides(driver.device_class)

    assert refusal, "a device was allocated as exclusive while a claim had a share of it"
    scheduler.release(holder)
    scheduler.pod_of(rival).wait_scheduled()


@pytest.mark.statements("dedicated-device-is-shared-only-once-free")
def test_device_that_becomes_shareable_stays_taken(drivers: Drivers, scheduler: Scheduler) -> None:
    """A device that is published anew as shareable gives no share until the claim that has all of it is released."""
    driver = drivers.offer(0)
    published = driver.pools.publish([DeviceSpec("shared", capacity={"memory": "8Gi"})])
    holder = scheduler.allocates(driver.device_class)

    published.change([shareable()])
    waiting = scheduler.holds_back(needing(driver, "1Gi"))

    scheduler.release(holder)
    scheduler.pod_of(waiting).wait_scheduled()


@pytest.mark.statements("shares-never-exceed-capacity")
def test_shares_count_against_a_capacity_that_has_changed(drivers: Drivers, scheduler: Scheduler) -> None:
    """With 4Gi in use, a device that shrinks to 5Gi has no room for 2Gi, and one that grows to 6Gi has."""

    def of_size(amount: str) -> list[DeviceSpec]:
        return [DeviceSpec("shared", fields={"allowMultipleAllocations": True}, capacity={"memory": amount})]

    driver = drivers.offer(0)
    published = driver.pools.publish(of_size("8Gi"))
    scheduler.allocates(needing(driver, "4Gi"))

    published.change(of_size("5Gi"))
    waiting = scheduler.holds_back(needing(driver, "2Gi"))

    published.change(of_size("6Gi"))
    scheduler.pod_of(waiting).wait_scheduled()


@pytest.mark.known_bug("all-skips-a-full-device")
@pytest.mark.statements("all-fails-if-a-device-lacks-room")
def test_all_waits_while_one_device_has_no_room(drivers: Drivers, scheduler: Scheduler) -> None:
    """A request for a share of all devices is not met with the rest. It gets them all once the full one has room."""
    driver = drivers.offer([shareable(f"dev-{number}", {"last": bool(number)}) for number in range(2)])
    holder = scheduler.allocates(needing(driver, "8Gi", selectors=[driver.attribute("last")]))

    greedy, refusal = scheduler.decides(needing(driver, "1Gi", count=None))

    assert refusal, f"a request for all was met without the device that is full: {greedy.device_names()}"
    scheduler.release(holder)
    scheduler.pod_of(greedy).wait_scheduled()
    assert greedy.devices() == driver.devices()


@pytest.mark.known_bug("negative-request-makes-room")
@pytest.mark.statements("shares-never-exceed-capacity")
def test_request_for_a_negative_amount_makes_no_room(drivers: Drivers, scheduler: Scheduler, objects: Objects) -> None:
    """A request for less than nothing is invalid, or else leaves a full device full."""
    driver = drivers.offer([shareable()])
    scheduler.allocates(needing(driver, "8Gi"))

    with objects.unless_invalid(at="capacity"):
        scheduler.decides(needing(driver, "-4Gi"))
    _, refusal = scheduler.decides(needing(driver, "4Gi"))

    assert refusal, "a request for a negative amount made room on a full device"


@pytest.mark.known_bug("huge-request-wraps-around")
@pytest.mark.statements("capacity-request-filters-devices")
def test_request_past_64_bits_is_not_met(drivers: Drivers, scheduler: Scheduler) -> None:
    """Under a policy with a step, a request for far more than the device has is not met with a little."""
    driver = drivers.offer([shareable(default="1", validRange={"min": "1", "step": "1"})])
    scheduler.allocates(needing(driver, "2"))

    claim, refusal = scheduler.decides(needing(driver, str(2**64 + 2)))

    assert refusal, f"a request past 64 bits was met with {consumed(claim)}"


@pytest.mark.versions(until="1.36", of="control plane")  # From then on it is DRAFractionalCapacityRange.
@pytest.mark.known_bug("fractional-step-rounds-to-one")
@pytest.mark.statements("request-rounds-up-to-a-step")
def test_step_may_be_a_fraction(drivers: Drivers, scheduler: Scheduler) -> None:
    """Under a policy with a step of 100m, a request for 250m is rounded up to 300m."""
    driver = drivers.offer([shareable(default="100m", validRange={"min": "100m", "step": "100m"})])

    amounts = consumed(scheduler.allocates(needing(driver, "250m")))

    assert amounts == ["300m"], f"250m in steps of 100m was rounded to {amounts}"


@pytest.mark.known_bug("large-request-grows")
@pytest.mark.statements("request-within-range-is-taken-as-asked")
def test_amount_within_a_range_is_taken_as_it_is(drivers: Drivers, scheduler: Scheduler) -> None:
    """Under a policy with a range and no step, each of two requests consumes what it asks for, be it 1Gi or 1Pi."""

    def outcome(unit: str) -> str | list[str | None]:
        memory = {"value": f"8{unit}", "requestPolicy": {"default": "1", "validRange": {"min": "1"}}}
        fields = {"allowMultipleAllocations": True, "capacity": {"memory": memory}}
        driver = drivers.offer([DeviceSpec("shared", fields=fields)])
        claim, refusal = scheduler.decides(*(needing(driver, f"1{unit}", name) for name in "ab"))
        return refusal or consumed(claim)

    assert outcome("Gi") == ["1Gi", "1Gi"]
    got = outcome("Pi")

    assert got == ["1Pi", "1Pi"], f"two large requests were not met like two small ones: {got}"


@pytest.mark.gates(DRAFractionalCapacityRange=True)
@pytest.mark.statements("request-rounds-up-to-a-step", "request-above-the-maximum-is-not-met")
def test_request_is_rounded_up_to_a_fractional_step(drivers: Drivers, scheduler: Scheduler) -> None:
    """In a range from 0.2 to 0.6 by 0.2, a request is rounded up to a step and not to 1, until the device is full."""
    policy = {"default": "200m", "validRange": {"min": "200m", "max": "600m", "step": "200m"}}
    capacity = {"time": {"value": "1", "requestPolicy": policy}}
    driver = drivers.offer([DeviceSpec("shared", fields={"allowMultipleAllocations": True, "capacity": capacity})])

    def for_time(amount: str) -> Request:
        return driver.request(capacity={"requests": {"time": amount}})

    scheduler.refuses(for_time("601m"))
    claims = [scheduler.allocates(for_time(amount)) for amount in ("1m", "250m", "400m")]

    assert [claim.results()[0]["consumedCapacity"]["time"] for claim in claims] == ["200m", "400m", "400m"]
    scheduler.refuses(for_time("1m"))


@pytest.mark.statements("new-policy-binds-only-new-shares")
def test_new_policy_rounds_only_later_shares(drivers: Drivers, scheduler: Scheduler) -> None:
    """After a change of policy, a share keeps its amount and counts with it, and a new one is rounded anew."""
    driver = drivers.offer(0)
    published = driver.pools.publish([shareable(default="2Gi", validValues=["2Gi"])])
    old = scheduler.allocates(needing(driver, "1Gi"))

    published.change([shareable(default="6Gi", validValues=["6Gi"])])
    new, refusal = scheduler.decides(needing(driver, "1Gi"))

    assert not refusal, f"the earlier share was counted by the new policy: {refusal}"
    assert (consumed(old), consumed(new)) == (["2Gi"], ["6Gi"])


@pytest.mark.statements("published-capacity-stays-whole")
def test_selector_sees_the_whole_capacity_of_a_device_in_use(drivers: Drivers, scheduler: Scheduler) -> None:
    """While most of a device is taken, its slice and a selector still show all of its capacity."""
    driver = drivers.offer([shareable()])
    scheduler.allocates(needing(driver, "7Gi"))

    scheduler.allocates(
        needing(driver, "1Gi", selectors=[f'device.capacity["{driver.name}"].memory == quantity("8Gi")'])
    )

    assert [each["spec"]["devices"][0]["capacity"] for each in driver.slices()] == [{"memory": {"value": "8Gi"}}]


@pytest.mark.statements("shares-never-exceed-capacity")
def test_capacity_that_a_device_gains_is_counted_too(drivers: Drivers, scheduler: Scheduler) -> None:
    """A capacity that is published after a device's first share is used up by the later shares like any other."""

    def having(**capacity: str) -> list[DeviceSpec]:
        return [DeviceSpec("shared", fields={"allowMultipleAllocations": True}, capacity=capacity)]

    driver = drivers.offer(0)
    published = driver.pools.publish(having(memory="8Gi"))
    scheduler.allocates(needing(driver, "1Gi"))
    published.change(having(memory="8Gi", cores="3"))
    two_cores = driver.request(capacity={"requests": {"memory": "1Gi", "cores": "2"}})

    scheduler.allocates(two_cores)

    scheduler.refuses(two_cores)
