"""Pods created with `spec.nodeName`, where the driver's own controller allocates (KEP-3063).

The scheduler never sees such a pod, so the controller manager tells the driver which node it is on.
"""

from collections.abc import Callable

import pytest

from dra_conformance.testing import (
    ALLOCATE,
    PREPARE,
    Claim,
    Cluster,
    Container,
    Driver,
    Drivers,
    Json,
    Namespace,
    Wording,
    until,
)

pytestmark = [pytest.mark.classic, pytest.mark.versions(until="1.31")]

either_kind_of_claim = pytest.mark.parametrize(
    "generated",
    [
        pytest.param(True, id="generated"),
        pytest.param(False, id="user-made"),
    ],
)


def selecting(node: str) -> Callable[[Json], bool]:
    return lambda context: context["spec"].get("selectedNode") == node


@either_kind_of_claim
@pytest.mark.parametrize("reserves", [True, False], ids=["driver-reserves", "controller-manager-reserves"])
@pytest.mark.statements("classic-prescheduled-pod-gets-an-allocation", "classic-claim-is-left-to-its-controller")
def test_delayed_claim_is_allocated_for_the_pods_node(
    ns: Namespace, drivers: Drivers, cluster: Cluster, generated: bool, reserves: bool
) -> None:
    """A PodSchedulingContext selects the pod's node, the claim is allocated there and reserved, and the pod runs."""
    driver = drivers.start(nodes=cluster.nodes, reserves=reserves)
    source = ns.create_template(driver.device_class) if generated else ns.create_claim(driver.device_class)
    node = cluster.nodes[-1]

    with driver.holding(ALLOCATE):
        pod = ns.create_pod("bound", [source], node=node)
        claim = source if isinstance(source, Claim) else pod.claim(source)
        context = pod.wait_scheduling_context(f"that selects {node}", selecting(node))

        assert context["spec"] == {"selectedNode": node}
        assert [(owner["uid"], owner["controller"]) for owner in context["metadata"]["ownerReferences"]] == [
            (pod.uid, True)
        ]
        assert not claim.is_allocated()

    claim.wait_reserved_for(pod)
    pod.wait_running(hurry=True)

    assert pod.devices() == claim.devices() == {driver.device(0, node)}
    assert driver.history(claim).methods() == [PREPARE]


@either_kind_of_claim
@pytest.mark.versions(until="1.30")
@pytest.mark.statements("classic-immediate-claim-needs-no-pod")
def test_immediate_claim_needs_no_scheduling_context(ns: Namespace, driver: Driver, generated: bool) -> None:
    """An immediate claim is allocated with no regard to the pod. It is then reserved, and the pod runs."""
    create = ns.create_template if generated else ns.create_claim
    with driver.holding(ALLOCATE):
        source = create(driver.device_class, immediate=True)
        pod = ns.create_pod("bound", [source], node=driver.node)
        claim = source if isinstance(source, Claim) else pod.claim(source)
        pod.wait_refused(claim, hurry=True)

    claim.wait_reserved_for(pod)
    pod.wait_running(hurry=True)

    assert pod.devices() == claim.devices()
    assert ns.objects("PodSchedulingContext") == []


@pytest.mark.nodes(2)
@pytest.mark.statements("classic-prescheduled-pod-gets-an-allocation")
def test_pod_on_a_node_that_cannot_serve_the_claim_does_not_start(
    ns: Namespace, drivers: Drivers, cluster: Cluster
) -> None:
    """The node stays selected though the driver finds it unsuitable, and the kubelet there refuses the pod."""
    with_devices, without = cluster.nodes[:2]
    driver = drivers.start(nodes=[with_devices])
    claim = ns.create_claim(driver.device_class)

    misplaced = ns.create_pod("misplaced", [claim], node=without)
    context = misplaced.wait_scheduling_context("with the driver's answer", lambda context: context.get("status"))
    misplaced.wait_refused(claim)

    assert context["spec"] == {"selectedNode": without}
    assert context["status"]["resourceClaims"] == [{"name": claim.name, "unsuitableNodes": [without]}]
    assert not claim.is_allocated()
    assert misplaced.started_containers() == []

    misplaced.delete()
    placed = ns.create_pod("placed", [claim], node=with_devices)
    placed.wait_running(hurry=True)

    assert placed.devices() == claim.devices()


