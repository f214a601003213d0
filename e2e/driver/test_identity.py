"""That a container gets the device which was allocated to its claim, and no other."""

import pytest

from dra_conformance.driver.testing import (
    DriverUnderTest,
    DriverWorkload,
    PluginClient,
    TwoDevices,
    assert_none,
    naming,
    sources,
)

pytestmark = [
    pytest.mark.driver,
    pytest.mark.one_node,
    pytest.mark.versions(since="1.32"),
    pytest.mark.statements("driver-injects-the-allocated-device"),
]

contract = pytest.mark.contract

BY_THE_RESULT = "Look the device up by the pool and name in each result of the allocation, and inject just that one."


@contract(sources.PREPARING, BY_THE_RESULT)
def test_each_device_gives_something_of_its_own(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """Of two exclusive devices, each has something injected that the other has not, and nothing with the other's id."""
    two = TwoDevices(vendor, plugin)

    injected = {claim.name: two.alone(claim) for claim in (two.first, two.second)}

    device = {claim.name: ", ".join(claim.device_names()) for claim in (two.first, two.second)}
    for claim, other in two.both_ways():
        if not naming(injected[claim.name], two.names(claim)):
            wrong = naming(injected[claim.name], two.names(other))
            assert_none(wrong, f"what is injected for {device[claim.name]} names {device[other.name]} instead")
    for claim, other in two.both_ways():
        if (its := injected[claim.name]) <= injected[other.name]:
            vendor.needs(two.are_named, "no attribute names hardware, so the devices may be slots of one")
            vendor.needs(not two.may_hide_the_device(its), "CDI does not show the device; let workload.check name it")
            same = f"the one for {device[other.name]} gets all that too"
            pytest.fail(f"the claim for {device[claim.name]} gets no device of its own: {same}")


@contract(sources.PREPARING, f"{BY_THE_RESULT} Share no list between claims.")
def test_what_is_injected_follows_the_device(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """In either order, and in one call, each of two claims gets what is its device's own, and none of the other's."""
    two = TwoDevices(vendor, plugin)
    own = two.own()

    for earlier, later in two.both_ways():
        for calls in ([[earlier], [later]], [[earlier, later]]):
            answers = {claim.name: answer for call in calls for answer in [plugin.prepare(*call)] for claim in call}
            for claim, other in two.both_ways():
                injected = two.injected(answers[claim.name], claim)
                assert_none(injected & own[other.name], f"{claim} also gets this of the device of {other}")
                assert_none(own[claim.name] - injected, f"beside {other}, {claim} lacks this of its own device")
            for claim in (earlier, later):
                plugin.unprepare(claim).assert_succeeded(claim)


@pytest.mark.recommended
@contract(sources.CONTAINERS_REQUEST, "Give each device a CDI device of its own, and name its request in the reply.")
def test_request_gives_only_its_own_device(vendor: DriverUnderTest, plugin: PluginClient) -> None:
    """In a claim with two requests, what a container gets by naming one has nothing of the other's device."""
    vendor.needs(vendor.shape.is_one_device, f"its claims are for {vendor.shape}")
    two = TwoDevices(vendor, plugin)
    own = two.own()
    both = two.in_one_claim()

    answer = plugin.prepare(both)

    for claim, other in two.both_ways():
        injected = two.injected(answer, both, request=claim.name)
        foreign = injected & own[other.name] | naming(injected, two.names(other))
        assert_none(foreign, "a container that names one request also gets this of the other's device")


@pytest.mark.known_bug("idle-connection-deadlock", provoked=False)
@contract(sources.PREPARING, BY_THE_RESULT)
def test_container_has_the_allocated_device_and_no_other(
    vendor: DriverUnderTest, plugin: PluginClient, workload: DriverWorkload
) -> None:
    """In two pods, the driver's own check finds the device that its claim was allocated, and not the other pod's."""
    vendor.needs(workload.check_names_the_device(), "no workload.check is told an attribute of the device")
    two = TwoDevices(vendor, plugin)

    pods = {claim.name: workload.run(f"user-of-{claim.name}", claim) for claim in (two.second, two.first)}

    for claim, other in two.both_ways():
        workload.assert_device_works(pods[claim.name])
        workload.assert_device_is_absent(pods[claim.name], min(other.devices("main")))
