"""What the API server stores, defaults, limits and refuses, down to values that are absent, huge or negative."""

import re
from collections.abc import Callable, Sequence
from functools import reduce

import pytest

from dra_conformance.testing import (
    Api,
    ApiError,
    Cluster,
    Constraint,
    DeviceClass,
    DeviceSpec,
    Driver,
    Drivers,
    FirstAvailable,
    Json,
    Namespace,
    Objects,
    Pool,
    Request,
    Wording,
    until,
)

pytestmark = [pytest.mark.api, pytest.mark.versions(since="1.31")]

since_1_32 = pytest.mark.versions(since="1.32", of="control plane")
before_the_sweep = pytest.mark.versions(until="1.33", of="control plane")
"""From 1.34, test_validation_sweep.py holds these rules in every place."""
has_alternatives = pytest.mark.gates(DRAPrioritizedList=True)
with_sharing = pytest.mark.gates(DRAConsumableCapacity=True)
has_taints = [pytest.mark.gates(DRADeviceTaints=True), pytest.mark.known_bug("tolerations-unlimited")]

Marks = pytest.MarkDecorator | Sequence[pytest.MarkDecorator]
TOO_LARGE = {"FieldValueTooMany", "FieldValueTooLong"}


def row(name: str, statement: str, *values: object, marks: Marks) -> object:
    others = [marks] if isinstance(marks, pytest.MarkDecorator) else marks
    return pytest.param(*values, id=name, marks=[pytest.mark.statements(statement), *others])


def case(name: str, statement: str, make: Callable[[Objects], Json], *values: object, marks: Marks = ()) -> object:
    return row(name, statement, make, *values, marks=marks)


def kind(name: str, make: Callable[[Objects, Drivers], Json], marks: Marks = ()) -> object:
    return pytest.param(make, id=name, marks=marks)


def limited(name: str, statement: str, limit: int, make: Callable[[Objects, int], Json], marks: Marks = ()) -> object:
    return row(name, statement, limit, make, marks=marks)


def malformed(
    name: str,
    statement: str,
    make: Callable[[Objects], Json],
    place: str,
    phrase: Callable[[Wording], str] | None = None,
    marks: Marks = (),
) -> object:
    return row(name, statement, make, place, phrase, marks=marks)


def labelled(api: Api, path: str, value: str) -> list[str]:
    return [
        each["metadata"]["name"] for each in api.items(path.rpartition("/")[0], labelSelector=f"dra.test/step={value}")
    ]


def taint_rule(objects: Objects, version: str) -> Json:
    spec = {"deviceSelector": {"driver": objects.driver}, "taint": {"key": "dra.test/taint", "effect": "NoSchedule"}}
    identity = {"apiVersion": f"resource.k8s.io/{version}", "kind": "DeviceTaintRule"}
    return identity | {"metadata": {"name": f"rule.{objects.driver}"}, "spec": spec}


def making_a_rule(version: str) -> Callable[[Objects, Drivers], Json]:
    return lambda objects, _: taint_rule(objects, version)


has_rules = pytest.mark.gates(DRADeviceTaints=True, DRADeviceTaintRules=True)
RULES_WITH_STATUS = {
    "v1alpha3": [has_rules, pytest.mark.versions(until="1.35")],
    # The scheduler of 1.36.2 crashes if any slice or class changes while a rule exists.
    "v1beta2": [has_rules, pytest.mark.versions(since="1.36", until="1.36"), pytest.mark.hazardous],
    "v1": [has_rules, pytest.mark.versions(since="1.37")],
}


