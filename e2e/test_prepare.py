"""The kubelet's calls to a driver, and what follows when they fail, hang or overlap."""

import pytest

from dra_conformance.testing import (
    INJECTED_FAULT,
    PREPARE,
    UNPREPARE,
    Cluster,
    Container,
    Deadline,
    Driver,
    Drivers,
    Namespace,
    PodResources,
    Wording,
    comes_true,
    until,
)

pytestmark = pytest.mark.prepare

since_1_31 = pytest.mark.versions(since="1.31", of="kubelet")
REFUSED = "FailedPrepareDynamicResources"


@pytest.mark.statements("kubelet-prepares-before-pod-starts")
def test_pod_does_not_start_while_prepare_hangs(ns: Namespace, driver: Driver) -> None:
    """No container starts before the driver has answered, while other pods on the node do."""
    claim = ns.create_claim(driver.device_class)

    with driver.holding(PREPARE):
        pod = ns.create_pod("user", [claim])
        driver.wait_call(PREPARE, claim)
        ns.run_pod("plain", only_on=driver.node)

        assert (pod.get()["status"]["phase"], pod.started_containers()) == ("Pending", [])

    pod.wait_running()
    assert pod.devices() == claim.devices()
    assert (driver.history(claim).methods(), claim.reserved_for()) == ([PREPARE], {pod.uid})


@pytest.mark.parametrize(("how", "complaint"), [("refuse", INJECTED_FAULT), ("omit", "")], ids=["error", "silence"])
@pytest.mark.statements("prepare-claim-error-fails-claim", "prepare-missing-result-is-retried")
def test_claim_without_a_good_result_keeps_the_pod_from_starting(
    ns: Namespace, driver: Driver, how: str, complaint: str
) -> None:
    """A call that succeeds, but has an error or no result for the claim, counts as failed."""
    claim = ns.create_claim(driver.device_class)

    with driver.failing(PREPARE, how=how):
        pod = ns.create_pod("user", [claim])
        driver.wait_call(PREPARE, claim)
        pod.wait_event(REFUSED, containing=complaint)

        assert pod.started_containers() == []

    pod.wait_running(hurry=True)

    assert pod.devices() == claim.devices()


@since_1_31
@pytest.mark.statements("prepare-claim-error-fails-claim", "kubelet-unprepares-each-prepared-claim")
def test_one_claims_error_counts_though_the_other_was_prepared(ns: Namespace, driver: Driver) -> None:
    """A pod does not start if one of two claims in a call fails. When it is deleted, the other is unprepared."""
    good, bad = (ns.create_claim(driver.device_class, name=name) for name in ("good", "bad"))

    with driver.failing(PREPARE, bad, how="refuse"):
        pod = ns.create_pod("user", [good, bad])
        pod.wait_event(REFUSED, containing=INJECTED_FAULT)

        assert (pod.started_containers(), driver.prepared()) == ([], {good.uid})

        pod.delete()

    assert driver.prepared() == set(), "the claim that was prepared for a pod that never started was not unprepared"


@pytest.mark.slow
@pytest.mark.parametrize("how", ["refuse", "omit"], ids=["error", "silence"])
@pytest.mark.statements("unprepare-failure-is-retried", "pod-stays-until-unprepared")
def test_claim_without_a_good_result_is_unprepared_again(ns: Namespace, driver: Driver, how: str) -> None:
    """An unprepare call that succeeds, but has an error or no result for the claim, is repeated, and the pod waits."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])

    with driver.failing(UNPREPARE, how=how):
        pod.delete(wait=False)
        until("a second call", lambda: driver.history(claim).methods().count(UNPREPARE) > 1 or pod.is_gone())

        assert not pod.is_gone(), "the pod went though its claim was not unprepared"
        assert claim.reserved_for() == {pod.uid}

    pod.wait_gone(deadline=Deadline.KUBELET_RETRY)

    assert driver.prepared() == set()


@pytest.mark.slow
@pytest.mark.statements("prepare-failure-is-reported-and-retried")
def test_failed_prepare_is_retried_unaided(ns: Namespace, driver: Driver) -> None:
    """After a prepare has failed, the kubelet tries again by itself, with no change to the pod."""
    claim = ns.create_claim(driver.device_class)
    with driver.failing(PREPARE):
        pod = ns.create_pod("user", [claim])
        pod.wait_event(REFUSED, containing=INJECTED_FAULT)

    pod.wait_running(deadline=Deadline.KUBELET_RETRY)

    assert pod.devices() == claim.devices()


@pytest.mark.slow
@pytest.mark.known_bug("finished-pod-allocated-again", provoked=False)
@pytest.mark.statements("kubelet-unprepares-finished-pod", "pod-stays-until-unprepared", "unprepare-failure-is-retried")
def test_pod_succeeds_only_when_unprepare_has(ns: Namespace, driver: Driver) -> None:
    """A failed unprepare is retried, and the pod's phase waits for it."""
    claim = ns.create_claim(driver.device_class)

    with driver.failing(UNPREPARE):
        pod = ns.create_pod("brief", [claim], [Container("main", [claim], exits=0)])
        driver.wait_call(UNPREPARE, claim, count=2)

        assert pod.get()["status"]["phase"] != "Succeeded"
        assert claim.reserved_for() == {pod.uid}

    pod.wait_finished()

    assert driver.prepared() == set()


