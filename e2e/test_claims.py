"""A claim's devices and configuration reach the containers that name it, and no others."""

import pytest

from dra_conformance.testing import (
    INJECTED_FAULT,
    PREPARE,
    UNPREPARE,
    Cluster,
    Container,
    Driver,
    Drivers,
    Namespace,
    allocated_config,
    until,
)

pytestmark = pytest.mark.claims


@pytest.mark.statements(
    "kubelet-passes-cdi-ids-to-runtime",
    "kubelet-unprepares-after-last-pod",
    "kubelet-discovers-plugin-socket",
    "kubelet-calls-announced-endpoint",
)
def test_device_of_a_named_claim_reaches_the_container(ns: Namespace, driver: Driver) -> None:
    """A pod gets the device allocated to its claim, which is prepared once, unprepared once, and deallocated."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])

    assert len(claim.devices()) == 1
    assert pod.devices() == claim.devices() <= driver.devices()
    assert claim.reserved_for() == {pod.uid}
    assert driver.in_use() == {claim.uid}

    pod.delete()

    claim.wait_deallocated()
    assert driver.history(claim).methods() == [PREPARE, UNPREPARE]


@pytest.mark.statements(
    "containers-can-share-a-claim", "generated-claim-is-owned-by-its-pod", "generated-claim-goes-with-its-pod"
)
def test_containers_of_a_pod_share_its_generated_claim(ns: Namespace, driver: Driver) -> None:
    """A template yields one claim, owned by the pod and deleted with it, whose device every container gets."""
    template = ns.create_template(driver.device_class)
    pod = ns.run_pod("user", [template], [Container("one", [template]), Container("two", [template])])
    claim = pod.claim(template)

    assert [each.uid for each in ns.claims()] == [claim.uid]
    assert claim.owners() == {pod.uid}
    assert pod.devices("one") == pod.devices("two") == claim.devices()

    pod.delete()

    claim.wait_gone()


@pytest.mark.known_bug("one-pods-claims-collide")
@pytest.mark.statements("requests-get-distinct-devices")
def test_claims_of_one_pod_get_different_devices(ns: Namespace, driver: Driver) -> None:
    """Two claims that are allocated together, for one pod, do not get the same device."""
    one, two = (ns.create_claim(driver.device_class, name=name) for name in ("one", "two"))

    pod = ns.run_pod("user", [one, two])

    assert one.devices() != two.devices(), "both claims got the same device"
    assert pod.devices() == one.devices() | two.devices()


@pytest.mark.known_bug("untimed-allocation-is-refused")
@pytest.mark.statements("allocated-claim-is-reserved-for-further-pods")
def test_scheduler_reserves_a_claim_that_it_did_not_allocate(ns: Namespace, driver: Driver) -> None:
    """A pod is scheduled with a claim that has an allocation without a timestamp, as older releases wrote them."""
    claim = ns.create_claim(driver.device_class)
    claim.allocate(driver.device(2))

    pod = ns.create_pod("user", [claim])
    pod.wait_reserved_by_the_scheduler()
    pod.wait_running()
    assert (pod.devices(), claim.reserved_for()) == ({driver.device(2)}, {pod.uid})


@pytest.mark.statements("allocation-records-all-configuration", "allocation-records-configuration-source")
def test_configuration_of_class_and_claim_reaches_the_container(ns: Namespace, driver: Driver) -> None:
    """The driver gets the configuration of the class, and after it that of the claim."""
    tuned = driver.create_class("tuned", config=[driver.config({"set-by": "admin"})])
    claim = ns.create_claim(tuned, config=[driver.config({"set-by": "user"})])

    pod = ns.run_pod("user", [claim])

    assert pod.devices() == claim.devices()
    assert pod.seen()[0].config == [
        {"source": "FromClass", "parameters": {"set-by": "admin"}},
        {"source": "FromClaim", "parameters": {"set-by": "user"}},
    ]


@pytest.mark.versions(since="1.31")
@pytest.mark.statements("container-request-narrows-claim", "claim-configuration-keeps-its-requests")
def test_container_gets_only_the_requests_that_it_names(ns: Namespace, driver: Driver) -> None:
    """A container that names one request gets that request's devices and configuration, and no other's."""
    claim = ns.create_claim(
        driver.request("a"), driver.request("b", count=2), config=[driver.config({"for": "b"}, ["b"])]
    )
    containers = [Container("a", [claim.only("a")]), Container("b", [claim.only("b")]), Container("both", [claim])]

    pod = ns.run_pod("user", [claim], containers)

    assert pod.devices("a") == claim.devices("a")
    assert pod.devices("b") == claim.devices("b")
    assert len(pod.devices("both")) == 3
    assert allocated_config(claim.status()) == [driver.config({"for": "b"}, ["b"])]
    assert [[entry["parameters"] for entry in seen.config] for seen in pod.seen("a")] == [[]]
    assert [[entry["parameters"] for entry in seen.config] for seen in pod.seen("b")] == [[{"for": "b"}]] * 2


@pytest.mark.versions(since="1.31")
@pytest.mark.statements("container-request-narrows-claim")
def test_container_gets_each_request_that_it_names(ns: Namespace, driver: Driver) -> None:
    """A container that names two of a claim's three requests gets the devices of both, and not of the third."""
    claim = ns.create_claim(*(driver.request(name) for name in "abc"))

    pod = ns.run_pod("user", [claim], [Container("main", [claim.only("a"), claim.only("b")])])

    assert pod.devices() == claim.devices("a") | claim.devices("b")


