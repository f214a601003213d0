"""Extended resources, such as `example.com/gpu: 1`, that a DeviceClass stands for."""

import re
from collections.abc import Callable, Sequence

import pytest

from dra_conformance.testing import (
    PREPARE,
    UNPREPARE,
    ApiError,
    Cluster,
    Container,
    Device,
    DeviceClass,
    DevicePlugins,
    Driver,
    Drivers,
    Holders,
    Namespace,
    PodResources,
    Role,
    Scheduler,
    Trip,
    Way,
    Wording,
    comes_true,
    until,
)

pytestmark = [pytest.mark.extended_resources, pytest.mark.gates(DRAExtendedResource=True)]

since_1_35 = pytest.mark.versions(since="1.35")


@pytest.fixture
def serve(scheduler: Scheduler) -> Callable[..., str]:
    """Makes a class for an extended resource, and gives the resource once the scheduler knows the class."""

    def make(driver: Driver, name: str = "widget") -> str:
        resource = f"{driver.name}/{name}"
        driver.create_class(name, resource=resource)
        scheduler.wait_caught_up()
        return resource

    return make


def asking(
    resource: str, count: int = 1, name: str = "main", *, role: Role = "main", exits: int | None = None
) -> Container:
    return Container(name, limits={resource: count}, role=role, exits=exits)


@pytest.mark.statements("class-serves-its-extended-resource", "pod-status-maps-containers-to-requests")
def test_container_gets_a_device_for_its_extended_resource(
    ns: Namespace, driver: Driver, serve: Callable[..., str]
) -> None:
    """For an extended resource the scheduler makes a claim, whose device reaches only the container that asked."""
    widget = serve(driver)
    others = [Container("init", role="init"), Container("sidecar", role="sidecar")]

    pod = ns.run_pod("user", [], [*others, asking(widget)])

    (claim,) = ns.claims()
    status = pod.get()["status"]["extendedResourceClaimStatus"]
    (mapping,) = status["requestMappings"]
    assert (status["resourceClaimName"], mapping["containerName"], mapping["resourceName"]) == (
        claim.name,
        "main",
        widget,
    )
    assert re.fullmatch(r"container-2-request-\d", mapping["requestName"])
    assert pod.devices() == claim.devices(mapping["requestName"])
    assert pod.devices("init") == pod.devices("sidecar") == set()


@pytest.mark.statements("class-serves-its-extended-resource")
def test_container_may_ask_for_three_resources(ns: Namespace, driver: Driver, serve: Callable[..., str]) -> None:
    """A container that asks for three extended resources gets a device for each."""
    resources = [serve(driver, name) for name in "abc"]

    pod = ns.run_pod("user", [], [Container("main", limits=dict.fromkeys(resources, 1))])

    assert len(pod.devices()) == len({seen.request for seen in pod.seen()}) == 3


@pytest.mark.parametrize(
    "counts",
    [
        pytest.param((1, 1, 1), id="one-each"),
        pytest.param((1, 2, 3), id="one-two-three"),
    ],
)
@pytest.mark.statements("class-serves-its-extended-resource", "extended-claim-asks-for-exact-counts")
def test_each_container_gets_devices_of_its_own(
    ns: Namespace, drivers: Drivers, serve: Callable[..., str], counts: tuple[int, ...]
) -> None:
    """Each container gets as many of an extended resource as it asks for, and no two get the same device."""
    widget = serve(drivers.start(devices=6))

    pod = ns.run_pod("user", [], [asking(widget, count, name) for name, count in zip("abc", counts, strict=True)])

    got = [pod.devices(name) for name in "abc"]
    assert (tuple(map(len, got)), len(set().union(*got))) == (counts, sum(counts))


@pytest.mark.parametrize(
    ("status", "phase"),
    [
        pytest.param(0, "Succeeded", id="succeeded"),
        pytest.param(1, "Failed", id="failed"),
    ],
)
@pytest.mark.known_bug("extended-claim-outlives-its-pod")
@pytest.mark.statements("extended-claim-goes-with-its-pod", "kubelet-unprepares-finished-pod")
def test_claim_is_deleted_when_its_pod_has_finished(
    ns: Namespace, driver: Driver, serve: Callable[..., str], status: int, phase: str
) -> None:
    """The claim for an extended resource goes when its pod has finished, while the pod's object stays."""
    pod = ns.create_pod("brief", [], [asking(serve(driver), exits=status)])

    pod.wait_finished(phase)
    assert len(pod.devices()) == 1
    assert [call.method for call in driver.calls() if call.method in (PREPARE, UNPREPARE)] == [PREPARE, UNPREPARE]
    went_by_itself = comes_true(lambda: not ns.claims())
    pod.delete()
    until("the claim to go with its pod at the latest", ns.claims, lambda claims: not claims)
    assert went_by_itself, "the claim of a finished pod went only when the pod was deleted"


