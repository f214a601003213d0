"""How NodeResourcesFit scores nodes by an extended resource that DRA serves."""

import pytest

from dra_conformance.testing import Cluster, Container, Device, DeviceSpec, Drivers, Namespace, Scheduler, until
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
