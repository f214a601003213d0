"""Inventories and claims that make the scheduler search. No case names a result, since the oracle judges each."""

import pytest

from dra_conformance.explore.allocation.cases import require_right_answers
from dra_conformance.plugin.cases import each_case
from dra_conformance.testing import Constraint, Json, Namespace, Pool, Scheduler, SemVer
from dra_conformance.testing.cases import (
    ALL,
    DRIVER,
    HERE,
    THERE,
    AllocationCase,
    ClassSpec,
    Listing,
    attribute,
    claim,
    configuration,
    device,
    devices,
    pod,
    request,
    same,
)

pytestmark = pytest.mark.allocation

FINDS = "claim-that-can-be-met-is-allocated"
A, B = Pool("a", HERE), Pool("b", HERE)
VALUES = {"int": (1, 2), "bool": (True, False), "string": ("1.0.0", "1"), "version": (SemVer("1.0.0"), SemVer("1.0.1"))}
OTHERS = "other.dra.test/numa"
IN_OWN_DOMAIN: Json = {f"{DRIVER}/numa": 0}
IN_OTHER_DOMAIN: Json = {OTHERS: 0}


@each_case(
    AllocationCase(
        "requests-yield-to-each-other",
        [FINDS, "requests-get-distinct-devices", "every-request-must-be-met", "result-names-request-and-device"],
        [Listing(devices("gpu1 gpu2 nic1 nic2"))],
        [
            pod(request("a", "gpu1"), request("b", "nic"), request("c", "gpu1")),
            pod(request("a", count=2), request("b", "gpu"), request("c", "gpu1")),
            pod(request("a")),
        ],
    ),
    AllocationCase(
        "claims-yield-to-each-other",
        [FINDS, "requests-get-distinct-devices", "empty-claim-needs-no-device"],
        [Listing(devices("gpu1 gpu2 nic1"))],
        [
            pod(claim(request("a", "gpu1")), claim(request("a", "nic")), claim(request("a", "gpu1"))),
            pod(claim(request("a")), claim(), claim(request("a", "gpu")), claim(request("a", "gpu1"))),
        ],
    ),
    AllocationCase(
        "count-over-pools-and-slices",
        ["exact-count-gets-that-many", "pool-may-span-slices"],
        [
            Listing(devices("nic1 gpu1"), A),
            Listing(devices("gpu2 nic2 gpu3"), A),
            Listing(devices("gpu4 nic3"), B),
            Listing(devices("gpu5"), B),
        ],
        [pod(request("a", "gpu", 6)), pod(request("a", "gpu", 5), request("b", "nic", 2)), pod(request("a", count=2))],
    ),
    AllocationCase(
        "search-goes-on-from-the-start-of-the-next-pool",
        [FINDS, "pool-may-span-slices"],
        [
            Listing(devices("nic1"), A),
            Listing(devices("nic2 gpu1"), A),
            Listing(devices("gpu2 nic3"), B),
            Listing(devices("gpu3 nic4"), B),
        ],
        [pod(request("a", "gpu", 3), request("b", "nic", 4))],
    ),
    AllocationCase(
        "selectors-of-classes-and-requests",
        ["class-selectors-bind-its-requests", "request-selectors-must-all-hold", "class-counts-as-it-is-at-allocation"],
        [Listing([device(f"gpu{n}", n=n) for n in range(6)])],
        [
            pod(request("a", count=3, by="high", where=[f"{attribute('n')} != 2", f"{attribute('n')} != 5"])),
            pod(request("a", count=2, by="low"), request("b", count=ALL, by="high", where=[f"{attribute('n')} != 5"])),
            pod(request("a", by="low")),
        ],
        {
            "high": ClassSpec([f"{attribute('n')} != 0", f"{attribute('n')} != 1"]),
            "low": ClassSpec([f"{attribute('n')} < 3"]),
        },
    ),
    AllocationCase(
        "all-over-pools-and-slices",
        ["all-gets-every-matching-device", "all-fails-if-a-device-is-taken", "all-needs-at-least-one-device"],
        [Listing(devices("gpu1 nic1 gpu2"), A), Listing(devices("nic2 gpu3"), A), Listing(devices("gpu4"), B)],
        [
            pod(request("a", "nic1"), request("b", "fpga", ALL)),
            pod(request("a", "gpu", ALL), request("b", "nic2")),
            pod(request("a", "nic", ALL)),
        ],
    ),
    AllocationCase(
        "all-beside-other-requests",
        [FINDS, "all-gets-every-matching-device", "requests-get-distinct-devices"],
        [Listing(devices("nic1 gpu1 gpu2 disk1 fpga1"))],
        [
            pod(request("a", "gpu2"), request("b", "gpu", ALL)),
            pod(request("a"), request("b", "gpu", ALL), request("c", "nic"), request("d", "fpga", ALL)),
        ],
    ),
    *(
        AllocationCase(
            f"match-of-{kind}s",
            [
                "match-attribute-needs-one-value",
                "match-attribute-needs-the-attribute",
                "match-attribute-needs-one-type",
            ],
            [
                Listing(
                    [
                        *(device(f"{other}1", x=values[0]) for other, values in VALUES.items() if other != kind),
                        *devices("bare1 bare2"),
                        device("gpu1", x=VALUES[kind][0]),
                        device("gpu2", x=VALUES[kind][1]),
                        device("gpu3", x=VALUES[kind][0]),
                    ]
                )
            ],
            [pod(request("a", count=3), same("x")), pod(request("a"), request("b"), same("x"))],
        )
        for kind in VALUES
    ),
    AllocationCase(
        "match-is-given-up-at-any-depth",
        [FINDS, "match-attribute-needs-one-value"],
        [Listing([device(f"gpu{n}", numa=numa) for n, numa in enumerate((0, 0, 1, 1, 2, 1, 2))])],
        [pod(request("a", count=2), request("b"), same("numa")), pod(request("a", count=3), same("numa"))],
    ),
    AllocationCase(
        "later-constraint-undoes-the-earlier",
        [FINDS, "match-attribute-needs-one-value", "match-attribute-needs-the-attribute"],
        [
            Listing(
                [
                    device("gpu1", numa=0, rack=0),
                    device("gpu2", numa=1, rack=1, bus=1),
                    device("gpu3", numa=1, rack=1, bus=2),
                    device("gpu4", numa=2, rack=1, bus=1),
                    device("gpu5", numa=1, rack=2, bus=1),
                    device("gpu6", numa=1, rack=1, bus=1),
                    device("gpu7", rack=3, bus=3),
                ]
            )
        ],
        [pod(request("a", count=2), same("numa"), same("rack"), same("bus"))] * 2,
    ),
    AllocationCase(
        "unbound-request-between-bound-ones",
        [FINDS, "constraint-binds-its-requests"],
        [Listing([device("gpu1", numa=0), *devices("disk1 disk2"), device("nic1", numa=1), device("gpu2", numa=1)])],
        [
            pod(request("a", "gpu1"), request("b", "disk"), request("c", "nic"), same("numa", "a", "c")),
            pod(request("a", "gpu"), request("b", "disk"), request("c", "nic"), same("numa", "a", "c")),
        ],
    ),
    AllocationCase(
        "each-claim-has-its-own-constraints",
        [FINDS, "constraint-binds-its-requests", "all-gets-every-matching-device"],
        [
            Listing(
                [
                    *(device(f"gpu{n}", numa=numa) for n, numa in enumerate((0, 1, 2, 1))),
                    *devices("nic1 nic2", numa=2),
                    *devices("disk1"),
                ]
            )
        ],
        [
            pod(
                claim(request("a", "gpu", 2), same("numa")),
                claim(request("a", "disk")),
                claim(request("a", "nic", ALL), request("b", "gpu", 1), same("numa", "a")),
            )
        ],
    ),
    AllocationCase(
        "attributes-with-and-without-a-domain",
        ["bare-name-is-in-the-drivers-domain"],
        [
            Listing(
                [
                    device("gpu1", numa=0),
                    device("gpu2", **IN_OWN_DOMAIN),
                    device("gpu3", **IN_OTHER_DOMAIN),
                    device("gpu4", numa=1, **IN_OTHER_DOMAIN),
                ]
            )
        ],
        [
            pod(request("a", count=3), Constraint(OTHERS)),
            pod(request("a", count=3), same("numa")),
            pod(claim(request("a", count=2), same("numa")), claim(request("a", count=2), Constraint(OTHERS))),
        ],
    ),
    AllocationCase(
        "configuration-of-classes-and-claims",
        [
            "allocation-records-all-configuration",
            "allocation-records-configuration-source",
            "allocation-keeps-other-drivers-configuration",
            "claim-configuration-keeps-its-requests",
            "class-configuration-is-for-its-requests",
            "configuration-does-not-affect-allocation",
        ],
        [Listing(devices("gpu1 gpu2 gpu3 gpu4 gpu5 gpu6 gpu7 gpu8"))],
        [
            pod(
                claim(
                    *(
                        request(name, by=by)
                        for name, by in zip("abcdef", ("x", "any", "y", "x", "y", "z"), strict=True)
                    ),
                    configuration("for all"),
                    configuration("for a", "a"),
                    configuration("for f", "f"),
                    configuration("for another driver", driver="absent.dra.test"),
                    configuration("for c", "c"),
                ),
                claim(request("a", count=2, by="y"), configuration("for the second claim", "a")),
            )
        ],
        {name: ClassSpec(config=[configuration(f"{name} {n}") for n in (1, 2)]) for name in "xy"}
        | {"z": ClassSpec(config=[configuration("z", driver="absent.dra.test")])},
        bugs=["class-configuration-unscoped"],
    ),
    AllocationCase(
        "nodes-of-an-allocation",
        [
            "allocation-selects-nodes-with-its-devices",
            "allocation-for-everywhere-has-no-selector",
            "slice-for-a-node-serves-that-node",
            "slice-with-selector-serves-its-nodes",
            "slice-for-all-nodes-serves-any",
        ],
        [
            Listing(devices("local1 local2"), A),
            Listing(devices("narrow1 narrow2"), Pool("narrow", nodes=[HERE])),
            Listing(devices("wide1 wide2 wide3 wide4"), Pool("wide", nodes=[HERE, THERE])),
            Listing(devices("roaming1 roaming2 roaming3"), Pool("roaming")),
        ],
        [
            pod(request("a", "local"), on=THERE),
            pod(request("a", "narrow"), on=THERE),
            pod(claim(request("a", "roaming")), claim(request("a", "wide", 2)), on=THERE),
            pod(
                claim(request("a", "roaming"), request("b", "wide"), request("c", "narrow")),
                claim(request("a", "wide"), request("b", "roaming"), request("c", "local")),
            ),
        ],
    ),
)
def test_pod_gets_devices_just_if_they_meet_its_claims(
    ns: Namespace, scheduler: Scheduler, case: AllocationCase
) -> None:
    """A pod is scheduled just if free devices meet its claims, in whatever order all is written or however edited."""
    require_right_answers(ns, scheduler, case)


