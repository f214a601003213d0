"""Who may write which part of a claim's status: each set of rights, against each change, by update and by patch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import pytest

from dra_conformance.testing import Actor, Api, Cells, Json, Objects, answer

pytestmark = [
    pytest.mark.device_status,
    pytest.mark.stock_auth,
    pytest.mark.gates(DRAResourceClaimDeviceStatus=True, DRAResourceClaimGranularStatusAuthorization=True),
]

NODE = "no-such-node"
VERBS = ("update", "patch")
BY_NAME = {"key": "metadata.name", "operator": "In", "values": [NODE]}
ON_THE_NODE = [{"matchFields": [BY_NAME]}]
DRIVER_RIGHT = "device-status-needs-the-driver-right"
OWN_NODE = "associated-node-right-is-for-the-claims-node"


@dataclass(frozen=True)
class Change:
    """New values for fields of the status, and the rights beside that to the status which they need."""

    statement: str
    fields: Json
    needs: set[str] = field(default_factory=set)
    """These are `binding`, and `a` and `b` for the two drivers."""


def device(objects: Objects, driver: str, name: str, pool: str = "pool", **more: object) -> Json:
    return {"driver": f"{driver}.{objects.driver}", "pool": pool, "device": name, **more}


def allocation(devices: Sequence[Json], terms: Sequence[Json] = ON_THE_NODE) -> Json:
    where = {"nodeSelector": {"nodeSelectorTerms": terms}} if terms else {}
    return {"devices": {"results": [{"request": "main"} | each for each in devices]}, **where}


def consumers(*names: str) -> list[Json]:
    return [{"apiGroup": "dra.test", "resource": "jobs", "name": name, "uid": name} for name in names]


def edited(entry: Json) -> Json:
    return entry | {"data": {"edited": True}}


def account(objects: Objects, *nodes: str) -> Actor:
    return objects.actor(objects.user, bound_to=nodes)


def writer(objects: Objects) -> str:
    return objects.group_that_may(VERBS, "resourceclaims/status")


def of_driver(objects: Objects, driver: str, prefix: str, verbs: Sequence[str] = VERBS) -> str:
    prefixed = [f"{prefix}-node:{verb}" for verb in verbs]
    return objects.group_that_may(prefixed, "resourceclaims/driver", driver and f"{driver}.{objects.driver}")


def write(actor: Actor, verb: str, path: str, claim: Json, fields: Json) -> str:
    """Try in a dry run to give the claim's status these fields."""
    if verb == "patch":
        return actor.tries(partial(Api.patch, path=f"{path}/status", body={"status": fields}, dryRun="All"))
    body = claim | {"status": claim["status"] | fields}
    return actor.tries(partial(Api.replace, path=f"{path}/status", body=body, dryRun="All"))


def changes_to_an_allocated_claim(objects: Objects) -> tuple[Json, dict[str, Change]]:
    """Return the claim's status and the changes. Its devices have namesakes in another pool and another driver."""
    a, a_beside, a_namesake = device(objects, "a", "x"), device(objects, "a", "y"), device(objects, "a", "x", "other")
    b, new_a, new_b = device(objects, "b", "x"), device(objects, "a", "new"), device(objects, "b", "new")
    reported = [a, a_beside, a_namesake, b]
    status = {"allocation": allocation([*reported, new_a, new_b]), "reservedFor": consumers("1", "2")}

    def reports(entries: list[Json], *drivers: str) -> Change:
        return Change(DRIVER_RIGHT, {"devices": entries}, set(drivers))

    def reserves(*names: str) -> Change:
        return Change("reservation-needs-the-binding-right", {"reservedFor": consumers(*names)}, {"binding"})

    return status | {"devices": reported}, {
        "changes nothing": Change("claim-status-needs-the-status-right", {}),
        "adds a first entry of a": reports([new_a, *reported], "a"),
        "adds a last entry of b": reports([*reported, new_b], "b"),
        "edits the first entry of a": reports([edited(a), a_beside, a_namesake, b], "a"),
        "edits the last entry of a": reports([a, a_beside, edited(a_namesake), b], "a"),
        "edits the entry of b": reports([a, a_beside, a_namesake, edited(b)], "b"),
        "edits entries of both": reports([edited(a), a_beside, a_namesake, edited(b)], "a", "b"),
        "removes an entry of a": reports([a_beside, a_namesake, b], "a"),
        "removes the entry of b": reports([a, a_beside, a_namesake], "b"),
        "edits an entry of a and removes that of b": reports([edited(a), a_beside, a_namesake], "a", "b"),
        "removes all entries": reports([], "a", "b"),
        "adds a reservation": reserves("1", "2", "3"),
        "replaces a reservation": reserves("1", "3"),
        "removes a reservation": reserves("1"),
        "deallocates": Change(
            "allocation-needs-the-binding-right", {"allocation": None, "reservedFor": []}, {"binding"}
        ),
    }


