"""A pod that nobody touches recovers once an obstacle has ended, by any route and after any time."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import pytest

from dra_conformance.testing import Deadline, DevicePlugins, Drivers, Namespace, Rest, Scheduler
from dra_conformance.testing.recovery import in_the_control_plane as control_plane
from dra_conformance.testing.recovery import on_the_node as node
from dra_conformance.testing.recovery.scene import Obstacle, Scene

pytestmark = [pytest.mark.recovery, pytest.mark.versions(since="1.34")]

AT_ONCE = 5
"""By then the kubelet's own updates of a pod's status, each of which makes it try again, are over."""
MUCH_LATER = 95
"""By then the kubelet has tried again in vain, and a controller's pauses have grown to over a minute."""
PROMPTLY = 30
"""The kubelet tries again after 10 s wherever else a pod's sync fails."""
SYNC_PERIOD = 60
"""The kubelet looks at a pod again no sooner than this after it last did."""
HANG = 45
"""The kubelet waits this long for a driver's answer."""

since_1_35 = pytest.mark.versions(since="1.35")
with_health = [pytest.mark.gates(ResourceHealthStatus=True), since_1_35]


@dataclass(frozen=True)
class Row:
    """An obstacle, with the ways in which it ends. Each of those is a cell of the table."""

    obstacle: Obstacle
    endings: Sequence[str]
    statement: str
    marks: Sequence[pytest.MarkDecorator] = ()
    bound: float = Deadline.REACTION
    """The pod has this long to recover."""
    much_later: float = MUCH_LATER
    is_late_by: str = ""
    """This known bug makes the pod wait for the kubelet's periodic sync."""
    later_meets: str = ""
    """This known bug shows once the obstacle has stood for long."""


def before_the_start(obstacle: Obstacle, endings: Sequence[str], statement: str) -> Row:
    return Row(obstacle, endings, statement, bound=Deadline.KUBELET_RETRY, is_late_by="failed-prepare-is-retried-late")


RETURNS = ["starts", "restarts-after-a-crash", "is-replaced", "registers-again", "serves-again"]
MENDS = ["ceases-to-fail", "ceases-to-refuse", "ceases-to-omit", "restarts"]

OF_THE_KUBELET = [
    Row(
        node.departed_device_plugin,
        ["gets-a-class"],
        "resource-has-different-backing-on-different-nodes",
        [pytest.mark.gates(DRAExtendedResource=True), since_1_35, pytest.mark.needs_kind],
        much_later=320,  # The kubelet forgets a device plugin after five minutes.
        later_meets="forgotten-plugin-blocks-its-resource",
    ),
    before_the_start(node.missing_claim, ["is-made"], "kubelet-rechecks-refused-pod"),
    before_the_start(node.unallocated_claim, ["is-allocated"], "prescheduled-pod-starts-once-its-claims-are-ready"),
    before_the_start(node.full_reservations, ["get-room"], "kubelet-rechecks-refused-pod"),
    before_the_start(node.driver_absent_at_the_start, RETURNS, "absent-driver-holds-pod-back"),
    before_the_start(node.failing_prepare, [*MENDS, "ceases-to-hang"], "prepare-failure-is-reported-and-retried"),
    before_the_start(node.prepared_namesake, ["is-unprepared"], "kubelet-rechecks-refused-pod"),
    Row(node.driver_absent_at_the_end, RETURNS, "unprepare-failure-is-retried"),
    Row(node.failing_unprepare, [*MENDS, "ceases-to-hang"], "unprepare-failure-is-retried"),
    Row(node.failing_unprepare_of_a_finished_pod, ["ceases-to-fail"], "kubelet-unprepares-finished-pod"),
    Row(node.failing_unprepare_of_a_removed_pod, ["ceases-to-fail"], "kubelet-unprepares-each-prepared-claim"),
    Row(
        node.standing_report,
        ["expires"],
        "health-timeout-is-per-device",
        with_health,
        Deadline.KUBELET_RETRY,
        is_late_by="expired-health-stays",
    ),
    Row(
        node.standing_report,
        ["loses-its-driver"],
        "health-is-unknown-after-driver-leaves",
        with_health,
        Deadline.KUBELET_RETRY,
        is_late_by="end-of-a-health-stream-is-mishandled",
    ),
    Row(node.driver_absent_under_a_pod, RETURNS, "health-stream-starts-at-registration", with_health),
]

# The controller's pause doubles with each failure, so it may be about as long as the obstacle has stood.
OF_THE_CONTROLLER = [
    Row(control_plane.missing_template, ["is-made"], "template-yields-a-claim-for-each-pod", bound=120),
    Row(
        control_plane.used_up_quota,
        ["is-raised", "is-deleted", "is-freed"],
        "template-yields-a-claim-for-each-pod",
        [pytest.mark.needs_kind],
        bound=120,
    ),
]

FREED = "freed-device-wakes-a-waiting-pod"
REPUBLISHED = "slice-change-wakes-a-waiting-pod"
with_taints = [pytest.mark.gates(DRADeviceTaints=True)]
with_counters = [pytest.mark.gates(DRAPartitionableDevices=True)]
with_capacity = [pytest.mark.gates(DRAConsumableCapacity=True)]
with_conditions = [pytest.mark.gates(DRADeviceBindingConditions=True, DRAResourceClaimDeviceStatus=True)]

