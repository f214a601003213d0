"""What the API server drops and what it keeps, with each gate off alone, in every place where a gated field stands."""

from collections.abc import Callable
from functools import partial

import pytest

from dra_conformance.testing import Cluster, Json, Namespace
from dra_conformance.testing.sweeps import gate_off, gated
from dra_conformance.testing.sweeps.breaches import Breaches
from dra_conformance.testing.sweeps.paths import with_value, without
from dra_conformance.testing.sweeps.schema import Place
from dra_conformance.testing.sweeps.specimens import Specimen
from dra_conformance.testing.sweeps.sweep import Sweep

pytestmark = [pytest.mark.gated_fields, pytest.mark.disruptive, pytest.mark.versions(since="1.34")]

DROPS = {
    gated.ADMIN: "admin-access-off-drops-its-fields",
    gated.ALTERNATIVES: "prioritized-list-off-drops-alternatives",
    gated.BINDING: "binding-off-drops-its-fields",
    gated.CAPACITY: "capacity-off-drops-its-fields",
    gated.DEVICE_STATUS: "device-status-off-drops-its-field",
    gated.EXTENDED: "extended-resource-off-drops-its-fields",
    gated.HEALTH: "health-off-drops-its-field",
    gated.HEALTH_MESSAGE: "health-message-off-drops-its-field",
    gated.LISTS: "list-attributes-off-drops-lists",
    gated.NODE_ALLOCATABLE: "node-allocatable-off-drops-its-fields",
    gated.PARTITIONS: "partitions-off-drops-their-fields",
    gated.TAINTS: "taints-off-drops-taints-and-tolerations",
}
KEEPS = "gate-off-keeps-fields-in-use"
NOTHING_ELSE = "gate-off-drops-nothing-else"
REPORTS_END = "device-status-ends-with-the-allocation"

KINDS = ("ResourceClaim", "ResourceClaimTemplate", "DeviceClass", "ResourceSlice", "Pod")
WITH_INCLUDES = 'device.attributes["dra.test"].models.includes("large")'
LET_THROUGH = {
    "allocation-keeps-gated-fields": (
        "DeviceRequestAllocationResult.tolerations",
        "AllocationResult.allocationTimestamp",
    ),
    "claim-keeps-gated-tolerations": ("ExactDeviceRequest.tolerations", "DeviceSubRequest.tolerations"),
    "claim-keeps-gated-constraint": ("DeviceConstraint.distinctAttribute",),
}
"""These known bugs let fields through. Each has a test in the lane `gates-off`, so that it hides nothing here."""


def specimens_past_known_bugs(sweep: Sweep, cluster: Cluster) -> list[Specimen]:
    names = {name for bug, fields in LET_THROUGH.items() if cluster.has_known_bug(bug) for name in fields}
    return [
        Specimen(each.name, gate_off.without_uses(each.body, [p for p in sweep.places(each.body) if p.name in names]))
        for each in sweep.specimens(*KINDS)
    ]


