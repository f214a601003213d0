"""Rushes of hundreds of claims, real pods that churn, and tight fits. Speed is measured, and fails nothing."""

import random
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import pytest

from dra_conformance.base.errors import HarnessError
from dra_conformance.testing import (
    Cluster,
    Component,
    CounterConsumption,
    Deadline,
    Device,
    DeviceClass,
    DeviceSpec,
    Driver,
    Drivers,
    Json,
    ListedPod,
    Namespace,
    Pod,
    PodResources,
    Pool,
    Request,
    Rest,
    Scheduler,
    Template,
    until,
)
from dra_conformance.testing.api_faults.proxy import Fault, behind_a_proxy
from dra_conformance.testing.pod_status import condition_of
from dra_conformance.testing.rush import Rush

pytestmark = [pytest.mark.load, pytest.mark.versions(since="1.34"), pytest.mark.alone]

CONTROLLERS: Component = "kube-controller-manager"
GPUS = 8
PROFILES = {"1g": [(start, 1) for start in range(7)], "3g": [(0, 4), (4, 4)], "7g": [(0, 8)]}
"""Each partition of a GPU has some of its eight slices of memory, given as the first and their number."""


@dataclass(frozen=True)
class Farm:
    """An inventory as real clusters have it, and somewhat more pods than it can serve."""

    nodes: int
    publish: Callable[[Driver, Sequence[str]], None]
    templates: Callable[[Namespace, Driver, DeviceClass], list[Template]]
    """The pods take these in turn."""
    pods: int


def of_kind(driver: Driver, served: DeviceClass, kind: str, count: int = 1) -> Request:
    return Request(f"a{kind}", served, count, [f'{driver.attribute("kind")} == "{kind}"'])


def publish_a_fabric(driver: Driver, _: Sequence[str]) -> None:
    """Every node reaches every device, so each pod wants the very device that the one before it was offered."""
    for shelf in range(4):
        driver.pools.publish([f"dev-{shelf}-{number}" for number in range(128)], Pool("fabric", slices=4))


def any_device(ns: Namespace, _: Driver, served: DeviceClass) -> list[Template]:
    return [ns.create_template(served)]


