"""Which pods a NoExecute taint evicts, however they came to their device, and whatever gets in the way."""

import uuid
from typing import Literal

import pytest

from dra_conformance.testing import (
    Cluster,
    Device,
    DeviceSpec,
    Drivers,
    Json,
    Namespace,
    Pool,
    Scheduler,
    Template,
    Usable,
    throughout,
    until,
)
from dra_conformance.testing.by_hand import ByHand, controller_metrics
from dra_conformance.testing.inventories import INVENTORIES, AwkwardInventory, SliceSpec
from dra_conformance.testing.refusals import Write, refusing
from dra_conformance.testing.taints import HOUR, Taints, taint, tainted

pytestmark = [pytest.mark.taints, pytest.mark.gates(DRADeviceTaints=True)]

EVICTING = taint("NoExecute")


@pytest.fixture
def taints(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> Taints:
    return Taints(ns, drivers, scheduler)


@pytest.fixture
def by_hand(ns: Namespace, drivers: Drivers) -> ByHand:
    return ByHand(ns, drivers.offer(0))


def evicting_devices(slices: list[Json]) -> set[Device]:
    """Return the tainted devices of the highest generation of each pool."""
    specs = [body["spec"] for body in slices]

    def is_current(spec: Json) -> bool:
        pools = (each["pool"] for each in specs if each["driver"] == spec["driver"])
        own = spec["pool"]
        return all(pool["generation"] <= own["generation"] for pool in pools if pool["name"] == own["name"])

    return {
        Device(spec["driver"], spec["pool"]["name"], device["name"])
        for spec in filter(is_current, specs)
        for device in spec.get("devices") or []
        if device.get("basic", device).get("taints")
    }


@pytest.mark.statements(
    "outdated-slice-taints-nothing",
    "taint-affects-only-users-of-the-device",
    "slice-taints-change-without-a-new-generation",
    "no-execute-taint-evicts",
)
@pytest.mark.parametrize(
    "inventory",
    [
        pytest.param(each, id=each.name)
        for each in INVENTORIES
        if each.nodes == 1 and not each.gates  # Where a device is does not bear on eviction.
    ],
)
def test_eviction_reads_awkward_inventories(
    drivers: Drivers, cluster: Cluster, by_hand: ByHand, taints: Taints, inventory: AwkwardInventory
) -> None:
    """As slices get taints and are deleted, exactly those pods are evicted whose device is tainted now."""

    def describe(spec: SliceSpec, name: str) -> DeviceSpec:
        return tainted(name, *[EVICTING] * (spec.state == "outdated"))

    published = inventory.publish(drivers, cluster.nodes, driver=by_hand.driver, describe=describe)
    taints.evict_a_witness("slice")
    listed = sorted({each.device(name) for spec, each in published.slices for name in spec.devices})
    pods = {device: by_hand.hold(f"{device.name}-{number}", device).name for number, device in enumerate(listed)}
    due: set[str] = set()

    def wait_for_those_due(why: str) -> None:
        slices = [body for each in (published.driver, published.other_driver) if each for body in each.slices()]
        due.update(pods[device] for device in evicting_devices(slices))
        taints.wait_evicted(due, why)

    taints.evict_a_witness("slice")
    wait_for_those_due("while only outdated slices have taints")
    for spec, each in published.slices:
        if spec.state == "current" and spec.devices:
            *others, last = spec.devices
            taints.rewrite(each, [*map(tainted, others), tainted(last, EVICTING)])
            wait_for_those_due(f"after device {last} of pool {spec.pool} was tainted")
    taints.assert_evicted(due)
    for spec, each in sorted(published.slices, key=lambda pair: -pair[0].generation):
        each.delete()
        wait_for_those_due(f"after a slice of generation {spec.generation} was deleted")


@pytest.mark.statements("pod-that-slips-past-a-taint-is-evicted", "taint-affects-only-users-of-the-device")
def test_pod_is_evicted_whichever_step_brings_it_to_a_tainted_device(
    ns: Namespace, cluster: Cluster, by_hand: ByHand, taints: Taints
) -> None:
    """A pod is evicted whether the last step is its claim's allocation or reservation, its binding, or its status."""
    node = by_hand.driver.node
    names = ["allocated", "reserved", "bound", "recorded"]
    published = by_hand.driver.pools.publish([*(tainted(name, EVICTING) for name in names), tainted("clean")])
    claims = {name: by_hand.claim(name) for name in names}
    by_hand.hold("clean", published.device("clean"))
    ns.create_parked_pod("allocated", [claims["allocated"]], node=node)
    by_hand.allocate(claims["reserved"], device=published.device("reserved"))
    bound = ns.create_unscheduled_pod("bound", [claims["bound"]])
    by_hand.allocate(claims["bound"], bound, device=published.device("bound"))
    recorded = ns.create_parked_pod("recorded", [Template("absent")], node=node)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": recorded.name, "uid": recorded.uid, "controller": True}
    claims["recorded"].edit_metadata(ownerReferences=[owner])
    by_hand.allocate(claims["recorded"], recorded, device=published.device("recorded"))
    taints.evict_a_witness("slice")
    taints.assert_evicted([], "before the last step")

    by_hand.allocate(claims["allocated"], device=published.device("allocated"))
    ns.create_parked_pod("reserved", [claims["reserved"]], node=node)
    by_hand.bind(bound)
    statuses = [{"name": "absent", "resourceClaimName": "recorded"}]
    cluster.api.patch(f"{recorded.path}/status", {"status": {"resourceClaimStatuses": statuses}})

    taints.assert_evicted(names)


@pytest.mark.statements(
    "no-execute-taint-evicts", "evicted-pods-claim-is-deallocated", "eviction-is-an-ordinary-deletion"
)
def test_every_pod_of_a_claim_is_evicted_whatever_else_it_lists(ns: Namespace, by_hand: ByHand, taints: Taints) -> None:
    """All pods of a tainted claim get their grace period and go, whatever they list before it. It is then freed."""
    published = by_hand.driver.pools.publish(["shared"])
    shared = by_hand.claim("shared")
    before: dict[str, Usable] = {
        "ungenerated": Template("absent"),
        "unneeded": Template("absent"),
        "missing": shared.entry._replace(name="missing", target="missing"),
        "unallocated": by_hand.claim("unallocated"),
        "untainted": by_hand.allocate(by_hand.claim("untainted")),
    }
    pods = {name: ns.create_parked_pod(name, [each, shared], node=by_hand.driver.node) for name, each in before.items()}
    pods["unneeded"].declare_no_claim(before["unneeded"])
    by_hand.allocate(shared, *pods.values(), device=published.device("shared"))
    taints.evict_a_witness("slice")

    published.change([tainted("shared", EVICTING)])

    taints.assert_evicted(pods)
    pods["ungenerated"].delete(force=True)  # See pod-without-its-list-cannot-go.
    shared.wait_deallocated()
    metadata = [event["object"]["metadata"] for event in ns.context.watches["pod"].events()]
    graceful = {each["name"] for each in metadata if each.get("deletionGracePeriodSeconds")}
    assert pods.keys() <= graceful, "[eviction-is-an-ordinary-deletion] a pod was deleted by force"


@pytest.mark.versions(since="1.35", of="control plane")  # See tolerated-taint-evicts.
@pytest.mark.statements("earliest-taint-decides-eviction", "toleration-seconds-delay-eviction")
def test_earliest_taint_decides_whichever_driver_and_pool_has_it(
    ns: Namespace, drivers: Drivers, taints: Taints
) -> None:
    """Each pod has tainted devices in three pools of two drivers. It goes once the time of any one taint is up."""
    one, other = drivers.offer(0), drivers.offer(0)
    places = {"a": one, "b": one, "c": other}
    fresh, old = (taint("NoExecute", added=taints.now() - age) for age in (0, 2 * HOUR))
    for_an_hour = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": HOUR}]
    slices = {
        pool: driver.pools.publish([tainted(pool + pod, fresh) for pod in places], Pool(pool, driver.node))
        for pool, driver in places.items()
    }
    for pod in places:
        requests = [
            driver.request(pool, selectors=[f"{driver.attribute('name')} == '{pool}{pod}'"], tolerations=for_an_hour)
            for pool, driver in places.items()
        ]
        ns.create_parked_pod(pod, [ns.create_claim(*requests, name=pod)]).wait_scheduled()
    taints.evict_a_witness("slice")
    due: list[str] = []

    for pool, published in slices.items():
        taints.assert_evicted(due)
        taints.rewrite(published, [tainted(pool + pod, old if pod == pool else fresh) for pod in places])
        due.append(pool)

    taints.assert_evicted(due)


@pytest.mark.versions(since="1.36", of="control plane")  # Earlier ones stop at an entry that they cannot look up.
@pytest.mark.statements("no-execute-taint-evicts", "reservation-is-for-one-incarnation")
def test_stale_reservations_do_not_shield_a_pod(ns: Namespace, by_hand: ByHand, taints: Taints) -> None:
    """A pod is evicted though its claim first lists a thing, a group and a pod that are gone, and a predecessor."""
    published = by_hand.driver.pools.publish(["shared"])
    claim = by_hand.claim("shared")
    namesake = by_hand.hold("namesake", Device(by_hand.driver.name, "other", "clean"))
    pod = ns.create_parked_pod("user", [claim], node=by_hand.driver.node)
    published.change([tainted("shared", EVICTING)])
    taints.evict_a_witness("slice")
    kinds = [("dra.test", "things", "thing"), ("scheduling.k8s.io", "podgroups", "gone")]
    kinds += [("", "pods", "gone"), ("", "pods", namesake.name)]
    stale = [
        {"apiGroup": group, "resource": kind, "name": name, "uid": str(uuid.uuid4())} for group, kind, name in kinds
    ]

    by_hand.allocate(claim, *stale, pod, device=published.device("shared"))

    taints.assert_evicted([pod.name])


@pytest.mark.statements("no-execute-taint-evicts")
def test_pod_is_evicted_though_another_of_its_claim_is_leaving(ns: Namespace, by_hand: ByHand, taints: Taints) -> None:
    """A pod is evicted though its claim first lists one that is already being deleted, and that stays so."""
    published = by_hand.driver.pools.publish(["shared"])
    claim = by_hand.claim("shared")
    leaving, user = (ns.create_parked_pod(name, [claim], node=by_hand.driver.node) for name in ("leaving", "user"))
    by_hand.allocate(claim, leaving, user, device=published.device("shared"))
    by_hand.begin_to_delete(leaving)

    published.change([tainted("shared", EVICTING)])

    taints.wait_evicted([leaving.name, user.name])
    assert user.name in taints.eviction_times()


@pytest.mark.statements("taint-affects-only-users-of-the-device")
def test_claim_that_has_left_a_device_is_not_held_to_its_taint(ns: Namespace, by_hand: ByHand, taints: Taints) -> None:
    """After an eviction, a pod of the same name and claim stays on a clean device, until that is tainted too."""
    published = by_hand.driver.pools.publish([tainted("first", EVICTING), tainted("second")])
    by_hand.hold("user", published.device("first")).wait_gone()
    (claim,) = ns.claims()
    claim.wait_deallocated()
    until("the claim to lose its finalizer", lambda: not claim.get()["metadata"].get("finalizers"))

    pod = ns.create_parked_pod("user", [claim], node=by_hand.driver.node)
    by_hand.allocate(claim, pod, device=published.device("second"))
    taints.evict_a_witness("slice")

    throughout("the new pod to stay", lambda: not pod.is_leaving(), seconds=1)
    published.change([tainted("first"), tainted("second", EVICTING)])
    pod.wait_gone()


@pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True)
@pytest.mark.statements("group-members-are-evicted-for-taints", "taint-affects-only-users-of-the-device")
def test_taint_evicts_the_members_that_use_the_groups_claim(ns: Namespace, by_hand: ByHand, taints: Taints) -> None:
    """Each member that uses its group's tainted claim is evicted, even a later one. The group's other pods stay."""
    node = by_hand.driver.node
    published = by_hand.driver.pools.publish(["shared"])
    shared, clean = by_hand.claim("shared"), by_hand.claim("clean")
    groups = [ns.create_group([shared, clean], name) for name in ("first", "second")]
    by_hand.allocate(shared, *groups, device=published.device("shared"))
    by_hand.allocate(clean, *groups)
    users = [ns.create_parked_pod(f"{each.name}-{n}", [shared], node=node, group=each) for each in groups for n in "ab"]
    ns.create_parked_pod("other-claim", [clean], node=node, group=groups[0])
    taints.evict_a_witness("slice")

    published.change([tainted("shared", EVICTING)])
    taints.wait_evicted(pod.name for pod in users)
    users.append(ns.create_parked_pod("late", [shared], node=node, group=groups[0]))

    taints.assert_evicted(pod.name for pod in users)