@pytest.mark.known_bug("force-deleted-pod-unprepared-early", provoked=False)
@pytest.mark.statements("kubelet-unprepares-each-prepared-claim")
def test_force_deleted_pod_is_unprepared(ns: Namespace, driver: Driver) -> None:
    """The kubelet unprepares the claim of a pod whose object was removed with no grace, and the claim is freed."""
    claim = ns.create_claim(driver.device_class)

    ns.run_pod("user", [claim]).delete(force=True)

    driver.wait_unprepared(claim)
    claim.wait_deallocated()


@pytest.mark.slow
@pytest.mark.known_bug("force-deleted-pod-unprepared-early")
@pytest.mark.recommended
def test_force_deleted_pod_keeps_its_claim_while_it_runs(ns: Namespace, driver: Driver) -> None:
    """A pod whose object was removed keeps its claim prepared for as long as its container runs."""
    claim = ns.create_claim(driver.device_class)
    over_a_minute = {"terminationGracePeriodSeconds": 70}
    pod = ns.create_pod("user", [claim], [Container("main", [claim], lingers=True)], fields=over_a_minute)
    pod.wait_running()
    pod.delete(wait=False)
    pod.wait_event("Killing")

    pod.delete(force=True)
    driver.wait_unprepared(claim, deadline=Deadline.KUBELET_RETRY)

    (unprepare,) = (call for call in driver.history(claim) if call.method == UNPREPARE)
    assert not unprepare.results[claim.uid].get("in_use"), "the claim was unprepared under a force-deleted pod"


