"""The kubelet's PodResources API (KEP-3695), which is how monitoring learns which container has which device."""

import pytest

from dra_conformance.testing import (
    Cluster,
    Container,
    Driver,
    Drivers,
    ListedPod,
    Namespace,
    Pod,
    PodResources,
    PodResourcesError,
    Wording,
    until,
)

pytestmark = [
    pytest.mark.podresources,
    pytest.mark.gates(KubeletPodResourcesGet=True, KubeletPodResourcesDynamicResources=True),
]

names_devices = pytest.mark.versions(since="1.31", of="kubelet")

COUNTERS = (
    "requests_total",
    "requests_list",
    "requests_get",
    "requests_get_allocatable",
    "errors_list",
    "errors_get",
    "errors_get_allocatable",
)


def cdi_ids_in(pod: Pod, container: str = "main") -> set[str]:
    """As the container itself sees them, and never none."""
    found = {seen.cdi_id for seen in pod.seen(container)}
    assert found, f"container {container} of {pod} has no device"
    return found


def answer(podresources: PodResources, pod: Pod) -> ListedPod | str:
    """What Get says of the pod: its entry, or the error."""
    try:
        return podresources.get(pod)
    except PodResourcesError as error:
        return error.message


def is_not_found(words: Wording, said: ListedPod | str, namespace: str, name: str) -> bool:
    phrase = words.no_such_pod.format(name=name, namespace=namespace)
    return isinstance(said, str) and words.says(phrase, said, whole=True)


def counters(cluster: Cluster, node: str) -> dict[str, float]:
    metrics = cluster.kubelet_metrics(node)
    return {name: metrics.total(f"kubelet_pod_resources_endpoint_{name}", server_api_version="v1") for name in COUNTERS}


