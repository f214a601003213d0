"""What a driver calls its pools and attributes, and the values of the attributes that are standard."""

import re
from collections import Counter

import pytest

from dra_conformance.driver.testing import DriverUnderTest, assert_none, sources

pytestmark = [pytest.mark.driver, pytest.mark.serial, pytest.mark.versions(since="1.32")]

contract = pytest.mark.contract

BUS = "[0-9a-f]{4,}:[0-9a-f]{2}"
STANDARD = {
    "resource.kubernetes.io/pcieRoot": ("string", f"pci{BUS}"),
    "resource.kubernetes.io/pciBusID": ("string", rf"{BUS}:[0-9a-f]{{2}}\.[0-7]"),
    "resource.kubernetes.io/numaNode": ("int", r"\d+"),
}
"""The type of each standard attribute, and the form of its values."""


def attributes(vendor: DriverUnderTest) -> set[tuple[str, str, str]]:
    """The full name, the type and the value of each. A list stands as its single values."""
    return {
        (name if "/" in name else f"{vendor.name}/{name}", kind.removesuffix("s"), str(value))
        for device in vendor.details().values()
        for name, attribute in device.get("attributes", {}).items()
        for kind, values in attribute.items()
        for value in (values if isinstance(values, list) else [values])
    }


@pytest.mark.recommended
@pytest.mark.statements("driver-names-pools-after-nodes")
@contract(sources.POOL_NAMES, "Give the pool the node's name, by which an admin can then taint its devices.")
def test_only_pool_of_a_node_has_its_name(vendor: DriverUnderTest) -> None:
    """A driver that has one pool for a node names it after that node."""
    pools = {each["spec"]["pool"]["name"] for each in vendor.local_slices()}
    vendor.needs(len(pools) == 1, "the node has no pool of its own, or several")

    assert_none(pools - {vendor.node}, f"the pool of node {vendor.node} has another name")


@pytest.mark.recommended
@pytest.mark.statements("driver-gives-an-attribute-one-type")
@contract(sources.SLICE_API, "Use one type for each name. A selector or a constraint cannot compare across types.")
def test_attribute_has_one_type_on_all_devices(vendor: DriverUnderTest) -> None:
    """An attribute of one name has the same type on every device. A list counts as the type of its values."""
    typed = {(name, kind) for name, kind, _ in vendor.needs(attributes(vendor), "no device has an attribute")}

    types = Counter(name for name, _ in typed)

    assert_none([f"{name}: {kind}" for name, kind in typed if types[name] > 1], "these attributes have several types")


@pytest.mark.recommended  # Kubernetes may have defined a name that this list lacks.
@pytest.mark.statements("driver-keeps-out-of-the-reserved-domain")
@contract(sources.DEVICES, "Put a name of your own into your own domain, or give it none.")
def test_reserved_domain_has_only_standard_names(vendor: DriverUnderTest) -> None:
    """Each attribute or capacity whose name is in kubernetes.io, or below it, is one that Kubernetes has defined."""
    devices = vendor.details().values()
    names = {name for device in devices for field in ("attributes", "capacity") for name in device.get(field, {})}

    reserved = {name for name in names if re.match(r"([^/]+\.)?kubernetes\.io/", name)}

    vendor.needs(reserved, "no device has a name in kubernetes.io")
    assert_none(reserved - STANDARD.keys(), "we know of no standard with these names")


@pytest.mark.statements("driver-formats-pci-attributes", "driver-formats-the-numa-attribute")
@contract(sources.SLICE_API, "Spell the value as sysfs does, or leave the attribute out. Other drivers match on it.")
def test_standard_attributes_are_well_formed(vendor: DriverUnderTest) -> None:
    """The attributes pcieRoot, pciBusID and numaNode have the type and the form that Kubernetes has defined."""
    found = [each for each in attributes(vendor) if each[0] in STANDARD]

    malformed = [
        f"{name}: {kind} {value}"
        for name, kind, value in vendor.needs(found, "no device has a standard attribute")
        if kind != STANDARD[name][0] or not re.fullmatch(STANDARD[name][1], value, re.IGNORECASE)
    ]

    assert_none(malformed, "these standard attributes are malformed")
