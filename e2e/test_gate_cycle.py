"""A feature gate goes on, off and on again with pods running: everywhere, and in one component at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import pytest

from dra_conformance.testing import (
    UNPREPARE,
    Cluster,
    Component,
    Deadline,
    Driver,
    Namespace,
    PodResources,
    PodResourcesError,
    Wording,
    comes_true,
    throughout,
)

pytestmark = [pytest.mark.gate_cycle, pytest.mark.disruptive]

DRA = "DynamicResourceAllocation"
EVERYWHERE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")

dra_can_be_turned_off = pytest.mark.versions(since="1.30", until="1.34")
podresources_gates_can_be_turned_off = pytest.mark.versions(until="1.35")
in_kubelet_or_everywhere = pytest.mark.parametrize("where", [("kubelet",), EVERYWHERE], ids=["kubelet", "everywhere"])


@pytest.fixture
def dra_off(ns: Namespace, driver: Driver, cluster: Cluster) -> Callable[..., AbstractContextManager[None]]:
    """Turns DRA off for a block, and asserts what must survive that in any component, and that all recovers."""

    @contextmanager
    def off_in(*components: Component) -> Iterator[None]:
        claim = ns.create_claim(driver.device_class, name="resident")
        resident = ns.run_pod("resident", [claim])
        containers = resident.running_containers()
        status = claim.status()
        devices = claim.devices()

        with cluster.gate_off(DRA, components):
            yield
            assert (resident.running_containers(), resident.devices_now()) == (containers, devices)

        assert (resident.running_containers(), resident.devices_now()) == (containers, devices)
        assert claim.status() == status
        assert UNPREPARE not in driver.history(claim).methods()

        template = ns.create_template(driver.device_class, name="fresh")
        newcomer = ns.create_pod("newcomer", [template])
        newcomer.wait_running(deadline=Deadline.RELIST)
        assert newcomer.devices() == newcomer.claim(template).devices() != devices

        resident.delete()
        driver.wait_unprepared(claim)
        claim.wait_deallocated()

    return off_in


@dra_can_be_turned_off
@pytest.mark.parametrize("where", [("kube-apiserver",), EVERYWHERE], ids=["kube-apiserver", "everywhere"])
@pytest.mark.statements("dra-off-drops-pod-claims", "gate-off-keeps-fields-in-use", "dra-off-leaves-running-pods-alone")
def test_api_server_without_dra_drops_the_claims_of_new_pods_only(
    ns: Namespace, driver: Driver, dra_off: Callable[..., AbstractContextManager[None]], where: Sequence[Component]
) -> None:
    """While DRA is off, an old pod keeps its claims through an update, and a new pod loses them and runs without."""
    claim = ns.create_claim(driver.device_class)
    old = ns.run_pod("old", [claim])
    spec = old.get()["spec"]

    with dra_off(*where):
        old.label(updated="while-off")
        new = ns.run_pod("new", [claim])

        assert old.get()["spec"] == spec
        assert "resourceClaims" not in new.get()["spec"]
        assert new.devices() == set()


@dra_can_be_turned_off
@pytest.mark.known_bug("controller-ignores-claims")
@pytest.mark.statements("dra-off-components-ignore-claims", "dra-off-leaves-running-pods-alone")
def test_controller_manager_without_dra_neither_generates_nor_releases(
    ns: Namespace, driver: Driver, dra_off: Callable[..., AbstractContextManager[None]]
) -> None:
    """A controller manager with DRA off generates no claim and releases no pod. With DRA on again, it catches up."""
    template, held = ns.create_template(driver.device_class), ns.create_claim(driver.device_class)
    leaving = ns.run_pod("leaving", [held])

    with dra_off("kube-controller-manager"):
        waiting = ns.create_pod("waiting", [template])
        leaving.delete()

        throughout(
            "no claim for the new pod, and the old one still reserved",
            lambda: (waiting.get()["status"].get("resourceClaimStatuses"), waiting.is_scheduled(), held.reserved_for()),
            lambda seen: seen == (None, False, {leaving.uid}),
            seconds=3,
        )

    waiting.wait_running()

    assert waiting.devices() == waiting.claim(template).devices()
    assert comes_true(lambda: not held.reservations()), "the controller is at work again, but keeps a pod that is gone"


@dra_can_be_turned_off
@pytest.mark.statements("dra-off-components-ignore-claims", "dra-off-leaves-running-pods-alone")
def test_scheduler_without_dra_binds_a_pod_that_the_kubelet_refuses(
    ns: Namespace, driver: Driver, dra_off: Callable[..., AbstractContextManager[None]]
) -> None:
    """A scheduler with DRA off binds a pod with its claim unallocated. The pod runs once the claim is allocated."""
    claim = ns.create_claim(driver.device_class)

    with dra_off("kube-scheduler"):
        blind = ns.create_pod("blind", [claim], only_on=driver.node)
        blind.wait_refused(claim)

        assert not claim.is_allocated()
        assert blind.started_containers() == []

    ns.run_pod("sighted", [claim])
    blind.wait_running(hurry=True)

    assert blind.devices() == claim.devices()


@dra_can_be_turned_off
@pytest.mark.statements("dra-off-components-ignore-claims", "dra-off-leaves-running-pods-alone")
def test_kubelet_without_dra_prepares_nothing(
    ns: Namespace, driver: Driver, dra_off: Callable[..., AbstractContextManager[None]]
) -> None:
    """A kubelet with DRA off ignores claims: a new pod starts with no device and no driver call."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(3))

    with dra_off("kubelet"):
        pod = ns.run_pod("unserved", [claim])

        assert claim.reserved_for() == {pod.uid}
        assert pod.devices() == set()
        assert driver.history(claim) == []

        pod.delete()