def growth(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    return {name: after[name] - before[name] for name in COUNTERS if after[name] != before[name]}


@pytest.mark.statements("podresources-get-agrees-with-list", "podresources-lists-running-pods")
def test_get_agrees_with_list_for_every_pod(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """For every pod that List gives, Get gives the same, dynamic resources included."""
    claim, template = ns.create_claim(driver.request(count=2)), ns.create_template(driver.device_class)
    pods = [
        ns.create_pod("named", [claim]),
        ns.create_pod("generated", [template]),
        ns.create_pod("plain", only_on=driver.node),
    ]
    for pod in pods:
        pod.wait_running()

    listed = podresources.list(driver.node)

    assert {name: len(entry.containers["main"].cdi_ids()) for name, entry in listed.items()} == {
        "named": 2,
        "generated": 1,
        "plain": 0,
    }
    assert {pod.name: podresources.get(pod) for pod in pods} == listed


@pytest.mark.statements("podresources-lists-claims-of-container", "podresources-gives-cdi-ids-of-device")
def test_cdi_ids_of_a_whole_claim_match_driver_and_container(
    ns: Namespace, driver: Driver, podresources: PodResources
) -> None:
    """A container's entry names its claim, and has the CDI ids that the driver returned and the container got."""
    claim = ns.create_claim(driver.request(count=3))
    pod = ns.run_pod("user", [claim])

    entry = podresources.listed(pod).containers["main"]

    assert {(each.claim, each.claim_namespace) for each in entry.dynamic} == {(claim.name, ns.name)}
    assert entry.cdi_ids() == set().union(*driver.cdi_ids(claim).values()) == cdi_ids_in(pod)
    assert len(entry.cdi_ids()) == 3


@names_devices
@pytest.mark.statements("podresources-names-each-device")
def test_devices_of_a_whole_claim_match_allocation_driver_and_container(
    ns: Namespace, driver: Driver, podresources: PodResources
) -> None:
    """A container's entry has each allocated device once, by driver, pool and name."""
    claim = ns.create_claim(driver.request("a"), driver.request("b", count=2))
    pod = ns.run_pod("user", [claim])

    entry = podresources.listed(pod).containers["main"]

    assert entry.devices() == sorted(claim.devices()) == sorted(driver.cdi_ids(claim)) == sorted(pod.devices())
    assert len(entry.devices()) == 3


@names_devices
@pytest.mark.known_bug("cdi-ids-accumulate")
@pytest.mark.statements("podresources-gives-cdi-ids-of-device")
def test_each_device_is_listed_with_its_own_cdi_ids(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """The CDI ids under a device are those that the driver returned for that device."""
    claim = ns.create_claim(driver.request(count=3))
    pod = ns.run_pod("user", [claim])
    returned = driver.cdi_ids(claim)

    listed = {each.device: set(each.cdi_ids) for each in podresources.listed(pod).containers["main"].dynamic}

    assert listed.keys() == returned.keys()
    assert all(returned[device] <= listed[device] <= cdi_ids_in(pod) for device in returned)
    assert listed == returned, "a device is listed with another device's CDI ids"


@pytest.mark.versions(since="1.31")
@pytest.mark.known_bug("request-filter-ignored")
@pytest.mark.statements("podresources-lists-only-assigned-devices")
def test_container_that_names_one_request_is_listed_with_its_devices_only(
    ns: Namespace, driver: Driver, podresources: PodResources
) -> None:
    """A container's entry has the devices that the container got, and not the rest of the claim."""
    claim = ns.create_claim(driver.request("a"), driver.request("b"))
    pod = ns.run_pod("user", [claim], [Container("main", [claim.only("a")])])
    assert pod.devices() == claim.devices("a")

    listed = set(podresources.listed(pod).containers["main"].devices())

    assert pod.devices() <= listed <= claim.devices()
    assert listed == pod.devices(), "devices are listed that the container did not get"


@pytest.mark.statements("podresources-lists-claims-of-container", "podresources-get-agrees-with-list")
def test_each_container_is_listed_with_its_own_claims(
    ns: Namespace, driver: Driver, other_driver: Driver, drivers: Drivers, podresources: PodResources
) -> None:
    """A container's entry has only the claims that it names. A claim that none names appears nowhere."""
    one, two = ns.create_claim(driver.device_class, name="one"), ns.create_claim(other_driver.device_class, name="two")
    unused = ns.create_claim(drivers.start(nodes=driver.nodes).device_class, name="unused")
    containers = [Container("none"), Container("first", [one]), Container("both", [one, two]), Container("last", [two])]
    pod = ns.run_pod("user", [one, unused, two], containers)

    entry = podresources.listed(pod)

    assert {name: each.claims for name, each in entry.containers.items()} == {
        "first": ["one"],
        "both": ["one", "two"],
        "last": ["two"],
        "none": [],
    }
    assert entry.containers["first"].cdi_ids() == cdi_ids_in(pod, "first")
    assert entry.containers["both"].cdi_ids() == cdi_ids_in(pod, "both")
    assert podresources.get(pod) == entry


@pytest.mark.versions(since="1.30", of="kubelet")
@pytest.mark.statements("podresources-lists-sidecars", "podresources-get-agrees-with-list")
def test_sidecar_is_listed_with_its_devices(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """A sidecar runs as long as the pod, so List and Get have each, before or after an init container."""
    claim = ns.create_claim(driver.device_class)
    starters = [Container("early", role="sidecar"), Container("init", role="init")]
    pod = ns.run_pod("user", [claim], [*starters, Container("sidecar", [claim], role="sidecar"), Container("main")])

    entry = podresources.listed(pod)

    assert {name: each.claims for name, each in entry.containers.items()} == {
        "early": [],
        "sidecar": [claim.name],
        "main": [],
    }
    assert entry.containers["sidecar"].cdi_ids() == cdi_ids_in(pod, "sidecar")
    assert podresources.get(pod) == entry


@pytest.mark.statements("podresources-lists-running-pods")
def test_init_container_is_left_out(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """An init container has ended by the time the pod runs, so List and Get leave it out."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.run_pod("user", [claim], [Container("init", [claim], role="init"), Container("main", [claim])])

    entry = podresources.listed(pod)

    assert entry.containers.keys() == {"main"}
    assert entry.containers["main"].cdi_ids() == cdi_ids_in(pod, "init")
    assert podresources.get(pod) == entry


@pytest.mark.statements("podresources-lists-claims-of-container")
def test_shared_claim_is_listed_for_each_of_its_pods(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """Both pods of a claim are listed with its device, and one still is when the other has gone."""
    claim = ns.create_claim(driver.device_class)
    first, second = ns.run_pod("first", [claim]), ns.run_pod("second", [claim])

    listed = podresources.list(driver.node)

    assert listed["first"].containers == listed["second"].containers
    assert listed["second"].containers["main"].cdi_ids() == cdi_ids_in(second)

    first.delete()

    assert podresources.get(second) == listed["second"]


@pytest.mark.statements("podresources-serves-v1alpha1")
def test_old_version_lists_every_pod_and_main_container(
    ns: Namespace, driver: Driver, podresources: PodResources
) -> None:
    """List of v1alpha1 has each pod with its namespace and its main containers, and knows nothing of claims."""
    claim = ns.create_claim(driver.device_class)
    pods = [
        ns.create_pod("pair", [claim], [Container("one", [claim]), Container("two")]),
        ns.create_pod("plain", only_on=driver.node),
    ]
    for pod in pods:
        pod.wait_running()

    listed = podresources.list(driver.node, old=True).values()

    assert {
        (pod.namespace, pod.name, name): each.claims for pod in listed for name, each in pod.containers.items()
    } == {
        (ns.name, "pair", "one"): [],
        (ns.name, "pair", "two"): [],
        (ns.name, "plain", "main"): [],
    }


@pytest.mark.statements("podresources-lists-claims-of-container")
def test_generated_claim_is_listed_under_its_real_name(
    ns: Namespace, driver: Driver, podresources: PodResources
) -> None:
    """The entry names the claim object, not the template or the pod's name for it."""
    template = ns.create_template(driver.device_class)
    pod = ns.run_pod("user", [template])

    entry = podresources.listed(pod).containers["main"]

    assert entry.claims == [pod.claim(template).name] != [template.name]
    assert entry.cdi_ids() == cdi_ids_in(pod)


@pytest.mark.statements("podresources-lists-running-pods")
def test_pod_without_resources_is_listed_with_none(ns: Namespace, cluster: Cluster, podresources: PodResources) -> None:
    """A pod that holds nothing appears in List and Get, with its container and no resources."""
    node = cluster.nodes[0]
    assert podresources.list(node) == {}
    pod = ns.run_pod("plain", only_on=node)

    entry = podresources.listed(pod)

    assert (entry.name, entry.namespace, list(entry.containers)) == ("plain", ns.name, ["main"])
    assert entry.containers["main"].claims == []
    assert entry.containers["main"].other == {"devices": [], "cpu_ids": [], "memory": []}
    assert podresources.get(pod) == entry


@pytest.mark.statements("podresources-get-fails-for-unknown-pod")
def test_get_of_an_unknown_pod_fails(
    ns: Namespace, cluster: Cluster, podresources: PodResources, words: Wording
) -> None:
    """Get fails for a name that no pod has, and for a real pod's name in another namespace."""
    pod = ns.run_pod("real", only_on=cluster.nodes[0])
    assert podresources.get(pod).name == "real"

    for name, namespace in (("imagined", ns.name), ("real", f"{ns.name}-other")):
        not_found = words.no_such_pod.format(name=name, namespace=namespace)
        with pytest.raises(PodResourcesError, check=words.saying(not_found)):
            podresources.get_by_name(pod.node, name, namespace)


@pytest.mark.statements("podresources-get-fails-for-unknown-pod", "podresources-omits-ended-pods")
def test_get_of_a_pod_deleted_since_list_fails(
    ns: Namespace, driver: Driver, podresources: PodResources, words: Wording
) -> None:
    """A pod that List gave and that was then deleted is unknown to Get, and gone from List."""
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])
    assert podresources.listed(pod).containers["main"].cdi_ids() == cdi_ids_in(pod)

    pod.delete()

    until(
        "Get to fail for the deleted pod",
        lambda: answer(podresources, pod),
        lambda said: is_not_found(words, said, ns.name, "user"),
    )
    assert podresources.list(driver.node) == {}


@pytest.fixture
def finished(ns: Namespace, driver: Driver) -> Pod:
    """A pod that has finished, and whose claim the kubelet has let go."""
    claim = ns.create_claim(driver.device_class)
    pod = ns.create_pod("finished", [claim], [Container("main", [claim], exits=0)])
    pod.wait_finished()
    claim.delete()  # Or a driver's controller would be asked to allocate it again.
    driver.wait_unprepared(claim)
    return pod


# The kubelet has finished with a pod before it reports that phase, so these need not wait long.
SETTLING_SECONDS = 5


@pytest.mark.known_bug("list-shows-finished-pods")
@pytest.mark.statements("podresources-omits-ended-pods")
def test_list_leaves_out_a_finished_pod(ns: Namespace, podresources: PodResources, finished: Pod) -> None:
    """A pod that has finished holds nothing, so List leaves it out while the object still exists."""
    running = ns.run_pod("running", only_on=finished.node)
    assert podresources.listed(running)

    until(
        "List to leave out the finished pod",
        lambda: podresources.list(finished.node),
        lambda listed: "finished" not in listed,
        deadline=SETTLING_SECONDS,
    )


@pytest.mark.known_bug("get-returns-finished-pods")
@pytest.mark.statements("podresources-get-fails-for-ended-pod")
def test_get_of_a_finished_pod_fails(ns: Namespace, podresources: PodResources, finished: Pod, words: Wording) -> None:
    """Get fails for a pod that has finished, as it does for an unknown one."""
    until(
        "Get to fail for the finished pod",
        lambda: answer(podresources, finished),
        lambda said: is_not_found(words, said, ns.name, "finished"),
        deadline=SETTLING_SECONDS,
    )


@pytest.mark.statements("podresources-lists-claims-of-container", "podresources-get-agrees-with-list")
def test_answers_stay_right_while_pods_come_and_go(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """While other pods start and stop, a steady pod's entry never changes, and no pod is given another's claim."""
    template = ns.create_template(driver.device_class)
    steady = ns.run_pod("steady", [template])
    expected = podresources.listed(steady)
    assert expected.containers["main"].cdi_ids() == cdi_ids_in(steady)

    def claims_by_pod() -> dict[str, list[str]]:
        listed = podresources.list(driver.node)
        assert listed.get("steady") == expected == podresources.get(steady)
        claims = {name: entry.containers["main"].claims for name, entry in listed.items()}
        assert all(claim.startswith(f"{name}-") for name in claims for claim in claims[name]), claims
        return claims

    passing = [ns.create_pod(f"passing{number}", [template]) for number in range(3)]
    until("all four pods to be listed with a claim", claims_by_pod, lambda found: sum(map(len, found.values())) == 4)
    for pod in passing:
        pod.delete(wait=False)
    until("only the steady pod to be listed", claims_by_pod, lambda found: list(found) == ["steady"])


@pytest.mark.statements("podresources-allocatable-omits-dra")
def test_allocatable_resources_leave_out_dra_devices(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """GetAllocatableResources is for device plugins, CPUs and memory. DRA devices, in use or not, do not change it."""
    before = podresources.allocatable(driver.node)
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])
    assert podresources.listed(pod).containers["main"].cdi_ids() == cdi_ids_in(pod)

    after = podresources.allocatable(driver.node)

    assert driver.name not in str(after)
    assert {key: sorted(map(str, value)) for key, value in after.items()} == {
        key: sorted(map(str, value)) for key, value in before.items()
    }


@pytest.mark.alone
@pytest.mark.statements("podresources-get-agrees-with-list")
def test_get_needs_no_list_before_it(
    ns: Namespace, driver: Driver, podresources: PodResources, cluster: Cluster
) -> None:
    """Get gives a new pod's devices though nobody has called List since the pod was created."""
    before = counters(cluster, driver.node)
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])

    entry = podresources.get(pod)

    assert entry.containers["main"].cdi_ids() == cdi_ids_in(pod)
    assert "requests_list" not in growth(before, counters(cluster, driver.node))


@pytest.mark.alone
@pytest.mark.statements("podresources-counts-requests")
def test_each_request_and_error_is_counted(ns: Namespace, podresources: PodResources, cluster: Cluster) -> None:
    """Each call raises the total and its own counter by one, and a failed Get raises its error counter too."""
    node = cluster.nodes[0]
    before = counters(cluster, node)

    for _ in range(3):
        podresources.list(node)
    for _ in range(2):
        podresources.allocatable(node)
    pod = ns.run_pod("plain", only_on=node)
    podresources.get(pod)
    good = counters(cluster, node)
    with pytest.raises(PodResourcesError):
        podresources.get_by_name(node, "imagined", ns.name)

    assert growth(before, good) == {
        "requests_total": 6,
        "requests_list": 3,
        "requests_get_allocatable": 2,
        "requests_get": 1,
    }
    assert growth(good, counters(cluster, node)) == {"requests_total": 1, "requests_get": 1, "errors_get": 1}


@pytest.mark.disruptive
@pytest.mark.statements("podresources-needs-no-driver", "kubelet-checkpoints-prepared-claims")
def test_answers_are_the_same_after_a_kubelet_restart(
    ns: Namespace, driver: Driver, podresources: PodResources, cluster: Cluster
) -> None:
    """A restarted kubelet takes the driver back, and gives the same entry from its checkpoint."""
    claim = ns.create_claim(driver.request(count=2))
    pod = ns.run_pod("user", [claim])
    before = podresources.listed(pod)
    containers = pod.running_containers()
    assert before.containers["main"].cdi_ids() == cdi_ids_in(pod)

    cluster.restart_kubelet(pod.node)

    assert podresources.get(pod) == podresources.listed(pod) == before
    assert (pod.running_containers(), driver.prepared()) == (containers, {claim.uid})

    pod.delete()
    assert driver.prepared() == set()


@pytest.mark.versions(until="1.30", of="kubelet")
@pytest.mark.statements("podresources-gives-class-name")
def test_listed_claim_has_the_name_of_its_class(ns: Namespace, driver: Driver, podresources: PodResources) -> None:
    """A claim is listed with its class."""
    pod = ns.run_pod("user", [ns.create_claim(driver.device_class)])

    listed = podresources.listed(pod).containers["main"].dynamic

    assert [each.class_name for each in listed] == [driver.device_class.name]