@pytest.mark.parametrize(
    "make",
    [
        kind("DeviceClass", lambda objects, _: objects.device_class()),
        kind("ResourceClaim", lambda objects, _: objects.claim()),
        kind("ResourceClaimTemplate", lambda objects, _: objects.template()),
        kind("ResourceSlice", lambda objects, _: objects.slice()),
        kind(
            "ResourcePoolStatusRequest",
            lambda _, drivers: drivers.offer(0).pools.status_request(),
            marks=pytest.mark.gates(DRAResourcePoolStatus=True),
        ),
        kind(
            "DeviceTaintRule",
            making_a_rule("v1alpha3"),
            marks=[pytest.mark.gates(DRADeviceTaints=True), pytest.mark.versions(until="1.34")],
        ),
        *(
            kind(f"DeviceTaintRule-{version}", making_a_rule(version), marks=marks)
            for version, marks in RULES_WITH_STATUS.items()
        ),
    ],
)
@pytest.mark.statements("metadata-of-dra-objects-is-mutable")
def test_object_supports_every_verb(
    objects: Objects, drivers: Drivers, make: Callable[[Objects, Drivers], Json]
) -> None:
    """Each kind of DRA object can be created, read, listed, updated, patched in all four ways, and deleted."""
    api = objects.api
    body = make(objects, drivers)
    path = objects.create(body)
    name = body["metadata"]["name"]
    value = objects.driver
    identity = {"apiVersion": body["apiVersion"], "kind": body["kind"]}
    spec = api.get(path)["spec"]

    api.update(path, lambda stored: stored["metadata"]["labels"].update({"dra.test/step": value}))
    assert labelled(api, path, value) == [name]

    api.patch(path, {"metadata": {"annotations": {"merge": "done"}}})
    api.patch(path, {"metadata": {"annotations": {"strategic": "done"}}}, "strategic")
    api.patch(path, [{"op": "add", "path": "/metadata/annotations/json", "value": "done"}], "json")
    api.patch(path, identity | {"metadata": {"name": name, "annotations": {"apply": "done"}}}, "apply")
    assert api.get(path)["metadata"]["annotations"] == dict.fromkeys(["merge", "strategic", "json", "apply"], "done")
    assert api.get(path)["spec"] == spec

    api.delete(path)
    assert (api.find(path), labelled(api, path, value)) == (None, [])


@pytest.mark.parametrize("version", [pytest.param(each, marks=marks) for each, marks in RULES_WITH_STATUS.items()])
@pytest.mark.statements("status-is-ignored-on-create-and-update", "status-update-changes-only-the-status")
def test_status_of_a_taint_rule_takes_every_patch(objects: Objects, version: str) -> None:
    """A rule's conditions can be written through `status` in every way, and not past it. Its spec is not touched."""
    api = objects.api
    body = taint_rule(objects, version)
    path = objects.create(body)
    spec = api.get(path)["spec"]
    rest = {"status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2025-01-01T00:00:00Z"}
    past, one, two, three, four, five = ({"type": f"dra.test/{name}", **rest} for name in "xabcde")

    def written() -> list[str]:
        conditions = api.get(path).get("status", {}).get("conditions", [])
        return sorted(each["type"][-1] for each in conditions if each["type"].startswith("dra.test/"))

    api.patch(path, {"status": {"conditions": [past]}})
    assert written() == []
    api.update(f"{path}/status", lambda stored: stored.update(status={"conditions": [one]}))
    assert written() == ["a"]

    api.patch(f"{path}/status", {"spec": {"taint": {"value": "changed"}}, "status": {"conditions": [two]}})
    api.patch(f"{path}/status", {"status": {"conditions": [three]}}, "strategic")
    api.patch(f"{path}/status", [{"op": "add", "path": "/status/conditions/-", "value": four}], "json")
    identity = {key: body[key] for key in ("apiVersion", "kind", "metadata")}
    api.patch(f"{path}/status", identity | {"status": {"conditions": [five]}}, "apply")

    assert (written(), api.get(path)["spec"]) == (list("bcde"), spec)
    api.delete(path)


@pytest.mark.statements("status-is-ignored-on-create-and-update", "claim-allocation-is-not-modified")
def test_status_of_a_claim_takes_every_patch(objects: Objects) -> None:
    """An empty allocation and its consumers can be written through `status` in every way, and not past it."""
    api = objects.api
    body = objects.claim()
    path = objects.create(body)
    one, two, three, four = ({"apiGroup": "dra.test", "resource": "things", "name": n, "uid": n} for n in "abcd")

    api.patch(path, {"status": {"allocation": {}}})
    assert "allocation" not in api.get(path)["status"]

    api.update(f"{path}/status", lambda stored: stored.update(status={"allocation": {}}))
    api.patch(f"{path}/status", {"status": {"reservedFor": [one]}})
    api.patch(f"{path}/status", {"status": {"reservedFor": [two]}}, "strategic")
    api.patch(f"{path}/status", [{"op": "add", "path": "/status/reservedFor/-", "value": three}], "json")
    identity = {key: body[key] for key in ("apiVersion", "kind", "metadata")}
    api.patch(f"{path}/status", identity | {"status": {"reservedFor": [four]}}, "apply")

    assert sorted(entry["name"] for entry in api.get(path)["status"]["reservedFor"]) == list("abcd")


