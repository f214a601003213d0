"""Our objects against the models of the `kubernetes` client, which are those of 1.37."""

import pytest
from kubernetes import client

from dra_conformance.config import apis
from dra_conformance.config.version import Version
from dra_conformance.kube.builders import pods, resource_api
from dra_conformance.kube.builders.objects import Allocated, ClaimSpec, Config, Device, DeviceClass, DeviceSpec, Request
from dra_conformance.kube.builders.resource import allocated_config, counter_slice, lay_out_counters, node_memory_fields
from dra_conformance.testing import INJECTED_FAULT, CounterConsumption, Pool, Template
from dra_test_driver.plugin import INJECTED

CLASS = DeviceClass("fast", "d.dra.test")
CONFIG = [Config("d.dra.test", {"a": "b"}, ["main"])]
CLAIM_SPEC = ClaimSpec([Request("main", CLASS, 2, ["true"])], CONFIG)
NODE = {"metadata": {"name": "n", "uid": "u"}}
RESULTS = [Allocated("main", Device("d.dra.test", "n", "dev-0"))]
ENTRIES = [Template("gen"), pods.Entry("named", "resourceClaimName", "claim")]


def assert_fits(model, body):
    """Validation alone would accept a key in snake case, so the object must also come out as it went in."""
    assert client.ApiClient().sanitize_for_serialization(getattr(client, model).model_validate(body)) == body


def objects(version):
    api = resource_api(version)
    return {
        "DeviceClass": api.device_class(CLASS, [Config("d.dra.test", {"a": "b"})], ["true"], "ns")[-1],
        "ResourceClaim": api.claim("c", CLAIM_SPEC)[-1] | {"status": api.allocation_status(RESULTS, "n")},
        "ResourceClaimTemplate": api.template("t", CLAIM_SPEC)[-1],
        "ResourceSlice": api.slice("s", "d.dra.test", NODE, [DeviceSpec("dev-0", {"n": 1, "s": "x", "b": True})]),
    }


@pytest.mark.parametrize("version", apis.versions_of(apis.CLAIMS, Version(37, 0)))
def test_resource_objects_fit_the_models(version):
    for kind, body in objects(version).items():
        model = f"{version.capitalize()}{kind}"
        assert_fits("ResourceV1ResourceClaim" if model == "V1ResourceClaim" else model, body)


def test_the_models_do_refuse_another_versions_shape():
    with pytest.raises(ValueError, match="deviceClassName"):
        assert_fits("ResourceV1ResourceClaim", objects("v1beta1")["ResourceClaim"])


@pytest.mark.parametrize("version", apis.versions_of(apis.POD_GROUPS, Version(37, 0)))
@pytest.mark.parametrize("min_count", [None, 3], ids=["basic", "gang"])
def test_pod_groups_fit_the_models(version, min_count):
    assert_fits(f"{version.capitalize()}PodGroup", pods.pod_group(version, "group", ENTRIES, min_count))


def test_a_member_pod_fits_the_model():
    containers = [
        pods.Container(role, [ENTRIES[1]._replace(request="main")], role) for role in ("init", "sidecar", "main")
    ]
    body = pods.pod("p", ENTRIES, containers, "image", nested=False)
    body["spec"] |= pods.membership("group") | pods.Placement("image", ["n"], has_pull_secret=True).fields()

    assert_fits("V1Pod", body)


@pytest.mark.parametrize("version", ["v1alpha3", "v1beta1", "v1beta2"])
def test_content_is_the_same_in_every_version(version):
    content = {kind: resource_api(version).content(body) for kind, body in objects(version).items()}

    assert content == {kind: resource_api("v1").content(body) for kind, body in objects("v1").items()}


@pytest.mark.parametrize("version", ["v1alpha2", "v1alpha3", "v1"])
@pytest.mark.parametrize("classic", [True, False])
def test_an_allocation_reads_back_as_it_was_written(version, classic):
    api = resource_api(version, classic=classic)

    assert api.allocated({"status": api.allocation_status(RESULTS, "n")}) == RESULTS


def test_a_class_always_selects_its_own_driver():
    selectors = resource_api("v1").device_class(CLASS, [], [], "ns")[-1]["spec"]["selectors"]

    assert selectors == [{"cel": {"expression": 'device.driver == "d.dra.test"'}}]


@pytest.mark.parametrize(
    ("minor", "keys"), [(34, [{"devices", "sharedCounters"}]), (35, [{"sharedCounters"}, {"devices"}])]
)
def test_counters_have_a_slice_of_their_own_from_1_35(minor, keys):
    device = DeviceSpec("part", consumes=[CounterConsumption({"slots": "1"}, compatibility_groups=["a"])])

    of_devices = resource_api("v1").pool_slice("s", "d.dra.test", Pool("p", "n", slices=2), [device])

    bodies = lay_out_counters(
        [counter_slice("c", of_devices, {"shared": {"slots": "2"}}), of_devices], Version(minor, 0)
    )

    assert [body["spec"].keys() & {"devices", "sharedCounters"} for body in bodies] == keys
    assert {body["spec"]["pool"]["resourceSliceCount"] for body in bodies} == {len(bodies)}
    for body in bodies:
        assert_fits("V1ResourceSlice", body)


@pytest.mark.parametrize("for_each", [None, "banks"])
def test_device_that_takes_node_memory_fits_the_model(for_each):
    device = DeviceSpec("dev", fields=node_memory_fields(37, 1024, for_each))

    assert_fits("V1ResourceSlice", resource_api("v1").pool_slice("s", "d.dra.test", Pool("p", "n"), [device]))


def test_configuration_is_read_from_an_allocation_with_its_scope():
    entries = [*CONFIG, Config("d.dra.test", {"for": "all"}, [])]
    status = {"allocation": {"devices": {"config": [entry.body() for entry in entries]}}}

    assert allocated_config(status) == entries


def test_injected_fault_has_the_test_drivers_words():
    assert INJECTED_FAULT == INJECTED
