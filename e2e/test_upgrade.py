"""Upgrade and downgrade in place, with pods running.

All these tests share one trip: old, new, old, new. Each step moves either the control plane or the kubelets.
"""

import pytest

from dra_conformance.testing import (
    PREPARE,
    UNPREPARE,
    Claim,
    Cluster,
    DeviceSpec,
    Driver,
    Drivers,
    Namespace,
    Pod,
    PodResources,
    Pool,
    Scheduler,
    Trip,
)

pytestmark = [pytest.mark.upgrade, pytest.mark.trip]


@pytest.mark.statements("upgrade-leaves-running-pods-alone")
def test_running_containers_keep_their_devices(ns: Namespace, driver: Driver, other_driver: Driver, trip: Trip) -> None:
    """No step restarts a container, takes its devices away, or has its claims unprepared."""
    named, template = ns.create_claim(driver.device_class), ns.create_template(other_driver.device_class)
    pod = ns.run_pod("user", [named, template])
    generated = pod.claim(template)
    containers = pod.running_containers()

    for step in trip:
        assert pod.running_containers() == containers, step
        assert pod.devices_now() == named.devices() | generated.devices(), step
        assert (driver.in_use(), other_driver.in_use()) == ({named.uid}, {generated.uid}), step
        assert UNPREPARE not in driver.calls().methods() + other_driver.calls().methods(), step


@pytest.mark.statements("upgrade-keeps-dra-objects")
def test_allocations_and_reservations_are_unchanged(
    ns: Namespace, driver: Driver, other_driver: Driver, trip: Trip
) -> None:
    """No step changes the status of a claim in use, or generates a second claim for its pod."""
    named, template = ns.create_claim(driver.request(count=2)), ns.create_template(other_driver.device_class)
    pods = [ns.run_pod("first", [named, template]), ns.run_pod("second", [named])]
    before = {claim.uid: claim.status() for claim in ns.claims()}
    assert (len(before), named.reserved_for()) == (2, {pod.uid for pod in pods})

    for step in trip:
        assert {claim.uid: claim.status() for claim in ns.claims()} == before, step


@pytest.mark.statements("upgrade-lets-one-version-end-the-others-pods")
def test_claim_prepared_before_a_step_is_unprepared_after_it(ns: Namespace, driver: Driver, trip: Trip) -> None:
    """What one version allocated and prepared, the other unprepares and deallocates, in both directions."""
    claims = [ns.create_claim(driver.device_class, name=f"claim-{step.number}") for step in trip.steps]
    pod = ns.run_pod("user", [claims[0]])

    for step in trip:
        claim = claims.pop(0)
        pod.delete()

        assert driver.history(claim).methods()[-1] == UNPREPARE, step
        assert driver.prepared() == set(), step
        claim.wait_deallocated()

        pod = ns.run_pod("user", claims[:1])


@pytest.mark.known_bug("untimed-allocation-is-refused", provoked=False)
@pytest.mark.statements("named-claim-is-shared-by-its-pods", "older-kubelet-works-with-newer-control-plane")
def test_new_pod_joins_a_claim_prepared_earlier(ns: Namespace, driver: Driver, trip: Trip) -> None:
    """After each step a new pod gets the device of a claim that was prepared before the trip, and leaves it so."""
    claim = ns.create_claim(driver.device_class)
    resident = ns.run_pod("resident", [claim])

    for step in trip:
        visitor = ns.create_pod(f"visitor-{step.number}", [claim])
        visitor.wait_reserved_by_the_scheduler()
        visitor.wait_running()

        assert visitor.devices() == resident.devices() == claim.devices(), step

        visitor.delete()
        claim.wait_reserved_for(resident)

        assert driver.in_use() == {claim.uid}, step


@pytest.mark.statements("controller-reserves-for-a-prescheduled-pod", "older-kubelet-works-with-newer-control-plane")
def test_bound_pod_joins_a_claim_prepared_earlier(ns: Namespace, driver: Driver, trip: Trip) -> None:
    """After each step the controller reserves an old claim for a new pod on its node, which gets the device."""
    claim = ns.create_claim(driver.device_class)
    resident = ns.run_pod("resident", [claim])

    for step in trip:
        visitor = ns.create_pod(f"visitor-{step.number}", [claim], node=resident.node)
        visitor.wait_running(hurry=True)

        assert visitor.devices() == resident.devices() == claim.devices(), step

        visitor.delete()
        claim.wait_reserved_for(resident)

        assert driver.in_use() == {claim.uid}, step


@pytest.mark.statements("older-kubelet-works-with-newer-control-plane")
def test_new_claim_works_after_each_step(ns: Namespace, driver: Driver, trip: Trip) -> None:
    """After each step an old template yields a claim, which is prepared once, reaches its pod, and goes with it."""
    template = ns.create_template(driver.device_class)

    for step in trip:
        pod = ns.run_pod(f"user-{step.number}", [template])
        claim = pod.claim(template)

        assert pod.devices() == claim.devices(), step

        pod.delete()
        claim.wait_gone()

        assert driver.history(claim).methods() == [PREPARE, UNPREPARE], step