@pytest.mark.parametrize(
    ("make", "change"),
    [
        case("claim", "claim-spec-is-immutable", lambda objects: objects.claim(), {"devices": {"requests": []}}),
        case(
            "template",
            "template-spec-is-immutable",
            lambda objects: objects.template(),
            {"spec": {"devices": {"requests": []}}},
        ),
        case(
            "driver-of-a-slice",
            "slice-driver-pool-and-node-are-immutable",
            lambda objects: objects.slice(),
            {"driver": "other.dra.test"},
        ),
        case(
            "node-of-a-slice",
            "slice-driver-pool-and-node-are-immutable",
            lambda objects: objects.slice(),
            {"nodeName": "no-other-node"},
        ),
        case(
            "pool-of-a-slice",
            "slice-driver-pool-and-node-are-immutable",
            lambda objects: objects.slice(),
            {"pool": {"name": "other"}},
        ),
    ],
)
def test_field_is_immutable(objects: Objects, make: Callable[[Objects], Json], change: Json, words: Wording) -> None:
    """A change to the spec of a claim or template, or to a slice's driver, node or pool name, is refused."""
    path = objects.create(make(objects))

    with pytest.raises(ApiError, match="422", check=words.saying(words.immutable)):
        objects.api.patch(path, {"spec": change})


@pytest.mark.statements("claim-allocation-is-not-modified", "reservation-needs-an-allocation")
def test_allocation_cannot_change_or_go_while_it_is_reserved(
    ns: Namespace, drivers: Drivers, cluster: Cluster, words: Wording
) -> None:
    """An allocation is immutable, and a claim with a consumer must have one."""
    driver = drivers.offer()
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(0))

    with pytest.raises(ApiError, match=r"422 .*status.allocation:", check=words.saying(words.set_only_once)):
        claim.allocate(driver.device(1))
    with claim.reservations_full(), pytest.raises(ApiError, match=r"422 .*reservedFor"):
        cluster.api.patch(f"{claim.path}/status", {"status": {"allocation": None}})


@pytest.mark.statements("reservations-are-at-most-256")
def test_reservations_are_limited(ns: Namespace, drivers: Drivers) -> None:
    """`reservedFor` takes 256 consumers (32 before 1.32.1), and not one more."""
    driver = drivers.offer()
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())
    one_more = {"apiGroup": "dra.test", "resource": "things", "name": "more", "uid": "more"}

    with claim.reservations_full(), pytest.raises(ApiError) as refused:
        claim.reserve(one_more)

    assert TOO_LARGE & {reason for field, reason in refused.value.causes if field == "status.reservedFor"}


@pytest.mark.statements("default-allocation-mode-is-exact-count", "default-count-is-one")
def test_request_asks_for_one_device_by_default(objects: Objects) -> None:
    """Without a mode and a count, a request is for exactly one device."""
    stored = objects.try_out(objects.claim(objects.request(allocationMode=None, count=None)))

    (request,) = stored["spec"]["devices"]["requests"]
    assert request.get("exactly", request).items() >= {"allocationMode": "ExactCount", "count": 1}.items()


def requests(objects: Objects, count: int) -> list[Request]:
    return [objects.request(f"r{number}") for number in range(count)]


def devices(count: int) -> list[DeviceSpec]:
    return [DeviceSpec(f"dev-{number}") for number in range(count)]


def attributes(count: int) -> dict[str, int]:
    return {f"a{number}": number for number in range(count)}


