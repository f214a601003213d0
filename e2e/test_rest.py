"""After each of these stories nobody goes on writing, calling or complaining, and all agree."""

from collections.abc import Callable

import pytest

from dra_conformance.testing import Driver, Drivers, HealthReport, Json, Namespace, Pod, Rest, until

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
