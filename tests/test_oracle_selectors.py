"""The oracle reads selectors of devices and of nodes, and says so where it cannot."""

import pytest

from dra_conformance.checks.oracle.cel import selects
from dra_conformance.checks.oracle.inventory import PublishedDevice
from dra_conformance.checks.oracle.nodes import UnknownSelector, nodes_of
from dra_conformance.kube.builders.objects import Device

GPU = PublishedDevice(
    Device("gpu.example.com", "pool", "gpu-0"),
    {
        "attributes": {
            "type": {"string": "Mig"},
            "index": {"int": 3},
            "fast": {"bool": True},
            "driverVersion": {"version": "1.10.0-rc.2+build"},
            "other.example.com/lanes": {"ints": [4, 8]},
        },
        "capacity": {"memory": {"value": "40Gi"}},
    },
)
OWN = "device.attributes['gpu.example.com']"
MEMORY = "device.capacity['gpu.example.com'].memory"
LANES = "device.attributes['other.example.com'].lanes"

TRUE = [
    f"device.driver == 'gpu.example.com' && {OWN}.type == 'Mig'",
    f"{OWN}.index > 5 || {OWN}.fast",
    f"{OWN}.index % 2 == 1 ? {OWN}.type.lowerAscii().matches('^m.g$') : false",
    f"has({OWN}.type) && !has({OWN}.absent) && 'index' in {OWN}",
    f"cel.bind(own, {OWN}, cel.bind(n, own.index, own.fast && [1, 2].all(each, each < n)))",
    f"{OWN}.absent == 1 || true",
    "size(device.attributes['unknown.example.com']) == 0 && !has(device.capacity['unknown.example.com'].memory)",
    "!('unknown.example.com' in device.attributes) && !device.allowMultipleAllocations",
    f"{MEMORY} == quantity('40960Mi') && {MEMORY} != quantity('40G')",
    f"{MEMORY}.compareTo(quantity('40G')) > 0 && {MEMORY}.isLessThan(quantity('1e12'))",
    f"{MEMORY}.sub(quantity('39Gi')).add(1).asInteger() == 1073741825",
    f"{OWN}.driverVersion.isGreaterThan(semver('1.9.0')) && {OWN}.driverVersion.isLessThan(semver('1.10.0'))",
    f"{OWN}.driverVersion == semver('1.10.0-rc.2') && {OWN}.driverVersion.minor() == 10",
    "isQuantity('1.5k') && !isQuantity('200K') && isSemver('1.0.0') && !isSemver('v1.0')",
    f"{LANES}.includes(8) && !{LANES}.includes(2) && {OWN}.index.includes(3) && {LANES}[0] == 4",
]
UNKNOWN = [
    f"{OWN}.absent == 1",
    f"{OWN}.index",
    f"{OWN}.index == 'three'",
    f"{OWN}.driverVersion == '1.10.0'",
    f"{OWN}.driverVersion < {OWN}.driverVersion",
    f"{OWN}.driverVersion.compareTo({MEMORY}) == 0",
    f"{MEMORY}.isLessThan(quantity('200K'))",
    f"{OWN}.?absent.orValue(true)",
    f"{OWN}.type.split('i').size() == 2",
    f"has({OWN}.type.unknownFunction().field)",
    f"cel.bind(own, {OWN}.absent, own == 1)",
    "cel.bind(",
    "",
]


@pytest.mark.parametrize("expression", TRUE)
def test_selector_is_true_and_its_opposite_false(expression):
    assert (selects(expression, GPU), selects(f"!({expression})", GPU)) == (True, False)


@pytest.mark.parametrize("expression", UNKNOWN)
def test_error_or_unknown_function_is_neither_true_nor_false(expression):
    assert (selects(expression, GPU), selects(f"!({expression})", GPU)) == (None, None)


LABELS = {"a": {"rack": "1"}, "b": {"rack": "10", "spare": ""}, "c": {"rack": "none"}, "d": {}}


def selector(*terms):
    return {"nodeSelector": {"nodeSelectorTerms": list(terms)}}


def term(key, operator, *values, of="matchExpressions"):
    return {of: [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("terms", "nodes"),
    [
        ([term("rack", "In", "1", "none")], "ac"),
        ([term("rack", "NotIn", "1")], "bcd"),
        ([term("spare", "Exists")], "b"),
        ([term("rack", "DoesNotExist")], "d"),
        ([term("rack", "Gt", "2")], "b"),
        ([term("rack", "Lt", "2")], "a"),
        ([term("rack", "Exists") | term("metadata.name", "NotIn", "a", of="matchFields")], "bc"),
        ([term("spare", "Exists"), term("rack", "In", "1")], "ab"),
        ([{}], ""),
    ],
)
def test_node_selector_goes_by_labels_only_where_they_are_known(terms, nodes):
    assert nodes_of(selector(*terms), LABELS) == set(nodes)
    with pytest.raises(UnknownSelector):
        nodes_of(selector(*terms), {})