def keys(count: int) -> list[Json]:
    return [{"key": f"dra.test/k{number}"} for number in range(count)]


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        limited("requests", "claim-has-at-most-32-requests", 32, lambda o, n: o.claim(*requests(o, n))),
        limited(
            "selectors-of-a-request",
            "selectors-are-at-most-32",
            32,
            lambda o, n: o.claim(o.request(selectors=["true"] * n)),
        ),
        limited(
            "selectors-of-a-class",
            "selectors-are-at-most-32",
            32,
            lambda o, n: o.device_class(selectors=["true"] * (n - 1)),
        ),
        limited(
            "constraints",
            "claim-has-at-most-32-constraints",
            32,
            lambda o, n: o.claim(constraints=[Constraint("dra.test/a")] * n),
        ),
        limited(
            "configurations-of-a-claim",
            "configurations-are-at-most-32",
            32,
            lambda o, n: o.claim(config=[o.config({})] * n),
        ),
        limited(
            "configurations-of-a-class",
            "configurations-are-at-most-32",
            32,
            lambda o, n: o.device_class(config=[o.config({})] * n),
        ),
        limited(
            "parameters",
            "opaque-parameters-have-at-most-10-ki",
            10240,
            lambda o, n: o.claim(config=[o.config({"k": "v" * (n - 8)})]),
            marks=since_1_32,
        ),
        limited(
            "expression",
            "selector-expression-has-at-most-10-ki",
            10240,
            lambda o, n: o.claim(o.request(selectors=["true".ljust(n)])),
            marks=since_1_32,
        ),
        limited("devices", "slice-has-at-most-128-devices", 128, lambda o, n: o.slice(devices(n))),
        limited(
            "attributes-and-capacities",
            "device-has-at-most-32-attributes-and-capacities",
            32,
            lambda o, n: o.slice([DeviceSpec("dev-0", attributes(n - 1), capacity={"memory": "1Gi"})]),
        ),
        limited(
            "name-of-an-attribute",
            "qualified-name-is-an-identifier-with-a-domain",
            32,
            lambda o, n: o.slice([DeviceSpec("dev-0", {"a" * n: 1})]),
        ),
        limited(
            "value-of-an-attribute",
            "attribute-string-has-at-most-64-characters",
            64,
            lambda o, n: o.slice([DeviceSpec("dev-0", {"a": "v" * n})]),
        ),
        limited(
            "name-of-a-pool",
            "pool-name-is-subdomains-with-slashes",
            253,
            lambda o, n: o.slice(pool=Pool("p" * 100 + "/" + "p" * (n - 101), "no-such-node")),
        ),
        limited(
            "alternatives",
            "request-has-at-most-8-alternatives",
            8,
            lambda o, n: o.claim(FirstAvailable("main", requests(o, n))),
            marks=has_alternatives,
        ),
        limited(
            "tolerations",
            "tolerations-are-at-most-16",
            16,
            lambda o, n: o.claim(o.request(tolerations=keys(n))),
            marks=has_taints,
        ),
    ],
)
@before_the_sweep
def test_size_is_limited(objects: Objects, limit: int, make: Callable[[Objects, int], Json], words: Wording) -> None:
    """An object at the documented limit is accepted, and one just past it is invalid."""
    assert objects.refusal(make(objects, limit)) == ""

    refusal = objects.invalidity(make(objects, limit + 1))

    assert refusal, f"an object past the limit of {limit} was accepted"
    assert TOO_LARGE & {reason for _, reason in refusal.causes} or words.says(words.sum_too_large, refusal.message)
    assert re.search(rf"\b{limit}\b", refusal.message.partition(": ")[2])


COSTLY = "[0,1,2,3,4,5,6,7,8,9].all(x, {})"


