"""What the API server stores, defaults, limits and refuses."""

import re
from functools import reduce

import pytest

from dra_conformance.testing import ApiError, Constraint, DeviceClass, DeviceSpec, FirstAvailable, Pool, until

pytestmark = [pytest.mark.api, pytest.mark.versions(since="1.31")]

since_1_32 = pytest.mark.versions(since="1.32", of="control plane")
has_alternatives = pytest.mark.gates(DRAPrioritizedList=True)
has_taints = [pytest.mark.gates(DRADeviceTaints=True), pytest.mark.known_bug("tolerations-unlimited")]

TOO_LARGE = {"FieldValueTooMany", "FieldValueTooLong"}


def case(name, *values, marks=()):
    return pytest.param(*values, id=name, marks=marks)


def labelled(api, path, value):
    return [
        each["metadata"]["name"] for each in api.items(path.rpartition("/")[0], labelSelector=f"dra.test/step={value}")
    ]


def taint_rule(objects, version):
    spec = {"deviceSelector": {"driver": objects.driver}, "taint": {"key": "dra.test/taint", "effect": "NoSchedule"}}
    identity = {"apiVersion": f"resource.k8s.io/{version}", "kind": "DeviceTaintRule"}
    return identity | {"metadata": {"name": f"rule.{objects.driver}"}, "spec": spec}


has_rules = pytest.mark.gates(DRADeviceTaints=True, DRADeviceTaintRules=True)
RULES_WITH_STATUS = {
    "v1alpha3": [has_rules, pytest.mark.versions(until="1.35")],
    # The scheduler of 1.36.2 crashes if any slice or class changes while a rule exists.
    "v1beta2": [has_rules, pytest.mark.versions(since="1.36", until="1.36"), pytest.mark.hazardous],
    "v1": [has_rules, pytest.mark.versions(since="1.37"), pytest.mark.upstream("U005")],
}


@pytest.mark.parametrize(
    "make",
    [
        case("DeviceClass", lambda objects, _: objects.device_class(), marks=pytest.mark.upstream("U001")),
        case("ResourceClaim", lambda objects, _: objects.claim(), marks=pytest.mark.upstream("U002")),
        case("ResourceClaimTemplate", lambda objects, _: objects.template(), marks=pytest.mark.upstream("U003")),
        case("ResourceSlice", lambda objects, _: objects.slice(), marks=pytest.mark.upstream("U004")),
        case(
            "ResourcePoolStatusRequest",
            lambda _, drivers: drivers.offer(0).pools.status_request(),
            marks=[pytest.mark.upstream("U006"), pytest.mark.gates(DRAResourcePoolStatus=True)],
        ),
        case(
            "DeviceTaintRule",
            lambda objects, _: taint_rule(objects, "v1alpha3"),
            marks=[pytest.mark.gates(DRADeviceTaints=True), pytest.mark.versions(until="1.34")],
        ),
        *(
            case(f"DeviceTaintRule-{version}", lambda objects, _, v=version: taint_rule(objects, v), marks=marks)
            for version, marks in RULES_WITH_STATUS.items()
        ),
    ],
)
def test_object_supports_every_verb(objects, drivers, make):
    """Each kind of DRA object can be created, read, listed, updated, patched in all four ways, and deleted."""
    api, body = objects.api, make(objects, drivers)
    path, name, value = objects.create(body), body["metadata"]["name"], objects.driver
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


@pytest.mark.parametrize("version", [case(each, each, marks=marks) for each, marks in RULES_WITH_STATUS.items()])
def test_status_of_a_taint_rule_takes_every_patch(objects, version):
    """A rule's conditions can be written through `status` in every way, and not past it. Its spec is not touched."""
    api, body = objects.api, taint_rule(objects, version)
    path = objects.create(body)
    spec = api.get(path)["spec"]
    rest = {"status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2025-01-01T00:00:00Z"}
    past, one, two, three, four, five = ({"type": f"dra.test/{name}", **rest} for name in "xabcde")

    def written():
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