OF_THE_SCHEDULER = [
    Row(control_plane.claim_being_deleted, ["is-made-anew"], "new-claim-wakes-its-pod"),
    Row(control_plane.missing_class, ["is-made"], "class-change-wakes-a-waiting-pod"),
    Row(control_plane.narrow_class, ["is-edited", "is-made-anew"], "class-change-wakes-a-waiting-pod"),
    Row(control_plane.taken_device, ["loses-its-pod", "sees-its-pod-finish"], FREED),
    Row(control_plane.taken_device, ["gets-a-sibling"], REPUBLISHED),
    Row(
        control_plane.tainted_device,
        ["loses-its-taint", "gets-a-tolerated-taint", "is-published-anew"],
        "taint-that-ends-has-no-more-effect",
        with_taints,
    ),
    Row(control_plane.spent_counter, ["is-released"], FREED, with_counters),
    Row(control_plane.spent_counter, ["is-drawn-on-less"], REPUBLISHED, with_counters),
    Row(control_plane.spent_capacity, ["is-released"], FREED, with_capacity),
    Row(control_plane.spent_capacity, ["is-raised"], REPUBLISHED, with_capacity),
    Row(control_plane.unready_device, ["gets-ready"], "binding-proceeds-when-conditions-hold", with_conditions),
    Row(control_plane.unready_device, ["fails"], "binding-failure-clears-the-allocation", with_conditions),
]

by_a_slice = [pytest.mark.known_bug("deleted-slice-wakes-no-pod")]
by_a_claim = [pytest.mark.known_bug("deleted-claim-wakes-no-pod")]

# These never stand for long. An unsound pool can hold up other tests' pods, and those tests' objects hide the bugs.
ONLY_ALONE = [
    Row(control_plane.incomplete_pool, ["gets-its-slice", "is-recounted"], REPUBLISHED, [pytest.mark.hazardous]),
    Row(control_plane.invalid_pool, ["is-edited", "gets-a-new-generation"], REPUBLISHED, [pytest.mark.hazardous]),
    Row(control_plane.newer_generation, ["is-deleted"], "pool-generation-may-be-reset", by_a_slice),
    Row(control_plane.unprotected_holder, ["is-deleted"], FREED, by_a_claim),
]


def cell(row: Row, ending: str, *, when: str = "", bug: str = "") -> object:
    name = "-".join(filter(None, [row.obstacle.__name__.replace("_", "-"), ending, when]))
    marks = [pytest.mark.statements(row.statement), *row.marks, *([pytest.mark.known_bug(bug)] if bug else [])]
    return pytest.param(row, ending, *([when] if when else []), id=name, marks=marks)


def cells(*tables: Sequence[Row]) -> list[tuple[Row, str]]:
    return [(row, ending) for table in tables for row in table for ending in row.endings]


@pytest.fixture
def scene(ns: Namespace, drivers: Drivers, scheduler: Scheduler, device_plugins: DevicePlugins) -> Scene:
    return Scene(ns, drivers, scheduler, device_plugins)


@pytest.mark.slow
@pytest.mark.statements(*Rest.STATEMENTS)
@pytest.mark.parametrize(
    ("row", "ending", "when"),
    [
        *(
            cell(row, ending, when="later", bug=row.later_meets)
            for row, ending in cells(OF_THE_KUBELET, OF_THE_CONTROLLER, OF_THE_SCHEDULER)
        ),
        *(cell(row, ending, when="at-once") for row, ending in cells(OF_THE_KUBELET, OF_THE_CONTROLLER)),
    ],
)
def test_pod_recovers_unaided(scene: Scene, rest: Rest, row: Row, ending: str, when: str) -> None:
    """However an obstacle ends, at once or much later, an untouched pod recovers in time, and all comes to rest."""
    with row.obstacle(scene, ending) as goal:
        goal.assert_unmet_for(row.much_later if when == "later" else AT_ONCE)

    goal.wait(deadline=row.bound)

    rest.check()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "ending"),
    [cell(row, ending, bug=row.is_late_by) for row, ending in cells(OF_THE_KUBELET) if row.is_late_by],
)
def test_pod_does_not_wait_for_the_periodic_sync(scene: Scene, row: Row, ending: str) -> None:
    """The kubelet acts on the end of an obstacle within 30 s, and not only when it next looks at every pod."""
    earliest_sync = time.monotonic() + SYNC_PERIOD + (HANG if ending == "ceases-to-hang" else 0)
    with row.obstacle(scene, ending) as goal:
        goal.assert_unmet_for(AT_ONCE)

    goal.wait_ahead_of(earliest_sync, deadline=PROMPTLY)


@pytest.mark.serial  # Other tests' objects would also wake a waiting pod.
@pytest.mark.parametrize(("row", "ending"), [cell(*each) for each in cells(OF_THE_SCHEDULER, ONLY_ALONE)])
def test_end_of_an_obstacle_wakes_the_pod(scene: Scene, row: Row, ending: str) -> None:
    """The scheduler tries a waiting pod again on the one change that ends its obstacle."""
    with row.obstacle(scene, ending) as goal:
        goal.assert_unmet_for(0)

    goal.wait(deadline=row.bound)
