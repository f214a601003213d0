"""Claims that a pod lists but none of its containers names.

Kubelets up to 1.30 do not prepare them (kubernetes/kubernetes PR 118786). From 1.31 they do.
"""

import pytest

from dra_conformance.testing import PREPARE, UNPREPARE, Container, Driver, Namespace

pytestmark = pytest.mark.unused_claims

prepares_unused = pytest.mark.versions(since="1.31", of="kubelet")
skips_unused = pytest.mark.versions(until="1.30", of="kubelet")

USES_NOTHING = [Container("main")]


@pytest.mark.statements("container-gets-only-named-claims", "claims-are-allocated-and-reserved-before-binding")
def test_unused_claim_is_allocated_and_reserved_but_reaches_no_container(ns: Namespace, driver: Driver) -> None:
    """A claim that no container names is allocated and reserved like any other, but no container gets its device."""
    claim = ns.create_claim(driver.device_class)

    pod = ns.run_pod("idle", [claim], USES_NOTHING)

    assert claim.devices() <= driver.devices()
    assert claim.reserved_for() == {pod.uid}
    assert pod.devices() == set()


@pytest.mark.statements("kubelet-refuses-unreserved-pod", "kubelet-rechecks-refused-pod")
def test_unused_claim_must_still_be_reserved(ns: Namespace, driver: Driver) -> None:
    """The kubelet refuses a pod for which a claim is not reserved, though no container names the claim."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device())

    with claim.reservations_full():
        pod = ns.create_pod("idle", [claim], USES_NOTHING, node=driver.node)
        pod.wait_refused(claim)

        assert pod.started_containers() == []

    pod.wait_running(hurry=True)


@prepares_unused
@pytest.mark.statements("kubelet-prepares-every-claim-of-the-pod")
def test_unused_claim_is_prepared_for_its_only_pod(ns: Namespace, driver: Driver) -> None:
    """A claim that no container names is prepared before its pod starts, and unprepared when the pod goes."""
    claim = ns.create_claim(driver.device_class)

    pod = ns.run_pod("idle", [claim], USES_NOTHING)
    assert driver.history(claim).methods() == [PREPARE]

    pod.delete()
    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]


@skips_unused
@pytest.mark.upstream("must skip NodePrepareResource if not used by any container")  # 1.31 retired that test.
def test_unused_claim_is_skipped_for_its_only_pod(ns: Namespace, driver: Driver) -> None:
    """The driver is never called for the claim, until a pod comes that uses it."""
    claim = ns.create_claim(driver.device_class)

    ns.run_pod("idle", [claim], USES_NOTHING).delete()
    assert driver.history(claim) == []

    claim.wait_deallocated()
    ns.run_pod("user", [claim])
    assert driver.history(claim).methods() == [PREPARE]


@pytest.mark.parametrize(
    "unused_is_prepared",
    [pytest.param(True, marks=prepares_unused, id="prepared"), pytest.param(False, marks=skips_unused, id="skipped")],
)
@pytest.mark.statements("container-gets-only-named-claims")
def test_used_and_unused_claims_in_one_pod(
    ns: Namespace, driver: Driver, other_driver: Driver, unused_is_prepared: bool
) -> None:
    """In a pod with a used and an unused claim, the container gets only the device of the claim that it names."""
    unused = ns.create_claim(other_driver.device_class, name="unused")
    used = ns.create_claim(driver.device_class, name="used")

    pod = ns.run_pod("mixed", [unused, used], [Container("main", [used])])

    assert pod.devices() == used.devices() != unused.devices()
    assert (used.uid in driver.prepared(), unused.uid in other_driver.prepared()) == (True, unused_is_prepared)


@pytest.mark.statements("container-gets-only-named-claims", "kubelet-unprepares-after-last-pod")
def test_use_by_an_init_container_alone_is_use(ns: Namespace, driver: Driver, other_driver: Driver) -> None:
    """The init container gets the devices and the main one does not. They stay prepared until the pod goes."""
    named, template = ns.create_claim(driver.device_class), ns.create_template(other_driver.device_class)

    pod = ns.run_pod("pod", [named, template], [Container("init", [named, template], role="init"), Container("main")])
    generated = pod.claim(template)

    assert pod.devices("init") == named.devices() | generated.devices()
    assert pod.devices("main") == set()
    assert (driver.prepared(), other_driver.prepared()) == ({named.uid}, {generated.uid})

    pod.delete()

    assert driver.prepared() == other_driver.prepared() == set()


@prepares_unused
@pytest.mark.statements("kubelet-prepares-every-claim-of-the-pod", "kubelet-prepares-for-first-pod")
def test_idle_pod_that_came_first_prepares_for_a_later_user(ns: Namespace, driver: Driver) -> None:
    """A claim that was prepared for a pod that does not use it stays prepared for a later pod that does."""
    claim = ns.create_claim(driver.device_class)
    idle = ns.run_pod("idle", [claim], USES_NOTHING)
    assert driver.history(claim).methods() == [PREPARE]

    user = ns.run_pod("user", [claim])
    idle.delete()

    assert user.devices_now() == claim.devices()
    assert driver.history(claim).methods() == [PREPARE]

    user.delete()

    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]


@prepares_unused
@pytest.mark.statements("kubelet-prepares-every-claim-of-the-pod", "kubelet-unprepares-after-last-pod")
def test_idle_pod_that_came_later_delays_unprepare(ns: Namespace, driver: Driver) -> None:
    """The idle pod counts as a user: the claim stays prepared after the real user has gone, until it goes too."""
    claim = ns.create_claim(driver.device_class)
    user = ns.run_pod("user", [claim])
    idle = ns.run_pod("idle", [claim], USES_NOTHING)
    assert idle.devices() == set()

    user.delete()
    assert driver.history(claim).methods() == [PREPARE]

    idle.delete()
    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]


@skips_unused
@pytest.mark.parametrize("order", [("idle", "user"), ("user", "idle")], ids=["idle-first", "idle-later"])
@pytest.mark.statements("kubelet-unprepares-after-last-pod")
def test_idle_pod_does_not_delay_unprepare(ns: Namespace, driver: Driver, order: tuple[str, str]) -> None:
    """The idle pod does not count as a user: the claim is prepared for the real user, and unprepared when that goes."""
    claim = ns.create_claim(driver.device_class)
    pods = {name: ns.run_pod(name, [claim], USES_NOTHING if name == "idle" else []) for name in order}
    assert (pods["user"].devices(), pods["idle"].devices()) == (claim.devices(), set())

    pods["user"].delete()

    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]
    claim.wait_reserved_for(pods["idle"])


@skips_unused
@pytest.mark.known_bug("bystander-unprepares")
@pytest.mark.statements("kubelet-unprepares-after-last-pod")
def test_deleting_an_idle_pod_leaves_the_claim_prepared_for_its_user(ns: Namespace, driver: Driver) -> None:
    """A pod for which nothing was prepared causes no unprepare when it goes."""
    claim = ns.create_claim(driver.device_class)
    ns.run_pod("user", [claim])
    idle = ns.run_pod("idle", [claim], USES_NOTHING)

    idle.delete()

    assert UNPREPARE not in driver.history(claim).methods(), "the claim was unprepared for a pod that never used it"