@pytest.mark.statements(
    "claim-status-needs-the-status-right",
    "allocation-needs-the-binding-right",
    "reservation-needs-the-binding-right",
    DRIVER_RIGHT,
    "arbitrary-node-right-is-for-every-claim",
)
@pytest.mark.parametrize("verb", VERBS)
def test_each_part_of_the_status_needs_its_own_right(objects: Objects, verb: str) -> None:
    """To add, change or remove a part of a claim's status takes the right to that part, and to no part that stays."""
    status, changes = changes_to_an_allocated_claim(objects)
    only = device(objects, "a", "x")
    allocates = partial(Change, "allocation-needs-the-binding-right")
    claims = {
        objects.claim_with_status(status): changes,
        objects.claim_with_status({}): {
            "allocates": allocates({"allocation": allocation([only])}, {"binding"}),
            "allocates and reports": allocates({"allocation": allocation([only]), "devices": [only]}, {"binding", "a"}),
        },
        objects.claim_with_status({"allocation": allocation([only])}): {
            "deallocates an unreserved claim": allocates({"allocation": None}, {"binding"})
        },
    }
    groups = {
        "status": writer(objects),
        "binding": objects.group_that_may([verb], "resourceclaims/binding"),
        "a": of_driver(objects, "a", "associated", [verb]),
        "b": of_driver(objects, "b", "arbitrary", [verb]),
    }
    holdings = [{"status", *more} for more in ((), ["binding"], ["a"], ["b"], ["a", "b"], ["binding", "a"])]
    cells = Cells()

    for path, of_claim in claims.items():
        claim = objects.api.get(path)
        for rights, (does, change) in product([*holdings, {"binding", "a", "b"}], of_claim.items()):
            actor = account(objects, NODE).joining(*(groups[right] for right in rights))
            statement = change.statement if "status" in rights else "claim-status-needs-the-status-right"
            seen = write(actor, verb, path, claim, change.fields)
            cell = f"an account with rights to {', '.join(sorted(rights))} {does}"
            cells.expect(statement, cell, seen, answer(rights >= {"status", *change.needs}))

    cells.assert_all_right()


