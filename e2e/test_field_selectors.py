"""Lists and watches that select by a field, through every version, and the warnings with which a slice is accepted."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

import pytest

from dra_conformance.kube.builders.objects import collection_of, path_of
from dra_conformance.kube.watch import Watch
from dra_conformance.testing import Json, Namespace, Objects, Pool, until
from dra_conformance.testing.sweeps.breaches import Breaches, Refused, answer_to
from dra_conformance.testing.sweeps.paths import with_value
from dra_conformance.testing.sweeps.spelling import spelt
from dra_conformance.testing.sweeps.sweep import Sweep

pytestmark = [pytest.mark.api, pytest.mark.versions(since="1.34")]

BY_SPEC, BY_NAME = "slices-are-selected-by-driver-and-node", "dra-objects-are-selected-by-name"
UNKNOWN = "unknown-field-selector-is-refused"


def names(bodies: Iterable[Json]) -> list[str]:
    return sorted(each["metadata"]["name"] for each in bodies)


def check_list(sweep: Sweep, breaches: Breaches, statement: str, last: Json, selector: str, wanted: list[Json]) -> None:
    """Ask through each version, both for the present state and for the cache's, which has indexes of its own."""
    cached = {"resourceVersion": last["metadata"]["resourceVersion"], "resourceVersionMatch": "NotOlderThan"}
    for version in sweep.versions(last["kind"]):
        for query in ({}, cached):
            done = f"{last['kind']} is listed through {version} by {selector}{', from the cache' if query else ''}"
            ask = partial(sweep.api.get, collection_of(spelt(last, version)), fieldSelector=selector, **query)
            if answer := breaches.accepted(statement, done, ask):
                found = names(each for each in answer["items"] or [] if sweep.driver in each["metadata"]["name"])
                breaches.require(statement, done, found == names(wanted), f"should give {names(wanted)}, not {found}")


def create_slices(sweep: Sweep, objects: Objects) -> list[Json]:
    """Create two drivers' slices on the node `a`, and the first driver's on `b` and on no node in particular."""
    pools = [Pool("a", f"a.{sweep.driver}"), Pool("b", f"b.{sweep.driver}"), Pool("none", nodes=["no-such-node"])]
    bodies = [objects.slice(pool=pool) for pool in (pools[0], *pools)]
    bodies[0]["spec"]["driver"] = f"other.{sweep.driver}"
    return [sweep.create(body) for body in bodies]


@pytest.mark.statements(BY_SPEC)
def test_slices_are_listed_by_driver_and_node(ns: Namespace, objects: Objects) -> None:
    """A list gives just the slices of the driver or the node. One without a nodeName has the empty name."""
    sweep = Sweep(ns)
    breaches = Breaches(sweep)
    others, on_a, on_b, on_none = create_slices(sweep, objects)
    driver = sweep.driver

    for selector, wanted in {
        f"spec.driver={driver}": [on_a, on_b, on_none],
        f"spec.driver=other.{driver}": [others],
        f"spec.nodeName=a.{driver}": [others, on_a],
        f"spec.nodeName=a.{driver},spec.driver={driver}": [on_a],
        f"spec.nodeName=,spec.driver={driver}": [on_none],
        f"spec.nodeName!=a.{driver},spec.driver={driver}": [on_b, on_none],
        f"spec.nodeName=c.{driver}": [],
    }.items():
        check_list(sweep, breaches, BY_SPEC, on_none, selector, wanted)

    breaches.assert_none()


@pytest.mark.statements(BY_SPEC)
def test_slices_are_watched_by_driver_and_node(ns: Namespace, objects: Objects) -> None:
    """A watch that is already open hears of the new and changed slices of its driver or its node, and of no others."""
    sweep = Sweep(ns)
    driver = sweep.driver
    selected = {
        f"spec.nodeName=a.{driver}": [0, 1],
        f"spec.nodeName=,spec.driver={driver}": [3],
        f"spec.driver={driver}": [1, 2, 3],
    }
    with ExitStack() as stack:
        watches = {each: Watch(sweep.api, ns.context.path("ResourceSlice"), fieldSelector=each) for each in selected}
        for watch in watches.values():
            stack.callback(watch.stop)
        slices = create_slices(sweep, objects)

        # What happened before a watch was open reaches it by another way, so only the second round is surely live.
        for label in ("first", "second"):
            slices = [sweep.patch(each, {"metadata/annotations": {"round": label}}) for each in slices]
            for selector, indexes in selected.items():
                until(
                    f"a watch of {selector} to hear of its slices",
                    partial(heard, watches[selector]),
                    equals={slices[n]["metadata"]["name"]: slices[n]["metadata"]["resourceVersion"] for n in indexes},
                )


def heard(watch: Watch) -> dict[str, str]:
    return {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in watch.present()}


@pytest.mark.statements(BY_NAME, UNKNOWN)
def test_objects_are_listed_by_name_and_not_by_any_field(ns: Namespace) -> None:
    """Claims, templates, classes and slices can be selected by name. A field that is not offered is a bad request."""
    sweep = Sweep(ns)
    breaches = Breaches(sweep)

    for kind in ("ResourceClaim", "ResourceClaimTemplate", "DeviceClass", "ResourceSlice"):
        body = sweep.specimens(kind)[0].body
        first, last = sweep.store(body), sweep.store(body)
        name = first["metadata"]["name"]
        selectors = {f"metadata.name={name}": [first], f"metadata.name!={name}": [last]}
        if "namespace" in first["metadata"]:
            selectors |= {f"metadata.namespace={ns.name}": [first, last], f"metadata.namespace!={ns.name}": []}
        for selector, wanted in selectors.items():
            check_list(sweep, breaches, BY_NAME, last, selector, wanted)
        for version in sweep.versions(kind):
            answer = answer_to(
                partial(sweep.api.get, collection_of(spelt(last, version)), fieldSelector="spec.absent=a")
            )
            is_refused = isinstance(answer, Refused) and answer.status == 400
            breaches.require(
                UNKNOWN, f"{kind} is listed through {version} by spec.absent", is_refused, "no bad request"
            )

    breaches.assert_none()


@pytest.mark.recommended
@pytest.mark.versions(since="1.35")
@pytest.mark.statements("driver-name-is-lower-case")
def test_driver_with_capitals_is_warned_of(ns: Namespace, objects: Objects) -> None:
    """A slice whose driver has a capital letter is created and updated with a warning, and any other with none."""
    sweep = Sweep(ns)

    for driver, count in ((sweep.driver, 0), (f"Loud.{sweep.driver}", 1)):
        body = with_value(objects.slice(), ("spec", "driver"), driver)
        stored = sweep.store(body)
        for method, path, sent in (("POST", collection_of(body), body), ("PUT", path_of(stored), stored)):
            warnings = [each for each in sweep.api.warnings(method, path, sent) if "spec.driver" in each]
            assert len(warnings) == count, f"{method} of a slice of {driver} gave the warnings {warnings}"
