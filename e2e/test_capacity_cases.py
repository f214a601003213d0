"""Capacities that make the scheduler search and round. No case names a result, since the oracle judges each."""

from collections.abc import Sequence

import pytest

from dra_conformance.explore.allocation.cases import require_right_answers
from dra_conformance.plugin.cases import each_case
from dra_conformance.testing import Json, Namespace, Request, Scheduler, SemVer
from dra_conformance.testing.cases import (
    ALL,
    AllocationCase,
    Listing,
    claim,
    device,
    devices,
    distinct,
    first_of,
    pod,
    request,
)

pytestmark = pytest.mark.capacity

SHARED = ["shareable-device-serves-several-requests", "shares-never-exceed-capacity", "share-has-its-own-id"]
WRONG_DEVICE = ["capacity-of-the-wrong-device"]
ADDRESSES = ["distinct-attribute-compares-addresses"]
VALUES = {"int": (1, 2), "bool": (True, False), "string": ("1.0.0", "1"), "version": (SemVer("1.0.0"), SemVer("1.0.1"))}


def sized(**capacities: int | Json) -> Json:
    return {"capacity": {name: {"value": str(c)} if isinstance(c, int) else c for name, c in capacities.items()}}


def shared(**capacities: int | Json) -> Json:
    return sized(**capacities) | {"allowMultipleAllocations": True}


def share(name: str, of: str = "", count: int | None = 1, **amounts: int) -> Request:
    return request(name, of, count, capacity={"requests": {key: str(amount) for key, amount in amounts.items()}})


def policy_case(name: str, statements: Sequence[str], policy: Json, most: int) -> AllocationCase:
    """Ask for one more than `most`, and then for no amount and for every whole one up to `most`."""
    fields = shared(memory={"value": "100", "requestPolicy": policy})
    every = [share(f"for-{amount}", memory=amount) for amount in range(most + 1)]
    pods = [pod(share("a", memory=most + 1)), pod(request("unasked"), *every)]
    return AllocationCase(
        name, ["unasked-capacity-takes-the-default", *statements], [Listing([device("gpu1", fields=fields)])], pods
    )