@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.known_bug("eviction-is-given-up")
@pytest.mark.statements("eviction-outlasts-failures", "evicted-pod-is-a-disruption-target")
@pytest.mark.parametrize(
    ("operation", "resource"), [("UPDATE", "pods/status"), ("DELETE", "pods")], ids=["mark", "delete"]
)
def test_eviction_goes_on_after_a_write_was_refused(
    ns: Namespace, by_hand: ByHand, taints: Taints, operation: Literal["UPDATE", "DELETE"], resource: str
) -> None:
    """A pod that could not be marked or deleted for a while is both marked and deleted afterwards, unaided."""
    published = by_hand.driver.pools.publish(["held"])
    pod = by_hand.hold("refused", published.device("held"))

    with refusing(ns, Write(operation, resource, f"request.name == '{pod.name}'")):
        published.change([tainted("held", EVICTING)])
        taints.evict_a_witness("slice")

    taints.assert_evicted([pod.name])


@pytest.mark.statements("no-schedule-taint-admits-a-prescheduled-pod")
def test_prescheduled_pod_starts_on_a_device_with_a_no_schedule_taint(ns: Namespace, drivers: Drivers) -> None:
    """A pod that bypasses the scheduler runs with an allocated claim, though its device has a NoSchedule taint."""
    driver = drivers.start([tainted("barred", taint("NoSchedule"))])
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())

    pod = ns.create_pod("bound", [claim], node=driver.node)

    pod.wait_running(hurry=True)
    assert pod.devices() == {driver.device()}


@pytest.mark.alone
@pytest.mark.versions(since="1.36", of="control plane")  # Earlier ones may count a pod twice.
@pytest.mark.statements("eviction-controller-has-metrics")
def test_each_eviction_is_counted_and_timed(ns: Namespace, taints: Taints) -> None:
    """Two evictions add two to the controller manager's count of deletions, and two to its histogram of delays."""

    def counts() -> list[float]:
        metrics = controller_metrics(ns)
        names = ("pod_deletions_total", "pod_deletion_duration_seconds_count")
        return [metrics.total(f"device_taint_eviction_controller_{name}") for name in names]

    before = counts()

    for _ in range(2):
        taints.evict_a_witness("slice")

    until("both metrics to grow by two", counts, equals=[count + 2 for count in before])
