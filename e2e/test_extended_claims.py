"""The claim that the scheduler makes for a pod's extended resources: what is in it, and when it goes again."""

from collections import Counter
from collections.abc import Mapping, Sequence

import pytest

from dra_conformance.testing import (
    Claim,
    Container,
    DevicePlugins,
    Driver,
    Drivers,
    Json,
    Namespace,
    Pod,
    Role,
    Scheduler,
    Template,
    Wording,
    comes_true,
    until,
)
from dra_conformance.testing.by_hand import controller_metrics
from dra_conformance.testing.kube_scheduler import scheduler_metrics
from dra_conformance.testing.refusals import BINDING, Write, refusing, wait_failed_attempt

pytestmark = [pytest.mark.extended_resources, pytest.mark.gates(DRAExtendedResource=True)]

since_1_35 = pytest.mark.versions(since="1.35")
with_policy = pytest.mark.creates(kind="ValidatingAdmissionPolicy")

ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
CREATION = Write("CREATE", "resourceclaims")

Shape = Sequence[tuple[Role, Mapping[str, int]]]
"""Each container has a role, and asks for so many of the resources `a`, `b` and `c`."""

LONG_LIVED: list[Shape] = [
    [("main", {"a": 1})],
    [("main", {"a": 3, "b": 2, "c": 1})],
    [("main", {"a": 0, "b": 2, "c": 0})],
    [("main", {}), ("main", {"a": 0}), ("main", {"b": 1}), ("main", {"a": 2, "b": 3})],
    [("sidecar", {"a": 2}), ("sidecar", {"b": 1}), ("main", {"a": 1}), ("main", {"a": 3})],
    [("sidecar", {"c": 2}), ("main", {})],
    [("init", {}), ("init", {"a": 2}), ("main", {"b": 1})],
]
HANDING_ON: list[Shape] = [
    [("init", {"a": 2}), ("main", {"a": 2}), ("main", {"a": 1})],
    [("init", {"a": 3}), ("main", {"a": 1}), ("main", {}), ("main", {"a": 2})],
    [("init", {"a": 5}), ("main", {"a": 1}), ("main", {"a": 2})],
    [("init", {"a": 1}), ("init", {"a": 3}), ("init", {"a": 2}), ("main", {})],
    [("init", {"a": 3}), ("init", {"a": 2}), ("main", {"a": 1})],
    [("init", {"a": 2}), ("init", {"a": 2}), ("init", {"a": 1}), ("main", {"a": 1})],
    [("sidecar", {"a": 2}), ("init", {"a": 2}), ("main", {"a": 1})],
    [("init", {"a": 2}), ("sidecar", {"a": 1}), ("init", {"a": 1}), ("main", {"a": 1})],
    [("init", {"a": 1, "b": 3}), ("init", {"a": 3, "b": 1}), ("main", {"a": 1, "b": 1, "c": 1})],
]


def serve(driver: Driver, scheduler: Scheduler, *names: str) -> list[str]:
    resources = [f"{driver.name}/{name}" for name in names]
    for name, resource in zip(names, resources, strict=True):
        driver.create_class(name, resource=resource)
    scheduler.wait_caught_up()
    return resources


def asking(ns: Namespace, name: str, limits: Mapping[str, int], only_on: str | None = None) -> Pod:
    return ns.create_parked_pod(name, [], [Container("main", limits=limits)], only_on=only_on)


def claims_of(ns: Namespace, pod: Pod) -> list[Claim]:
    def owners(body: Json) -> list[str]:
        return [each["uid"] for each in body["metadata"].get("ownerReferences", []) if each.get("controller")]

    return [Claim(ns.context, body) for body in ns.objects("ResourceClaim") if owners(body) == [pod.uid]]