@podresources_gates_can_be_turned_off
@in_kubelet_or_everywhere
@pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True)
@pytest.mark.statements("podresources-get-needs-its-gate")
def test_get_is_refused_only_while_its_gate_is_off(
    ns: Namespace,
    driver: Driver,
    podresources: PodResources,
    cluster: Cluster,
    where: Sequence[Component],
    words: Wording,
) -> None:
    """List and the pod are unaffected by KubeletPodResourcesGet, and Get gives the same answer as before afterwards."""
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])
    before = podresources.get(pod)
    containers = pod.running_containers()
    assert before.containers["main"].claims == ["claim"]

    with cluster.gate_off("KubeletPodResourcesGet", where):
        with pytest.raises(PodResourcesError, check=words.saying(words.get_disabled)):
            podresources.get(pod)
        assert podresources.listed(pod) == before

    assert podresources.get(pod) == podresources.listed(pod) == before
    assert pod.running_containers() == containers


@podresources_gates_can_be_turned_off
@in_kubelet_or_everywhere
@pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True)
@pytest.mark.statements("podresources-claims-need-their-gate")
def test_devices_are_hidden_only_while_their_gate_is_off(
    ns: Namespace, driver: Driver, podresources: PodResources, cluster: Cluster, where: Sequence[Component]
) -> None:
    """Without KubeletPodResourcesDynamicResources devices still work. Afterwards, old and new pods show theirs."""
    template = ns.create_template(driver.device_class)
    old = ns.run_pod("old", [template])
    before = podresources.listed(old)
    containers = old.running_containers()

    with cluster.gate_off("KubeletPodResourcesDynamicResources", where):
        new = ns.run_pod("new", [template])

        for pod in (old, new):
            assert pod.devices_now() == pod.claim(template).devices()
            assert podresources.get(pod) == podresources.listed(pod)
            assert podresources.listed(pod).containers["main"].claims == []

    assert (podresources.listed(old), old.running_containers()) == (before, containers)
    for pod in (old, new):
        assert podresources.get(pod).containers["main"].cdi_ids() == {seen.cdi_id for seen in pod.seen()} != set()
