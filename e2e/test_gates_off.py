"""With a gate off, its feature is absent in a defined way, and the rest goes on working."""

import pytest

from dra_conformance.testing import PodResourcesError, Template, until

pytestmark = pytest.mark.gates_off


@pytest.mark.gates(KubeletPodResourcesGet=False)
def test_get_is_refused_and_list_still_works(ns, driver, podresources):
    """Without KubeletPodResourcesGet, Get says that it is disabled, and List still has the pod's devices."""
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])

    with pytest.raises(PodResourcesError, match="PodResources API Get method disabled"):
        podresources.get(pod)
    assert podresources.listed(pod).containers["main"].cdi_ids() == {seen.cdi_id for seen in pod.seen()} != set()


@pytest.mark.gates(KubeletPodResourcesDynamicResources=False)
def test_devices_work_but_are_not_listed(ns, driver, podresources):
    """Without KubeletPodResourcesDynamicResources, a container gets its device, but List and Get do not show it."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])
    assert pod.devices() == claim.devices()

    entry = podresources.listed(pod)

    assert entry.containers["main"].claims == []
    assert podresources.get(pod) == entry


@pytest.mark.gates(DynamicResourceAllocation=False)
def test_claims_are_dropped_from_a_new_pod(ns, podresources):
    """Without DRA, the API server drops a pod's claims, and the pod runs and is listed as one without any."""
    pod = ns.create_pod("user", [Template("never-created")])

    spec = pod.get()["spec"]
    assert "resourceClaims" not in spec
    assert "claims" not in spec["containers"][0]["resources"]

    pod.wait_running()

    assert podresources.listed(pod).containers["main"].claims == []


@pytest.mark.gates(DynamicResourceAllocation=False)
def test_kubelet_turns_a_driver_away(drivers):
    """Without DRA, the kubelet tells a driver that it has no use for its kind of plugin."""
    driver = drivers.create(with_objects=False)

    driver.start(wait=False)

    answers = until(
        "the kubelet to answer the driver",
        lambda: [call for call in driver.calls() if call.method == "NotifyRegistrationStatus" and call.end],
    )
    assert "no handler registered for plugin type: DRAPlugin" in answers[0].error
