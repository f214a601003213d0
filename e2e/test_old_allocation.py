"""Two steps of allocation that only the first versions have: racing controllers, and parameters in a vendor's kind."""

import pytest

from dra_conformance.testing import ALLOCATE, throughout


@pytest.mark.classic
@pytest.mark.versions(until="1.31")
@pytest.mark.nodes(2)
@pytest.mark.upstream("U185")
def test_pod_moves_when_its_second_driver_loses_the_race(ns, drivers, cluster):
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


@pytest.mark.allocation
@pytest.mark.versions(since="1.30", until="1.30")
@pytest.mark.upstream("U186")
def test_claim_waits_for_the_translation_of_its_vendors_parameters(ns, driver, objects):
    """A claim whose parameters are in a vendor's object is allocated by those that were generated from that object."""
    vendors = {"kind": "ConfigMap", "name": "wishes"}

    def create(kind, name, **fields):
        objects.create({"apiVersion": "resource.k8s.io/v1alpha2", "kind": kind, "metadata": {"name": name}, **fields})

    def translate(source, count):
        one = {"vendorParameters": {"request": "main"}, "namedResources": {"selector": "true"}}
        wishes = [{"driverName": driver.name, "vendorParameters": {"config": []}, "requests": [one] * count}]
        create("ResourceClaimParameters", f"for-{count}", generatedFrom=source, shareable=True, driverRequests=wishes)

    translate(vendors | {"name": "other-wishes"}, 1)
    create("ResourceClaim", "claim", spec={"resourceClassName": driver.name, "parametersRef": vendors})
    (claim,) = ns.claims()
    pod = ns.create_pod("user", [claim])
    pod.wait_unschedulable("generated claim parameters")
    throughout("the claim to wait", lambda: not claim.is_allocated(), seconds=2)

    translate(vendors, 2)

    pod.wait_running()
    assert (pod.devices(), len(pod.devices())) == (claim.devices(), 2)