class GateSweep:
    """It is made while the gate is on, and stores objects that use the gate's fields in one place each."""

    def __init__(self, sweep: Sweep, breaches: Breaches, specimens: list[Specimen], gate: str) -> None:
        self.sweep = sweep
        self.breaches = breaches
        self.gate = gate
        self.specimens = specimens
        may_wipe = gate == gated.HEALTH  # KEP-4680 lets the API server wipe a pod's health.
        self.users = [
            (f"{each} that has only {place}", place, sweep.store(body, status=True), each)
            for each in ([] if may_wipe else self.specimens)
            for place, body in gate_off.single_uses(each.body, self.places(each.body, gate))
        ]
        self.selecting = sweep.store(self.selecting_class()) if gate == gated.LISTS else None

    def places(self, body: Json, *gates: str) -> list[Place]:
        names = {name for gate in gates for name in gated.GATED.get(gate, ())}
        return [place for place in self.sweep.places(body) if place.name in names]

    def selecting_class(self) -> Json:
        (specimen,) = self.sweep.specimens("DeviceClass")
        return with_value(specimen.body, ("spec", "selectors", 1, "cel", "expression"), WITH_INCLUDES)

    def check(self, specimens_now: list[Specimen]) -> None:
        """`specimens_now` are those that were built with the gate off."""
        plain = {each.name: self.check_the_rest_is_stored(each) for each in specimens_now}
        off = gate_off.with_dependants(self.gate)
        for each in self.specimens:
            # An entry that is left invalid gets the whole object refused, which would hide the other places.
            reduced = gate_off.without_whole_entries(each.body, self.places(each.body, *off))
            for body in [each.body] if reduced == each.body else [each.body, reduced]:
                self.check_dropped(each.name, body, self.places(body, *off), plain.get(each.name, {}))
        for title, place, stored, specimen in self.users:
            self.check_kept(f"without {self.gate}, {title}", place, stored, specimen)
        if self.selecting:
            done = f"without {self.gate}, a class that selects by {WITH_INCLUDES}"
            edited = without(self.selecting, ("spec", "config", 1))
            update = partial(self.sweep.try_update, self.selecting, edited)
            self.breaches.gives(KEEPS, f"{done} gets another config", edited, update)

    def check_the_rest_is_stored(self, specimen: Specimen) -> dict[str, Json]:
        """Store a specimen that has all fields but the gate's. Return it without its status, and with it."""
        done = f"without {self.gate}, {specimen}"
        body = self.sweep.fresh(specimen.body)
        create = partial(self.sweep.create, body)
        found = {"spec": self.breaches.gives(NOTHING_ELSE, f"{done} is created", without(body, ("status",)), create)}
        if "status" in body:
            store = partial(self.sweep.store, body, status=True)
            found["status"] = self.breaches.gives(NOTHING_ELSE, f"{done} gets its status", body, store)
        return {part: stored for part, stored in found.items() if stored}

    def check_dropped(self, name: str, body: Json, places: list[Place], plain: dict[str, Json]) -> None:
        """An object with the fields must fare just as one without, whether that is valid or not."""
        if plain and body["kind"] == "ResourceSlice":
            body = with_value(body, ("spec", "pool"), plain["spec"]["spec"]["pool"])
        stripped = without(body, *(place.path for place in places))
        parts = {place.path[0] for place in places}
        writes: dict[str, Callable[[Json], Json]] = {}
        if "spec" in parts:
            writes["is created"] = self.sweep.try_create
        if "spec" in parts and "spec" in plain:
            writes["replaces one without the fields"] = partial(self.sweep.try_update, plain["spec"])
        if "status" in parts and plain.keys() == {"spec", "status"}:
            writes["gets its first status"] = partial(self.sweep.try_status, plain["spec"])
            writes["replaces a status without the fields"] = partial(self.sweep.try_status, plain["status"])
        for how, write in writes.items():
            done = f"without {self.gate}, {name} {how}"
            self.breaches.alike(DROPS[self.gate], done, partial(write, stripped), partial(write, body))

    def check_kept(self, done: str, place: Place, stored: Json, specimen: Specimen) -> None:
        write = self.sweep.try_update if place.path[0] == "spec" else self.sweep.try_status
        self.breaches.gives(KEEPS, f"{done} is written again", stored, partial(write, stored, stored))
        if self.gate == gated.DEVICE_STATUS:
            deallocate = partial(write, stored, stored | {"status": {"devices": stored["status"]["devices"]}})
            self.breaches.gives(REPORTS_END, f"{done} is deallocated", without(stored, ("status",)), deallocate)
        if self.gate == gated.CAPACITY and stored["kind"] == "ResourceClaim" and place.path[0] == "spec":
            allocated = stored | {"status": specimen.body["status"]}
            self.breaches.gives(
                KEEPS, f"{done} gets shares", allocated, partial(self.sweep.try_status, stored, allocated)
            )


@pytest.mark.statements(*DROPS.values(), KEEPS, NOTHING_ELSE, REPORTS_END)
def test_each_gate_takes_away_its_own_fields_and_only_where_they_are_unused(ns: Namespace, cluster: Cluster) -> None:
    """With one gate off, its fields are dropped wherever they are new and kept where in use, and no others are lost."""
    sweep = Sweep(ns)
    breaches = Breaches(sweep)
    specimens = specimens_past_known_bugs(sweep, cluster)
    gates = [GateSweep(sweep, breaches, specimens, gate) for gate in gate_off.can_be_turned_off(cluster)]

    with gate_off.one_gate_off(cluster) as turn_off:
        for each in gates:
            turn_off(each.gate)
            each.check(specimens_past_known_bugs(sweep, cluster))

    breaches.assert_none()
