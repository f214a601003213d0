"""Gated features on the trip from the old version to the new, back, and to the new again.

Their slices belong to no node, since a kubelet that starts deletes those of its own.
"""

import pytest

from dra_conformance.testing import DeviceSpec, Pool, Way

pytestmark = pytest.mark.trip

TAINT = {"key": "dra.test/taint", "effect": "NoSchedule"}


def pool_of(driver):
    return Pool("pool", nodes=driver.nodes)


@pytest.mark.taints
@pytest.mark.gates(DRADeviceTaints=True)
@pytest.mark.parametrize(
    "by",
    [
        pytest.param("slice", marks=pytest.mark.versions(since="1.34")),
        # The scheduler of 1.36.2 would crash on the rule: see scheduler-misreads-taint-rules.
        pytest.param("rule", marks=[pytest.mark.versions(since="1.34", until="1.35"), pytest.mark.upstream("U168")]),
    ],
)
def test_taint_evicts_after_the_upgrade_and_holds_after_the_downgrade(ns, drivers, scheduler, trip, by):
    """A tolerant pod outlasts the upgrade. A NoExecute taint then evicts it, and withholds its device ever after."""
    driver = drivers.start(devices=0)
    published = driver.pools.publish([DeviceSpec("dev", fields={"taints": [TAINT]})], pool_of(driver))
    tolerant = driver.request(tolerations=[TAINT])
    claim = ns.create_claim(tolerant)
    pod = ns.run_pod("tolerant", [claim])
    containers = pod.running_containers()

    for step in trip:
        if step.number <= 2:
            assert (pod.running_containers(), pod.devices_now()) == (containers, claim.devices()), step
        if step.number == 2:
            if by == "rule":
                driver.pools.taint(published.device("dev"), "NoExecute")
            else:
                published.change([DeviceSpec("dev", fields={"taints": [TAINT | {"effect": "NoExecute"}]})])
            pod.wait_gone()
            claim.wait_deallocated()
        if step.number >= 2:
            scheduler.refuses(tolerant)


@pytest.mark.partitions
@pytest.mark.gates(DRAPartitionableDevices=True)
@pytest.mark.versions(since="1.35")  # Which moved counters into slices of their own.
@pytest.mark.upstream("U169")
def test_counters_admit_and_refuse_the_same_after_each_step(ns, drivers, scheduler, trip):
    """A pod keeps its partition through each step. One that fits beside it is allocated, and a larger one is not."""
    driver, sizes = drivers.start(devices=0), {"used": 2, "fits": 1, "large": 2}

    def part(name):
        use = {"counterSet": "shared", "counters": {"slots": {"value": str(sizes[name])}}}
        return DeviceSpec(name, {"name": name}, {"consumesCounters": [use]})

    def named(name):
        return driver.request(selectors=[f'{driver.attribute("name")} == "{name}"'])

    published = driver.pools.publish([part(name) for name in sizes], pool_of(driver), counters={"slots": "3"})
    pod = ns.run_pod("user", [ns.create_claim(named("used"))])
    containers = pod.running_containers()

    for step in trip:
        assert (pod.running_containers(), pod.devices_now()) == (containers, {published.device("used")}), step
        scheduler.refuses(named("large"))
        scheduler.release(scheduler.allocates(named("fits")))


@pytest.mark.extended_resources
@pytest.mark.gates(DRAExtendedResource=True)
@pytest.mark.parametrize(
    "way",
    [
        Way("extended"),
        pytest.param(Way("implicit"), marks=[pytest.mark.versions(since="1.35"), pytest.mark.upstream("U170")]),
    ],
    ids=str,
)
def test_extended_resource_is_kept_through_each_step(holders, driver, trip, way):
    """A pod keeps its extended resource through each step, and the claim of one that goes after a step goes too."""
    served = holders.serve(driver)
    resident, visitor = holders.run(way, served, "resident"), holders.run(way, served, "visitor-0")
    containers, devices = resident.pod.running_containers(), resident.claim().devices()

    for step in trip:
        assert (resident.pod.running_containers(), resident.pod.devices_now("holder")) == (containers, devices), step

        claim = visitor.claim()
        visitor.pod.delete()
        claim.wait_gone()

        assert driver.prepared() == {resident.claim().uid}, step
        visitor = holders.run(way, served, f"visitor-{step.number}")
