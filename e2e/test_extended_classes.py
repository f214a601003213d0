"""Which class, and which of its devices, serve an extended resource, however the classes and slices came to be."""

from collections.abc import Sequence
from typing import Literal

import pytest

from dra_conformance.testing import (
    Cluster,
    Container,
    DeviceClass,
    DeviceSpec,
    Driver,
    Drivers,
    Namespace,
    Objects,
    Pod,
    Scheduler,
    Wording,
    until,
)
from dra_conformance.testing.inventories import INVENTORIES, AwkwardInventory

pytestmark = [pytest.mark.extended_resources, pytest.mark.gates(DRAExtendedResource=True)]

since_1_35 = pytest.mark.versions(since="1.35")
loses_the_resource = pytest.mark.known_bug("competing-classes-lose-the-resource")

IMPLICIT = "deviceclass.resource.kubernetes.io/"

Step = tuple[Literal["create", "later", "edit", "delete"], str, str | None]
"""A step has an action, a class, and the resource that this then declares. `later` creates it in the next second."""


def asking(ns: Namespace, name: str, resource: str, count: int = 1, only_on: str | None = None) -> Pod:
    return ns.create_parked_pod(name, [], [Container("main", limits={resource: count})], only_on=only_on)


def take(step: Step, ns: Namespace, driver: Driver, objects: Objects) -> None:
    action, name, resource = step
    resource = resource and f"{driver.name}/{resource}"
    device_class = DeviceClass(f"{name}.{driver.name}", driver.name)

    def now() -> str:
        return str(objects.try_out(objects.device_class())["metadata"]["creationTimestamp"])

    if action == "later":
        before = now()
        until("the API server's next second", now, lambda time: time > before)
    if action == "delete":
        driver.delete_class(device_class)
    elif action == "edit":
        path = ns.context.path("DeviceClass", device_class.name)
        objects.api.patch(path, {"spec": {"extendedResourceName": resource}})
    else:
        driver.create_class(name, resource=resource)


def history(name: str, statement: str, *steps: Step, marks: Sequence[pytest.MarkDecorator] = ()) -> object:
    return pytest.param(steps, id=name, marks=[pytest.mark.statements(statement), *marks])


SERVES = "class-serves-its-extended-resource"
NO_CLASS = "resource-without-a-class-gets-no-devices"
LATER = "later-class-serves-a-shared-resource-name"
TIE = "first-name-breaks-a-tie-between-classes"
MOVES = "resource-moves-between-classes-without-a-gap"


def classes_serving(ns: Namespace, scheduler: Scheduler, resources: Sequence[str]) -> dict[str, str]:
    """Ask for each resource with a pod, and return the class that served it, or nothing if the nodes lack it."""
    scheduler.wait_caught_up()
    pods = {resource: asking(ns, f"asks-{number}", resource) for number, resource in enumerate(resources)}
    found = {}
    for resource, pod in pods.items():
        if not scheduler.wait_answer(pod, ns.context.words.lack_of(resource)):
            (request,) = pod.claim().get()["spec"]["devices"]["requests"]
            found[resource] = request["exactly"]["deviceClassName"]
    return found


@pytest.mark.parametrize(
    "steps",
    [
        history("named-by-edit", SERVES, ("create", "a", None), ("edit", "a", "x")),
        history("renamed", SERVES, ("create", "a", "x"), ("edit", "a", "y")),
        history("renamed-back", SERVES, ("create", "a", "x"), ("edit", "a", "y"), ("edit", "a", "x")),
        history("made-again", SERVES, ("create", "a", "x"), ("delete", "a", None), ("create", "a", "y")),
        history("cleared", NO_CLASS, ("create", "a", "x"), ("create", "b", "y"), ("edit", "a", None)),
        history("deleted", NO_CLASS, ("create", "a", "x"), ("create", "b", "y"), ("delete", "a", None)),
        history("later-is-first-by-name", LATER, ("create", "b", "x"), ("later", "a", "x"), marks=[since_1_35]),
        history("later-is-last-by-name", LATER, ("create", "a", "x"), ("later", "b", "x"), marks=[since_1_35]),
        history(
            "older-joins", LATER, ("create", "a", None), ("later", "b", "x"), ("edit", "a", "x"), marks=[since_1_35]
        ),
        history(
            "later-joins", LATER, ("create", "a", "x"), ("later", "b", "y"), ("edit", "b", "x"), marks=[since_1_35]
        ),
        history("tie-in-order", TIE, ("later", "a", "x"), ("create", "b", "x"), marks=[since_1_35]),
        history("tie-in-reverse", TIE, ("later", "b", "x"), ("create", "a", "x"), marks=[since_1_35]),
        history(
            "moved", MOVES, ("create", "a", "x"), ("later", "b", "x"), ("edit", "a", None), marks=[loses_the_resource]
        ),
    ],
)
def test_resource_follows_the_classes_as_they_are_now(
    ns: Namespace, drivers: Drivers, objects: Objects, scheduler: Scheduler, steps: Sequence[Step]
) -> None:
    """After any edits, a resource is served by the latest class that declares it, the first by name among equals."""
    driver = drivers.offer()
    for step in steps:
        take(step, ns, driver, objects)
    bodies = [objects.api.find(ns.context.path("DeviceClass", f"{name}.{driver.name}")) for name in "ba"]
    by_age = sorted(filter(None, bodies), key=lambda body: body["metadata"]["creationTimestamp"])
    expected = {body["spec"].get("extendedResourceName"): body["metadata"]["name"] for body in by_age}
    expected.pop(None, None)

    found = classes_serving(ns, scheduler, [f"{driver.name}/{name}" for name in "xy"])

    assert found.items() <= expected.items()
    assert found == expected, f"a class that declares a resource does not serve it: only {found} of {expected}"


