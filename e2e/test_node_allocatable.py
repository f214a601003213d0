"""Devices that use up a node's own CPU or memory."""

import pytest
from kubernetes.utils import parse_quantity

from dra_conformance.testing import (
    Cluster,
    Drivers,
    Holders,
    Namespace,
    Objects,
    Pod,
    Pool,
    Scheduler,
    Way,
    Wording,
    node_memory_by_claim,
    throughout,
    until,
)

pytestmark = [pytest.mark.node_allocatable, pytest.mark.gates(DRANodeAllocatableResources=True)]

MIB = 2**20


def charged(pod: Pod) -> dict[str, int]:
    return node_memory_by_claim(pod.get()["status"])


@pytest.mark.each_way(
    only=lambda way: way.role == "main" or way.source == "named",
    bugs={"node-memory-stops-extended-resources": lambda way: way.by_resource},
)
@pytest.mark.statements("pod-status-lists-mapped-resources", "mapping-multiplies-the-device-count")
def test_pod_is_charged_for_the_memory_of_its_devices(
    ns: Namespace, holders: Holders, drivers: Drivers, objects: Objects, way: Way
) -> None:
    """A pod's status says how much memory its claim takes, and goes on saying so while the kubelet writes to it."""
    driver = drivers.start(devices=0)
    driver.pools.publish([objects.device_taking_memory(name, MIB) for name in "abc"], Pool(ns.name, driver.node))
    holder = holders.create(way, holders.serve(driver), count=2)
    pod = holder.pod

    def complaints() -> list[str]:
        return [each for each in pod.events("FailedScheduling") if "<extended-resources>" in each]

    until("the pod to be scheduled, or to fail to be", lambda: pod.is_scheduled() or complaints())
    assert pod.is_scheduled(), f"the scheduler stumbled over its own claim: {complaints()[0]}"
    pod.wait_running()

    throughout("two devices' memory", lambda: charged(pod), equals={holder.claim().name: 2 * MIB}, seconds=2)


@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.statements("mapping-multiplies-the-consumed-capacity")
def test_share_of_a_device_is_charged_by_what_it_consumes(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, objects: Objects
) -> None:
    """Where a device maps a capacity to memory, a pod is charged what it consumes of that, times the multiplier."""
    driver = drivers.offer(0)
    shared = objects.device_taking_memory(
        "shared", MIB, "banks", allowMultipleAllocations=True, capacity={"banks": {"value": "8"}}
    )
    driver.pools.publish([shared], Pool(ns.name, driver.node))

    claim = scheduler.allocates(driver.request(capacity={"requests": {"banks": "3"}}))

    assert charged(scheduler.pod_of(claim)) == {claim.name: 3 * MIB}


@pytest.mark.serial
@pytest.mark.statements("mapped-resources-count-against-the-node", "placed-pods-mapped-resources-stay-counted")
def test_free_device_waits_while_its_node_lacks_the_memory(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, cluster: Cluster, objects: Objects, words: Wording
) -> None:
    """Of two devices that each take over half of their node's memory, the second is allocated after the first's pod."""
    driver = drivers.offer(0)
    memory = parse_quantity(cluster.api.get(f"/api/v1/nodes/{driver.node}")["status"]["allocatable"]["memory"])
    driver.pools.publish(
        [objects.device_taking_memory(name, int(memory) // 2 + MIB) for name in "ab"], Pool(ns.name, driver.node)
    )
    first = scheduler.allocates(driver.device_class)

    second = scheduler.holds_back(driver.device_class, because=words.lack_of("memory"))

    scheduler.release(first)
    scheduler.pod_of(second).wait_scheduled()


@pytest.mark.statements("mapped-claim-is-not-shared-between-pods")
def test_claim_on_a_nodes_memory_serves_one_pod_at_a_time(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, objects: Objects
) -> None:
    """A second pod of a claim whose device takes node memory waits, where that of an ordinary claim does not."""
    driver = drivers.offer(0)
    driver.pools.publish([objects.device_taking_memory("dev", MIB)], Pool(ns.name, driver.node))
    claim = ns.create_claim(driver.device_class, name="takes-memory")
    ordinary = ns.create_claim(drivers.offer().device_class, name="plain")
    for name, used in (("first", claim), ("plain-1", ordinary), ("plain-2", ordinary)):
        ns.create_parked_pod(name, [used]).wait_scheduled()

    refusal = scheduler.decides_on([claim])

    assert refusal, "a second pod was scheduled on a claim that takes its node's memory"
    assert claim.name in refusal


@pytest.mark.known_bug("node-memory-of-another-drivers-device")
@pytest.mark.statements("mapping-is-that-of-the-allocated-device")
def test_namesake_of_another_driver_does_not_change_the_charge(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, objects: Objects
) -> None:
    """Where two drivers have pools and devices of the same names, each claim is charged for its own driver's."""
    light, heavy = drivers.offer(0), drivers.offer(0)
    for driver, amount in ((light, MIB), (heavy, 2 * MIB)):
        driver.pools.publish(
            [objects.device_taking_memory(f"dev-{number}", amount) for number in range(16)], Pool(ns.name, driver.node)
        )

    claims = [scheduler.allocates(driver.request(count=16)) for driver in (light, heavy)]

    charges = [charged(scheduler.pod_of(claim))[claim.name] / MIB for claim in claims]
    assert all(16 <= each <= 32 for each in charges)
    assert charges == [16, 32], "a pod was charged for another driver's device of the same name"