@pytest.mark.statements("upgrade-lets-one-version-end-the-others-pods")
def test_waiting_pod_gets_the_device_after_a_step(
    ns: Namespace, drivers: Drivers, scheduler: Scheduler, trip: Trip
) -> None:
    """A pod that found the only device taken before a step still waits after it, and runs once the device is free."""
    driver = drivers.start(devices=1)
    template = ns.create_template(driver.device_class)
    holder = ns.run_pod("pod-0", [template])
    scheduler.wait_caught_up()
    waiting = ns.create_pod("pod-1", [template])
    waiting.wait_unschedulable()

    for step in trip:
        assert not waiting.is_scheduled(), step

        holder.delete()
        waiting.wait_running()

        assert waiting.devices() == {driver.device()}, step

        holder, waiting = waiting, ns.create_pod(f"pod-{step.number + 1}", [template])
        waiting.wait_unschedulable()


@pytest.mark.versions(since="1.30")
@pytest.mark.statements("prescheduled-pod-starts-once-its-claims-are-ready")
def test_prescheduled_pod_gets_its_device_after_a_step(ns: Namespace, driver: Driver, trip: Trip) -> None:
    """A pod that the kubelet refused before a step runs after it, once its claim is allocated."""

    def stuck_pod(number: int) -> tuple[Pod, Claim]:
        claim = ns.create_claim(driver.device_class, name=f"claim-{number}")
        pod = ns.create_pod(f"bound-{number}", [claim], node=driver.node)
        pod.wait_refused(claim)
        return pod, claim

    pod, claim = stuck_pod(0)

    for step in trip:
        assert pod.started_containers() == [], step

        claim.allocate(driver.device())
        claim.wait_reserved_for(pod)
        pod.wait_running(hurry=True)

        assert pod.devices() == {driver.device()}, step

        claim.delete()
        pod.delete()
        claim.wait_gone()
        pod, claim = stuck_pod(step.number)


@pytest.mark.versions(since="1.31")
@pytest.mark.statements("kubelet-wipes-slices-at-start")
def test_slices_come_back(drivers: Drivers, scheduler: Scheduler, cluster: Cluster, trip: Trip) -> None:
    """A kubelet that starts deletes its node's slices and no others. The scheduler allocates from the new ones."""
    driver = drivers.start(nodes=cluster.nodes)
    before = driver.slice_uids()
    network = drivers.offer(0)
    network.pools.publish(["disk"], Pool("network"))
    of_no_node = network.slice_uids()

    for step in trip:
        if step.moves_kubelets:
            driver.wait_republished(before)
        else:
            assert driver.slice_uids() == before, step

        assert driver.published() == driver.devices(), step
        assert network.slice_uids() == of_no_node, step
        claim = scheduler.allocates(driver.device_class)
        assert claim.devices() <= driver.devices(), step
        scheduler.release(claim)
        before = driver.slice_uids()


@pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True)
@pytest.mark.statements("podresources-get-agrees-with-list", "podresources-gives-cdi-ids-of-device")
def test_list_and_get_show_the_same_devices(
    ns: Namespace, driver: Driver, podresources: PodResources, trip: Trip
) -> None:
    """After each step, List and Get agree, and give a running pod the devices that they gave before the trip."""
    pod = ns.run_pod("user", [ns.create_claim(driver.request(count=2))])
    before = podresources.listed(pod)
    assert before.containers["main"].cdi_ids() == {seen.cdi_id for seen in pod.seen()} != set()

    for step in trip:
        assert podresources.get(pod) == podresources.listed(pod) == before, step


@pytest.mark.versions(since="1.31")
@pytest.mark.statements("upgrade-keeps-dra-objects")
def test_objects_read_the_same_through_every_served_version(
    ns: Namespace, drivers: Drivers, cluster: Cluster, trip: Trip
) -> None:
    """Claims, templates, classes and slices have the same content after each step, whichever API version reads them."""
    driver = drivers.start([DeviceSpec(f"dev-{size}", {"size": size, "model": "x", "fast": True}) for size in (1, 2)])
    tuned = driver.create_class("tuned", config=[driver.config({"set-by": "admin"})])
    large = driver.request(selectors=[f'device.attributes["{driver.name}"].size == 2'])
    claim = ns.create_claim(large, config=[driver.config({"set-by": "user"}, ["main"])])
    ns.run_pod("user", [claim, ns.create_template(tuned)])
    before = cluster.read_through(cluster.resource_versions()[0])
    assert len(before) == 6, "two claims, a template, two classes and a slice"

    for step in trip:
        versions = cluster.resource_versions()

        assert len(versions) > 0, step
        for version in versions:
            assert cluster.read_through(version) == before, f"through {version}, after {step}"


@pytest.mark.gates(DRAResourceClaimDeviceStatus=True)
@pytest.mark.statements("upgrade-keeps-dra-objects", "device-status-is-stored")
def test_status_of_a_device_is_kept_and_can_be_changed(drivers: Drivers, scheduler: Scheduler, trip: Trip) -> None:
    """What a driver reported before a step is there after it, and can be replaced."""
    driver = drivers.offer(1)
    claim = scheduler.allocates(driver.device_class)
    claim.report(driver.device(), data={"after": 0})

    for step in trip:
        assert [entry["data"] for entry in claim.status()["devices"]] == [{"after": step.number - 1}], step

        claim.report(driver.device(), data={"after": step.number})
