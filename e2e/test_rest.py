"""After each of these stories nobody goes on writing, calling or complaining, and all agree."""

from collections.abc import Callable

import pytest

from dra_conformance.testing import Driver, Drivers, HealthReport, Json, Namespace, Pod, Rest, comes_true, until
from dra_conformance.testing.by_hand import ByHand
from dra_conformance.testing.refusals import BINDING, Write, refusing, wait_failed_attempt

pytestmark = [pytest.mark.recovery, pytest.mark.versions(since="1.34"), pytest.mark.statements(*Rest.STATEMENTS)]


@pytest.mark.parametrize(
    "manner",
    [
        pytest.param({"health": True}, id="with-health"),
        pytest.param(
            {},
            id="without-health",
            marks=[pytest.mark.gates(ResourceHealthStatus=True), pytest.mark.known_bug("health-is-asked-for-in-vain")],
        ),
        pytest.param({"health": True, "services": ["v1beta1"]}, id="older-service"),
        pytest.param({"health": True, "shares_socket": True}, id="one-socket"),
    ],
)
def test_driver_with_a_running_pod_is_left_in_peace(ns: Namespace, drivers: Drivers, rest: Rest, manner: Json) -> None:
    """Whichever services a driver offers, all comes to rest once its pod runs."""
    driver = drivers.start(**manner)
    ns.run_pod("user", [ns.create_claim(driver.device_class)])

    rest.check()


@pytest.mark.parametrize(
    "fate", ["runs", "is-deleted", pytest.param("finishes", marks=pytest.mark.known_bug("finished-pod-reserved-again"))]
)
def test_shared_claim_comes_to_rest(ns: Namespace, drivers: Drivers, rest: Rest, fate: str) -> None:
    """Whatever becomes of one of two pods that share a claim, all comes to rest."""
    claim = ns.create_claim(drivers.start(health=True).device_class)
    ns.run_pod("staying", [claim])
    other = ns.run_pod("other", [claim])

    if fate == "is-deleted":
        other.delete()
    elif fate == "finishes":
        other.terminate()
        other.wait_finished()

    rest.check()


Story = Callable[[Driver, Pod, Callable[[str], None]], None]
"""The last argument has an instance of the driver report on the pod's device, as one does when its stream opens."""


def nothing_happens(*_: object) -> None:
    pass


def container_restarts(_: Driver, pod: Pod, __: object) -> None:
    old = pod.running_containers()
    pod.terminate()
    until(f"{pod} to restart", pod.running_containers, lambda now: now and now != old)


def driver_restarts(driver: Driver, _: Pod, report: Callable[[str], None]) -> None:
    driver.stop()
    driver.start()
    report("")


def second_instance_joins(driver: Driver, _: Pod, report: Callable[[str], None]) -> None:
    driver.start(instance="b")
    report("b")


def driver_is_rolled(driver: Driver, pod: Pod, report: Callable[[str], None]) -> None:
    second_instance_joins(driver, pod, report)
    driver.stop(instance="")


@pytest.mark.versions(since="1.35")
@pytest.mark.gates(ResourceHealthStatus=True)
@pytest.mark.parametrize(
    "story",
    [
        nothing_happens,
        container_restarts,
        driver_restarts,
        second_instance_joins,
        pytest.param(driver_is_rolled, marks=pytest.mark.known_bug("end-of-a-health-stream-is-mishandled")),
    ],
    ids=lambda story: story.__name__.replace("_", "-"),
)
def test_health_that_is_reported_once_stays_shown(ns: Namespace, drivers: Drivers, rest: Rest, story: Story) -> None:
    """A report that is valid for an hour stays in a pod's status, whatever happens to the pod and to the driver."""
    driver = drivers.start(health=True)
    pod = ns.create_pod("user", [ns.create_template(driver.device_class)], fields={"restartPolicy": "Always"})
    pod.wait_running()
    states = iter(["Unhealthy", "Healthy"])

    def report(instance: str) -> None:
        state = next(states)
        driver.send_health(dict.fromkeys(pod.devices(), HealthReport(state, valid_for=3600)), instance=instance)
        pod.wait_health(state)

    report("")
    story(driver, pod, report)

    rest.check()


@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.known_bug("finalizer-outlasts-the-allocation")
@pytest.mark.statements("claim-finalizer-goes-with-the-allocation")
def test_finalizer_goes_though_its_first_removal_was_refused(ns: Namespace, drivers: Drivers) -> None:
    """The controller removes its finalizer from a claim that it has freed, as soon as it can."""
    by_hand = ByHand(ns, drivers.offer(0))
    claim = by_hand.claim("claim")
    pod = ns.create_unscheduled_pod("user", [claim])
    by_hand.allocate(claim, pod)

    with refusing(ns, Write("UPDATE", "resourceclaims", f"object.metadata.name == '{claim.name}'")):
        pod.delete()
        claim.wait_deallocated()
        by_hand.wait_controller_caught_up()

    assert comes_true(lambda: "finalizers" not in claim.get()["metadata"]), "the deallocated claim keeps its finalizer"


@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.known_bug("failed-binding-leaves-its-devices-taken", provoked=False)
@pytest.mark.statements("unused-claim-is-deallocated")
def test_claim_is_freed_when_a_pod_that_could_not_be_bound_is_deleted(ns: Namespace, drivers: Drivers) -> None:
    """The devices that were allocated for a pod are free again once it has gone, also if it was never bound."""
    claim = ns.create_claim(drivers.offer(1).device_class)

    with refusing(ns, BINDING):
        pod = ns.create_parked_pod("user", [claim])
        wait_failed_attempt(pod)
        pod.delete()

    assert comes_true(lambda: not claim.is_allocated()), "the claim stays allocated, though its only pod has gone"