@pytest.mark.statements("device-may-have-several-cdi-ids")
def test_every_cdi_id_of_a_device_reaches_the_container(ns: Namespace, drivers: Drivers) -> None:
    """If the driver gives two CDI ids for one device, the container gets the edits of both."""
    driver = drivers.start(devices=1, reply="two-cdi-ids")

    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])

    assert (pod.devices(), pod.variable("DRA_MORE_0")) == (driver.devices(), driver.device().name)


@pytest.mark.versions(since="1.31")
@pytest.mark.parametrize("reply", ["no-request", "every-request"])
@pytest.mark.statements("device-without-requests-serves-all", "device-may-serve-several-requests")
def test_driver_says_which_requests_a_device_is_for(ns: Namespace, drivers: Drivers, reply: str) -> None:
    """A container that names one request gets each device that the driver gives for no request, or for several."""
    driver = drivers.start(reply=reply)
    claim = ns.create_claim(driver.request("a"), driver.request("b"))

    pod = ns.run_pod("user", [claim], [Container("main", [claim.only("b")])])

    assert pod.devices() == claim.devices()


@pytest.mark.nodes(2)
@pytest.mark.statements("pod-goes-where-its-devices-are")
def test_pods_go_where_their_devices_are(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """With one device on each of two nodes, two pods land on different nodes, each with its node's device."""
    driver = drivers.start(devices=1, nodes=cluster.nodes[:2])
    template = ns.create_template(driver.device_class)

    pods = [ns.run_pod(name, [template]) for name in ("first", "second")]

    assert {pod.node for pod in pods} == set(driver.nodes)
    for pod in pods:
        assert pod.devices() == {driver.device(0, pod.node)}


@pytest.mark.statements("prepare-failure-is-reported-and-retried", "prepare-error-fails-whole-call")
def test_pod_does_not_start_until_prepare_succeeds(ns: Namespace, driver: Driver) -> None:
    """While the driver fails to prepare, no container starts and an event says why. Then the pod runs."""
    claim = ns.create_claim(driver.device_class)

    with driver.failing(PREPARE):
        pod = ns.create_pod("user", [claim])
        pod.wait_event("FailedPrepareDynamicResources", containing=INJECTED_FAULT)

        assert pod.started_containers() == []

    pod.wait_running(hurry=True)

    assert pod.devices() == claim.devices()


@pytest.mark.statements("pod-stays-until-unprepared")
def test_pod_stays_until_unprepare_returns(ns: Namespace, driver: Driver) -> None:
    """A deleted pod keeps its claim, with its container stopped, for as long as the driver is unpreparing."""
    claim = ns.create_claim(driver.device_class)
    pod, plain = ns.run_pod("user", [claim]), ns.run_pod("plain", only_on=driver.node)

    with driver.holding(UNPREPARE):
        pod.delete(wait=False)
        driver.wait_call(UNPREPARE, claim)
        plain.delete()  # It starts later and has gone, so the kubelet has had the time to remove the other.

        assert driver.in_use() == set()
        assert "deletionTimestamp" in pod.get()["metadata"]
        assert claim.reserved_for() == {pod.uid}

    pod.wait_gone()
    claim.wait_deallocated()
    assert (driver.history(claim).methods(), driver.prepared()) == ([PREPARE, UNPREPARE], set())


@pytest.mark.statements("container-keeps-devices-for-life", "kubelet-unprepares-each-prepared-claim")
def test_restarted_driver_unprepares_what_it_had_prepared(ns: Namespace, driver: Driver) -> None:
    """The kubelet takes a restarted driver back, leaves its pods running, and has it unprepare their claims."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim])
    containers = pod.running_containers()

    driver.stop()
    driver.start()

    assert pod.running_containers() == containers
    assert pod.devices_now() == claim.devices()

    pod.delete()

    driver.wait_unprepared(claim)


@pytest.mark.known_bug("prepared-claim-hides-later-ones")
@pytest.mark.statements("kubelet-prepares-before-pod-starts")
def test_pod_gets_a_new_claim_listed_after_a_prepared_one(ns: Namespace, driver: Driver) -> None:
    """A pod that lists a claim that is already prepared, and then a new one, gets both."""
    shared = ns.create_claim(driver.device_class, name="shared")
    new = ns.create_claim(driver.device_class, name="new")
    ns.run_pod("first", [shared])

    second = ns.create_pod("second", [shared, new])
    until(
        "the kubelet to try the second pod's container", lambda: second.events("Failed") or second.started_containers()
    )

    assert new.uid in driver.prepared(), f"the kubelet passed over the new claim: {second.events('Failed')}"
    second.wait_running()
    assert second.devices() == shared.devices() | new.devices()
