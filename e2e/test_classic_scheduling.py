"""What the scheduler and the API server do for claims that a driver's own controller allocates (KEP-3063)."""

import pytest

from dra_conformance.testing import ALLOCATE, ApiError, Cluster, Driver, Drivers, Json, Namespace, throughout, until

pytestmark = [pytest.mark.classic, pytest.mark.versions(until="1.31")]

MOST_NODES = 128


@pytest.mark.nodes(2)
@pytest.mark.statements(
    "classic-scheduler-offers-nodes", "classic-scheduler-waits-for-all-drivers", "classic-scheduling-context-is-removed"
)
def test_node_is_selected_only_when_both_drivers_have_answered(
    ns: Namespace, drivers: Drivers, cluster: Cluster
) -> None:
    """The pod owns a context that offers nodes. None is selected until both drivers have answered, and it goes."""
    quick, slow = (drivers.start(devices=1, nodes=cluster.nodes[:2]) for _ in range(2))
    claims = [ns.create_claim(quick.device_class, name="first"), ns.create_claim(slow.device_class, name="second")]

    with slow.holding(ALLOCATE):
        pod = ns.create_pod("user", claims)
        context = pod.wait_scheduling_context("with one answer", lambda each: each.get("status"))

        assert set(context["spec"]["potentialNodes"]) >= set(quick.nodes)
        assert [owner["uid"] for owner in context["metadata"]["ownerReferences"]] == [pod.uid]
        throughout(
            "no node to be selected",
            lambda: [each["spec"].get("selectedNode") for each in ns.objects("PodSchedulingContext")],
            equals=[None],
            seconds=3,
        )

    pod.wait_running()
    pod.delete()
    until("the context to go", lambda: ns.objects("PodSchedulingContext"), equals=[])


@pytest.mark.nodes(2)
@pytest.mark.parametrize("index", [0, 1], ids=["first", "second"])
@pytest.mark.statements("classic-class-limits-the-nodes")
def test_pod_goes_to_the_node_that_its_class_finds_suitable(
    ns: Namespace, drivers: Drivers, cluster: Cluster, index: int
) -> None:
    """Of two nodes with devices, the scheduler offers and selects only the one that the class's selector matches."""
    driver = drivers.start(nodes=cluster.nodes[:2])
    node = driver.nodes[index]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    suitable: Json = {"suitableNodes": {"nodeSelectorTerms": [term]}}
    group = "/apis/resource.k8s.io"
    for path, change in (
        (f"{group}/v1alpha2/resourceclasses/{driver.name}", suitable),
        (f"{group}/v1alpha3/deviceclasses/{driver.name}", {"spec": suitable}),
    ):
        if cluster.api.find(path):
            cluster.api.patch(path, change)
    ns.run_pod("earlier")  # The scheduler has this long to see the class.

    with driver.holding(ALLOCATE):
        pod = ns.create_pod("user", [ns.create_claim(driver.device_class)])
        context = pod.wait_scheduling_context("that selects a node", lambda each: each["spec"].get("selectedNode"))

    assert context["spec"] == {"selectedNode": node, "potentialNodes": [node]}


@pytest.mark.statements("classic-deallocation-bars-new-consumers")
def test_claim_that_is_to_be_deallocated_takes_no_consumer(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """A reservation that is accepted otherwise is refused once the claim's deallocation has been requested."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())
    consumer = {"apiGroup": "dra.test", "resource": "things", "name": "thing", "uid": "thing"}

    with driver.holding(ALLOCATE):
        claim.reserve(consumer)
        cluster.api.patch(f"{claim.path}/status", {"status": {"reservedFor": None}})
        cluster.api.patch(f"{claim.path}/status", {"status": {"deallocationRequested": True}})

        with pytest.raises(ApiError, match=r"422 .*reservedFor"):
            claim.reserve(consumer)


@pytest.mark.statements("classic-lists-are-bounded")
def test_context_lists_at_most_128_nodes(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """A context takes 128 potential nodes and 128 unsuitable ones, and not one more of either."""
    names = [f"node-{number}" for number in range(MOST_NODES + 1)]

    with driver.holding(ALLOCATE):
        pod = ns.create_pod("user", [ns.create_claim(driver.device_class)], node=driver.node)
        context = pod.wait_scheduling_context("at all", bool)
        path = f"/apis/{context['apiVersion']}/namespaces/{ns.name}/podschedulingcontexts/user"

        def unsuitable(nodes: list[str]) -> Json:
            return {"status": {"resourceClaims": [{"name": "claim", "unsuitableNodes": nodes}]}}

        cluster.api.patch(path, {"spec": {"potentialNodes": names[:MOST_NODES]}})
        cluster.api.patch(f"{path}/status", unsuitable(names[:MOST_NODES]))
        with pytest.raises(ApiError, match=r"422 .*potentialNodes"):
            cluster.api.patch(path, {"spec": {"potentialNodes": names}})
        with pytest.raises(ApiError, match=r"422 .*unsuitableNodes"):
            cluster.api.patch(f"{path}/status", unsuitable(names))