@pytest.mark.statements(
    OWN_NODE, "associated-node-right-needs-one-named-node", "arbitrary-node-right-is-for-every-claim"
)
def test_right_for_the_own_node_needs_an_account_on_the_claims_only_node(objects: Objects) -> None:
    """An associated-node verb serves a service account on the one node that the claim names. The other serves all."""
    entry = device(objects, "a", "x")
    by_label = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
    other = BY_NAME | {"values": ["no-other-node"]}
    selectors: dict[str, Sequence[Json]] = {
        "the node": ON_THE_NODE,
        "all nodes": [],
        "the node or another": [*ON_THE_NODE, {"matchFields": [other]}],
        "all but the node": [{"matchFields": [BY_NAME | {"operator": "NotIn"}]}],
        "the node's label": [{"matchExpressions": [by_label]}],
        "the node's name and label": [{"matchFields": [BY_NAME], "matchExpressions": [by_label]}],
        "the node's name and another": [{"matchFields": [BY_NAME, other]}],
    }
    actors = {
        "an account on the node": account(objects, NODE),
        "an account on another node": account(objects, "no-third-node"),
        "an account on no node": account(objects),
        "an account with an empty node name": account(objects, ""),
        "an account on two nodes": account(objects, NODE, "no-third-node"),
        "a person on the node": objects.actor(bound_to=[NODE]),
    }
    status = writer(objects)
    rights = {prefix: of_driver(objects, "a", prefix) for prefix in ("associated", "arbitrary")}
    cells = Cells()

    for where, terms in selectors.items():
        path = objects.claim_with_status({"allocation": allocation([entry], terms)})
        for (who, actor), (prefix, group) in product(actors.items(), rights.items()):
            seen = write(actor.joining(status, group), "patch", path, {}, {"devices": [entry]})
            if prefix == "arbitrary":
                statement, wanted = "arbitrary-node-right-is-for-every-claim", True
            elif where == "the node":
                statement, wanted = OWN_NODE, who == "an account on the node"
            else:
                statement, wanted = "associated-node-right-needs-one-named-node", False
            cells.expect(statement, f"{who}, with {prefix}-node, reports on a claim for {where}", seen, answer(wanted))

    cells.assert_all_right()


@pytest.mark.statements("node-aware-verbs-follow-the-request", "reservation-needs-the-binding-right")
def test_right_to_update_is_no_right_to_patch(objects: Objects) -> None:
    """A right to a claim's binding or to a driver's entries serves requests with its own verb only."""
    entry = device(objects, "a", "x")
    path = objects.claim_with_status({"allocation": allocation([entry])})
    claim, actor = objects.api.get(path), account(objects, NODE).joining(writer(objects))
    reports = Change("node-aware-verbs-follow-the-request", {"devices": [entry]})
    reserves = Change("reservation-needs-the-binding-right", {"reservedFor": consumers("1")})
    cells = Cells()

    for held in VERBS:
        rights = {
            "binding": (objects.group_that_may([held], "resourceclaims/binding"), reserves),
            "associated-node": (of_driver(objects, "a", "associated", [held]), reports),
            "arbitrary-node": (of_driver(objects, "", "arbitrary", [held]), reports),
        }
        for (right, (group, change)), verb in product(rights.items(), VERBS):
            seen = write(actor.joining(group), verb, path, claim, change.fields)
            cells.expect(change.statement, f"{verb} with the right {right}:{held}", seen, answer(verb == held))

    cells.assert_all_right()


@pytest.mark.gates(DRAConsumableCapacity=True)
@pytest.mark.statements(DRIVER_RIGHT, "device-status-is-per-share")
def test_each_share_has_an_entry_that_only_its_driver_may_touch(objects: Objects) -> None:
    """Where one driver has reported on two shares of a device, another may write its own entry, but not those."""
    first, second = (device(objects, "a", "x", shareID=f"{n * 8}-0000-4000-8000-{n * 12}") for n in "12")
    own = device(objects, "b", "x")
    path = objects.claim_with_status(
        {"allocation": allocation([first, second, own]), "devices": [first, edited(second)]}
    )
    stored = [(each["shareID"], "data" in each) for each in objects.api.get(path)["status"]["devices"]]
    assert stored == [(first["shareID"], False), (second["shareID"], True)]
    actor = account(objects).joining(writer(objects), of_driver(objects, "b", "arbitrary"))
    changes = {
        "adds its own entry": [first, edited(second), own],
        "edits the first share": [edited(first), edited(second)],
        "edits the second share": [first, second],
        "removes the first share": [edited(second)],
        "removes the second share": [first],
    }
    cells = Cells()

    for does, entries in changes.items():
        seen = write(actor, "patch", path, {}, {"devices": entries})
        cells.expect(DRIVER_RIGHT, f"the other driver {does}", seen, answer(own in entries))

    cells.assert_all_right()
