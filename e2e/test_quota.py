"""What a ResourceQuota charges for each shape of claim, under each name that a class has."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pytest

from dra_conformance.testing import (
    ApiError,
    Cells,
    Container,
    DeviceClass,
    Drivers,
    FirstAvailable,
    Json,
    Namespace,
    Objects,
    Pod,
    Request,
    until,
)

pytestmark = [pytest.mark.api, pytest.mark.versions(since="1.31"), pytest.mark.creates(kind="ResourceQuota")]

has_alternatives = pytest.mark.gates(DRAPrioritizedList=True)
has_extended_resources = pytest.mark.gates(DRAExtendedResource=True)
since_1_35 = pytest.mark.versions(since="1.35", of="control plane")

CLAIMS = "count/resourceclaims.resource.k8s.io"
ALL = None
SUMS, TAKES_ALL, COVERS = "quota-sums-exact-counts", "quota-takes-all-as-32", "quota-covers-every-alternative"
EXEMPTS = "quota-exempts-only-the-pods-own-extended-claim"

Ask = tuple[str, int | None]
"""This is the letter of a class, and a count."""


@dataclass(frozen=True)
class Shape:
    statement: str
    requests: Sequence[Ask | list[Ask]]
    """A list stands for a request with alternatives."""
    charge: Mapping[str, int]
    has_admin_access: bool = False

    def claim(self, objects: Objects, classes: Mapping[str, DeviceClass]) -> Json:
        fields = {"adminAccess": True} if self.has_admin_access else {}

        def request(number: int, ask: Ask | list[Ask]) -> Request | FirstAvailable:
            if isinstance(ask, list):
                return FirstAvailable(f"r{number}", [Request(f"s{n}", classes[c], k) for n, (c, k) in enumerate(ask)])
            return Request(f"r{number}", classes[ask[0]], ask[1], fields=fields)

        return objects.claim(*(request(number, ask) for number, ask in enumerate(self.requests)))


PLAIN = [
    Shape(SUMS, [("a", 1)], {"a": 1}),
    Shape(SUMS, [("b", 5)], {"b": 5}),
    Shape(SUMS, [("a", 2), ("a", 3)], {"a": 5}),
    Shape(SUMS, [("a", 2), ("b", 3), ("a", 4)], {"a": 6, "b": 3}),
    Shape(TAKES_ALL, [("a", ALL)], {"a": 32}),
    Shape(TAKES_ALL, [("b", 2), ("a", ALL)], {"a": 32, "b": 2}),
]
ADMIN = [
    Shape("quota-counts-admin-access", [("a", 2)], {"a": 2}, has_admin_access=True),
    Shape("quota-counts-admin-access", [("b", ALL)], {"b": 32}, has_admin_access=True),
]
ALTERNATIVES = [
    Shape(COVERS, [[("a", 1)]], {"a": 1}),
    Shape(COVERS, [[("a", 4), ("a", 2), ("a", 3)]], {"a": 4}),
    Shape(COVERS, [[("a", 2), ("a", 3), ("a", 4)]], {"a": 4}),
    Shape(COVERS, [[("a", 2), ("b", 5), ("a", 3)]], {"a": 3, "b": 5}),
    Shape(TAKES_ALL, [[("a", 2), ("b", ALL), ("b", 1)]], {"a": 2, "b": 32}),
    Shape(COVERS, [[("a", 2), ("b", 1)], ("a", 4)], {"a": 6, "b": 1}),
    Shape(COVERS, [("a", 4), [("a", 2), ("b", 1)]], {"a": 6, "b": 1}),
    Shape(COVERS, [[("a", 5), ("b", 1)], [("b", 3), ("a", 2)]], {"a": 7, "b": 4}),
]


def of_class(device_class: DeviceClass) -> str:
    return f"{device_class.name}.deviceclass.resource.k8s.io/devices"


def implicit(device_class: DeviceClass) -> str:
    return f"requests.deviceclass.resource.kubernetes.io/{device_class.name}"


def charge_of(request: Callable[[], object]) -> dict[str, int]:
    """Return what the request would add to a quota that allows nothing, which its refusal says first of each name."""
    try:
        request()
    except ApiError as error:
        if error.status != 403:
            raise
        return {name: int(amount) for name, amount in reversed(re.findall(r"([^\s,]+)=(\d+)", error.message))}
    return {}


def count_what_exists(ns: Namespace, hard: Mapping[str, int]) -> None:
    """The controller counts from a cache, and again when a claim is deleted, by when it knows the earlier ones."""
    later = ns.create_claim(DeviceClass("absent.dra.test", "absent.dra.test"), name="later")
    ns.set_quota(hard)
    later.delete()


def absent_classes(objects: Objects) -> dict[str, DeviceClass]:
    return {letter: DeviceClass(f"{letter}.{objects.driver}", objects.driver) for letter in "ab"}


@pytest.mark.statements("quota-counts-claims", "quota-limits-devices-by-class", SUMS, TAKES_ALL)
@pytest.mark.parametrize(
    "shapes",
    [
        pytest.param(PLAIN, id="plain"),
        pytest.param(
            ADMIN,
            id="admin-access",
            marks=[pytest.mark.gates(DRAAdminAccess=True), pytest.mark.statements("quota-counts-admin-access")],
        ),
        pytest.param(ALTERNATIVES, id="alternatives", marks=[has_alternatives, pytest.mark.statements(COVERS)]),
    ],
)
def test_each_shape_of_claim_has_its_exact_charge(ns: Namespace, objects: Objects, shapes: list[Shape]) -> None:
    """The controller's count and admission's both have one claim, and for each class the most devices it could get."""
    ns.allow_admin_access()
    classes = absent_classes(objects)
    charges = [{CLAIMS: 1} | {of_class(classes[c]): count for c, count in shape.charge.items()} for shape in shapes]
    for shape in shapes:
        objects.create(shape.claim(objects, classes))
    total = dict(sum(map(Counter, charges), Counter()))
    count_what_exists(ns, dict.fromkeys(total, 0))
    until("the quota to count the claims that exist", ns.quota_used, equals=total)
    until("the quota to be in force", lambda: charge_of(partial(objects.try_out, objects.claim())))
    cells = Cells()

    for shape, charge in zip(shapes, charges, strict=True):
        seen = charge_of(partial(objects.try_out, shape.claim(objects, classes)))
        cells.expect(shape.statement, f"the charge for {shape.requests}", seen, charge)

    cells.assert_all_right()


@pytest.mark.statements("quota-limits-devices-by-class")
def test_full_quota_lets_a_claim_be_edited_allocated_and_replaced(ns: Namespace, objects: Objects) -> None:
    """A claim that fills a quota is not charged again for an update or an allocation, and frees it as it goes."""
    device_class = absent_classes(objects)["a"]
    name, two = of_class(device_class), Request("main", device_class, 2)
    ns.set_quota({name: 2})
    too_large = partial(objects.try_out, objects.claim(Request("main", device_class, 3)))
    until("the quota to be in force", lambda: charge_of(too_large))
    claim = ns.create_claim(two)
    until("the quota to be full", lambda: charge_of(partial(objects.try_out, objects.claim(two))), equals={name: 2})

    claim.edit_metadata(labels={"edited": "yes"})
    results = [{"request": "main", "driver": objects.driver, "pool": "pool", "device": each} for each in "xy"]
    objects.api.patch(f"{claim.path}/status", {"status": {"allocation": {"devices": {"results": results}}}})
    claim.delete()

    until("the quota to have room again", lambda: charge_of(partial(objects.try_out, objects.claim(two))), equals={})


@dataclass(frozen=True)
class Widgets:
    """A class that declares an extended resource, with the three names under which a quota can limit it."""

    device_class: DeviceClass

    @classmethod
    def of(cls, drivers: Drivers) -> "Widgets":
        driver = drivers.offer(0)
        return cls(driver.create_class("widget", resource=f"{driver.name}/widget"))

    @property
    def resource(self) -> str:
        return f"{self.device_class.driver}/widget"

    def charge(self, count: int, *, declared: int | None = None) -> dict[str, int]:
        """Return that count under each name, or under the declared one another."""
        charge = dict.fromkeys((of_class(self.device_class), implicit(self.device_class)), count)
        return charge | ({} if declared == 0 else {f"requests.{self.resource}": declared or count})

    def waiting_pod(self, ns: Namespace, name: str) -> Pod:
        """Create a pod that asks for two, and for which the scheduler makes no claim."""
        gated = {"schedulingGates": [{"name": "dra.test/never"}]}
        return ns.create_pod(name, [], [Container("main", limits={self.resource: 2})], fields=gated)

    def claim_for(self, objects: Objects, pod: Pod, count: int = 5, name: str = "", **owner: object) -> Json:
        """Return a claim such as the scheduler makes for the pod, unless `owner` changes its reference to that."""
        body = objects.claim(Request("main", self.device_class, count))
        reference = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
        body["metadata"] |= {"name": name} if name else {}
        body["metadata"] |= {"annotations": annotated("true"), "ownerReferences": [reference | owner]}
        return body


def annotated(value: str | None) -> Json:
    return {"resource.kubernetes.io/extended-resource-claim": value}


@since_1_35
@has_extended_resources
@has_alternatives
@pytest.mark.statements("quota-counts-claims-as-extended-resources")
def test_claim_is_charged_under_each_name_of_its_classes(ns: Namespace, objects: Objects, drivers: Drivers) -> None:
    """Each shape of claim costs as much of a class's implicit resource, and of its declared one, as of the class."""
    plain = drivers.offer(0).device_class
    widgets = Widgets.of(drivers)
    classes = {"a": widgets.device_class, "b": plain}

    def charge(counts: Mapping[str, int]) -> dict[str, int]:
        of_b = dict.fromkeys((of_class(plain), implicit(plain)), counts["b"]) if "b" in counts else {}
        return {CLAIMS: 1} | of_b | (widgets.charge(counts["a"]) if "a" in counts else {})

    def seen(shape: Shape) -> dict[str, int]:
        return charge_of(partial(objects.try_out, shape.claim(objects, classes)))

    ns.set_quota(dict.fromkeys(charge({"a": 1, "b": 1}), 0))
    until("admission to know the quota and the newer class", partial(seen, PLAIN[0]), equals=charge({"a": 1}))
    cells = Cells()

    for shape in PLAIN + ALTERNATIVES:
        cell = f"the charge for {shape.requests}"
        cells.expect("quota-counts-claims-as-extended-resources", cell, seen(shape), charge(shape.charge))

    cells.assert_all_right()