@pytest.mark.parametrize(
    ("make", "place", "phrase"),
    [
        malformed(
            "unknown-mode",
            "allocation-mode-is-known",
            lambda o: o.claim(o.request(allocationMode="Some")),
            "allocationMode",
        ),
        malformed(
            "count-with-all",
            "request-for-all-has-no-count",
            lambda o: o.claim(o.request(allocationMode="All")),
            "count",
        ),
        malformed("negative-count", "request-count-is-positive", lambda o: o.claim(o.request(count=-1)), "count"),
        malformed(
            "request-twice",
            "request-names-differ",
            lambda o: o.claim(o.request(), o.request()),
            r"requests\[1\].* FieldValueDuplicate",
        ),
        malformed(
            "device-twice",
            "device-names-differ-within-a-slice",
            lambda o: o.slice(devices(1) * 2),
            r"devices\[1\].* FieldValueDuplicate",
        ),
        malformed(
            "configuration-of-no-request",
            "request-reference-names-a-request",
            lambda o: o.claim(config=[o.config({}, ["absent"])]),
            "absent",
        ),
        malformed(
            "constraint-on-no-request",
            "request-reference-names-a-request",
            lambda o: o.claim(constraints=[Constraint("a.b/c", ["absent"])]),
            "absent",
        ),
        malformed(
            "constraint-without-domain",
            "constraint-attribute-has-a-domain",
            lambda o: o.claim(constraints=[Constraint("numa")]),
            "matchAttribute",
        ),
        malformed(
            "pool-without-slices",
            "pool-has-at-least-one-slice",
            lambda o: o.slice(pool=Pool("p", "no-such-node", slices=0)),
            "resourceSliceCount",
        ),
        malformed(
            "selector-with-bad-syntax",
            "selector-expression-compiles-to-a-boolean",
            lambda o: o.claim(o.request(selectors=["device."])),
            "expression",
            lambda words: words.selector_does_not_compile,
        ),
        malformed(
            "selector-that-is-no-test",
            "selector-expression-compiles-to-a-boolean",
            lambda o: o.claim(o.request(selectors=["1 + 1"])),
            "expression",
            lambda words: words.selector_is_no_test,
        ),
        malformed(
            "selector-that-is-too-costly",
            "selector-expression-cost-is-limited",
            lambda o: o.claim(o.request(selectors=[reduce(lambda inner, _: COSTLY.format(inner), range(7), "true")])),
            "expression",
            lambda words: words.selector_too_costly,
            marks=since_1_32,
        ),
    ],
)
@before_the_sweep
def test_malformed_object_is_refused(
    objects: Objects,
    make: Callable[[Objects], Json],
    place: str,
    phrase: Callable[[Wording], str] | None,
    words: Wording,
) -> None:
    """A malformed claim or slice is refused as invalid, and the answer says where the fault is."""
    refusal = objects.invalidity(make(objects))

    assert refusal, "the object was accepted"
    said = " ".join([*map(" ".join, refusal.causes), refusal.message])
    named = re.search(place, said)
    assert named, f"the answer does not name {place}: {said}"
    assert not phrase or words.says(phrase(words), said[named.end() :])


@pytest.mark.old_api
@pytest.mark.parametrize(
    "version",
    [
        pytest.param("v1beta1", marks=pytest.mark.versions(since="1.32", until="1.37")),
        pytest.param("v1beta2", marks=pytest.mark.versions(since="1.33", until="1.37")),
    ],
)
@pytest.mark.statements("versions-are-views-of-one-object")
def test_template_written_through_a_beta_version_works(ns: Namespace, drivers: Drivers, version: str) -> None:
    """The selector and configuration of a template written through a beta API decide what the container gets."""
    driver = drivers.start([DeviceSpec(f"dev-{size}", {"size": size}) for size in (1, 2)])
    large = driver.request(selectors=[f"{driver.attribute('size')} == 2"])
    template = ns.create_template(large, config=[driver.config({"through": version})], through=version)

    (seen,) = ns.run_pod("user", [template]).seen()

    assert (seen.device, seen.config[0]["parameters"]) == (driver.device(1), {"through": version})


def wait_until_a_quota_refuses(objects: Objects, request: Request, words: Wording) -> None:
    """Admission reads quotas from a cache, which lags behind the status that a client sees."""

    def refusal() -> str:
        try:
            objects.try_out(objects.claim(request))
        except ApiError as error:
            return error.message
        return ""

    until("the quota to refuse a claim that exceeds it", refusal, lambda said: words.says(words.quota_exceeded, said))


def set_quota_after_the_claims(ns: Namespace, hard: dict[str, int]) -> None:
    """The quota controller counts from a cache that may lack a new claim, and counts again when any claim is deleted.

    It hears of a later claim's deletion only after it has heard of the earlier claims.
    """
    later = ns.create_claim(DeviceClass("absent.dra.test", "absent.dra.test"), name="later")
    ns.set_quota(hard)
    later.delete()


@pytest.mark.creates(kind="ResourceQuota")
@pytest.mark.statements("quota-counts-claims")
def test_quota_limits_the_number_of_claims(ns: Namespace, drivers: Drivers, objects: Objects, words: Wording) -> None:
    """A quota counts a claim that exists already, and refuses the next."""
    counter = "count/resourceclaims.resource.k8s.io"
    driver = drivers.offer(0)
    ns.create_claim(driver.device_class, name="first")
    set_quota_after_the_claims(ns, {counter: 1})
    until("the quota to count the claim", ns.quota_used, equals={counter: 1})
    wait_until_a_quota_refuses(objects, driver.request(), words)

    with pytest.raises(ApiError, check=words.saying(words.quota_exceeded)):
        ns.create_claim(driver.device_class, name="second")