@pytest.mark.upstream("U002")
def test_status_of_a_claim_takes_every_patch(objects):
    """An empty allocation and its consumers can be written through `status` in every way, and not past it."""
    api, body = objects.api, objects.claim()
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
        case("claim", lambda objects: objects.claim(), {"devices": {"requests": []}}),
        case(
            "template",
            lambda objects: objects.template(),
            {"spec": {"devices": {"requests": []}}},
            marks=pytest.mark.upstream("U003"),
        ),
        case("driver-of-a-slice", lambda objects: objects.slice(), {"driver": "other.dra.test"}),
        case("node-of-a-slice", lambda objects: objects.slice(), {"nodeName": "no-other-node"}),
        case("pool-of-a-slice", lambda objects: objects.slice(), {"pool": {"name": "other"}}),
    ],
)
def test_field_is_immutable(objects, make, change, words):
    """A change to the spec of a claim or template, or to a slice's driver, node or pool name, is refused."""
    path = objects.create(make(objects))

    with pytest.raises(ApiError, match="422", check=words.saying(words.immutable)):
        objects.api.patch(path, {"spec": change})


def test_allocation_cannot_change_or_go_while_it_is_reserved(ns, drivers, cluster, words):
    """An allocation is immutable, and a claim with a consumer must have one."""
    driver = drivers.offer()
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(0))

    with pytest.raises(ApiError, match=r"422 .*status.allocation:", check=words.saying(words.set_only_once)):
        claim.allocate(driver.device(1))
    with claim.reservations_full(), pytest.raises(ApiError, match=r"422 .*reservedFor"):
        cluster.api.patch(f"{claim.path}/status", {"status": {"allocation": None}})


def test_reservations_are_limited(ns, drivers):
    """`reservedFor` takes 256 consumers (32 before 1.32.1), and not one more."""
    driver = drivers.offer()
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())
    one_more = {"apiGroup": "dra.test", "resource": "things", "name": "more", "uid": "more"}

    with claim.reservations_full(), pytest.raises(ApiError) as refused:
        claim.reserve(one_more)

    assert TOO_LARGE & {reason for field, reason in refused.value.causes if field == "status.reservedFor"}


def test_request_asks_for_one_device_by_default(objects):
    """Without a mode and a count, a request is for exactly one device."""
    stored = objects.try_out(objects.claim(objects.request(allocationMode=None, count=None)))

    (request,) = stored["spec"]["devices"]["requests"]
    assert request.get("exactly", request).items() >= {"allocationMode": "ExactCount", "count": 1}.items()


def requests(objects, count):
    return [objects.request(f"r{number}") for number in range(count)]


def devices(count, **details):
    return [DeviceSpec(f"dev-{number}", **details) for number in range(count)]


def attributes(count):
    return {f"a{number}": number for number in range(count)}


def keys(count, **rest):
    return [{"key": f"dra.test/k{number}", **rest} for number in range(count)]


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        case("requests", 32, lambda o, n: o.claim(*requests(o, n))),
        case("selectors-of-a-request", 32, lambda o, n: o.claim(o.request(selectors=["true"] * n))),
        case("selectors-of-a-class", 32, lambda o, n: o.device_class(selectors=["true"] * (n - 1))),
        case("constraints", 32, lambda o, n: o.claim(constraints=[Constraint("dra.test/a")] * n)),
        case("configurations-of-a-claim", 32, lambda o, n: o.claim(config=[o.config({})] * n)),
        case("configurations-of-a-class", 32, lambda o, n: o.device_class(config=[o.config({})] * n)),
        case("parameters", 10240, lambda o, n: o.claim(config=[o.config({"k": "v" * (n - 8)})]), marks=since_1_32),
        case("expression", 10240, lambda o, n: o.claim(o.request(selectors=["true".ljust(n)])), marks=since_1_32),
        case("devices", 128, lambda o, n: o.slice(devices(n))),
        case(
            "attributes-and-capacities",
            32,
            lambda o, n: o.slice(devices(1, attributes=attributes(n - 1), capacity={"memory": "1Gi"})),
        ),
        case("name-of-an-attribute", 32, lambda o, n: o.slice(devices(1, attributes={"a" * n: 1}))),
        case("value-of-an-attribute", 64, lambda o, n: o.slice(devices(1, attributes={"a": "v" * n}))),
        case("name-of-a-pool", 253, lambda o, n: o.slice(pool=Pool("p" * 100 + "/" + "p" * (n - 101), "no-such-node"))),
        case("alternatives", 8, lambda o, n: o.claim(FirstAvailable("main", requests(o, n))), marks=has_alternatives),
        case(
            "tolerations",
            16,
            lambda o, n: o.claim(o.request(tolerations=keys(n))),
            marks=has_taints,
        ),
    ],
)
def test_size_is_limited(objects, limit, make, words):
    """An object at the documented limit is accepted, and one just past it is invalid."""
    assert objects.refusal(make(objects, limit)) == ""

    refusal = objects.invalidity(make(objects, limit + 1))

    assert refusal, f"an object past the limit of {limit} was accepted"
    assert TOO_LARGE & {reason for _, reason in refusal.causes} or words.says(words.sum_too_large, refusal.message)
    assert re.search(rf"\b{limit}\b", refusal.message.partition(": ")[2])


