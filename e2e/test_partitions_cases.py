"""Counters that make the scheduler search. No case names a result, since the oracle judges each."""

import pytest

from dra_conformance.explore.allocation.cases import require_right_answers
from dra_conformance.plugin.cases import each_case
from dra_conformance.testing import DeviceSpec, Json, Namespace, Pool, Scheduler
from dra_conformance.testing.cases import (
    ALL,
    HERE,
    THERE,
    AllocationCase,
    Listing,
    claim,
    device,
    devices,
    first_of,
    pod,
    request,
    same,
)

pytestmark = pytest.mark.partitions

COUNTED = ["partition-needs-its-counters", "allocated-partition-spends-its-counters"]
UNDONE = ["partition-needs-its-counters", "released-partition-returns-its-counters"]
A, B = Pool("a", HERE), Pool("b", HERE)
FAR, SINGLY = Pool("pool", THERE), Pool("pool", per_device=True)
TWO_BY_TWO = {title: {"memory": "2", "cores": "2"} for title in ("left", "right")}


def slots(amount: int, title: str = "card") -> dict[str, dict[str, str]]:
    return {title: {"slots": str(amount)}}


def selecting(*nodes: str) -> Json:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": list(nodes)}]}
    if len(nodes) > 1:  # A field can be matched against only one value.
        term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}]}
    return {"nodeSelector": {"nodeSelectorTerms": [term]}}


def probes() -> list[DeviceSpec]:
    """Return a device for each counter of `TWO_BY_TWO`, which needs one of it and nothing else."""
    return [device(f"probe{n}", uses={title: {name: "1"}}) for n, (title, name) in enumerate(EACH_COUNTER)]


EACH_COUNTER = [(title, name) for title, counters in TWO_BY_TWO.items() for name in counters]


@each_case(
    AllocationCase(
        "counter-over-requests-claims-and-pods",
        COUNTED,
        [Listing(counter_sets=slots(5)), Listing([device("plain1"), *(devices("p1 p2 p3 p4 p5 p6", uses=slots(1)))])],
        [
            pod(request("a", "p", 2), request("b", "plain")),
            pod(claim(request("a", "p"), request("b", "p")), claim(request("a", "p", 2))),
            pod(claim(request("a", "p"), request("b", "p")), claim(request("a", "p"))),
            pod(request("a")),
        ],
    ),
    AllocationCase(
        "every-counter-of-every-set-is-spent",
        COUNTED,
        [Listing(counter_sets=TWO_BY_TWO), Listing([device("whole1", uses=TWO_BY_TWO), *probes()])],
        [
            pod(request("a", "whole"), request("b", "probe")),
            pod(request("a", "whole")),
            pod(request("a", "probe")),
        ],
    ),
    AllocationCase(
        "every-counter-of-every-set-is-returned",
        UNDONE,
        [
            Listing(counter_sets=TWO_BY_TWO),
            Listing([device("gpu1", uses=TWO_BY_TWO), device("gpu2"), device("gpu3", uses=TWO_BY_TWO), *probes()]),
        ],
        [pod(request("a", "gpu"), request("b", "probe", 4))],
    ),
    AllocationCase(
        "partitions-of-several-sizes",
        [*UNDONE, "claim-that-can-be-met-is-allocated"],
        [
            Listing(counter_sets=slots(7)),
            Listing([device(f"part{size}", uses=slots(size)) for size in (7, 4, 3, 2, 1, 5)]),
        ],
        [pod(request("a", count=4)), pod(request("a", count=3)), pod(request("a"))],
    ),
    AllocationCase(
        "partition-is-given-up-for-a-constraint",
        UNDONE,
        [
            Listing(counter_sets=slots(2)),
            Listing([device(f"gpu{n}", uses=slots(1), numa=numa) for n, numa in enumerate((0, 1, 2, 1, 1, 3))]),
        ],
        [pod(request("a", count=3), same("numa")), pod(request("a", count=2), same("numa"))],
        bugs=["rejected-partition-keeps-its-counter"],
    ),
    AllocationCase(
        "partition-is-given-up-for-an-alternative",
        [*UNDONE, "alternatives-are-tried-in-order"],
        [
            Listing(counter_sets=slots(4)),
            Listing([device("whole1", uses=slots(4)), *devices("half1 half2", uses=slots(2))]),
        ],
        [pod(first_of("a", request("x", "whole"), request("y", "half", 2), request("z", "half")), request("b"))],
    ),
    AllocationCase(
        "namesake-counters",
        ["counter-belongs-to-its-set-and-pool"],
        [
            Listing(pool=A, counter_sets=slots(1) | slots(1, "other")),
            Listing([*devices("gpu1 gpu2", uses=slots(1)), device("gpu3", uses=slots(1, "other"))], A),
            Listing(pool=B, counter_sets=slots(2)),
            Listing(devices("gpu1 gpu2 gpu3", uses=slots(1)), B),
        ],
        [pod(request("a")), pod(request("a", count=4)), pod(request("a", count=3))],
    ),
    AllocationCase(
        "counters-and-devices-in-several-slices",
        [*COUNTED, "counter-set-serves-its-whole-pool"],
        [
            Listing(counter_sets=slots(2, "left")),
            Listing([device("a1", uses=slots(1, "left")), device("b1", uses=slots(1, "right"))]),
            Listing(counter_sets=slots(2, "right"), pool=FAR),
            Listing([device("b2", uses=slots(1, "right")), device("a2", uses=slots(1, "left"))]),
            Listing([device("both1", uses=slots(1, "left") | slots(1, "right")), device("b3", uses=slots(1, "right"))]),
        ],
        [pod(request("a", "a", 2), request("b", "b2")), pod(request("a", count=2)), pod(request("a"))],
        since="1.35",
    ),
    AllocationCase(
        "counter-shared-by-two-nodes",
        [*COUNTED, "counter-set-serves-its-whole-pool", "pool-is-complete-with-all-its-slices"],
        [
            Listing(devices("far1 far2", uses=slots(1)), FAR),
            Listing(counter_sets=slots(3)),
            Listing(devices("near1 near2", uses=slots(1))),
            Listing(devices("far3", uses=slots(1)), FAR),
        ],
        [
            pod(request("a", "far2"), request("b", "far3"), on=THERE),
            pod(request("a", count=2)),
            pod(request("a")),
            pod(request("a"), on=THERE),
        ],
        since="1.35",
    ),
    AllocationCase(
        "devices-with-nodes-of-their-own",
        ["device-may-select-its-own-nodes", "allocation-selects-nodes-with-its-devices"],
        [
            Listing(
                [
                    device("far1", fields={"nodeName": THERE}),
                    device("far2", fields=selecting(THERE)),
                    *devices("wide1 wide2", fields=selecting(HERE, THERE)),
                    *devices("roaming1 roaming2", fields={"allNodes": True}),
                    device("near1", fields={"nodeName": HERE}),
                    device("near2", fields=selecting(HERE)),
                ],
                SINGLY,
            )
        ],
        [
            pod(request("a", "far")),
            pod(
                claim(request("a", "roaming")),
                claim(request("a", "wide")),
                claim(request("a", "wide"), request("b", "near2")),
                claim(request("a", "roaming"), request("b", "near1")),
            ),
            pod(request("a", "far", ALL), on=THERE),
        ],
    ),
)
def test_partitions_are_allocated_as_far_as_their_counters_go(
    ns: Namespace, scheduler: Scheduler, case: AllocationCase
) -> None:
    """A pod is scheduled just if devices of its node meet its claims within what is left of every counter."""
    require_right_answers(ns, scheduler, case)


