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
@pytest.mark.upstream("U042", "U148", "U153", "U154")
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
@pytest.mark.upstream("U148", "U154", "U155", "U156", "U159")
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


@pytest.mark.hazardous
@pytest.mark.upstream("U162")
def test_flood_of_calls_meets_the_rate_limit(podresources: PodResources, cluster: Cluster) -> None:
    """The first call succeeds, some of those that follow at once are rejected, and later ones succeed again."""
    first, *rest = podresources.flood(cluster.nodes[0], 300)

    assert first == "OK"
    assert set(rest) - {"OK"} == {"RESOURCE_EXHAUSTED"}
    assert podresources.list(cluster.nodes[0]) == {}
