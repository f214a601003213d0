"""How the kubelet gets from the entries of a pod's resourceClaims to the claims, and from those to devices."""

import pytest

from dra_conformance.testing import (
    PREPARE,
    UNPREPARE,
    Claim,
    Cluster,
    Container,
    Driver,
    Drivers,
    Json,
    Namespace,
    Pod,
    PodResources,
    Pool,
    Template,
    Wording,
)

pytestmark = [pytest.mark.prepare, pytest.mark.versions(since="1.31")]

REFUSED = "FailedPrepareDynamicResources"


def reservation(pod: Pod) -> Json:
    return {"resource": "pods", "name": pod.name, "uid": pod.uid}


def allocated_claim(ns: Namespace, driver: Driver, name: str, index: int) -> Claim:
    claim = ns.create_claim(driver.device_class, name=name)
    claim.allocate(driver.device(index))
    return claim


@pytest.mark.statements("kubelet-refuses-pod-without-claim", "kubelet-rechecks-refused-pod")
def test_pod_waits_for_a_claim_that_does_not_exist(ns: Namespace, driver: Driver) -> None:
    """A pod on a node does not start while its second claim is missing, and gets both devices once that is there."""
    present = allocated_claim(ns, driver, "present", 0)
    pod = ns.create_pod("user", [present, present.entry._replace(name="late", target="late")], node=driver.node)
    present.reserve(reservation(pod))

    pod.wait_event(REFUSED, containing='"late" not found', hurry=True)
    assert pod.started_containers() == []

    allocated_claim(ns, driver, "late", 1).reserve(reservation(pod))
    pod.wait_running(hurry=True)
    assert pod.devices() == {driver.device(0), driver.device(1)}


# With DRAWorkloadResourceClaims, such a claim crashes the kubelet and the controller manager.
@pytest.mark.parametrize(
    (),
    [
        pytest.param(id="before-groups", marks=pytest.mark.versions(until="1.35")),
        pytest.param(id="groups-off", marks=pytest.mark.gates(DRAWorkloadResourceClaims=False)),
    ],
)
@pytest.mark.statements("kubelet-checks-owner-of-generated-claim")
def test_claim_in_a_pods_status_must_belong_to_the_pod(
    ns: Namespace, driver: Driver, cluster: Cluster, words: Wording
) -> None:
    """A claim that a pod's status gives for a template is refused, though reserved, until the pod is its owner."""
    claim, template = allocated_claim(ns, driver, "foreign", 0), Template("absent")
    pod = ns.create_pod("user", [template], node=driver.node)
    claim.reserve(reservation(pod))
    statuses = [{"name": template.name, "resourceClaimName": claim.name}]
    cluster.api.patch(f"{pod.path}/status", {"status": {"resourceClaimStatuses": statuses}})

    pod.wait_event(REFUSED, containing=words.not_the_owner, hurry=True)
    assert (pod.started_containers(), driver.history(claim)) == ([], [])

    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
    claim.edit_metadata(ownerReferences=[owner])
    pod.wait_running(hurry=True)
    assert pod.devices() == claim.devices()


@pytest.mark.versions(since="1.34", of="kubelet")
@pytest.mark.gates(KubeletPodResourcesDynamicResources=True)
@pytest.mark.statements("kubelet-ignores-entry-that-needs-no-claim", "podresources-lists-claims-of-container")
def test_entry_that_needs_no_claim_hides_no_other(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """The claims before and after an entry that needs none are prepared, reach the container, and are unprepared."""
    before, after = (ns.create_claim(driver.device_class, name=name) for name in ("before", "after"))
    unneeded = Template("unneeded")
    pod = ns.create_pod("user", [before, unneeded, after])

    pod.declare_no_claim(unneeded)
    pod.wait_running()

    assert pod.devices() == before.devices() | after.devices()
    assert podresources.listed(pod).containers["main"].devices() == sorted(pod.devices())

    pod.delete()

    assert driver.history(before).methods() == driver.history(after).methods() == [PREPARE, UNPREPARE]


@pytest.mark.statements("container-gets-only-named-claims", "container-request-narrows-claim")
def test_each_container_gets_its_own_part_of_several_claims(
    ns: Namespace, driver: Driver, other_driver: Driver
) -> None:
    """With two claims of two drivers whose requests have the same names, a container gets just what it names."""
    one, two = (
        ns.create_claim(driver.request("a"), other_driver.request("b"), driver.request("c"), name=name)
        for name in ("one", "two")
    )
    containers = [
        Container("last", [two]),
        Container("across", [two.only("a"), one.only("c"), one.only("b")]),
        Container("mixed", [one.only("a"), two]),
    ]

    pod = ns.run_pod("user", [one, two], containers)

    assert {each.name: pod.devices(each.name) for each in containers} == {
        "last": two.devices(),
        "across": two.devices("a") | one.devices("c") | one.devices("b"),
        "mixed": one.devices("a") | two.devices(),
    }


@pytest.mark.statements("device-may-have-no-cdi-id", "prepared-claim-may-have-no-devices")
def test_driver_may_give_the_container_nothing(ns: Namespace, drivers: Drivers, driver: Driver) -> None:
    """Drivers that return no CDI id or no device hold nothing up, hide no other device, and are asked to unprepare."""
    silent = [drivers.start(1, reply=reply) for reply in ("no-cdi-id", "no-device")]
    claim = ns.create_claim(silent[0].request("a"), silent[1].request("b"), driver.request("c"))

    pod = ns.run_pod("user", [claim])
    assert pod.devices() == claim.devices("c")

    pod.delete()
    assert [each.history(claim).methods() for each in drivers.all] == [[PREPARE, UNPREPARE]] * 3


@pytest.mark.nodes(2)
@pytest.mark.statements("kubelet-prepares-on-each-node")
def test_claim_is_prepared_on_each_node_that_uses_it(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """A claim whose pods are on two nodes is prepared on each, and unprepared on each when that node's pod goes."""
    here, there = cluster.nodes[:2]
    driver = drivers.start(0, [here, there])
    driver.pools.publish(["remote"], Pool("everywhere"))
    claim = ns.create_claim(driver.device_class)

    first, second = ns.run_pod("first", [claim], only_on=here), ns.run_pod("second", [claim], only_on=there)
    first.delete()

    calls = [(call.node, call.method) for call in driver.history(claim)]
    assert sorted(calls) == sorted([(here, PREPARE), (there, PREPARE), (here, UNPREPARE)])
    assert second.devices_now() == claim.devices()