@since_1_35
@has_extended_resources
@pytest.mark.statements(EXEMPTS, "quota-counts-an-extended-request-once")
def test_only_a_pods_own_extended_claim_is_spared_what_the_pod_paid(
    ns: Namespace, objects: Objects, drivers: Drivers
) -> None:
    """What a pod paid for a resource is taken off its extended claim, and off no claim that only resembles it."""
    widgets = Widgets.of(drivers)
    pod, served, edited = (widgets.waiting_pod(ns, name) for name in ("pod", "served", "edited"))
    claim = partial(widgets.claim_for, objects)
    existing = objects.create(claim(edited))
    older: dict[str, Json] = {"unmarked": {"annotations": {}}, "unowned": {"ownerReferences": []}}

    def with_metadata(**metadata: object) -> Json:
        body = claim(pod)
        return body | {"metadata": body["metadata"] | metadata}

    for name, metadata in older.items():  # Neither may take the place of the pod's extended claim.
        objects.create(with_metadata(name=f"an-{name}", **metadata))
    mapping = {"containerName": "main", "resourceName": widgets.resource, "requestName": "main"}
    record = {"resourceClaimName": "recorded", "requestMappings": [mapping]}
    objects.api.patch(f"{served.path}/status", {"status": {"extendedResourceClaimStatus": record}})
    ns.set_quota(dict.fromkeys(widgets.charge(1), 0))

    def seen(body: Json) -> dict[str, int]:
        return charge_of(partial(objects.try_out, body))

    spared, full = widgets.charge(5, declared=3), widgets.charge(5)
    until("a pod's claim to be spared what the pod paid", lambda: seen(claim(pod)), equals=spared)
    until("a claim that its pod's status does not name to pay in full", lambda: seen(claim(served)), equals=full)
    rows = {
        "that its pod's status names": (claim(served, name="recorded"), spared),
        "for fewer than the pod paid": (claim(pod, 1), widgets.charge(1, declared=0)),
        "for as many as the pod paid": (claim(pod, 2), widgets.charge(2, declared=0)),
        "for one more than the pod paid": (claim(pod, 3), widgets.charge(3, declared=1)),
        "without the annotation": (with_metadata(annotations={}), full),
        "with the annotation false": (with_metadata(annotations=annotated("false")), full),
        "without an owner": (with_metadata(ownerReferences=[]), full),
        "whose owner is not its controller": (claim(pod, controller=False), full),
        "whose owner is of another kind": (claim(pod, kind="Service"), full),
        "whose owner is of another group": (claim(pod, apiVersion="dra.test/v1"), full),
        "whose owner has another UID": (claim(pod, uid=served.uid), full),
    }
    orphan = claim(pod)
    orphan["metadata"]["ownerReferences"][0]["name"] = "absent"
    cells = Cells()

    for what, (body, charge) in (rows | {"whose owner does not exist": (orphan, full)}).items():
        cells.expect(EXEMPTS, f"the charge for a claim {what}", seen(body), charge)
    disown = partial(objects.api.patch, existing, {"metadata": {"annotations": annotated(None)}}, dryRun="All")
    cells.expect(
        EXEMPTS, "the charge for dropping the annotation", charge_of(disown), {f"requests.{widgets.resource}": 2}
    )

    cells.assert_all_right()