def machine(nics: list[DeviceSpec]) -> list[Listing]:
    """Return three cards on two NUMA nodes, each whole, in halves and in quarters, and these NICs in another pool."""
    parts = []
    for card, numa in enumerate((0, 1, 1)):
        for kind, size in (("quarter", 1), ("whole", 4), ("half", 2)):
            for start in range(0, 4, size):
                uses = {f"card-{card}": {f"memory-{n}": "10Gi" for n in range(start, start + size)}}
                parts.append(device(f"{kind}{card}{start}", uses=uses, numa=numa, card=card))
    sets = {f"card-{card}": {f"memory-{n}": "10Gi" for n in range(4)} for card in range(3)}
    return [Listing(counter_sets=sets), Listing(parts), Listing(nics, B)]


SHARED_NIC = {
    "allowMultipleAllocations": True,
    "capacity": {"lanes": {"value": "2", "requestPolicy": {"default": "1"}}},
}
MACHINES = {
    "exclusive-nics": machine([device(f"nic{n}", numa=numa) for n, numa in enumerate((1, 0, 1))]),
    "shared-nics": machine([device("nic0", numa=1, fields=SHARED_NIC), device("nic1", numa=0)]),
}
JOBS = [
    pod(request("a", "quarter"), request("b", "whole"), request("n", "nic"), same("numa")),
    pod(request("a", "half"), request("b", "quarter", 2), request("n", "nic"), same("card", "a", "b"), same("numa")),
    pod(first_of("a", request("x", "whole", 2), request("y", "whole"), request("z", "half")), same("numa")),
    pod(claim(request("a", "half")), claim(request("a", "half"), request("n", "nic"), same("numa"))),
]


@each_case(
    *(
        AllocationCase(
            f"{name}-from-job-{first}",
            [*COUNTED, "claim-that-can-be-met-is-allocated", "alternatives-are-tried-in-order"],
            slices,
            JOBS[first:] + JOBS[:first],
            bugs=["rejected-partition-keeps-its-counter", "capacity-of-the-wrong-device"],
        )
        for name, slices in MACHINES.items()
        for first in (0, 2)
    )
)
def test_jobs_fill_a_machine_as_far_as_they_fit(ns: Namespace, scheduler: Scheduler, case: AllocationCase) -> None:
    """On a machine with partitioned cards and NICs, each job in turn is scheduled just if what is left meets it."""
    require_right_answers(ns, scheduler, case)
