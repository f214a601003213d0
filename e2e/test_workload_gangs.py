"""Gangs whose members share a new claim, and are all bound at one moment."""

import time

import pytest

from dra_conformance.testing import DeviceClass, Drivers, Namespace, Pool, Scheduler
from dra_conformance.testing.pod_status import condition_of
from dra_conformance.testing.refusals import Write, refusing
from dra_conformance.testing.rush import Rush

pytestmark = [
    pytest.mark.workload,
    pytest.mark.gates(GenericWorkload=True, DRAWorkloadResourceClaims=True),
    pytest.mark.parametrize(
        (),
        [
            pytest.param(
                id="1.36",
                marks=[pytest.mark.versions(since="1.36", until="1.36"), pytest.mark.gates(GangScheduling=True)],
            ),
            pytest.param(id="later", marks=pytest.mark.versions(since="1.37")),
        ],
    ),
]

PAIRS = 100


@pytest.mark.known_bug("gang-trips-over-its-own-allocation", provoked=False)
@pytest.mark.statements("group-claim-is-reserved-for-the-group")
def test_gang_with_nothing_in_its_way_is_bound_without_an_error(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler
) -> None:
    """No member's binding fails because another member has stored the allocation that they share."""
    driver = drivers.offer(1)
    claim = ns.create_claim(driver.device_class)
    gang = ns.create_group([claim], min_count=4)
    scheduler.wait_caught_up()

    members = [ns.create_parked_pod(f"member-{n}", [claim], only_on=driver.node, group=gang) for n in range(4)]
    for pod in members:
        pod.wait_scheduled()

    assert claim.reservations() == [gang.reservation]
    conditions = (condition_of(each.status, "PodScheduled") for pod in members for each in pod.revisions())
    errors = [each["message"] for each in conditions if each.get("reason") == "SchedulerError"]
    assert not errors, f"a member's first attempt failed: {errors[0]}"


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.known_bug("gangs-get-one-device-twice", provoked=False)
@pytest.mark.statements(
    "group-template-yields-one-claim", "device-in-flight-is-taken", "class-change-wakes-a-waiting-pod"
)
@pytest.mark.parametrize(("gangs", "members"), [pytest.param(100, 3, id="many"), pytest.param(1, 300, id="large")])
def test_rush_of_gangs_is_bound_whole(ns: Namespace, drivers: Drivers, gangs: int, members: int) -> None:
    """Of hundreds of members that are woken at once, each is bound, and each gang has one device of its own."""
    driver = drivers.offer(0)
    rush = Rush(ns, driver, 2)
    # Every node reaches every device: see gang-member-strays.
    driver.pools.publish([f"dev-{number}" for number in range(gangs)], Pool("fabric"))
    template = ns.create_template(DeviceClass(f"late.{driver.name}", driver.name))
    groups = [ns.create_group([template], f"gang-{number}", min_count=members) for number in range(gangs)]
    rush.create_pods([template] * gangs * members, groups)

    began = time.time()
    driver.create_class("late")
    rush.wait_served("from the start of a rush until a member is bound", began)

    rush.assert_valid()


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.known_bug("gangs-get-one-device-twice")
@pytest.mark.statements("device-in-flight-is-taken")
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
def test_device_stays_taken_when_one_members_write_fails(ns: Namespace, drivers: Drivers) -> None:
    """In a rush of pairs, no other gang gets a device while the member that has not failed stores its allocation."""
    driver = drivers.offer(0)
    rush = Rush(ns, driver, 2)
    driver.pools.publish([f"dev-{number}" for number in range(PAIRS)], Pool("fabric"))
    late = DeviceClass(f"late.{driver.name}", driver.name)
    claims = [ns.create_claim(late, name=f"claim-{number}") for number in range(PAIRS)]
    groups = [ns.create_group([], f"gang-{number}", min_count=2) for number in range(PAIRS)]
    rush.create_pods(claims * 2, groups)
    of_a_second_member = f"object.status.?reservedFor.orValue([]).exists(pod, int(pod.name.split('-')[1]) >= {PAIRS})"

    with refusing(ns, Write("UPDATE", "resourceclaims/status", of_a_second_member)):
        driver.create_class("late")
        rush.wait_allocated()

    rush.assert_valid()
    rush.wait_bound()