@since_1_35
@has_extended_resources
@pytest.mark.known_bug("second-extended-claim-evades-quota")
@pytest.mark.statements(EXEMPTS)
def test_only_one_claim_passes_for_a_pods_extended_claim(ns: Namespace, objects: Objects, drivers: Drivers) -> None:
    """Of several claims that look like a pod's extended claim, just one is spared, whatever their names and ages."""
    widgets = Widgets.of(drivers)
    pod, other = widgets.waiting_pod(ns, "pod"), widgets.waiting_pod(ns, "other")
    claim = partial(widgets.claim_for, objects)

    def created(body: Json) -> str:
        return str(objects.api.get(objects.create(body))["metadata"]["creationTimestamp"])

    def now() -> str:
        return str(objects.try_out(objects.claim())["metadata"]["creationTimestamp"])

    def seen(body: Json) -> dict[str, int]:
        return charge_of(partial(objects.try_out, body))

    began = now()
    until("a second to begin, so that several claims can be of one age", now, lambda time: time > began)
    newest = max(created(claim(pod, name=name)) for name in "mzkpcxe")
    until("the next second", now, lambda time: time > newest)
    created(claim(pod, name="b"))
    count_what_exists(ns, dict.fromkeys(widgets.charge(1), 0))
    until("another pod's claim to be spared", lambda: seen(claim(other)), equals=widgets.charge(5, declared=3))

    charges = [seen(claim(pod, name=name)) for name in ("a", "zz")]

    assert charges == [widgets.charge(5)] * 2, f"a second claim was taken for the pod's own: {charges}"
    # The two pods pay 2 each, and one of the eight claims is spared 2.
    until("the controller to spare one claim", ns.quota_used, equals=widgets.charge(40, declared=42), times=3)