def assert_served(pod: Pod, driver: Driver, containers: Sequence[Container]) -> None:
    """Judge the pod's status and its claim by what each container asks for, and by which of them run together."""
    claim = pod.claim()
    requests = {each["name"]: each["exactly"] for each in claim.get()["spec"]["devices"]["requests"]}
    mapped: dict[tuple[str, str], list[str]] = {}
    for each in pod.get()["status"]["extendedResourceClaimStatus"]["requestMappings"]:
        mapped.setdefault((each["containerName"], each["resourceName"]), []).append(each["requestName"])
    asked = {(each.name, resource): int(n) for each in containers for resource, n in each.limits.items() if n}
    assert mapped.keys() == asked.keys()
    assert {name for names in mapped.values() for name in names} == requests.keys()
    assert Counter(each.request for each in claim.allocation()) == {n: each["count"] for n, each in requests.items()}

    most: Counter[str] = Counter()
    running: Counter[str] = Counter()
    in_use: set[str] = set()
    for container in containers:
        for resource in (resource for name, resource in asked if name == container.name):
            names, count = mapped[container.name, resource], asked[container.name, resource]
            got = sum(requests[name]["count"] for name in set(names))
            # An init container borrows the whole of another container's request, which may be more than it asked for.
            assert got >= count if container.role == "init" else got == count, f"{container.name} of {pod}: {mapped}"
            assert {requests[name]["deviceClassName"] for name in names} == {f"{resource[-1]}.{driver.name}"}
            assert not in_use & set(names), f"{container.name} of {pod} shares with a running container: {mapped}"
            most[resource] = max(most[resource], running[resource] + count)
            if container.role != "init":
                running[resource] += count
                in_use |= set(names)
    assert len(claim.devices()) == most.total(), f"{pod} needs {dict(most)} at once, and took {requests}"


@pytest.mark.statements(
    "class-serves-its-extended-resource",
    "one-extended-claim-for-a-pod",
    "extended-claim-is-owned-and-annotated",
    "extended-claim-asks-for-exact-counts",
    "pod-status-maps-containers-to-requests",
    "init-containers-get-extended-resources",
)
@pytest.mark.parametrize(
    "shapes", [pytest.param(LONG_LIVED, id="long-lived"), pytest.param(HANDING_ON, id="handing-on", marks=since_1_35)]
)
def test_claim_has_what_each_container_asks_for(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, shapes: list[Shape]
) -> None:
    """For each shape of pod, one claim of the pod's has its devices, and the status maps each container to its own."""
    driver = drivers.offer(64)
    resources = dict(zip("abc", serve(driver, scheduler, *"abc"), strict=True))
    pods = {}
    for number, shape in enumerate(shapes):
        containers = [
            Container(
                f"{role}-{index}",
                role=role,
                limits={resources[name]: count for name, count in counts.items()},
                fields={} if counts else {"resources": {}},
            )
            for index, (role, counts) in enumerate(shape)
        ]
        pods[ns.create_parked_pod(f"shape-{number}", [], containers)] = containers

    for pod, containers in pods.items():
        pod.wait_scheduled()

        assert_served(pod, driver, containers)
        (claim,) = claims_of(ns, pod)
        assert (claim.uid, claim.reserved_for()) == (pod.claim().uid, {pod.uid})
        annotations = claim.get()["metadata"].get("annotations", {})
        assert {key: value for key, value in annotations.items() if "kubernetes.io/" in key} == {ANNOTATION: "true"}


