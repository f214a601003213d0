import pytest

from dra_conformance.checks.oracle.limits import breaches
from dra_conformance.explore.boundaries import valid_objects
from samples import alpha_spec


def request(**fields):
    return {"devices": {"requests": [{"name": "main", "exactly": {"deviceClassName": "c", **fields}}]}}


def shared(**policy):
    capacity = {"slots": {"value": "4", "requestPolicy": policy}}
    return {"devices": [{"name": "d", "allowMultipleAllocations": True, "capacity": capacity}]}


@pytest.mark.parametrize("version", ["1.33.4", "1.34.3", "1.36.2"])
def test_objects_that_the_edges_start_from_are_valid(version):
    assert [found for body in valid_objects(alpha_spec(version)) for found in breaches(body)] == []


@pytest.mark.parametrize(
    ("spec", "wrong"),
    [
        (request(tolerations=[{"operator": "Exists"}] * 16), []),
        (request(tolerations=[{"operator": "Exists"}] * 17), ["tolerations"]),
        (request(tolerations=[{"value": "a"}]), ["key"]),
        (request(count=0), []),
        (request(count=-1), ["count"]),
        (request(deviceClassName=""), ["deviceClassName"]),
        (request(capacity={"requests": {"a/b/c": "1"}}), ["capacity"]),
        ({"devices": {"requests": [{"name": "main"}]}}, ["exactly"]),
        ({"devices": {"constraints": [{"matchAttribute": "numa"}]}}, ["matchAttribute"]),
        ({"devices": [{"name": "Dev"}]}, ["name"]),
        ({"devices": [{"name": "d", "attributes": {"/a": {"string": "a" * 65}}}]}, ["attributes", "string"]),
        (shared(default="1", validValues=["2", "1"]), ["validValues"]),
        (shared(default="0", validRange={"min": "-1"}), ["min"]),
        (shared(default="4", validRange={"min": "1", "max": "3"}), ["default"]),
    ],
)
def test_breach_names_the_wrong_field(spec, wrong):
    assert [each.rule for each in breaches({"spec": spec})] == wrong