@pytest.mark.statements("freed-device-wakes-a-waiting-pod", "class-serves-its-extended-resource")
def test_pod_waits_while_all_devices_are_taken(
    ns: Namespace, drivers: Drivers, serve: Callable[..., str], words: Wording
) -> None:
    """A pod that asks for an extended resource waits while all its devices are taken, and runs when they are freed."""
    driver = drivers.start(devices=2)
    widget = serve(driver)
    holder = ns.run_pod("holder", [], [asking(widget, 2)])
    waiting = ns.create_pod("waiting", [], [asking(widget)])
    waiting.wait_unschedulable(words.no_fit)

    holder.delete()
    waiting.wait_running()

    assert len(waiting.devices()) == 1


@pytest.mark.statements("class-resource-name-is-an-extended-one")
def test_malformed_resource_name_is_refused(ns: Namespace, drivers: Drivers) -> None:
    """Neither a class nor a pod may have a malformed name of an extended resource."""
    with pytest.raises(ApiError, match=r"422 .*extendedResourceName"):
        drivers.offer(0).create_class("bad", resource="no-domain")
    with pytest.raises(ApiError, match=r"422 .*resources\.limits"):
        ns.create_pod("bad", [], [asking("dra.test/not valid")])


@pytest.mark.statements("extended-claim-asks-for-exact-counts")
def test_asking_for_none_makes_no_claim(ns: Namespace, driver: Driver, serve: Callable[..., str]) -> None:
    """A pod that asks for zero of an extended resource gets no claim and no device, where one that asks for 1 does."""
    resource = serve(driver)
    pod = ns.run_pod("user", [], [asking(resource, 0)])

    assert (ns.claims(), pod.devices()) == ([], set())
    assert len(ns.run_pod("control", [], [asking(resource, 1)]).devices()) == 1


@pytest.mark.serial
@pytest.mark.known_bug("new-class-wakes-no-pod")
@pytest.mark.statements("new-mapping-wakes-a-waiting-pod", "resource-without-a-class-gets-no-devices")
def test_pod_is_woken_when_a_class_takes_on_its_resource(ns: Namespace, driver: Driver, words: Wording) -> None:
    """A pod that found no node with the resource runs once a class stands for it."""
    pod = ns.create_pod("user", [], [asking(f"{driver.name}/widget")])
    pod.wait_unschedulable(words.lack_of(f"{driver.name}/widget"))

    driver.create_class("widget", resource=f"{driver.name}/widget")

    woken = comes_true(pod.is_scheduled)
    ns.create_pod("later", [], [asking(f"{driver.name}/widget")]).wait_running()
    assert woken, "the new class serves a later pod, but did not wake the one that was waiting"
    pod.wait_running()

    assert len(pod.devices()) == 1


@since_1_35
@pytest.mark.statements("every-class-has-an-implicit-resource")
def test_every_class_has_an_implicit_resource(ns: Namespace, driver: Driver, serve: Callable[..., str]) -> None:
    """A container may ask by the name of a class, and by an explicit name beside it."""
    limits = {f"deviceclass.resource.kubernetes.io/{driver.name}": 1, serve(driver): 1}

    assert len(ns.run_pod("user", [], [Container("main", limits=limits)]).devices()) == 2


@since_1_35
@pytest.mark.creates(kind="ResourceQuota")
@pytest.mark.statements("quota-counts-claims-as-extended-resources", "quota-counts-an-extended-request-once")
def test_quota_counts_each_device_once_under_every_name(
    ns: Namespace, driver: Driver, serve: Callable[..., str]
) -> None:
    """Devices asked for by the explicit name, the implicit one and a claim add up to the same under each."""
    widget = serve(driver)
    name = f"widget.{driver.name}"
    implicit = f"deviceclass.resource.kubernetes.io/{name}"
    counters = [f"requests.{widget}", f"requests.{implicit}", f"{name}.deviceclass.resource.k8s.io/devices"]
    ns.set_quota(dict.fromkeys(counters, 10))
    claim = ns.create_claim(DeviceClass(name, driver.name))

    pod = ns.run_pod("user", [claim], [Container("main", [claim], limits={widget: 1, implicit: 2})])

    assert len(pod.devices()) == 4
    until("four devices under each name", ns.quota_used, equals=dict.fromkeys(counters, 4), times=3)


