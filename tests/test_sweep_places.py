"""The walker of schemas, the changes at a place, and the spelling of versions."""

from dra_conformance.testing.sweeps.paths import Key, differences, pattern, show, value_at, with_value, without
from dra_conformance.testing.sweeps.schema import Schema
from dra_conformance.testing.sweeps.spelling import spelt


def ref(name):
    return {"allOf": [{"$ref": f"#/components/schemas/io.k8s.api.resource.v1.{name}"}]}


TYPES = {
    "ResourceSlice": {"kind": {"type": "string"}, "spec": ref("Spec")},
    "Spec": {"devices": {"type": "array", "items": ref("Device")}},
    "Device": {"name": {"type": "string"}, "capacity": {"type": "object", "additionalProperties": ref("Capacity")}},
    "Capacity": {"value": {"type": "integer"}},
}
SCHEMA = Schema(
    {"components": {"schemas": {f"io.k8s.api.resource.v1.{name}": {"properties": TYPES[name]} for name in TYPES}}}
)
SLICE = {"kind": "ResourceSlice", "spec": {"devices": [{"name": "a"}, {"capacity": {"memory": {"value": 0}}}]}}
VALUE = ("spec", "devices", 1, "capacity", Key("memory"), "value")


def test_schema_alone_gives_every_place_once():
    assert [(each.pattern, each.name, each.type) for each in SCHEMA.places("ResourceSlice")] == [
        ("spec", "ResourceSlice.spec", "Spec"),
        ("spec.devices", "Spec.devices", "[]Device"),
        ("spec.devices[].name", "Device.name", "string"),
        ("spec.devices[].capacity", "Device.capacity", "map[]Capacity"),
        ("spec.devices[].capacity[].value", "Capacity.value", "integer"),
    ]


def test_object_gives_the_places_that_it_sets_and_on_request_those_beside_them():
    found = [str(each) for each in SCHEMA.places_in(SLICE)]
    more = {str(each) for each in SCHEMA.places_in(SLICE, unset=True)} - set(found)

    assert found == ["spec", "spec.devices", "spec.devices[0].name", "spec.devices[1].capacity", show(VALUE)]
    assert more == {"spec.devices[0].capacity", "spec.devices[1].name"}


def test_paths_are_spelt_as_in_a_refusal():
    assert show(VALUE) == "spec.devices[1].capacity[memory].value"
    assert pattern(VALUE) == "spec.devices[].capacity[].value"


def test_changes_are_made_to_copies():
    assert value_at(with_value(SLICE, VALUE, 5), VALUE) == 5
    assert value_at(without(SLICE, VALUE), VALUE) is None
    assert value_at(SLICE, VALUE) == 0


def test_paths_to_remove_are_those_of_the_original():
    body = {"list": [{"a": n} for n in range(12)]}

    left = without(body, ("list", 2), ("list", 10), ("list", 11, "a"))["list"]

    assert [each.get("a") for each in left] == [0, 1, 3, 4, 5, 6, 7, 8, 9, None]


def test_differences_tell_false_and_zero_from_unset_but_not_null_or_empty():
    assert list(differences({"a": None, "b": [], "c": {"d": {}}}, {})) == []
    assert list(differences({"a": [{"b": False}], "c": 1}, {"a": [{}], "c": True, "d": 0})) == [
        "a[0].b should be false, and is unset",
        "c should be 1, and is true",
        "d should be unset, and is 0",
    ]


def test_only_v1beta1_is_spelt_differently():
    claim = {"kind": "ResourceClaim", "spec": {"devices": {"requests": [{"name": "a", "exactly": {"count": 1}}]}}}

    assert spelt(claim, "v1beta2")["spec"] == claim["spec"]
    assert spelt(claim, "v1beta1")["spec"]["devices"]["requests"] == [{"name": "a", "count": 1}]
    assert spelt(SLICE, "v1beta1")["spec"]["devices"][1] == {"basic": SLICE["spec"]["devices"][1]}