@pytest.mark.creates(kind="ResourceQuota")
@pytest.mark.statements("quota-limits-devices-by-class", "quota-sums-exact-counts")
def test_quota_limits_the_devices_of_a_class(ns: Namespace, drivers: Drivers, objects: Objects, words: Wording) -> None:
    """A quota on a class counts the devices that claims ask for, up to its limit and no further."""
    driver = drivers.offer(0)
    ns.set_quota({f"{driver.name}.deviceclass.resource.k8s.io/devices": 3})
    wait_until_a_quota_refuses(objects, driver.request(count=4), words)
    ns.create_claim(driver.request(count=2), name="two")

    with pytest.raises(ApiError, check=words.saying(words.quota_exceeded)):
        ns.create_claim(driver.request(count=2), name="two-more")
    ns.create_claim(driver.request(count=1), name="one-more")


def charged(ns: Namespace, driver: Driver, request: Request | FirstAvailable) -> int:
    """What a new quota on the class counts for a claim that exists already."""
    counter = f"{driver.name}.deviceclass.resource.k8s.io/devices"
    ns.create_claim(request)
    set_quota_after_the_claims(ns, {counter: 100})
    return until("the quota to count the claim", ns.quota_used, lambda used: used[counter])[counter]


@pytest.mark.creates(kind="ResourceQuota")
@pytest.mark.statements("quota-takes-all-as-32")
def test_quota_counts_all_as_the_most_that_a_claim_can_have(ns: Namespace, drivers: Drivers) -> None:
    """A request for all devices is charged as 32, since the quota cannot know how many there are."""
    driver = drivers.offer(0)

    assert charged(ns, driver, driver.request(count=None)) == 32


@has_alternatives
@pytest.mark.creates(kind="ResourceQuota")
@pytest.mark.statements("quota-covers-every-alternative")
def test_quota_counts_the_largest_alternative(ns: Namespace, drivers: Drivers) -> None:
    """Of a request's alternatives only one is allocated, so the largest is charged, and not their sum."""
    driver = drivers.offer(0)
    choice = FirstAvailable("main", [driver.request(f"count-{count}", count) for count in (2, 4, 3)])

    assert charged(ns, driver, choice) == 4


@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
def test_policy_can_confine_a_plugin_to_its_own_node(ns: Namespace, objects: Objects) -> None:
    """A pod's token names its node, so an admission policy can refuse it slices of other nodes and of all nodes."""
    pod = ns.create_parked_pod("plugin", [])
    own, foreign, everywhere = Pool("p", pod.node), Pool("p", "another-node"), Pool("p")
    plugin = objects.account({"resourceslices": ["create"]}, of=pod)
    assert objects.refusal(objects.slice(pool=foreign), by=plugin) == ""

    node_of_caller = 'request.userInfo.extra["authentication.kubernetes.io/node-name"][0]'
    objects.admit_slices_only_if(f"has(object.spec.nodeName) && object.spec.nodeName == {node_of_caller}", "not yours")
    ns.context.wait_policy(lambda: objects.refusal(objects.slice(pool=foreign), by=plugin))

    answers = [objects.refusal(objects.slice(pool=pool), by=plugin) for pool in (own, foreign, everywhere)]
    assert [answer[-9:] for answer in answers] == ["", "not yours", "not yours"]


def assert_only_one_is_valid(objects: Objects, good: Json, bad: Json, fault: str) -> None:
    assert objects.refusal(good) == ""
    assert objects.refusal(bad), f"{fault} was accepted"


def with_policy(objects: Objects, **policy: object) -> Json:
    capacity = {"slots": {"value": "8", "requestPolicy": policy}}
    return objects.slice([DeviceSpec("dev", fields={"allowMultipleAllocations": True, "capacity": capacity})])


def with_range(objects: Objects, **changes: str) -> Json:
    return with_policy(objects, default="4", validRange={"min": "2", "max": "8", "step": "2"} | changes)