COSTLY = "[0,1,2,3,4,5,6,7,8,9].all(x, {})"


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        case("unknown-mode", lambda o: o.claim(o.request(allocationMode="Some")), "allocationMode"),
        case("count-with-all", lambda o: o.claim(o.request(allocationMode="All")), "count"),
        case("negative-count", lambda o: o.claim(o.request(count=-1)), "count"),
        case("request-twice", lambda o: o.claim(o.request(), o.request()), r"requests\[1\].* FieldValueDuplicate"),
        case("device-twice", lambda o: o.slice(devices(1) * 2), r"devices\[1\].* FieldValueDuplicate"),
        case("configuration-of-no-request", lambda o: o.claim(config=[o.config({}, ["absent"])]), "absent"),
        case("constraint-on-no-request", lambda o: o.claim(constraints=[Constraint("a.b/c", ["absent"])]), "absent"),
        case("constraint-without-domain", lambda o: o.claim(constraints=[Constraint("numa")]), "matchAttribute"),
        case("pool-without-slices", lambda o: o.slice(pool=Pool("p", "no-such-node", slices=0)), "resourceSliceCount"),
        case(
            "selector-with-bad-syntax",
            lambda o: o.claim(o.request(selectors=["device."])),
            "expression:selector_does_not_compile",
        ),
        case(
            "selector-that-is-no-test",
            lambda o: o.claim(o.request(selectors=["1 + 1"])),
            "expression:selector_is_no_test",
        ),
        case(
            "selector-that-is-too-costly",
            lambda o: o.claim(o.request(selectors=[reduce(lambda inner, _: COSTLY.format(inner), range(7), "true")])),
            "expression:selector_too_costly",
            marks=since_1_32,
        ),
    ],
)
def test_malformed_object_is_refused(objects, make, complaint, words):
    """A malformed claim or slice is refused as invalid, and the answer says where the fault is."""
    refusal = objects.invalidity(make(objects))

    assert refusal, "the object was accepted"
    place, _, phrase = complaint.partition(":")
    said = " ".join([*map(" ".join, refusal.causes), refusal.message])
    named = re.search(place, said)
    assert named, f"the answer does not name {place}: {said}"
    assert not phrase or words.says(getattr(words, phrase), said[named.end() :])


@pytest.mark.old_api
@pytest.mark.parametrize(
    "version",
    [
        case(
            "v1beta1", "v1beta1", marks=[pytest.mark.upstream("U007"), pytest.mark.versions(since="1.32", until="1.37")]
        ),
        case(
            "v1beta2", "v1beta2", marks=[pytest.mark.upstream("U008"), pytest.mark.versions(since="1.33", until="1.37")]
        ),
    ],
)
def test_template_written_through_a_beta_version_works(ns, drivers, version):
    """The selector and configuration of a template written through a beta API decide what the container gets."""
    driver = drivers.start([DeviceSpec(f"dev-{size}", {"size": size}) for size in (1, 2)])
    large = driver.request(selectors=[f"{driver.attribute('size')} == 2"])
    template = ns.create_template(large, config=[driver.config({"through": version})], through=version)

    (seen,) = ns.run_pod("user", [template]).seen()

    assert (seen.device, seen.config[0]["parameters"]) == (driver.device(1), {"through": version})