HAS_NAME = "every-class-has-an-implicit-resource"


@since_1_35
@pytest.mark.parametrize(
    "steps",
    [
        history(
            "edited", HAS_NAME, ("create", "a", "x"), ("edit", "a", None), ("create", "b", None), ("edit", "b", "y")
        ),
        history("deleted", NO_CLASS, ("create", "a", "x"), ("create", "b", None), ("delete", "a", None)),
        history("outranked", HAS_NAME, ("create", "a", "x"), ("later", "b", "x")),
        history("tied", HAS_NAME, ("later", "a", "x"), ("create", "b", "x"), marks=[loses_the_resource]),
    ],
)
def test_implicit_resource_lasts_as_long_as_its_class(
    ns: Namespace, drivers: Drivers, objects: Objects, scheduler: Scheduler, steps: Sequence[Step]
) -> None:
    """After any edits, each class that exists serves its implicit resource, and no other does."""
    driver = drivers.offer()
    for step in steps:
        take(step, ns, driver, objects)
    names = [f"{name}.{driver.name}" for name in "ab"]
    expected = {IMPLICIT + name: name for name in names if objects.api.find(ns.context.path("DeviceClass", name))}

    found = classes_serving(ns, scheduler, [IMPLICIT + name for name in names])

    assert found.items() <= expected.items()
    assert found == expected, f"a class that declares a resource does not serve it: only {found} of {expected}"


@since_1_35
@pytest.mark.serial
@pytest.mark.statements("new-mapping-wakes-a-waiting-pod")
@pytest.mark.parametrize(
    ("before", "change", "resource"),
    [
        pytest.param([("create", "a", None)], ("edit", "a", "x"), "{}/x", id="named"),
        pytest.param([("create", "a", "y")], ("edit", "a", "x"), "{}/x", id="renamed"),
        pytest.param([], ("create", "a", None), IMPLICIT + "a.{}", id="implicit"),
    ],
)
def test_pod_is_woken_when_its_resource_gets_a_class(
    ns: Namespace,
    drivers: Drivers,
    objects: Objects,
    scheduler: Scheduler,
    before: Sequence[Step],
    change: Step,
    resource: str,
) -> None:
    """A pod that found no node with its resource is scheduled after the one change that makes a class serve it."""
    driver = drivers.offer()
    resource = resource.format(driver.name)
    for step in before:
        take(step, ns, driver, objects)
    scheduler.wait_caught_up()
    pod = asking(ns, "waiting", resource)
    pod.wait_unschedulable(ns.context.words.lack_of(resource))

    take(change, ns, driver, objects)

    assert len(pod.claim().devices()) == 1


@pytest.mark.statements(SERVES)
def test_edited_selectors_decide_what_a_resource_gets(ns: Namespace, drivers: Drivers, scheduler: Scheduler) -> None:
    """A resource is served with the devices that its class selects now."""
    driver = drivers.offer([DeviceSpec(name, {"kind": name}) for name in ("old", "new")])
    resource = f"{driver.name}/widget"
    served = driver.create_class("widget", selectors=[f"{driver.attribute('kind')} == 'old'"], resource=resource)
    driver.edit_class(served, selectors=[f"{driver.attribute('kind')} == 'new'"])
    scheduler.wait_caught_up()

    assert asking(ns, "user", resource).claim().device_names() == ["new"]


@since_1_35
@pytest.mark.statements(SERVES)
@pytest.mark.parametrize(
    "inventory",
    [
        pytest.param(each, id=each.name, marks=[pytest.mark.nodes(each.nodes), pytest.mark.gates(**each.gates)])
        for each in INVENTORIES
    ],
)
def test_resource_has_exactly_the_devices_that_exist(
    ns: Namespace, drivers: Drivers, cluster: Cluster, scheduler: Scheduler, words: Wording, inventory: AwkwardInventory
) -> None:
    """In each awkward inventory, a pod can have all of a node's devices as a resource, and none is left after that."""
    published = inventory.publish(drivers, cluster.nodes)
    driver = published.driver
    devices = {each for each in published.devices(on=driver.node) if each.driver == driver.name}
    resource = f"{driver.name}/widget"
    driver.create_class("widget", resource=resource)
    scheduler.wait_caught_up()

    assert asking(ns, "all", resource, len(devices), driver.node).claim().devices() == devices

    asking(ns, "one-more", resource, 1, driver.node).wait_unschedulable(words.no_fit)
