"""Exclusive CPUs and device plugins beside DRA, and how PodResources reports them."""

from collections.abc import Sequence

import pytest

from dra_conformance.testing import (
    Cluster,
    Container,
    DevicePlugins,
    Driver,
    Drivers,
    Json,
    Namespace,
    PodResources,
    Usable,
    until,
)

pytestmark = [
    pytest.mark.node_resources,
    pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True),
]


def plugin_devices(entry: Json, resource: str) -> list[tuple[str, Json | None]]:
    """Each id with its topology."""
    found = [each for each in entry["devices"] if each["resource"] == resource]
    return sorted((device, each.get("topology")) for each in found for device in each["ids"])


def guaranteed(name: str, cpu: str, uses: Sequence[Usable] = ()) -> Container:
    return Container(name, uses, limits={"cpu": cpu, "memory": "64Mi"})


@pytest.mark.disruptive
@pytest.mark.statements("podresources-lists-plugin-devices", "podresources-allocatable-has-node-resources")
def test_pod_holds_a_plugins_device_and_a_claim_together(
    ns: Namespace, driver: Driver, device_plugins: DevicePlugins, podresources: PodResources, cluster: Cluster
) -> None:
    """A pod gets a device plugin's device beside a claim's. PodResources lists each, also after a kubelet restart."""
    device_plugins.start(driver.node)
    resource = device_plugins.resource
    claim = ns.create_claim(driver.device_class)

    pod = ns.run_pod("user", [claim], [Container("main", [claim], limits={resource: 1}), Container("bare")])
    entry = podresources.listed(pod)

    assert pod.devices() == claim.devices()
    assert plugin_devices(entry.containers["main"].other, resource) == [(pod.variable("PLUGIN_DEVICES"), None)]
    assert (entry.containers["main"].claims, entry.containers["bare"].other["devices"]) == ([claim.name], [])
    assert plugin_devices(podresources.allocatable(driver.node), resource) == [
        (each, None) for each in device_plugins.ids
    ]

    cluster.restart_kubelet(driver.node)

    assert podresources.get(pod) == podresources.listed(pod) == entry


@pytest.mark.disruptive
@pytest.mark.statements("podresources-lists-exclusive-cpus", "podresources-allocatable-has-node-resources")
def test_exclusive_cpus_are_reported_beside_a_claim(
    ns: Namespace, drivers: Drivers, podresources: PodResources, cluster: Cluster
) -> None:
    """Only the static policy has CPUs to allocate: all but one. Only a container that asks for whole ones gets any."""
    node = cluster.nodes[-1]
    online = int(cluster.api.get(f"/api/v1/nodes/{node}")["status"]["capacity"]["cpu"])
    assert podresources.allocatable(node)["cpu_ids"] == []
    cluster.use_static_cpu_policy(node)
    claim = ns.create_claim(drivers.start(nodes=[node]).device_class)
    containers = [guaranteed("main", "1", [claim]), guaranteed("fraction", "100m"), guaranteed("other", "50m")]

    pod = ns.run_pod("user", [claim], containers)
    entry = podresources.listed(pod)
    allocatable = podresources.allocatable(node)["cpu_ids"]

    cpus = {name: each.other["cpu_ids"] for name, each in entry.containers.items()}
    assert (len(cpus["main"]), cpus["fraction"], cpus["other"]) == (1, [], [])
    assert (len(set(allocatable)), set(cpus["main"]) <= set(allocatable)) == (online - 1, True)
    assert entry.containers["main"].claims == [claim.name]
    assert podresources.get(pod) == entry


@pytest.mark.disruptive
@pytest.mark.statements("podresources-lists-reserved-memory", "podresources-allocatable-has-node-resources")
def test_reserved_memory_is_reported_beside_a_claim(
    ns: Namespace, drivers: Drivers, podresources: PodResources, cluster: Cluster
) -> None:
    """Only the static policy has memory to allocate. Each container of a guaranteed pod is listed with its amount."""
    node = cluster.nodes[-1]
    assert podresources.allocatable(node)["memory"] == []
    cluster.use_static_memory_policy(node)
    claim = ns.create_claim(drivers.start(nodes=[node]).device_class)
    containers = [guaranteed("main", "50m", [claim]), Container("larger", limits={"cpu": "50m", "memory": "96Mi"})]

    pod = ns.run_pod("user", [claim], containers)
    entry = podresources.listed(pod)
    allocatable = [each for each in podresources.allocatable(node)["memory"] if each["type"] == "memory"]

    blocks = [(name, block) for name, each in sorted(entry.containers.items()) for block in each.other["memory"]]
    assert [(name, block["type"], int(block["size"])) for name, block in blocks] == [
        ("larger", "memory", 96 << 20),
        ("main", "memory", 64 << 20),
    ]
    assert all(block["topology"] in [each["topology"] for each in allocatable] for _, block in blocks)
    assert sum(int(each["size"]) for each in allocatable) >= 160 << 20
    assert entry.containers["main"].claims == [claim.name]
    assert podresources.get(pod) == entry


@pytest.mark.disruptive
@pytest.mark.statements("podresources-serves-v1alpha1", "podresources-lists-plugin-devices")
def test_both_versions_list_a_plugins_devices_with_their_present_holder(
    ns: Namespace, device_plugins: DevicePlugins, podresources: PodResources, cluster: Cluster
) -> None:
    """In v1alpha1 as in v1, each of a plugin's devices is listed under the container that has it, and no ended one."""
    node, resource = cluster.nodes[-1], device_plugins.resource
    device_plugins.start(node)

    def holders(*, old: bool) -> list[tuple[str, str, str]]:
        return sorted(
            (device, pod.name, name)
            for pod in podresources.list(node, old=old).values()
            for name, each in pod.containers.items()
            for device, _ in plugin_devices(each.other, resource)
        )

    ns.create_pod("ended", containers=[Container("main", exits=0, limits={resource: 2})]).wait_finished()
    until("the devices to have no holder", lambda: holders(old=True), equals=[])

    ns.run_pod("user", containers=[Container("bare"), Container("last", limits={resource: 2})])

    assert holders(old=True) == holders(old=False) == [(each, "user", "last") for each in device_plugins.ids]


@pytest.mark.hazardous
@pytest.mark.statements("podresources-limits-rate")
def test_flood_of_calls_meets_the_rate_limit(podresources: PodResources, cluster: Cluster) -> None:
    """The first call succeeds, some of those that follow at once are rejected, and later ones succeed again."""
    first, *rest = podresources.flood(cluster.nodes[0], 300)

    assert first == "OK"
    assert set(rest) - {"OK"} == {"RESOURCE_EXHAUSTED"}
    assert podresources.list(cluster.nodes[0]) == {}