@since_1_31
@pytest.mark.slow
@pytest.mark.known_bug("force-deleted-pod-unprepared-early", provoked=False)
@pytest.mark.statements("unprepare-failure-is-retried", "kubelet-unprepares-each-prepared-claim")
def test_unprepare_is_retried_after_the_pod_has_gone(ns: Namespace, driver: Driver) -> None:
    """The kubelet repeats a failing unprepare until it succeeds, though neither pod nor claim exists any more."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])

    with driver.failing(UNPREPARE):
        claim.delete()
        pod.delete(force=True)
        claim.wait_gone()
        driver.wait_call(UNPREPARE, claim, count=2)

    driver.wait_unprepared(claim, deadline=Deadline.KUBELET_RETRY)


@since_1_31
@pytest.mark.known_bug("unprepared-pod-cannot-go")
def test_pod_whose_driver_was_never_there_can_be_deleted(ns: Namespace, drivers: Drivers, words: Wording) -> None:
    """A pod for which nothing was prepared can be deleted while its driver is absent."""
    driver = drivers.offer()
    pod = ns.create_pod("user", [ns.create_claim(driver.device_class)])
    pod.wait_event(REFUSED, containing=words.driver_not_registered)

    pod.delete(wait=False)

    if not comes_true(pod.is_gone):
        driver.start(wait=False)
        pod.wait_gone(deadline=Deadline.KUBELET_RETRY)
        pytest.fail("a pod that was never prepared went only when its driver had come")


@since_1_31
@pytest.mark.known_bug("namesake-claim-confused")
@pytest.mark.known_bug("force-deleted-pod-unprepared-early", provoked=False)
@pytest.mark.statements("kubelet-prepares-before-pod-starts")
def test_claim_that_is_made_again_waits_for_its_namesake(ns: Namespace, driver: Driver, words: Wording) -> None:
    """A pod and claim with the names of force-deleted ones wait, with a warning, until the old one is unprepared."""
    old = ns.create_claim(driver.device_class)
    first = ns.run_pod("user", [old])

    with driver.holding(UNPREPARE):
        first.delete(force=True)
        driver.wait_call(UNPREPARE, old)
        old.delete()
        old.wait_gone()
        new = ns.create_claim(driver.device_class)
        second = ns.create_pod("user", [new])
        until(
            "the kubelet to start the pod, or to say why not",
            lambda: (
                second.started_containers()
                or any(words.namesake_still_prepared in each for each in second.events(REFUSED))
            ),
        )

        assert second.started_containers() == [], "the pod started on the old claim of that name"

    second.wait_running(hurry=True)

    assert second.devices() == new.devices()
    unprepared = driver.history(old)[-1].end
    assert unprepared is not None
    assert unprepared < driver.history(new)[0].start


@since_1_31
@pytest.mark.known_bug("pod-joins-during-unprepare")
@pytest.mark.statements("kubelet-prepares-before-pod-starts")
def test_pod_that_comes_during_unprepare_has_the_claim_prepared_again(ns: Namespace, driver: Driver) -> None:
    """If a pod arrives while its claim is being unprepared, the kubelet has the claim prepared again."""
    claim = ns.create_claim(driver.device_class)
    first = ns.run_pod("first", [claim])

    with driver.holding(UNPREPARE):
        first.delete(wait=False)
        driver.wait_call(UNPREPARE, claim)
        second = ns.create_pod("second", [claim])
        second.wait_scheduled()
        ns.run_pod("plain", only_on=driver.node)  # It comes later, so the kubelet has turned to the other.

    first.wait_gone()
    second.label(nudged="yes")
    until(
        "the kubelet to prepare the claim again, or to go on without",
        lambda: claim.uid in driver.prepared() or second.started_containers() or second.events("Failed"),
        deadline=Deadline.KUBELET_RETRY,
    )

    assert driver.history(claim).methods()[-1] == PREPARE, "a pod was started on a claim that was being unprepared"
    second.wait_running(hurry=True)


@since_1_31
@pytest.mark.gates(KubeletPodResourcesDynamicResources=True)
@pytest.mark.known_bug("prepare-appends-devices")
@pytest.mark.statements("podresources-names-each-device")
def test_claim_that_is_prepared_twice_has_its_devices_once(
    ns: Namespace, driver: Driver, podresources: PodResources
) -> None:
    """When a call is repeated because another claim in it failed, PodResources still lists each device once."""
    good, bad = (ns.create_claim(driver.device_class, name=name) for name in ("good", "bad"))
    with driver.failing(PREPARE, bad, how="omit"):
        pod = ns.create_pod("user", [good, bad])
        driver.wait_call(PREPARE, good)
        pod.wait_event(REFUSED, containing="NodePrepareResources")
    # With ResourceHealthStatus, the bug also makes the pod's status invalid, so that it never says Running.
    pod.wait_event("Started", hurry=True)

    listed = podresources.listed(pod).containers["main"].devices()

    assert set(listed) == good.devices() | bad.devices()
    assert len(listed) == 2, "a device is listed again for each time that it was prepared"
    pod.wait_running()
    assert pod.devices() == set(listed)


@since_1_31
@pytest.mark.gates(KubeletPodResourcesDynamicResources=True)
@pytest.mark.known_bug("prepare-appends-devices")
@pytest.mark.statements("podresources-names-each-device")
def test_claim_of_pods_that_come_together_has_its_devices_once(
    ns: Namespace, driver: Driver, podresources: PodResources
) -> None:
    """When a second pod arrives while its claim is being prepared, PodResources still lists each device once."""
    claim = ns.create_claim(driver.device_class)
    with driver.holding(PREPARE):
        first = ns.create_pod("first", [claim])
        driver.wait_call(PREPARE, claim)
        second = ns.create_pod("second", [claim])
        second.wait_scheduled()
        ns.run_pod("plain", only_on=driver.node)  # It comes later, so the kubelet has turned to the other.
    first.wait_event("Started")
    second.wait_event("Started", hurry=True)

    listed = podresources.listed(second).containers["main"].devices()

    assert set(listed) == claim.devices()
    assert len(listed) == 1, "a device is listed again for each time that it was prepared"
    second.wait_running()
    assert second.devices() == set(listed)


@pytest.mark.alone
@pytest.mark.versions(since="1.32", of="kubelet")
@pytest.mark.known_bug("success-counted-as-error")
@pytest.mark.statements("kubelet-metric-operations")
def test_successful_prepare_is_counted_as_no_error(ns: Namespace, driver: Driver, cluster: Cluster) -> None:
    """The kubelet's metric of its DRA operations grows under `is_error="false"`, and not under "true"."""

    def counts() -> list[float]:
        metrics = cluster.kubelet_metrics(driver.node)
        name = "dra_operations_duration_seconds_count"
        return [metrics.total(name, operation_name="PrepareResources", is_error=flag) for flag in ("false", "true")]

    claim = ns.create_claim(driver.device_class)
    with driver.holding(PREPARE):
        pod = ns.create_pod("user", [claim])
        driver.wait_call(PREPARE, claim)
        before = counts()
    pod.wait_running()

    growth = [after - earlier for after, earlier in zip(counts(), before, strict=True)]
    assert sum(growth) == 1
    assert growth == [1, 0], "a success was counted as an error"