def wait_until_a_quota_refuses(objects, request, words):
    """Admission reads quotas from a cache, which lags behind the status that a client sees."""

    def refusal():
        try:
            objects.try_out(objects.claim(request))
        except ApiError as error:
            return error.message
        return ""

    until("the quota to refuse a claim that exceeds it", refusal, lambda said: words.says(words.quota_exceeded, said))


def set_quota_after_the_claims(ns, hard):
    """The quota controller counts from a cache that may lack a new claim, and counts again when any claim is deleted.

    It hears of a later claim's deletion only after it has heard of the earlier claims.
    """
    later = ns.create_claim(DeviceClass("absent.dra.test", "absent.dra.test"), name="later")
    ns.set_quota(hard)
    later.delete()


@pytest.mark.upstream("U010")
@pytest.mark.creates(kind="ResourceQuota")
def test_quota_limits_the_number_of_claims(ns, drivers, objects, words):
    """A quota counts a claim that exists already, and refuses the next."""
    counter, driver = "count/resourceclaims.resource.k8s.io", drivers.offer(0)
    ns.create_claim(driver.device_class, name="first")
    set_quota_after_the_claims(ns, {counter: 1})
    until("the quota to count the claim", ns.quota_used, equals={counter: 1})
    wait_until_a_quota_refuses(objects, driver.request(), words)

    with pytest.raises(ApiError, check=words.saying(words.quota_exceeded)):
        ns.create_claim(driver.device_class, name="second")


@pytest.mark.creates(kind="ResourceQuota")
def test_quota_limits_the_devices_of_a_class(ns, drivers, objects, words):
    """A quota on a class counts the devices that claims ask for, up to its limit and no further."""
    driver = drivers.offer(0)
    ns.set_quota({f"{driver.name}.deviceclass.resource.k8s.io/devices": 3})
    wait_until_a_quota_refuses(objects, driver.request(count=4), words)
    ns.create_claim(driver.request(count=2), name="two")

    with pytest.raises(ApiError, check=words.saying(words.quota_exceeded)):
        ns.create_claim(driver.request(count=2), name="two-more")
    ns.create_claim(driver.request(count=1), name="one-more")


def charged(ns, driver, request):
    """What a new quota on the class counts for a claim that exists already."""
    counter = f"{driver.name}.deviceclass.resource.k8s.io/devices"
    ns.create_claim(request)
    set_quota_after_the_claims(ns, {counter: 100})
    return until("the quota to count the claim", ns.quota_used, lambda used: used[counter])[counter]


@pytest.mark.creates(kind="ResourceQuota")
def test_quota_counts_all_as_the_most_that_a_claim_can_have(ns, drivers):
    """A request for all devices is charged as 32, since the quota cannot know how many there are."""
    driver = drivers.offer(0)

    assert charged(ns, driver, driver.request(count=None)) == 32


@has_alternatives
@pytest.mark.creates(kind="ResourceQuota")
def test_quota_counts_the_largest_alternative(ns, drivers):
    """Of a request's alternatives only one is allocated, so the largest is charged, and not their sum."""
    driver = drivers.offer(0)
    choice = FirstAvailable("main", [driver.request(f"count-{count}", count) for count in (2, 4, 3)])

    assert charged(ns, driver, choice) == 4


@pytest.mark.upstream("U078")
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
def test_policy_can_confine_a_plugin_to_its_own_node(ns, objects):
    """A pod's token names its node, so an admission policy can refuse it slices of other nodes and of all nodes."""
    pod = ns.create_parked_pod("plugin", [])
    own, foreign, everywhere = Pool("p", pod.node), Pool("p", "another-node"), Pool("p")
    plugin = objects.account({"resourceslices": ["create"]}, of=pod)
    assert objects.refusal(objects.slice(pool=foreign), by=plugin) == ""

    node_of_caller = 'request.userInfo.extra["authentication.kubernetes.io/node-name"][0]'
    objects.admit_slices_only_if(f"has(object.spec.nodeName) && object.spec.nodeName == {node_of_caller}", "not yours")
    until("the policy to be in force", lambda: objects.refusal(objects.slice(pool=foreign), by=plugin))

    answers = [objects.refusal(objects.slice(pool=pool), by=plugin) for pool in (own, foreign, everywhere)]
    assert [answer[-9:] for answer in answers] == ["", "not yours", "not yours"]
