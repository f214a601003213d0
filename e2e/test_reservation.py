"""Several pods on one claim.

The controller reserves an allocated claim for any pod that is bound to a node, so these tests fill the claim's list of
reservations to keep a pod out.
"""

import uuid

import pytest

from dra_conformance.testing import PREPARE, UNPREPARE, Container

pytestmark = pytest.mark.reservation


def test_prepared_claim_does_not_admit_an_unreserved_pod(ns, driver):
    """The kubelet checks the reservation for each pod, even if the claim is already prepared."""
    claim = ns.create_claim(driver.device_class)
    first = ns.run_pod("first", [claim])

    with claim.reservations_full():
        second = ns.create_pod("second", [claim], node=first.node)
        second.wait_refused(claim)

        assert claim.reserved_for() == {first.uid}
        assert second.started_containers() == []

    second.wait_running(hurry=True)

    assert claim.reserved_for() == {first.uid, second.uid}
    assert second.devices() == first.devices() == claim.devices()
    assert driver.history(claim).methods() == [PREPARE]


@pytest.mark.upstream("U014")
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)], ids=["oldest-first", "newest-first"])
def test_unprepare_comes_after_the_last_pod(ns, driver, order):
    """A shared claim is prepared once, and stays prepared until the last of its pods has gone."""
    claim = ns.create_claim(driver.device_class)
    pods = [ns.run_pod(f"pod-{number}", [claim]) for number in range(3)]
    *earlier, last = (pods[number] for number in order)
    assert [pod.devices() for pod in pods] == [claim.devices()] * 3

    for pod in earlier:
        pod.delete()

    claim.wait_reserved_for(last)
    assert driver.history(claim).methods() == [PREPARE]

    last.delete()

    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]


@pytest.mark.parametrize(
    "kind",
    [
        # Later controllers remove a predecessor's entry at once, and the kubelet might never see it.
        pytest.param({"resource": "pods"}, id="predecessor", marks=pytest.mark.versions(until="1.34")),
        pytest.param({"apiGroup": "dra.test", "resource": "pods"}, id="other-api-group"),
    ],
)
def test_reservation_is_by_uid_and_not_by_name(ns, driver, kind):
    """An entry with a pod's name but another UID does not admit the pod."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())
    namesake = kind | {"name": "pod", "uid": str(uuid.uuid4())}

    with claim.reservations_full(including=namesake):
        pod = ns.create_pod("pod", [claim], node=driver.node)
        pod.wait_refused(claim)

        assert claim.reservations() == [namesake]
        assert pod.started_containers() == []

    pod.wait_running(hurry=True)

    assert claim.reserved_for() == {pod.uid}


@pytest.mark.upstream("U020")
@pytest.mark.parametrize(("status", "phase"), [(0, "Succeeded"), (1, "Failed")], ids=["succeeded", "failed"])
def test_finished_pod_is_released(ns, driver, status, phase):
    """A pod that has finished loses its reservation while it still exists. The claim stays for the pod that runs."""
    claim = ns.create_claim(driver.device_class)
    running = ns.run_pod("running", [claim])

    finished = ns.create_pod("finished", [claim], [Container("main", [claim], exits=status)])
    finished.wait_finished(phase)

    assert finished.devices() == claim.devices()
    claim.wait_reserved_for(running)
    assert driver.history(claim).methods() == [PREPARE]


@pytest.mark.upstream("U021")
def test_last_pod_to_finish_frees_its_claims(ns, driver, other_driver):
    """When its only pod finishes, a named claim is unprepared and deallocated, and a generated one is deleted."""
    named, template = ns.create_claim(driver.device_class), ns.create_template(other_driver.device_class)

    with driver.holding(PREPARE):  # Or the generated claim might be gone before the test has seen it.
        pod = ns.create_pod("brief", [named, template], [Container("main", [named, template], exits=0)])
        generated = pod.claim(template)
    pod.wait_finished()

    assert len(pod.devices()) == 2
    driver.wait_unprepared(named)
    named.wait_deallocated()
    generated.wait_gone()


@pytest.mark.known_bug("bystander-unprepares")
def test_deleting_a_refused_pod_leaves_the_claim_prepared(ns, driver):
    """A pod that was never let in causes no unprepare when it goes."""
    claim = ns.create_claim(driver.device_class)
    first = ns.run_pod("first", [claim])

    with claim.reservations_full():
        refused = ns.create_pod("refused", [claim], node=first.node)
        refused.wait_refused(claim)
        refused.delete()

    assert UNPREPARE not in driver.history(claim).methods(), "the claim was unprepared for a pod that never used it"
