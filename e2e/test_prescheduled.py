"""Pods created with `spec.nodeName`. Only the claim controller and the kubelet act on them."""

import pytest

from dra_conformance.testing import PREPARE, Driver, Namespace

pytestmark = pytest.mark.prescheduled

# On 1.29 a driver's controller allocates for such a pod. test_classic.py has that rule.
scheduler_allocates = pytest.mark.versions(since="1.30", of="control plane")


@scheduler_allocates
@pytest.mark.upstream("U032")
def test_unallocated_claim_keeps_the_pod_from_starting(ns: Namespace, driver: Driver) -> None:
    """Nothing allocates a pre-scheduled pod's claim, so the kubelet refuses the pod, says why, and calls no driver."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.create_pod("bound", [claim], node=driver.node)

    pod.wait_refused(claim)

    assert pod.started_containers() == []
    assert not claim.is_allocated()
    assert driver.history(claim) == []

    claim.allocate(driver.device())
    pod.wait_running(hurry=True)


@scheduler_allocates
def test_template_still_yields_its_claim(ns: Namespace, driver: Driver) -> None:
    """A pre-scheduled pod gets a claim from its template, owns it, and must wait until it is allocated."""
    template = ns.create_template(driver.device_class)
    pod = ns.create_pod("bound", [template], node=driver.node)

    claim = pod.claim(template)
    pod.wait_refused(claim, hurry=True)

    assert claim.owners() == {pod.uid}
    assert not claim.is_allocated()

    claim.allocate(driver.device())
    pod.wait_running(hurry=True)

    assert pod.devices() == {driver.device()}


def test_allocated_claim_is_reserved_by_the_controller(ns: Namespace, driver: Driver) -> None:
    """The controller reserves an allocated claim for a pre-scheduled pod, which then runs with its device."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(2))
    assert claim.reserved_for() == set()

    pod = ns.create_pod("bound", [claim], node=driver.node)

    claim.wait_reserved_for(pod)
    pod.wait_running(hurry=True)
    assert pod.devices() == {driver.device(2)}
    assert driver.history(claim).methods() == [PREPARE]


@scheduler_allocates
def test_stuck_pod_recovers_once_its_claim_is_allocated(ns: Namespace, driver: Driver) -> None:
    """A pre-scheduled pod runs once the scheduler has allocated its claim for another pod."""
    claim = ns.create_claim(driver.device_class)
    stuck = ns.create_pod("stuck", [claim], node=driver.node)
    stuck.wait_refused(claim)

    scheduled = ns.run_pod("scheduled", [claim])

    claim.wait_reserved_for(stuck, scheduled)
    stuck.wait_running(hurry=True)
    assert stuck.devices() == scheduled.devices() == claim.devices()


@scheduler_allocates
def test_deleting_a_stuck_pod_leaves_nothing_behind(ns: Namespace, driver: Driver) -> None:
    """Deleting a refused pre-scheduled pod removes its generated claim, leaves its named one, and calls no driver."""
    named, template = ns.create_claim(driver.device_class), ns.create_template(driver.device_class)
    pod = ns.create_pod("stuck", [named, template], node=driver.node)
    generated = pod.claim(template)
    pod.wait_refused(named, hurry=True)

    pod.delete()

    generated.wait_gone()
    assert (named.is_allocated(), named.reserved_for()) == (False, set())
    assert named.get()["metadata"].get("finalizers", []) == []
    assert driver.history(named) == driver.history(generated) == []


@scheduler_allocates
def test_one_ready_claim_of_two_is_not_enough(ns: Namespace, driver: Driver) -> None:
    """A pre-scheduled pod with two claims is refused, and neither is prepared, until both are allocated."""
    ready = ns.create_claim(driver.device_class, name="ready")
    pending = ns.create_claim(driver.device_class, name="pending")
    ready.allocate(driver.device(0))
    pod = ns.create_pod("bound", [ready, pending], node=driver.node)

    ready.wait_reserved_for(pod)
    pod.wait_refused(pending, hurry=True)

    assert pod.started_containers() == []
    assert driver.prepared() == set()

    pending.allocate(driver.device(1))
    pod.wait_running(hurry=True)

    assert pod.devices() == {driver.device(0), driver.device(1)}