@pytest.mark.statements("resources-and-claims-share-the-devices", "extended-claim-is-made-only-for-a-placed-pod")
def test_claims_and_resources_of_one_pod_draw_on_the_same_devices(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """An old claim, a new one and a resource take all devices. One more device, or another resource, is refused."""
    driver = drivers.offer(6)
    (widget,) = serve(driver, scheduler, "widget")
    claims = [scheduler.allocates(driver.device_class), ns.create_claim(driver.request(count=2), name="new")]

    def create(name: str, limits: Mapping[str, int]) -> Pod:
        return ns.create_parked_pod(name, claims, [Container("main", claims, limits=limits)], only_on=driver.node)

    unserved = f"{driver.name}/unserved"
    refused = {
        create("greedy", {widget: 4}): words.no_fit,
        create("hopeful", {widget: 1, unserved: 1}): words.lack_of(unserved),
    }
    for pod, reason in refused.items():
        pod.wait_unschedulable(reason)
        assert claims_of(ns, pod) == []
        pod.delete()

    pod = create("modest", {widget: 3, unserved: 0})

    pod.wait_scheduled()
    assert [len(claim.devices()) for claim in (*claims, pod.claim())] == [1, 2, 3]
    assert claims[0].devices() | claims[1].devices() | pod.claim().devices() == driver.devices()


@pytest.mark.statements("extended-claim-has-the-usual-size-limit")
def test_pod_may_ask_for_as_many_devices_as_a_claim_holds(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, words: Wording
) -> None:
    """Where there are enough devices, a pod that asks for 33 is not scheduled, and one that asks for 32 is."""
    (widget,) = serve(drivers.offer(33), scheduler, "widget")

    too_large = asking(ns, "too-large", {widget: 33})

    too_large.wait_unschedulable(words.too_many_devices)
    too_large.delete()
    assert len(asking(ns, "largest", {widget: 32}).claim().devices()) == 32


@pytest.mark.kube_scheduler
@with_policy
@pytest.mark.statements(
    "extended-claim-is-deleted-when-binding-fails",
    "failed-write-makes-the-scheduler-retry",
    "failed-attempt-frees-devices-in-flight",
)
@pytest.mark.parametrize(
    "write",
    [
        pytest.param(CREATION, id="creation"),
        pytest.param(Write("UPDATE", "resourceclaims", "has(object.metadata.finalizers)"), id="finalizer"),
        pytest.param(Write("UPDATE", "resourceclaims/status", "has(object.status.allocation)"), id="allocation"),
        pytest.param(Write("UPDATE", "pods/status", "has(object.status.extendedResourceClaimStatus)"), id="pod-status"),
        pytest.param(BINDING, id="binding"),
    ],
)
def test_refused_write_leaves_no_claim_behind(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, write: Write
) -> None:
    """Whichever write is refused, the attempt's claim is deleted, and the pod later gets every device in one claim."""
    driver = drivers.offer(2)
    (widget,) = serve(driver, scheduler, "widget")

    with refusing(ns, write):
        pod = asking(ns, "user", {widget: 2})
        wait_failed_attempt(pod)

        made = [each.uid for each in ns.context.revisions("claim") if each.subject.startswith("claim user")]
        assert bool(made) == (write != CREATION)
        left = {claim.uid for claim in ns.claims()} & set(made[:1])
        assert not left, "[extended-claim-is-deleted-when-binding-fails] the claim of a failed attempt is still there"
    pod.wait_scheduled()

    assert [claim.uid for claim in ns.claims()] == [pod.claim().uid]
    assert (pod.claim().devices(), pod.claim().reserved_for()) == (driver.devices(), {pod.uid})


@pytest.mark.kube_scheduler
@with_policy
@since_1_35
@pytest.mark.alone
@pytest.mark.statements("extended-claim-creations-are-counted")
def test_creations_of_claims_are_counted(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """The scheduler counts a refused creation of a claim as a failure, and the one that follows as a success."""
    (widget,) = serve(drivers.offer(), scheduler, "widget")

    def counts() -> list[float]:
        metrics = scheduler_metrics(ns)
        return [metrics.total("scheduler_resourceclaim_creates_total", status=each) for each in ("success", "failure")]

    successes, failures = counts()
    with refusing(ns, CREATION):
        pod = asking(ns, "user", {widget: 1})
        wait_failed_attempt(pod)
    pod.wait_scheduled()

    now = counts()
    assert (now[0], now[1] > failures) == (successes + 1, True)


@pytest.mark.alone
@pytest.mark.versions(since="1.35", until="1.36", of="control plane")  # The metric has another name afterwards.
@pytest.mark.statements("claim-controller-counts-claims")
def test_controller_counts_a_claim_that_the_scheduler_has_made(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler
) -> None:
    """The claim for a pod's extended resources is one more allocated claim in the controller manager's metrics."""
    (widget,) = serve(drivers.offer(), scheduler, "widget")

    def allocated() -> float:
        return controller_metrics(ns).total("resourceclaim_controller_resource_claims", allocated="true")

    until("the claims of earlier tests to be gone", allocated, equals=0)

    asking(ns, "user", {widget: 1}).wait_scheduled()

    until("the claim to be counted", allocated, equals=1)


def leave_claims_behind(ns: Namespace, driver: Driver, scheduler: Scheduler) -> tuple[Pod, Claim, list[Claim]]:
    """Return a pod whose only device is in a claim as a crashed scheduler leaves it, that claim, and two lookalikes."""
    (widget,) = serve(driver, scheduler, "widget")
    missing = Template("missing").entry._replace(key="resourceClaimName")
    pod, other = (
        ns.create_parked_pod(name, [entry], [Container("main", limits={widget: 1})], only_on=driver.node)
        for name, entry in (("user", missing), ("other", missing._replace(target="never")))
    )
    claims = []
    for name, owner, marked in (("unmarked", pod, False), ("others", other, True), ("stale", pod, True)):
        claims.append(ns.create_claim(driver.device_class, name=name))
        reference = {"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid, "controller": True}
        claims[-1].edit_metadata(ownerReferences=[reference], annotations={ANNOTATION: "true"} if marked else {})
    *lookalikes, stale = claims
    stale.leave_allocated(driver.device(), node=driver.node)
    stale.reserve({"resource": "pods", "name": pod.name, "uid": pod.uid})
    stale.edit_metadata(finalizers=["resource.kubernetes.io/delete-protection"])
    scheduler.wait_caught_up()
    ns.create_claim(name=missing.target)
    return pod, stale, lookalikes


@pytest.mark.kube_scheduler
@pytest.mark.statements("stale-extended-claim-is-replaced")
def test_claim_of_an_earlier_attempt_is_deleted(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """The scheduler deletes the claim that an earlier attempt left for a pod, and no claim that only resembles it."""
    _, stale, lookalikes = leave_claims_behind(ns, drivers.offer(1), scheduler)

    stale.wait_gone()

    assert {claim.uid for claim in lookalikes} <= {claim.uid for claim in ns.claims()}


@pytest.mark.serial
@pytest.mark.slow
@pytest.mark.statements("stale-extended-claim-is-replaced")
@pytest.mark.known_bug("deleted-extended-claim-wakes-no-pod")
def test_pod_goes_on_when_the_claim_of_an_earlier_attempt_is_gone(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler
) -> None:
    """With no further event, a pod gets its device in a new claim once the scheduler has deleted the old one."""
    driver = drivers.offer(1)
    pod, stale, _ = leave_claims_behind(ns, driver, scheduler)
    stale.wait_gone()

    was_woken = comes_true(pod.is_scheduled)

    scheduler.wait_caught_up()
    assert pod.claim().devices() == driver.devices()
    assert was_woken, "the scheduler deleted a pod's old claim, and tried the pod again only after another event"


@since_1_35
@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.statements("device-plugin-serves-the-resource-on-its-node", "new-mapping-wakes-a-waiting-pod")
def test_node_limits_its_own_resource_until_it_gives_that_up(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, device_plugins: DevicePlugins, words: Wording
) -> None:
    """A claim leaves out what a plugin serves. A pod that wants more waits, and gets DRA's when the plugin goes."""
    driver = drivers.offer(4)
    driver.create_class("rival", resource=device_plugins.resource)
    (widget,) = serve(driver, scheduler, "a")

    with device_plugins.running(driver.node):
        scheduler.wait_caught_up()
        large = asking(ns, "large", {device_plugins.resource: 3}, driver.node)
        large.wait_unschedulable(words.lack_of(device_plugins.resource))
        mixed = asking(ns, "mixed", {device_plugins.resource: 1, widget: 1}, driver.node)
        assert_served(mixed, driver, [Container("main", limits={widget: 1})])
        mixed.wait_scheduled()
        assert not large.is_scheduled()

    large.wait_scheduled()
    assert len(large.claim().devices()) == 3


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.statements("device-plugin-serves-the-resource-on-its-node")
@pytest.mark.known_bug("claim-beside-a-plugins-resource", "plugins-resource-takes-a-device-too")
def test_pod_with_a_claim_gets_a_resource_from_a_device_plugin(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, device_plugins: DevicePlugins
) -> None:
    """A pod with a claim of its own is scheduled with no further claim where a plugin serves its extended resource."""
    driver = drivers.offer()
    driver.create_class("rival", resource=device_plugins.resource)
    device_plugins.start(driver.node)
    claim = ns.create_claim(driver.device_class)

    refusal = scheduler.decides_on([claim], [Container("main", [claim], limits={device_plugins.resource: 1})])

    assert not refusal, f"a pod with a claim and a resource of a device plugin was refused: {refusal}"
    others = [each for each in ns.claims() if each.uid != claim.uid]
    taken = [result for each in others for result in each.allocation()]
    assert not taken, f"a DRA device was allocated for a resource of a device plugin: {taken}"
    assert not others, "the scheduler made an empty claim for a resource of a device plugin"