@pytest.mark.known_bug("name-with-two-slashes")
@before_the_sweep
@pytest.mark.statements("qualified-name-is-an-identifier-with-a-domain")
def test_qualified_name_has_one_slash_at_most(objects: Objects) -> None:
    """The name of an attribute or a capacity is an identifier with at most a domain before it, wherever it stands."""
    places: dict[str, Callable[[str], Json]] = {
        "an attribute": lambda name: objects.slice([DeviceSpec("dev", {name: 1})]),
        "a capacity": lambda name: objects.slice([DeviceSpec("dev", capacity={name: "1"})]),
        "a constraint": lambda name: objects.claim(constraints=[Constraint(name)]),
    }
    for make in places.values():
        assert objects.refusal(make("dra.test/a")) == ""

    lenient = [place for place, make in places.items() if not objects.refusal(make("dra.test/a/b"))]

    assert not lenient, f"a name with two slashes was accepted for {', '.join(lenient)}"


@pytest.mark.known_bug("attribute-under-both-names")
@pytest.mark.recommended
@pytest.mark.statements("attribute-and-capacity-names-differ")
def test_attribute_may_not_stand_under_both_of_its_names(objects: Objects) -> None:
    """A device cannot give one value to a name with its driver's domain, and another to that name without."""

    def beside(name: str) -> Json:
        return objects.slice([DeviceSpec("dev", {"numa": 0, name: 1})])

    good, bad = beside("other.dra.test/numa"), beside(f"{objects.driver}/numa")

    assert_only_one_is_valid(objects, good, bad, "a device with two values for one attribute")


@pytest.mark.gates(DRAPartitionableDevices=True)
@pytest.mark.known_bug("device-selector-with-two-terms")
@before_the_sweep
@pytest.mark.statements("device-selector-has-one-term")
def test_node_selector_of_a_device_has_one_term(objects: Objects) -> None:
    """A device that says where it is does so in exactly one term, as a slice does."""

    def with_terms(*racks: str) -> Json:
        terms = [{"matchExpressions": [{"key": "dra.test/rack", "operator": "In", "values": [rack]}]} for rack in racks]
        device = DeviceSpec("dev", fields={"nodeSelector": {"nodeSelectorTerms": terms}})
        return objects.slice([device], Pool("pool", per_device=True))

    assert_only_one_is_valid(objects, with_terms("a"), with_terms("a", "b"), "a device's node selector with two terms")


@pytest.mark.gates(DRADeviceTaints=True)
@pytest.mark.known_bug("toleration-of-no-key-may-compare")
@before_the_sweep
@pytest.mark.statements("toleration-without-a-key-uses-exists")
def test_toleration_without_a_key_needs_exists(objects: Objects) -> None:
    """A toleration that names no key must have the operator Exists."""
    good, bad = (objects.claim(objects.request(tolerations=[{"operator": each}])) for each in ("Exists", "Equal"))

    assert_only_one_is_valid(objects, good, bad, "a toleration with Equal and no key")


@with_sharing
@pytest.mark.hazardous  # The fault is a panic, though only of the one request.
@pytest.mark.parametrize(
    "step",
    [
        pytest.param(0, id="zero", marks=pytest.mark.known_bug("step-of-zero-panics")),
        pytest.param(2**64, id="past-64-bits", marks=pytest.mark.known_bug("range-is-not-bounded")),
    ],
)
@pytest.mark.statements("valid-range-steps-reach-default-and-maximum")
def test_step_that_leads_nowhere_is_invalid(objects: Objects, step: int) -> None:
    """The API server names the step as the fault of a range that cannot be walked in it."""
    bad = with_range(objects, step=str(step))

    breakdown = objects.breakdown(bad)

    assert objects.refusal(with_range(objects)) == ""
    assert not breakdown, f"the API server judges other steps, but broke down on {step}: {breakdown}"
    assert "step" in objects.refusal(bad)


@with_sharing
@pytest.mark.versions(until="1.36", of="control plane")  # From then on it is DRAFractionalCapacityRange.
@pytest.mark.known_bug("fractions-taken-for-duplicates")
@pytest.mark.statements("valid-values-ascend")
def test_valid_values_may_be_fractions(objects: Objects) -> None:
    """A request policy may list 100m and 200m, which differ, but not 1 and 1000m, which do not."""
    assert objects.refusal(with_policy(objects, default="1", validValues=["1", "1000m"]))

    refusal = objects.refusal(with_policy(objects, default="100m", validValues=["100m", "200m"]))

    assert not refusal, f"two different fractions were refused: {refusal}"
