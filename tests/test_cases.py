"""What a case of allocation needs follows from what it says, and its other forms ask the same."""

import pytest

from dra_conformance.testing import Pool
from dra_conformance.testing.cases import (
    HERE,
    THERE,
    AllocationCase,
    Listing,
    device,
    devices,
    distinct,
    first_of,
    pod,
    request,
)

SIZED = {"capacity": {"memory": {"value": "1"}}}


@pytest.mark.parametrize(
    ("listing", "parts", "gates"),
    [
        (Listing([device("gpu1", fields=SIZED)]), [request("a")], []),
        (Listing(), [request("a", adminAccess=False)], ["DRAAdminAccess"]),
        (Listing(), [first_of("a", request("x"))], ["DRAPrioritizedList"]),
        (Listing(), [request("a", capacity={"requests": {"memory": "1"}})], ["DRAConsumableCapacity"]),
        (Listing(), [request("a"), distinct("x")], ["DRAConsumableCapacity"]),
        (Listing([device("gpu1", uses={"card": {"slots": "1"}})]), [request("a")], ["DRAPartitionableDevices"]),
        (Listing(pool=Pool("pool", per_device=True)), [request("a")], ["DRAPartitionableDevices"]),
    ],
)
def test_case_needs_the_gates_of_its_fields(listing, parts, gates):
    assert list(AllocationCase("case", [], [listing], [pod(*parts)]).gates) == gates


def test_case_needs_a_second_node_only_if_it_names_one():
    assert [AllocationCase("case", [], [], [pod(request("a"), on=node)]).nodes for node in (HERE, THERE)] == [1, 2]


def test_reversed_case_keeps_the_order_of_pods_and_alternatives():
    choice = first_of("b", request("x"), request("y"))
    slices = [Listing(devices("a1 a2"), Pool("a")), Listing(devices("b1"), Pool("b"))]

    turned = AllocationCase("case", [], slices, [pod(request("a"), choice), pod(request("c"))]).reversed()

    by_pool = sorted(turned.slices, key=lambda each: each.pool.name)
    assert [one.name for each in by_pool for one in each.devices] == ["b1", "a2", "a1"]
    assert turned.pods == [pod(choice, request("a")), pod(request("c"))]