def tainted(**effects: str) -> Json:
    return {"taints": [{"key": f"dra.test/{key}", "effect": effect} for key, effect in effects.items()]}


def tolerating(*keys: str) -> list[Json]:
    return [{"key": f"dra.test/{key}", "operator": "Exists", "effect": "NoSchedule"} for key in keys]


@each_case(
    AllocationCase(
        "several-taints-and-tolerations",
        [
            "no-schedule-taint-keeps-a-device-from-claims",
            "no-execute-taint-keeps-a-device-from-claims",
            "taints-add-up",
            "toleration-belongs-to-its-request",
            "tolerations-are-copied-into-the-allocation",
        ],
        [
            Listing(
                [
                    device("gpu1", fields=tainted(a="NoSchedule", c="NoExecute")),
                    device("gpu2", fields=tainted(a="NoSchedule", b="NoSchedule")),
                    device("gpu3", fields=tainted(b="NoSchedule")),
                    device("gpu4"),
                ]
            )
        ],
        [
            pod(request("a", count=2, tolerations=tolerating("a"))),
            pod(
                request("a", tolerations=tolerating("b")), request("b"), request("c", tolerations=tolerating("a", "b"))
            ),
            pod(request("a", tolerations=tolerating("a", "c"))),
        ],
        bugs=["tolerated-taint-evicts"],
    ),
    AllocationCase(
        "taint-without-effect-before-another",
        ["none-taint-has-no-effect", "taints-add-up"],
        [Listing([device("gpu1", fields=tainted(a="None", b="NoSchedule")), device("gpu2", fields=tainted(a="None"))])],
        [pod(request("a")), pod(request("a"))],
        since="1.35",
    ),
    AllocationCase(
        "admin-access-beside-ordinary-claims",
        [
            "admin-access-reaches-devices-in-use",
            "admin-access-to-all-includes-devices-in-use",
            "admin-access-leaves-devices-free",
            "admin-access-is-marked-in-results",
            "admin-access-false-is-ordinary",
        ],
        [Listing(devices("gpu1 gpu2 nic1"))],
        [
            pod(request("a", "gpu1", adminAccess=False), request("b", "nic", adminAccess=True)),
            pod(request("a", "gpu1", adminAccess=False)),
            pod(claim(request("a", "gpu", 2, adminAccess=True)), claim(request("a", count=ALL, adminAccess=True))),
            pod(request("a", count=2)),
        ],
    ),
    AllocationCase(
        "admin-requests-of-one-claim",
        ["requests-get-distinct-devices"],
        [Listing(devices("gpu1 gpu2"))],
        [
            pod(request("a", adminAccess=True), request("b", count=ALL, adminAccess=True)),
            pod(request("a", adminAccess=True), request("b", "gpu1", adminAccess=True)),
        ],
    ),
)
def test_taints_and_admin_access_bear_on_the_search(ns: Namespace, scheduler: Scheduler, case: AllocationCase) -> None:
    """Among several requests, each has its own tolerations and its own admin access, and its results record them."""
    ns.allow_admin_access()

    require_right_answers(ns, scheduler, case)
