"""Alternatives that make the scheduler search. No case names a result, since the oracle judges each."""

import pytest

from dra_conformance.explore.allocation.cases import require_right_answers
from dra_conformance.plugin.cases import each_case
from dra_conformance.testing import Namespace, Scheduler
from dra_conformance.testing.cases import (
    ALL,
    AllocationCase,
    ClassSpec,
    Listing,
    claim,
    configuration,
    device,
    devices,
    first_of,
    pod,
    request,
    same,
)

pytestmark = pytest.mark.prioritized_list

IN_ORDER = ["alternatives-are-tried-in-order", "exactly-one-alternative-is-met", "result-names-the-alternative"]
BEST = first_of("a", request("x", "gpu", 2), request("y", "fpga"), request("z", "cpu", 2))
TAINTED = {"taints": [{"key": "dra.test/taint", "effect": "NoSchedule"}]}
TOLERANT = [{"key": "dra.test/taint", "operator": "Exists"}]


@each_case(
    AllocationCase(
        "each-alternative-in-turn",
        [*IN_ORDER, "alternative-has-its-own-terms", "alternative-is-chosen-for-each-pod"],
        [Listing(devices("cpu1 cpu2 cpu3 fpga1 gpu1 gpu2 gpu3"))],
        [pod(BEST)] * 4,
    ),
    AllocationCase(
        "alternative-yields-to-other-requests",
        [*IN_ORDER, "claim-that-can-be-met-is-allocated"],
        [Listing(devices("gpu1 gpu2 fpga1 cpu1 cpu2 nic1 nic2"))],
        [
            pod(
                claim(BEST, request("b", "gpu2"), first_of("c", request("x", "nic", 3), request("y", "nic"))),
                claim(first_of("a", request("x", "fpga", 2), request("y", "fpga"))),
            )
        ],
    ),
    AllocationCase(
        "all-as-an-alternative",
        [*IN_ORDER, "alternative-has-its-own-terms", "all-gets-every-matching-device"],
        [Listing(devices("gpu1 gpu2 nic1 nic2 nic3 cpu1"))],
        [
            pod(request("a", "gpu2"), first_of("b", request("x", "gpu", ALL), request("y", "nic", ALL))),
            pod(first_of("a", request("x", "cpu", ALL), request("y", "gpu"))),
        ],
        bugs=["all-fails-as-an-alternative"],
    ),
    AllocationCase(
        "constraints-on-alternatives",
        ["constraint-on-request-binds-any-alternative", "constraint-on-alternative-binds-only-it"],
        [Listing([*devices("nic1 nic2 cpu1", numa=1), *devices("gpu1 gpu2 fpga1 fpga2", numa=0)])],
        [
            pod(request("n", "nic"), BEST, same("numa", "n", "a")),
            pod(request("n", "nic"), BEST, same("numa", "n", "a/x")),
            pod(request("n", "nic"), BEST, same("numa", "n", "a/y", "a/z")),
        ],
    ),
    AllocationCase(
        "configuration-of-alternatives",
        ["configuration-follows-the-alternative", "class-configuration-is-for-its-requests"],
        [Listing(devices("gpu1 gpu2 gpu3 gpu4"))],
        [
            pod(
                request("a", by="q"),
                first_of("b", request("x", "fpga", by="p"), request("y", by="q"), request("z", by="r")),
                first_of("c", request("x", by="r"), request("y", by="p")),
                first_of("d", request("x", "fpga", by="r"), request("y", "fpga"), request("z", by="p")),
                *(configuration(f"for {scope}", scope) for scope in ("b", "b/x", "b/y", "c/x", "c/y", "d/z", "a")),
                configuration("for two of one request", "d/x", "d/z"),
            )
        ],
        {name: ClassSpec(config=[configuration(f"{name} {n}") for n in (1, 2)]) for name in "pqr"},
        bugs=["class-configuration-unscoped"],
    ),
    AllocationCase(
        "tolerations-of-alternatives",
        ["toleration-belongs-to-its-request", "tolerations-are-copied-into-the-allocation"],
        [Listing([device("gpu1", fields=TAINTED), device("nic1")])],
        [
            pod(
                first_of("a", request("x", "fpga", tolerations=TOLERANT), request("y", "nic")),
                first_of("b", request("x", "gpu"), request("y", "gpu", tolerations=TOLERANT), request("z")),
            )
        ],
        bugs=["tolerated-taint-evicts"],
    ),
)
def test_request_gets_its_first_alternative_that_can_be_met(
    ns: Namespace, scheduler: Scheduler, case: AllocationCase
) -> None:
    """A request gets the first alternative that fits beside the pod's other requests, with all that goes with it."""
    require_right_answers(ns, scheduler, case)