@pytest.mark.versions(until="1.30")
@pytest.mark.statements("classic-only-shareable-claims-are-shared")
def test_prescheduled_pod_is_refused_a_claim_that_is_not_shareable_and_taken(ns: Namespace, driver: Driver) -> None:
    """A pre-scheduled pod is refused while another has its unshareable claim, and runs when that one has gone."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(), shareable=False)
    holder = ns.create_parked_pod("holder", [claim])
    claim.wait_reserved_for(holder)

    bound = ns.create_pod("bound", [claim], node=driver.node)
    bound.wait_refused(claim)
    assert (claim.reserved_for(), bound.started_containers()) == ({holder.uid}, [])

    holder.delete()
    bound.wait_running(hurry=True)


@pytest.mark.versions(until="1.30")
@pytest.mark.statements("classic-only-shareable-claims-are-shared", "classic-scheduler-reserves-the-claim")
def test_pods_take_turns_on_a_claim_that_is_not_shareable(ns: Namespace, driver: Driver, words: Wording) -> None:
    """The second pod of an unshareable claim is not scheduled while the first runs, and runs when that has gone."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(), shareable=False)
    first = ns.run_pod("first", [claim])

    second = ns.create_pod("second", [claim])
    second.wait_unschedulable(words.claim_in_use)

    first.delete()
    second.wait_running()

    assert (claim.reserved_for(), second.devices()) == ({second.uid}, claim.devices())


@pytest.mark.versions(until="1.30")
@pytest.mark.statements(
    "classic-immediate-claim-needs-no-pod",
    "classic-scheduler-reserves-the-claim",
    "classic-allocation-limits-the-nodes",
)
def test_five_pods_bind_at_once_to_an_immediate_claim(ns: Namespace, driver: Driver) -> None:
    """A claim in the Immediate mode is allocated before there is any pod, and is then reserved for five at once."""
    claim = ns.create_claim(driver.device_class, immediate=True)
    claim.wait_allocated()

    pods = [ns.create_parked_pod(f"pod-{number}", [claim]) for number in range(5)]

    assert {pod.wait_scheduled() for pod in pods} == {driver.node}
    claim.wait_reserved_for(*pods)


@pytest.mark.known_bug("finished-pod-allocated-again")
@pytest.mark.statements("classic-unused-claim-is-handed-back", "classic-allocation-waits-for-a-pod")
def test_claim_of_a_finished_pod_stays_deallocated(ns: Namespace, driver: Driver) -> None:
    """When the only pod of a claim has finished, the claim is deallocated, and is not allocated for that pod again."""
    claim = ns.create_claim(driver.device_class)
    ns.create_pod("brief", [claim], [Container("main", [claim], exits=0)]).wait_finished()
    until("the claim to be deallocated", driver.calls, lambda calls: "Deallocate" in calls.methods())

    ns.run_pod("later", only_on=driver.node)  # The controllers have this long to go back on it.

    assert driver.calls().methods().count(ALLOCATE) == 1, "the claim of a finished pod was allocated again"


@pytest.mark.nodes(2)
@pytest.mark.statements(
    "classic-scheduler-offers-nodes",
    "classic-scheduler-avoids-unsuitable-nodes",
    "classic-scheduler-asks-for-deallocation",
    "classic-claim-is-left-to-its-controller",
)
def test_pod_moves_when_its_second_driver_loses_the_race(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """If a pod's second claim no longer fits the chosen node, its first is deallocated, and both go to another."""
    nodes = cluster.nodes[:2]
    quick, slow = (drivers.start(devices=1, nodes=nodes) for _ in range(2))
    first, second = ns.create_claim(quick.device_class, name="first"), ns.create_claim(slow.device_class, name="second")

    with slow.holding(ALLOCATE):
        pod = ns.create_pod("user", [first, second])
        context = pod.wait_scheduling_context("with one answer", lambda each: each.get("status"))
        path = f"/apis/{context['apiVersion']}/namespaces/{ns.name}/podschedulingcontexts/user/status"
        # The slow driver's answer, from before its rival came: every node will do.
        cluster.api.update(path, lambda body: body["status"]["resourceClaims"].append({"name": second.name}))
        first.wait_allocated()
        (chosen,) = (device.pool for device in first.devices())
        ns.create_claim(slow.device_class, name="rival").allocate(slow.device(0, chosen))
    pod.wait_running()

    (other,) = set(nodes) - {chosen}
    assert (pod.node, pod.devices()) == (other, {quick.device(0, other), slow.device(0, other)})
    assert [each for each in quick.calls().methods() if "llocate" in each] == [ALLOCATE, "Deallocate", ALLOCATE]