@each_case(
    AllocationCase(
        "shares-over-requests-claims-and-pods",
        [*SHARED, "capacity-without-policy-is-taken-as-asked", "share-records-consumed-capacity"],
        [Listing([device("gpu1", fields=shared(memory=10))])],
        [
            pod(share("a", memory=1), share("b", memory=2)),
            pod(claim(share("a", memory=2), share("b", memory=3)), claim(share("a", memory=3))),
            pod(claim(share("a", memory=2), share("b", memory=3)), claim(share("a", memory=2))),
            pod(share("a", memory=1)),
        ],
    ),
    AllocationCase(
        "each-capacity-binds",
        [*SHARED, "unasked-capacity-without-policy-takes-all", "share-records-consumed-capacity"],
        [Listing([device("gpu1", fields=shared(memory=4, cores=4, lanes=4))])],
        [
            pod(share("a", memory=1, cores=1, lanes=0), share("b", memory=1, cores=1, lanes=0)),
            pod(share("a", memory=3, cores=1, lanes=1)),
            pod(share("a", memory=1, cores=1, lanes=1), share("b", memory=1, cores=2, lanes=1)),
            pod(share("a", memory=1, lanes=1)),
            pod(share("a", memory=2, cores=2)),
        ],
    ),
    AllocationCase(
        "share-is-given-up-for-a-later-request",
        [*SHARED, "claim-that-can-be-met-is-allocated"],
        [Listing(devices("gpu1 gpu2 gpu3", fields=shared(memory=4, cores=4)))],
        [
            pod(
                share("a", "gpu1", memory=1, cores=1),
                share("b", memory=2, cores=2),
                share("c", "gpu1", memory=3, cores=3),
                share("d", "gpu3", memory=4, cores=4),
            ),
            pod(share("a", memory=3, cores=1)),
        ],
        bugs=WRONG_DEVICE,
    ),
    AllocationCase(
        "giving-up-a-share-keeps-the-others",
        SHARED,
        [Listing(devices("gpu1 gpu2", fields=shared(memory=4, cores=4)))],
        [
            pod(
                share("a", "gpu1", memory=2, cores=0),
                share("b", memory=1, cores=1),
                share("c", "gpu1", memory=3, cores=1),
            ),
            pod(
                share("a", "gpu1", memory=0, cores=2),
                share("b", memory=1, cores=1),
                share("c", "gpu1", memory=1, cores=3),
            ),
        ],
        bugs=WRONG_DEVICE,
    ),
    AllocationCase(
        "amount-as-a-filter",
        ["capacity-request-filters-devices", "unshareable-device-is-taken-whole", "share-records-consumed-capacity"],
        [
            Listing(
                [
                    device("gpu1"),
                    device("gpu2", fields=sized(memory=4)),
                    device("gpu3", fields=sized(memory=3, cores=4)),
                    device("gpu4", fields=sized(memory=4, cores=2)),
                    device("gpu5", fields=sized(cores=2) | {"allowMultipleAllocations": False}),
                ]
            )
        ],
        [
            pod(share("a", count=2, memory=4, cores=2)),
            pod(share("a", memory=4, cores=2), share("b", "gpu5", cores=1)),
            pod(share("a", count=2, cores=1)),
        ],
        bugs=WRONG_DEVICE,
    ),
    AllocationCase(
        "amount-of-each-device",
        ["capacity-request-is-for-each-device", "capacity-request-filters-devices", "all-gets-every-matching-device"],
        [
            Listing(
                [
                    device("gpu1", fields=shared(cores=8)),
                    device("gpu2", fields=shared(memory=8)),
                    device("gpu3", fields=shared(memory=2)),
                    device("gpu4", fields=shared(memory=6)),
                ]
            )
        ],
        [
            pod(share("a", "gpu4", memory=4), share("b", count=ALL, memory=3)),
            pod(share("a", count=ALL, memory=3)),
            pod(share("a", count=2, memory=4)),
            pod(share("a", count=2, memory=3)),
        ],
        bugs=WRONG_DEVICE,
    ),
    AllocationCase(
        "amount-of-an-alternative",
        ["alternative-has-its-own-terms", "shares-never-exceed-capacity"],
        [Listing([device("gpu1", fields=shared(memory=7))])],
        [pod(first_of("a", share("x", memory=5), share("y", memory=3), share("z", memory=2)))] * 3,
    ),
    AllocationCase(
        "shares-without-a-capacity",
        ["shareable-without-capacity-is-unlimited", "share-has-its-own-id"],
        [Listing([device("nic1", fields={"allowMultipleAllocations": True})])],
        [pod(claim(request("a"), request("b")), claim(request("a", count=ALL))), pod(request("a"))],
    ),
    policy_case(
        "valid-values",
        ["request-rounds-up-to-a-valid-value", "request-above-valid-values-is-not-met"],
        {"default": "4", "validValues": ["2", "4", "7"]},
        most=7,
    ),
    policy_case(
        "range-with-a-step",
        ["request-rounds-up-to-the-minimum", "request-rounds-up-to-a-step", "request-above-the-maximum-is-not-met"],
        {"default": "7", "validRange": {"min": "4", "step": "3", "max": "10"}},
        most=10,
    ),
    policy_case(
        "range-without-a-step",
        ["request-rounds-up-to-the-minimum", "request-within-range-is-taken-as-asked"],
        {"default": "3", "validRange": {"min": "2", "max": "5"}},
        most=5,
    ),
    AllocationCase(
        "rounded-amount-counts",
        ["request-rounds-up-to-a-step", "shares-never-exceed-capacity", "unasked-capacity-takes-the-default"],
        [
            Listing(
                [
                    device(
                        "gpu1",
                        fields=shared(
                            memory={
                                "value": "7",
                                "requestPolicy": {"default": "0", "validRange": {"min": "0", "step": "2"}},
                            },
                            cores={"value": "7", "requestPolicy": {"default": "1"}},
                        ),
                    )
                ]
            )
        ],
        [pod(share("a", memory=7)), pod(share("a", memory=5), share("b", cores=6)), pod(share("a", memory=0))],
    ),
    AllocationCase(
        "shares-of-a-partition",
        ["partition-needs-its-counters", "shareable-device-serves-several-requests"],
        [
            Listing(counter_sets={"card": {"slots": "1"}}),
            Listing(
                [
                    *devices("part1 part2", uses={"card": {"slots": "1"}}, fields={"allowMultipleAllocations": True}),
                    device("spare1", fields={"allowMultipleAllocations": True}),
                ]
            ),
        ],
        [
            pod(request("a", "part1"), request("b"), request("c", "part2")),
            pod(
                request("a", "part1"),
                first_of("b", request("x", "part1", 2), request("y", "part2"), request("z", "part1")),
                request("c", "part1"),
            ),
        ],
        since="1.35",
        bugs=["rejected-partition-keeps-its-counter"],
    ),
)
def test_shares_are_rounded_and_never_exceed_a_capacity(
    ns: Namespace, scheduler: Scheduler, case: AllocationCase
) -> None:
    """A pod is scheduled just if its requests, as their policies round them, fit what is left of every capacity."""
    require_right_answers(ns, scheduler, case)