@since_1_35
@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.nodes(2)
@pytest.mark.statements(
    "device-plugin-serves-the-resource-on-its-node", "resource-has-different-backing-on-different-nodes"
)
def test_device_plugin_comes_first_on_its_own_node(
    ns: Namespace, drivers: Drivers, device_plugins: DevicePlugins, cluster: Cluster
) -> None:
    """A plugin serves the resource on its node, with no claim. DRA does elsewhere, and when the plugin has gone."""
    with_plugin, without = cluster.nodes[:2]
    driver = drivers.start(nodes=[with_plugin, without])
    driver.create_class("widget", resource=device_plugins.resource)
    asks = [asking(device_plugins.resource)]

    with device_plugins.running(with_plugin):
        by_plugin = ns.run_pod("by-plugin", [], asks, only_on=with_plugin)
        assert (by_plugin.variable("PLUGIN_DEVICES") in device_plugins.ids, by_plugin.devices()) == (True, set())
        assert ns.claims() == []

        assert [device.pool for device in ns.run_pod("elsewhere", [], asks, only_on=without).devices()] == [without]
        by_plugin.delete()

    successor = ns.run_pod("successor", [], asks, only_on=with_plugin)
    assert ([device.pool for device in successor.devices()], successor.variable("PLUGIN_DEVICES")) == (
        [with_plugin],
        "",
    )


@pytest.mark.slow
@pytest.mark.disruptive
@pytest.mark.versions(since="1.36", until="1.36")
@pytest.mark.statements("extended-resource-pods-outlast-the-gate")
def test_pod_runs_on_while_the_gate_goes_off_and_on(
    ns: Namespace, driver: Driver, serve: Callable[..., str], cluster: Cluster, words: Wording
) -> None:
    """While DRAExtendedResource is off, an old pod runs on and a new one finds no such resource. It runs afterwards."""
    widget = serve(driver)
    old = ns.run_pod("old", [], [asking(widget)])
    containers = old.running_containers()
    devices = old.devices()

    with cluster.gate_off("DRAExtendedResource", ["kube-apiserver", "kube-controller-manager", "kube-scheduler"]):
        new = ns.create_pod("new", [], [asking(widget)])
        new.wait_unschedulable(words.lack_of(widget))
    new.wait_running()

    assert (old.running_containers(), old.devices_now()) == (containers, devices)
    assert len(new.devices() | devices) == 2


def shape(
    name: str,
    most: int,
    *containers: tuple[Role, int],
    marks: Sequence[pytest.MarkDecorator] | pytest.MarkDecorator = (),
) -> object:
    asked = [(f"{role}-{number}", role, count) for number, (role, count) in enumerate(containers)]
    return pytest.param(asked, most, id=name, marks=marks)


takes_extra = pytest.mark.known_bug("init-container-takes-extra-devices")


@pytest.mark.parametrize(
    ("asked", "most"),
    [
        shape("init-and-main", 1, ("init", 1), ("main", 1), marks=takes_extra),
        shape("larger-init", 2, ("init", 2), ("main", 1), marks=takes_extra),
        shape("smaller-init", 2, ("init", 1), ("main", 2), marks=takes_extra),
        shape("two-inits", 2, ("init", 2), ("init", 1), ("main", 0), marks=takes_extra),
        shape("sidecar-and-main", 2, ("sidecar", 1), ("main", 1)),
        shape("init-after-sidecar", 3, ("init", 1), ("sidecar", 1), ("init", 2), ("main", 1), marks=takes_extra),
    ],
)
@pytest.mark.statements("init-containers-get-extended-resources", "extended-claim-asks-for-exact-counts")
def test_pod_takes_the_most_that_its_containers_need_at_once(
    ns: Namespace, drivers: Drivers, serve: Callable[..., str], asked: list[tuple[str, Role, int]], most: int
) -> None:
    """As with a device plugin, an init container hands its devices on, and containers that run together share none."""
    widget = serve(drivers.start(devices=6))

    pod = ns.run_pod("user", [], [asking(widget, count, name, role=role) for name, role, count in asked])

    in_use: set[Device] = set()
    got = {name: pod.devices(name) for name, _, _ in asked}
    for name, role, count in asked:
        # An init container borrows the whole of a later container's request, which may be more than it asked for.
        assert len(got[name]) >= count if role == "init" else len(got[name]) == count
        assert not got[name] & in_use, f"container {name} got a device of one that was running"
        in_use |= set() if role == "init" else got[name]
    taken = len(pod.claim().devices())
    assert taken >= most
    assert taken == most, f"an init container kept its devices to itself: the pod took {taken}, and needs {most}"


@pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True)
@pytest.mark.known_bug("request-filter-ignored")
@pytest.mark.statements("podresources-lists-only-assigned-devices")
def test_each_container_is_listed_with_its_own_devices(
    ns: Namespace, driver: Driver, serve: Callable[..., str], podresources: PodResources
) -> None:
    """Of two containers with an extended resource, PodResources lists each with the device that it got."""
    widget = serve(driver)
    pod = ns.run_pod("user", [], [asking(widget), asking(widget, name="other")])

    listed = {name: set(each.devices()) for name, each in podresources.listed(pod).containers.items()}

    got = {name: pod.devices(name) for name in ("main", "other")}
    assert all(got[name] <= listed[name] <= pod.claim().devices() for name in got)
    assert listed == got, "devices are listed that the container did not get"


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.known_bug("departed-plugin-blocks-its-resource")
@pytest.mark.statements("resource-has-different-backing-on-different-nodes")
def test_class_takes_over_from_a_device_plugin_that_has_gone(
    ns: Namespace, driver: Driver, device_plugins: DevicePlugins, scheduler: Scheduler
) -> None:
    """On a node that still lists the resource of a device plugin, with none to allocate, DRA serves it."""
    driver.create_class("successor", resource=device_plugins.resource)
    scheduler.wait_caught_up()
    with device_plugins.running(driver.node):
        pass

    pod = ns.create_pod("user", [], [asking(device_plugins.resource)], only_on=driver.node)

    assert comes_true(pod.is_scheduled), f"a plugin that has gone kept DRA from serving: {pod.scheduling_refusal()}"
    pod.wait_running()
    assert len(pod.devices()) == 1


@pytest.fixture
def rivals(driver: Driver) -> list[DeviceClass]:
    """Two classes for one resource. The second wins: it is the later, and the first by name if the times are equal."""
    return [driver.create_class(name, resource=f"{driver.name}/widget") for name in ("loser", "champion")]


@pytest.mark.known_bug("competing-classes-lose-the-resource")
@pytest.mark.parametrize("deleted", [0, 1], ids=["older", "newer"])
@pytest.mark.statements("class-serves-its-extended-resource")
def test_resource_stays_while_one_of_its_classes_does(
    driver: Driver, scheduler: Scheduler, rivals: list[DeviceClass], deleted: int
) -> None:
    """When one of two classes for an extended resource is deleted, the other serves it."""
    driver.delete_class(rivals[deleted])

    refusal = scheduler.decides_on([], [asking(f"{driver.name}/widget")])

    assert not refusal, f"a class that shares its resource with another does not serve: {refusal}"


@pytest.mark.trip
@pytest.mark.parametrize(
    "way",
    [
        Way("extended"),
        pytest.param(Way("implicit"), marks=pytest.mark.versions(since="1.35")),
    ],
    ids=str,
)
@pytest.mark.statements(
    "upgrade-leaves-running-pods-alone",
    "upgrade-lets-one-version-end-the-others-pods",
    "extended-claim-goes-with-its-pod",
)
def test_extended_resource_is_kept_through_each_step(holders: Holders, driver: Driver, trip: Trip, way: Way) -> None:
    """A pod keeps its extended resource through each step, and the claim of one that goes after a step goes too."""
    served = holders.serve(driver)
    resident, visitor = holders.run(way, served, "resident"), holders.run(way, served, "visitor-0")
    containers = resident.pod.running_containers()
    devices = resident.claim().devices()

    for step in trip:
        assert (resident.pod.running_containers(), resident.pod.devices_now("holder")) == (containers, devices), step

        claim = visitor.claim()
        visitor.pod.delete()
        claim.wait_gone()

        assert driver.prepared() == {resident.claim().uid}, step
        visitor = holders.run(way, served, f"visitor-{step.number}")
