"""Attributes that a request computes from a device, for the claim's constraints to compare."""

import pytest

from dra_conformance.testing import Constraint, DeviceSpec, Drivers, Json, Objects, Scheduler

pytestmark = [pytest.mark.derived_attributes, pytest.mark.gates(DRADerivedAttributes=True)]

NUMA = "derived/numa"


def deriving(expression: str, name: str = NUMA) -> Json:
    return {"derivedAttributes": [{"name": name, "expression": expression}]}


@pytest.mark.statements("derived-attribute-serves-constraints")
def test_devices_of_two_drivers_match_in_what_is_derived(drivers: Drivers, scheduler: Scheduler) -> None:
    """Two drivers' devices that say the same in different attributes are matched by a derived one, or not at all."""
    cards = drivers.offer([DeviceSpec(f"card-{n}", {"numa": n}) for n in (0, 1)])
    ports = drivers.offer([DeviceSpec(f"port-{n}", {"socket": str(n)}) for n in (1, 2)])
    requests = [
        cards.request("card", **deriving(cards.attribute("numa"))),
        ports.request("port", **deriving(f"int({ports.attribute('socket')})")),
    ]

    assert scheduler.allocates(*requests, constraints=[Constraint(NUMA)]).device_names() == ["card-1", "port-1"]
    scheduler.refuses(*requests, constraints=[Constraint(NUMA)])


@pytest.mark.statements("derived-attribute-overrides-published")
def test_derived_attribute_hides_a_published_one_from_constraints(drivers: Drivers, scheduler: Scheduler) -> None:
    """A constraint compares the derived value where the device publishes an attribute of the same name."""
    driver = drivers.offer([DeviceSpec(f"dev-{n}", {"slot": n}) for n in (1, 2, 3)])
    by_pairs = deriving(f"{driver.attribute('slot')} / 2", f"{driver.name}/slot")
    same = [driver.constraint("slot")]
    scheduler.refuses(driver.request(count=2), constraints=same)

    claim = scheduler.allocates(driver.request(count=2, **by_pairs), constraints=same)

    assert claim.device_names() == ["dev-2", "dev-3"]


@pytest.mark.recommended
def test_derived_attribute_must_be_used_by_a_constraint(objects: Objects) -> None:
    """A claim that derives an attribute which none of its constraints names is invalid."""
    request = objects.request(**deriving("1"))

    assert objects.refusal(objects.claim(request, constraints=[Constraint(NUMA)])) == ""
    assert "derivedAttributes" in objects.refusal(objects.claim(request))
