"""The life of a request for pool status: when it is answered, how it is shown and counted, and when it goes."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from dra_conformance.testing import (
    ApiError,
    Cluster,
    Driver,
    Drivers,
    Namespace,
    Objects,
    Pool,
    comes_true,
    throughout,
    until,
)
from dra_conformance.testing.by_hand import controller_metrics
from dra_conformance.testing.pool_status import ask_and_go_on, counts, hold, wait_caught_up
from dra_conformance.testing.refusals import Write, refusing

pytestmark = [pytest.mark.pool_status, pytest.mark.gates(DRAResourcePoolStatus=True)]

INCOMPLETE = "/".join(["b" * 62] * 4)
"""An error that quotes the name of this pool is too long for an answer."""


def publish_an_incomplete_pool(drivers: Drivers, objects: Objects) -> Driver:
    """Return a driver whose pool `a` is sound, and whose other pool has one of its two slices."""
    driver = drivers.offer(0)
    driver.pools.publish(["dev"], Pool("a", driver.node))
    driver.pools.publish(["dev"], Pool(INCOMPLETE, driver.node, slices=2))
    wait_caught_up(drivers, objects)
    return driver


@pytest.mark.statements("pool-status-has-no-counts-for-an-incomplete-pool")
def test_incomplete_pool_is_not_counted_until_it_is_whole(drivers: Drivers, objects: Objects) -> None:
    """No answer has counts for a pool that lacks a slice. Once that is there, a new request gets them."""
    driver = publish_an_incomplete_pool(drivers, objects)
    path = ask_and_go_on(objects, driver, poolName=INCOMPLETE)
    assert counts(driver.pools.ask_status(poolName="a")["status"]) == [[1, 0, 1, 0]]

    def counted() -> list[int]:
        return [n for pool in counts(objects.api.get(path).get("status", {})) for n in pool if n is not None]

    throughout("no counts for the incomplete pool", counted, equals=[], seconds=1)

    driver.pools.publish(["second"], Pool(INCOMPLETE, driver.node, slices=2))
    wait_caught_up(drivers, objects)
    assert counts(driver.pools.ask_status(poolName=INCOMPLETE)["status"]) == [[2, 0, 2, 0]]
    objects.api.patch(path, {"metadata": {"labels": {"edited": "yes"}}})
    until("the first request to have an answer too, at the latest now", lambda: objects.api.get(path).get("status"))


@pytest.mark.known_bug("pool-status-never-answers")
@pytest.mark.statements("pool-status-reports-an-incomplete-pool")
def test_incomplete_pool_is_reported_with_an_error(drivers: Drivers, objects: Objects) -> None:
    """A pool that goes on lacking a slice is listed with a validationError and no counts, beside the sound ones."""
    driver = publish_an_incomplete_pool(drivers, objects)
    path = ask_and_go_on(objects, driver)
    driver.pools.ask_status(poolName="a")

    is_answered = comes_true(lambda: objects.api.get(path).get("status"))

    assert is_answered, "the request for an incomplete pool got no answer, though a later one did"
    status = objects.api.get(path)["status"]
    assert counts(status) == [[1, 0, 1, 0], [None] * 4]
    assert ["validationError" in pool for pool in status["pools"]] == [False, True]


@pytest.mark.known_bug("pool-status-refuses-generation-zero")
@pytest.mark.statements("pool-status-covers-one-driver")
def test_pool_of_generation_zero_is_reported(drivers: Drivers, objects: Objects) -> None:
    """A pool whose generation is 0, the least that a slice and an answer may have, is reported like any other."""
    driver = drivers.offer(0)
    for generation in (0, 1):
        driver.pools.publish(["dev"], Pool(f"at-{generation}", driver.node, generation=generation))
    wait_caught_up(drivers, objects)
    path = ask_and_go_on(objects, driver, poolName="at-0")
    driver.pools.ask_status(poolName="at-1")

    is_answered = comes_true(lambda: objects.api.get(path).get("status"))

    assert is_answered, "the request for a pool of generation 0 got no answer, though that for generation 1 did"
    assert counts(objects.api.get(path)["status"]) == [[1, 0, 1, 0]]


@pytest.mark.alone
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.statements("pool-status-has-metrics", "pool-status-is-tried-six-times")
def test_metrics_count_answers_and_failed_attempts(ns: Namespace, drivers: Drivers, objects: Objects) -> None:
    """Each answer counts once and has a duration. One that cannot be written counts as six errors, and is given up."""
    driver = drivers.offer(1)

    def counted(name: str, *metrics: str) -> list[float]:
        found = controller_metrics(ns)
        return [found.total(f"resourcepoolstatusrequest_controller_{each}", driver_name=name) for each in metrics]

    def refusal(path: str) -> str:
        try:
            objects.api.patch(path, {}, dryRun="All")
        except ApiError as error:
            return error.message
        return ""

    errors, durations = "request_processing_errors_total", "request_processing_duration_seconds_count"
    for _ in range(3):
        driver.pools.ask_status()
    answers = partial(counted, driver.name, "requests_processed_total", durations, errors)
    until("three answers with their durations, and no error", answers, equals=[3, 3, 0], times=2)

    probe = ask_and_go_on(objects, driver, driver=f"probe.{objects.driver}")
    objects.refuse_pool_status_updates("no answer here")
    until("the policy to be in force", partial(refusal, probe), lambda said: "no answer here" in said)
    ask_and_go_on(objects, driver, driver=objects.driver)

    until("a first attempt and five retries", partial(counted, objects.driver, errors), equals=[6])
    throughout("no more of them", partial(counted, objects.driver, errors), equals=[6], seconds=2)


@pytest.mark.statements("pool-status-has-table-columns")
def test_table_sums_up_the_listed_pools(drivers: Drivers, objects: Objects) -> None:
    """The row of a request has its driver, the sums over its pools, their number, and whether some were left out."""
    driver = drivers.offer(0)
    left, right = (driver.pools.publish(list(devices), Pool(devices, driver.node)) for devices in ("abc", "defg"))
    hold(objects, [left.device("a"), right.device("d")])
    wait_caught_up(drivers, objects)
    columns = ("Driver", "Total", "Available", "Allocated", "Unavailable", "Errors", "Pools", "Status")

    def row(**spec: object) -> list[str]:
        path = ask_and_go_on(objects, driver, **spec)
        until("an answer", lambda: objects.api.get(path).get("status"))
        cells = objects.api.row(path)
        return [str(cells.get(column)) for column in columns]

    assert row() == [driver.name, "7", "5", "2", "0", "0", "2", "Complete"]
    assert row(limit=1) == [driver.name, "3", "2", "1", "0", "0", "2", "Complete (1/2 pools)"]


BETWEEN_CLEANUPS = 660
"""The controller looks for expired requests as it starts, but is only bound to do so every ten minutes."""


def end(objects: Objects, path: str, **minutes_ago: int) -> str:
    """Give the request these conditions, each of that age, and return its path."""
    times = {kind: datetime.now(UTC) - timedelta(minutes=age) for kind, age in minutes_ago.items()}
    holds = {"status": "True", "reason": "Test", "message": ""}
    conditions = [{"type": k, "lastTransitionTime": f"{at:%Y-%m-%dT%H:%M:%SZ}"} | holds for k, at in times.items()]
    objects.api.patch(f"{path}/status", {"status": {"poolCount": 0, "conditions": conditions}})
    return path


@pytest.mark.disruptive
@pytest.mark.slow
@pytest.mark.statements("pool-status-expires-after-an-hour", "pool-status-waits-for-its-controller")
def test_controller_answers_waiting_requests_and_deletes_expired_ones(
    drivers: Drivers, objects: Objects, cluster: Cluster
) -> None:
    """A controller that starts answers what was asked meanwhile, and deletes only what ended over an hour ago."""
    driver = publish_an_incomplete_pool(drivers, objects)

    def ended(**minutes_ago: int) -> str:
        return end(objects, ask_and_go_on(objects, driver), **minutes_ago)

    with cluster.stopped("kube-controller-manager"):
        waiting = ask_and_go_on(objects, driver, poolName="a")
        young = {
            "asked meanwhile": waiting,
            "for an incomplete pool": ask_and_go_on(objects, driver),
            "complete for 45 minutes": ended(Complete=45),
            "failed for 45 minutes": ended(Failed=45),
            "just complete, with an old condition of another type": ended(Other=90, Complete=0),
            "new, with only an old condition of another type": ended(Other=90),
        }
        old = {
            "complete for 61 minutes": ended(Complete=61),
            "failed for 61 minutes": ended(Failed=61),
            "complete for long, with a new condition of another type": ended(Other=0, Complete=90),
        }
        assert "status" not in objects.api.get(waiting)

    def left() -> set[str]:
        return {name for name, path in (young | old).items() if objects.api.find(path)}

    until("the waiting request's answer", lambda: counts(objects.api.get(waiting).get("status", {})) == [[1, 0, 1, 0]])
    until("the expired requests to go", left, lambda names: not names >= old.keys(), deadline=BETWEEN_CLEANUPS)
    until("all of them to go, and no others", left, equals=set(young), times=5)


@pytest.mark.disruptive
@pytest.mark.slow
@pytest.mark.creates(kind="ValidatingAdmissionPolicy")
@pytest.mark.statements("pool-status-expires-after-an-hour")
def test_request_that_cannot_be_deleted_does_not_keep_the_others(
    ns: Namespace, drivers: Drivers, objects: Objects, cluster: Cluster
) -> None:
    """While some expired requests cannot be deleted, all the others go."""
    driver = drivers.offer(0)
    of_the_kept = Write("DELETE", "resourcepoolstatusrequests", f"oldObject.spec.?poolName.orValue('') == '{ns.name}'")

    with refusing(ns, of_the_kept):
        with cluster.stopped("kube-controller-manager"):
            kept = [ask_and_go_on(objects, driver, poolName=ns.name) for _ in range(4)]
            others = [ask_and_go_on(objects, driver) for _ in range(4)]
            for path in (*kept, *others):
                end(objects, path, Complete=61)

        def left() -> list[str]:
            return list(filter(objects.api.find, (*kept, *others)))

        until("the other requests to go", left, equals=kept, deadline=BETWEEN_CLEANUPS)


@pytest.mark.statements("pool-status-covers-one-driver")
def test_requests_that_are_withdrawn_hold_up_no_other(drivers: Drivers, objects: Objects) -> None:
    """A request is answered after others were deleted or ended while the controller was still trying them."""
    driver = publish_an_incomplete_pool(drivers, objects)

    for _ in range(5):
        objects.api.delete(ask_and_go_on(objects, driver))
        path = ask_and_go_on(objects, driver)
        try:
            end(objects, path, Failed=0)
        except ApiError:  # A controller that answers for an incomplete pool may have come first.
            if not objects.api.get(path).get("status"):
                raise

    assert counts(driver.pools.ask_status(poolName="a")["status"]) == [[1, 0, 1, 0]]
