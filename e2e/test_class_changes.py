"""Extended resources whose classes come, go and compete."""

import pytest

from dra_conformance.testing import Container, until

pytestmark = [pytest.mark.extended_resources, pytest.mark.gates(DRAExtendedResource=True)]


@pytest.fixture
def rivals(driver):
    """Two classes for one resource. The second wins: it is the later, and the first by name if the times are equal."""
    return [driver.create_class(name, resource=f"{driver.name}/widget") for name in ("loser", "champion")]


def refusal_of(ns, scheduler, driver, resource):
    """Why a pod that asks for the resource is not scheduled, once the scheduler has seen every class."""
    scheduler.allocates(driver.create_class("marker"))
    pod = ns.create_pod("user", [], [Container("main", limits={resource: 1})])
    until("the scheduler to answer", lambda: pod.is_scheduled() or pod.scheduling_refusal())
    return "" if pod.is_scheduled() else pod.scheduling_refusal()


@pytest.mark.known_bug("competing-classes-lose-the-resource")
@pytest.mark.parametrize("deleted", [0, 1], ids=["older", "newer"])
def test_resource_stays_while_one_of_its_classes_does(ns, driver, scheduler, rivals, deleted):
    """When one of two classes for an extended resource is deleted, the other serves it."""
    driver.delete_class(rivals[deleted])

    refusal = refusal_of(ns, scheduler, driver, f"{driver.name}/widget")

    assert not refusal, f"a class that shares its resource with another does not serve: {refusal}"