def publish_gpus_and_nics(driver: Driver, nodes: Sequence[str]) -> None:
    """Two GPUs and two NICs share each PCIe root."""
    devices = [
        DeviceSpec(f"{kind}-{number}", {"kind": kind, "root": number // 2})
        for kind in ("gpu", "nic")
        for number in range(GPUS)
    ]
    for node in nodes:
        driver.pools.publish(devices, Pool(node, node))


def gpus_with_their_nics(ns: Namespace, driver: Driver, served: DeviceClass) -> list[Template]:
    def template(count: int) -> Template:
        requests = [of_kind(driver, served, kind, count) for kind in ("gpu", "nic")]
        return ns.create_template(*requests, name=f"pairs-{count}", constraints=[driver.constraint("root")])

    one = template(1)
    return [one, one, template(2)]


def publish_gpu(driver: Driver, node: str, gpu: int, attributes: Mapping[str, int]) -> None:
    """Each GPU is a pool of its own, since a slice of 1.34 may have only 32 counters."""
    devices = [
        DeviceSpec(
            f"p{kind}-{start}",
            {"kind": kind, **attributes},
            consumes=[CounterConsumption({f"memory-{each}": "1" for each in range(start, start + size)})],
        )
        for kind, places in PROFILES.items()
        for start, size in places
    ]
    counters = {f"memory-{each}": "1" for each in range(8)}
    driver.pools.publish(devices, Pool(f"{node}-gpu-{gpu}", node), counters=counters)


def publish_partitions(driver: Driver, nodes: Sequence[str]) -> None:
    for node in nodes:
        for gpu in range(GPUS):
            publish_gpu(driver, node, gpu, {})


def partitions_of_each_size(ns: Namespace, driver: Driver, served: DeviceClass) -> list[Template]:
    small, half, whole = (ns.create_template(of_kind(driver, served, kind), name=f"p{kind}") for kind in PROFILES)
    return [small, half, small, whole, small]


def publish_a_crowded_machine(driver: Driver, nodes: Sequence[str]) -> None:
    """Eight GPUs with their partitions, and a NIC for each. Two of each share a PCIe root."""
    for node in nodes:
        for gpu in range(GPUS):
            publish_gpu(driver, node, gpu, {"gpu": gpu, "root": gpu // 2})
        nics = [DeviceSpec(f"nic-{number}", {"kind": "nic", "root": number // 2}) for number in range(GPUS)]
        driver.pools.publish(nics, Pool(f"{node}-nics", node))


def partitions_that_belong_together(ns: Namespace, driver: Driver, served: DeviceClass) -> list[Template]:
    """There are millions of ways to choose such devices on one node, so the oracle needs its solver."""

    def template(kind: str, count: int, nics: int, together: str) -> Template:
        requests = [of_kind(driver, served, kind, count), of_kind(driver, served, "nic", nics)]
        constraints = [driver.constraint(together, [requests[0].name]), driver.constraint("root")]
        return ns.create_template(*requests, name=f"p{kind}-{count}", constraints=constraints)

    return [template("1g", 4, 1, "gpu"), template("3g", 2, 1, "gpu"), template("7g", 2, 2, "root")]


def publish_shared_nics(driver: Driver, nodes: Sequence[str]) -> None:
    """Each is alone in its slice: see capacity-of-the-wrong-device."""
    nic = DeviceSpec("nic", fields={"allowMultipleAllocations": True}, capacity={"bandwidth": "100G"})
    for node in nodes:
        for port in range(2):
            driver.pools.publish([nic], Pool(f"{node}-port-{port}", node))


def shares_of_each_size(ns: Namespace, _: Driver, served: DeviceClass) -> list[Template]:
    def template(amount: int) -> Template:
        request = Request("main", served, fields={"capacity": {"requests": {"bandwidth": f"{amount}G"}}})
        return ns.create_template(request, name=f"share-{amount}")

    return [template(amount) for amount in (5, 10, 25)]


@pytest.mark.slow
@pytest.mark.known_bug("rush-allocates-a-device-twice", provoked=False)
@pytest.mark.statements(
    "device-in-flight-is-taken",
    "freed-device-wakes-a-waiting-pod",
    "template-yields-a-claim-for-each-pod",
    "generated-claim-goes-with-its-pod",
)
@pytest.mark.parametrize(
    "farm",
    [
        # A race in the scheduler may strike only once in hundreds of pods.
        *(pytest.param(Farm(2, publish_a_fabric, any_device, 540), id=f"fabric-{turn}") for turn in (1, 2)),
        pytest.param(Farm(32, publish_gpus_and_nics, gpus_with_their_nics, 220), id="gpus-and-nics"),
        pytest.param(
            Farm(8, publish_partitions, partitions_of_each_size, 260),
            id="partitions",
            marks=pytest.mark.gates(DRAPartitionableDevices=True),
        ),
        pytest.param(
            Farm(6, publish_a_crowded_machine, partitions_that_belong_together, 54),
            id="tight",
            marks=[
                pytest.mark.gates(DRAPartitionableDevices=True),
                pytest.mark.known_bug("rejected-partition-keeps-its-counter", provoked=False),
            ],
        ),
        pytest.param(
            Farm(12, publish_shared_nics, shares_of_each_size, 210),
            id="shares",
            marks=pytest.mark.gates(DRAConsumableCapacity=True),
        ),
    ],
)
def test_rush_gets_all_that_there_is_and_no_more(ns: Namespace, drivers: Drivers, farm: Farm) -> None:
    """Of hundreds of pods that are woken at once, each has one claim, none gets too much, and none waits in vain."""
    driver = drivers.offer(0)
    rush = Rush(ns, driver, farm.nodes)
    farm.publish(driver, rush.nodes)
    templates = farm.templates(ns, driver, DeviceClass(f"late.{driver.name}", driver.name))
    rush.create_pods([templates[number % len(templates)] for number in range(farm.pods)])

    began = time.time()
    driver.create_class("late")
    rush.wait_served("from the start of a rush until a pod is bound", began)
    rush.assert_valid()

    began = time.time()
    rush.delete_served_pods(20)
    rush.wait_served("from the first release until a waiting pod is bound", began)
    rush.assert_valid()

    rush.finish()


@pytest.mark.disruptive
@pytest.mark.known_bug("forgotten-claim-is-made-again")
@pytest.mark.statements("template-yields-a-claim-for-each-pod")
def test_rush_that_outruns_the_controllers_watch_gets_one_claim_each(
    ns: Namespace, drivers: Drivers, cluster: Cluster
) -> None:
    """A controller that has yet to hear of the many claims that it has made does not make them again."""
    driver = drivers.offer(0)
    rush = Rush(ns, driver, 2)
    publish_a_fabric(driver, rush.nodes)
    template = ns.create_template(DeviceClass(f"late.{driver.name}", driver.name))
    lag = Fault("lag", CONTROLLERS, "resourceclaims", seconds=Deadline.MANY_PODS)

    with behind_a_proxy(ns.context, cluster) as proxy, proxy.bringing_about(lag, ns.context) as trace:
        rush.create_pods([template] * 120)
        driver.create_class("late")
        rush.wait_bound()
        ns.create_unscheduled_pod("last", [template]).claim(template)  # The controller has then seen the bindings.

    if not trace.has_struck:
        raise HarnessError("the controller's watch was never held back, so nothing was shown")
    rush.assert_one_claim_each()


@pytest.mark.disruptive
@pytest.mark.known_bug("workers-share-the-templates-annotations", provoked=False)
@pytest.mark.statements("generated-claim-names-its-entry", "generated-claim-has-the-templates-metadata")
def test_claims_that_are_generated_at_once_are_not_mixed_up(ns: Namespace, drivers: Drivers, cluster: Cluster) -> None:
    """Each of the claims that the controller makes from one template at one moment is as if it were the only one."""
    given = {f"dra.test/note-{number}": "kept" for number in range(2000)}  # Long work on each makes the workers meet.
    template = ns.create_template(drivers.offer(0).device_class, annotations=given)
    entries = [template.entry.named(f"entry-{number}") for number in range(90)]  # See forgotten-claim-is-made-again.

    def annotations() -> dict[str, Json]:
        cluster.assert_no_panic(CONTROLLERS)
        claims = (claim["metadata"] for claim in ns.objects("ResourceClaim"))
        return {each["ownerReferences"][0]["name"]: each["annotations"] for each in claims}

    with cluster.risking_a_crash(CONTROLLERS, ns.delete_pods):
        with cluster.stopped(CONTROLLERS):
            for entry in entries:
                ns.create_unscheduled_pod(entry.name, [entry])

        made = until(
            "a claim for each pod",
            annotations,
            lambda found: len(found) == len(entries),
            show=len,
            pause=lambda: time.sleep(1),
        )

    named = {entry: found.get("resource.kubernetes.io/pod-claim-name") for entry, found in made.items()}
    wrong = {entry: name for entry, name in named.items() if name != entry}
    assert not wrong, f"claims name the entries of other pods: {wrong}"
    assert [entry for entry, found in made.items() if not given.items() <= found.items()] == []


@pytest.mark.slow
@pytest.mark.nodes(2)
@pytest.mark.gates(KubeletPodResourcesDynamicResources=True, KubeletPodResourcesGet=True)
@pytest.mark.known_bug("rush-allocates-a-device-twice", provoked=False)
@pytest.mark.statements("podresources-lists-running-pods", "podresources-get-agrees-with-list", *Rest.STATEMENTS)
def test_podresources_is_right_while_pods_churn(
    ns: Namespace, drivers: Drivers, cluster: Cluster, podresources: PodResources, rest: Rest
) -> None:
    """While pods come and go on devices that are 90% taken, PodResources gives each running pod just its own."""
    driver = drivers.start(10, cluster.nodes[:2], health=True)
    template = ns.create_template(driver.device_class)
    running: dict[Pod, set[Device]] = {}
    created: dict[str, float] = {}
    readings: list[float] = []
    lots = random.Random(1)

    def read_podresources() -> None:
        listed: dict[str, ListedPod] = {}
        for node in driver.nodes:
            began = time.time()
            listed |= podresources.list(node)
            readings.append(time.time() - began)
        devices = {name: entry.containers["main"].devices() for name, entry in listed.items()}
        twice = [each for each, count in Counter(chain(*devices.values())).items() if count > 1]
        assert not twice, f"PodResources gives {twice} to two pods: {devices}"
        assert {pod.name: devices.get(pod.name) for pod in running} == {p.name: sorted(d) for p, d in running.items()}
        for pod in lots.sample(list(running), min(len(running), 1)):
            assert podresources.get(pod) == listed[pod.name]

    def ready_at() -> dict[str, float]:
        read_podresources()
        return ns.context.watches["pod"].first_heard(
            lambda b: condition_of(b["status"], "Ready").get("status") == "True"
        )

    def start(count: int) -> None:
        new = []
        for _ in range(count):
            new.append(ns.create_pod(f"pod-{len(created)}", [template]))
            created[new[-1].uid] = time.time()
        until("the new pods to run", ready_at, lambda ready: ready.keys() >= created.keys(), show=len)
        running.update({pod: pod.devices() for pod in new})

    began = time.time()
    for _ in range(3):
        start(6)
    for _ in range(12):
        for pod in lots.sample(list(running), 5):
            del running[pod]
            pod.delete(wait=False)
        start(5)

    ready, seconds = ready_at(), time.time() - began
    ns.context.measure("from its creation until a pod runs", [ready[uid] - at for uid, at in created.items()], seconds)
    ns.context.measure("a call of List, through the node agent", readings, seconds)
    rest.check()


@pytest.mark.gates(DRAConsumableCapacity=True)  # This selects an allocator that has the fix of the known bug.
@pytest.mark.statements("match-attribute-needs-one-value")
@pytest.mark.parametrize(
    "wanted",
    [
        pytest.param({"gpu": 4}, id="four-gpus"),
        pytest.param({"gpu": 4, "nic": 4}, id="four-gpus-and-nics"),
        pytest.param({"core": 12}, id="twelve-cores", marks=pytest.mark.known_bug("every-order-of-devices-is-tried")),
    ],
)
def test_tight_fit_is_found(drivers: Drivers, scheduler: Scheduler, wanted: dict[str, int]) -> None:
    """A claim for devices of one socket gets those of the second, when the first socket has one too few."""
    first, second = (
        [
            DeviceSpec(f"s{socket}-{kind}-{n:02}", {"kind": kind, "socket": socket})
            for kind in wanted
            for n in range(wanted[kind])
        ]
        for socket in (0, 1)
    )
    driver = drivers.offer([*first[:-1], *second])
    requests = [of_kind(driver, driver.device_class, kind, count) for kind, count in wanted.items()]

    claim, refusal = scheduler.decides(*requests, constraints=[driver.constraint("socket")])

    assert not refusal, f"devices that suffice were not found: {refusal}"
    assert claim.device_names() == sorted(each.name for each in second)