@each_case(
    *(
        AllocationCase(
            f"{kind}s",
            ["distinct-attribute-needs-different-values", "distinct-attribute-needs-the-attribute"],
            [
                Listing(
                    [
                        device("gpu1"),
                        *devices("gpu2 gpu3", x=one),
                        *devices("gpu4 gpu5", x=another),
                        *(device(f"other{n}", x=VALUES[name][0]) for n, name in enumerate(VALUES) if name != kind),
                    ]
                )
            ],
            [
                pod(*(request(name, "gpu") for name in "abc"), distinct("x")),
                pod(request("a", "gpu"), *(request(n, "other") for n in "bcd"), request("e", "gpu"), distinct("x")),
            ],
            bugs=ADDRESSES,
        )
        for kind, (one, another) in VALUES.items()
    ),
    AllocationCase(
        "value-is-given-up-for-a-later-request",
        ["distinct-attribute-needs-different-values", "constraint-binds-its-requests"],
        [
            Listing(
                [
                    *(device(f"gpu{n}", x=n) for n in range(3)),
                    *devices("disk1 disk2"),
                    device("nic1", x=0),
                    device("cpu1", x=2),
                ]
            )
        ],
        [
            pod(request("a", "gpu0"), request("b", "disk"), request("c", "nic"), distinct("x", "a", "c")),
            pod(
                request("a", "cpu"),
                request("b", "gpu"),
                request("c", "disk"),
                request("d", "nic"),
                distinct("x", "a", "b", "d"),
            ),
        ],
        bugs=ADDRESSES,
    ),
    AllocationCase(
        "value-of-an-abandoned-alternative",
        ["constraint-on-request-binds-any-alternative", "constraint-on-alternative-binds-only-it"],
        [Listing([*devices("nic1 nic2 nic3 gpu1 gpu2 fpga1", x=0), device("cpu1", x=1)])],
        [
            pod(
                request("n", "nic"),
                first_of("a", request("x", "gpu"), request("y", "fpga"), request("z", "cpu")),
                distinct("x", "n", scope),
            )
            for scope in ("a", "a/x", "a/y")
        ],
        bugs=ADDRESSES,
    ),
)
def test_devices_under_distinct_attribute_all_differ(ns: Namespace, scheduler: Scheduler, case: AllocationCase) -> None:
    """A pod is scheduled just if the requests that distinctAttribute binds can get devices that all differ in it."""
    require_right_answers(ns, scheduler, case)
