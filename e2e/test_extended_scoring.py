"""How NodeResourcesFit scores nodes by an extended resource that DRA serves."""

import pytest

from dra_conformance.testing import Cluster, Container, Device, DeviceSpec, Drivers, Namespace, Pool, Scheduler, until
from dra_conformance.testing.inventories import AwkwardInventory, Place, SliceSpec
from dra_conformance.testing.kube_scheduler import scheduler_configured

pytestmark = [
    pytest.mark.extended_resources,
    pytest.mark.gates(DRAExtendedResource=True, DRAPartitionableDevices=True),
    pytest.mark.versions(since="1.35"),
]


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}-{number}" for number in range(count)]


BY_DEVICE: dict[str, Place] = {
    "far": "there",
    "passed": "selects there",
    "near-0": "here",
    "near-1": "here",
    "picked-0": "selects here",
    "picked-1": "selects here",
    "picked-2": "selects here",
    "anywhere": "all",
}
EACH_KIND_OF_PLACE = AwkwardInventory(
    "each-kind-of-place",
    [
        SliceSpec(["slow", "small", *numbered("twin", 3)], pool="a-near"),
        SliceSpec(["twin-0", "slow"], pool="a-far", place="there"),
        SliceSpec(numbered("chosen", 3), pool="b-near", place="selects here"),
        SliceSpec(["small", "chosen-0"], pool="b-far", place="selects there"),
        SliceSpec(BY_DEVICE, pool="c-mixed"),
        SliceSpec(["network"], pool="d-network", place="all"),
        SliceSpec(numbered("twin", 4), pool="a-far", place="there", of_other_driver=True),
    ],
)


@pytest.mark.disruptive
@pytest.mark.nodes(2)
@pytest.mark.statements("scoring-counts-devices-of-extended-resources")
def test_pods_go_where_the_largest_part_of_the_devices_stays_free(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler
) -> None:
    """Under LeastAllocated, each pod in turn goes to a node that keeps the largest part of its class's devices free."""
    published = EACH_KIND_OF_PLACE.publish(
        drivers,
        cluster.nodes,
        describe=lambda _, name: DeviceSpec(name, {"fast": name != "slow", "large": name != "small"}),
    )
    driver, nodes = published.driver, (published.here, published.there)
    picky, any_device = f"{driver.name}/picky", f"{driver.name}/any"
    driver.create_class("picky", selectors=[driver.attribute("fast"), driver.attribute("large")], resource=picky)
    unselective = driver.create_class("any", resource=any_device)
    cluster.api.patch(ns.context.path("DeviceClass", unselective.name), {"spec": {"selectors": None}})
    reach = {
        any_device: {node: published.devices(on=node) for node in nodes},
        picky: {
            node: {d for d in published.devices(on=node) if d.driver == driver.name and d.name not in ("slow", "small")}
            for node in nodes
        },
    }
    strategy = {"type": "LeastAllocated", "resources": [{"name": name, "weight": 1} for name in ("a.test/b", *reach)]}
    arguments = {"NodeResourcesFit": {"scoringStrategy": strategy}}

    with scheduler_configured(ns, cluster, arguments, scoring=["NodeResourcesFit"]):
        for resource, devices in reach.items():
            taken: set[Device] = set()
            while free := {node: len(devices[node] - taken) for node in nodes if devices[node] - taken}:
                scores = {node: (count - 1) * 100 // len(devices[node]) for node, count in free.items()}
                pod = ns.create_parked_pod(f"pod-{len(taken)}", [], [Container("main", limits={resource: 1})])

                node = pod.wait_scheduled()

                assert scores.get(node) == max(scores.values()), f"{pod} went to {node} for {resource}, at {scores}"
                taken |= pod.claim().devices()
            ns.delete_pods()
            until("the claims to go", ns.claims, equals=[])
            scheduler.wait_caught_up()  # Its slice would count for the class without selectors, so that comes first.


@pytest.mark.disruptive
@pytest.mark.nodes(2)
@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.statements("scoring-counts-devices-of-extended-resources")
@pytest.mark.parametrize(
    "capacity",
    [
        pytest.param({"memory": "1Gi"}, id="with-capacity"),
        pytest.param({}, id="without-capacity", marks=pytest.mark.known_bug("scoring-overlooks-shares")),
    ],
)
def test_device_with_a_share_counts_as_allocated(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler, capacity: dict[str, str]
) -> None:
    """Under MostAllocated, a pod goes to the node on which most of the devices have a share, and not to an idle one."""
    driver = drivers.offer(0)
    sizes = dict(zip(cluster.nodes, (4, 2), strict=False))  # With no share counted, the small node would be the fuller.
    busy = cluster.nodes[0]
    for node, size in sizes.items():
        shareable = {"allowMultipleAllocations": True}
        devices = [DeviceSpec(name, {"name": name}, shareable, capacity) for name in numbered("dev", size)]
        driver.pools.publish(devices, Pool(node, node))
    resource = f"{driver.name}/widget"
    driver.create_class("widgets", resource=resource)
    for name in numbered("dev", 3):
        scheduler.allocates(driver.request(selectors=[f'{driver.attribute("name")} == "{name}"']), only_on=busy)
    strategy = {"type": "MostAllocated", "resources": [{"name": resource, "weight": 1}]}

    with scheduler_configured(
        ns, cluster, {"NodeResourcesFit": {"scoringStrategy": strategy}}, scoring=["NodeResourcesFit"]
    ):
        node = ns.create_parked_pod("packed", [], [Container("main", limits={resource: 1})]).wait_scheduled()

    assert node == busy, "the pod went to the idle node, as if the other's devices had no shares"
