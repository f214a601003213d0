"""A pod with a device and its twin without one go through the same ordinary things. Only the device may differ."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pytest

from dra_conformance.base.errors import ClusterObstacle
from dra_conformance.kube.builders.objects import new
from dra_conformance.kube.builders.pods import WORKLOAD
from dra_conformance.testing import (
    ApiError,
    Cluster,
    Container,
    Drivers,
    Holders,
    Json,
    Namespace,
    Pod,
    Rest,
    Usable,
    until,
)
from dra_conformance.testing.pod_status import condition_of, container_statuses
from dra_conformance.testing.workloads import Workload

pytestmark = [pytest.mark.recovery, pytest.mark.versions(since="1.34")]

ALWAYS = {"restartPolicy": "Always"}


@dataclass(frozen=True)
class Twin:
    """This makes the pods of one side. Their container `main` holds the device, if that side has one."""

    ns: Namespace
    name: str
    node: str
    uses: Sequence[Usable] = ()
    limits: Mapping[str, int] = field(default_factory=dict)

    def container(self, name: str = "main", **how: Any) -> Container:
        return Container(name, self.uses, limits=self.limits, **how)

    def create(self, *containers: Container, fields: Json | None = None) -> Pod:
        chosen = containers or [self.container()]
        return self.ns.create_pod(self.name, self.uses, chosen, only_on=self.node, fields=fields)

    def run(self, *containers: Container, fields: Json | None = None) -> Pod:
        pod = self.create(*containers, fields=fields)
        pod.wait_running()
        return self.served(pod, containers[0].name if containers else "main")

    def served(self, pod: Pod, container: str = "main") -> Pod:
        """Require that the container got a device just if it asked for one, while its log can still tell."""
        assert len(pod.devices(container)) == len(self.uses) + len(self.limits)
        return pod

    def workload(self, kind: str, *, anywhere: bool = False, exits: int | None = None, **spec: object) -> Workload:
        nodes = [] if anywhere else [self.node]
        pod = self.ns.pod_body(self.name, self.uses, [self.container(exits=exits)], nodes)["spec"]
        return Workload(self.ns.context, kind, self.name, pod | ({} if kind == "Job" else ALWAYS), **spec)

    def patch(self, path: str, body: Json) -> None:
        self.ns.context.api.patch(path, body, "strategic")


Thing = Callable[[Twin], Iterator[Pod]]
"""It yields a pod whenever that has reached a state that is to be compared."""


def resize(twin: Twin, pod: Pod, container: str) -> None:
    more = {"spec": {"containers": [{"name": container, "resources": {"requests": {"cpu": "40m"}}}]}}
    try:
        twin.patch(f"{pod.path}/resize", more)
    except ApiError as error:
        raise AssertionError(f"the resize was refused: {error.message}") from error
    until(f"{pod} to be resized", lambda: story(pod)["cpu"][container], equals="40m")


def is_resized(twin: Twin) -> Iterator[Pod]:
    pod = twin.run()
    resize(twin, pod, "main")
    yield pod


def has_another_container_resized(twin: Twin) -> Iterator[Pod]:
    pod = twin.run(twin.container(), Container("beside"))
    resize(twin, pod, "beside")
    yield pod


def is_restarted_by_a_resize(twin: Twin) -> Iterator[Pod]:
    policy = {"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]}
    pod = twin.run(twin.container(fields=policy), fields=ALWAYS)
    resize(twin, pod, "main")
    wait_restarts(pod, 1)
    yield pod


def gets_an_ephemeral_container(twin: Twin) -> Iterator[Pod]:
    pod = twin.run()
    debugger = {"name": "debugger", "image": twin.ns.context.info.placement.image, "command": WORKLOAD}
    twin.patch(f"{pod.path}/ephemeralcontainers", {"spec": {"ephemeralContainers": [debugger]}})
    until(f"the debugger of {pod} to run", lambda: story(pod)["states"].get("debugger"), equals="running")
    assert pod.devices("debugger") == set()
    yield pod


def wait_restarts(pod: Pod, count: int, container: str = "main") -> None:
    def read() -> tuple[int, bool]:
        return pod.restart_counts()[container], container in pod.running_containers()

    until(f"{container} of {pod} to run again", read, equals=(count, True))


def restarts(twin: Twin) -> Iterator[Pod]:
    pod = twin.run(fields=ALWAYS)
    pod.terminate()
    wait_restarts(pod, 1)
    yield pod


def has_its_sidecar_restart(twin: Twin) -> Iterator[Pod]:
    pod = twin.run(twin.container("sidecar", role="sidecar"), Container("main"))
    pod.terminate("sidecar")
    wait_restarts(pod, 1, "sidecar")
    yield pod


def has_its_init_container_fail(twin: Twin) -> Iterator[Pod]:
    pod = twin.create(twin.container("init", role="init", exits=1), twin.container())
    pod.wait_finished("Failed")
    yield twin.served(pod, "init")


def passes_its_deadline(twin: Twin) -> Iterator[Pod]:
    pod = twin.run()
    twin.patch(pod.path, {"spec": {"activeDeadlineSeconds": 1}})
    pod.wait_finished("Failed")
    yield pod


def loses_its_scheduling_gate(twin: Twin) -> Iterator[Pod]:
    pod = twin.create(fields={"schedulingGates": [{"name": "dra.test/gate"}]})
    yield pod
    twin.ns.context.api.patch(pod.path, {"spec": {"schedulingGates": None}})
    pod.wait_running()
    yield pod


def binds_a_volume(twin: Twin) -> Iterator[Pod]:
    """The scheduler binds the volume and allocates the device in one attempt."""
    context = twin.ns.context
    name = f"{twin.name}.{context.id}"
    size = {"storage": "1Mi"}
    common = {"storageClassName": name, "accessModes": ["ReadWriteOnce"]}
    late = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    folder = {"capacity": size, "hostPath": {"path": "/tmp"}}
    context.create(new("storage.k8s.io/v1", "StorageClass", name, **late), namespaced=False)
    context.create(new("v1", "PersistentVolume", name, spec=common | folder), namespaced=False)
    context.create(new("v1", "PersistentVolumeClaim", twin.name, spec=common | {"resources": {"requests": size}}))
    mount = {"volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": True}]}
    volumes = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": twin.name}}]}
    yield twin.run(twin.container(fields=mount), fields=volumes)


def evict(twin: Twin, pod: Pod) -> None:
    twin.ns.context.api.create(f"{pod.path}/eviction", new("policy/v1", "Eviction", pod.name))


def is_evicted(twin: Twin) -> Iterator[Pod]:
    pod = twin.run()
    evict(twin, pod)
    pod.wait_gone()
    yield pod


def displacing(victim: Pod) -> Json:
    """Return the fields of an urgent pod that cannot share a node with the victim."""
    victim.label(victim=victim.uid)
    term = {"labelSelector": {"matchLabels": {"victim": victim.uid}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = victim.get()["spec"]["affinity"]
    affinity["podAntiAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    return {"priorityClassName": "system-cluster-critical", "affinity": affinity}


def is_preempted(twin: Twin) -> Iterator[Pod]:
    pod = twin.run()
    fields = displacing(pod)
    twin.ns.create_parked_pod(f"proof-{twin.name}", []).wait_scheduled()  # The scheduler has then seen the label.
    twin.ns.create_pod(f"urgent-{twin.name}", fields=fields)
    pod.wait_gone()
    yield pod


def preempts(twin: Twin) -> Iterator[Pod]:
    victim = twin.ns.run_pod(f"victim-{twin.name}", only_on=twin.node)
    fields = displacing(victim)
    twin.ns.create_parked_pod(f"proof-{twin.name}", []).wait_scheduled()
    yield twin.run(fields=fields)
    victim.wait_gone()
    yield victim


def is_rolled_out(twin: Twin) -> Iterator[Pod]:
    deployment = twin.workload("Deployment")
    old = twin.served(deployment.wait_only_pod())
    deployment.roll_out()
    yield deployment.wait_only_pod(after=old)
    yield old


def is_replaced_under_its_name(twin: Twin) -> Iterator[Pod]:
    stateful_set = twin.workload("StatefulSet")
    old = twin.served(stateful_set.wait_only_pod())
    old.delete(wait=False)
    yield stateful_set.wait_only_pod(after=old)


def is_retried_by_a_job(twin: Twin) -> Iterator[Pod]:
    job = twin.workload("Job", exits=1, backoffLimit=1)
    tries = job.wait_pods("has failed twice", lambda pods: [p["status"]["phase"] for p in pods] == ["Failed"] * 2)
    yield from map(twin.served, tries)


def is_drained(twin: Twin) -> Iterator[Pod]:
    deployment = twin.workload("Deployment", anywhere=True)
    old = twin.served(deployment.wait_only_pod())
    node = f"/api/v1/nodes/{old.node}"
    twin.patch(node, {"spec": {"unschedulable": True}})
    try:
        evict(twin, old)
        moved = deployment.wait_only_pod(after=old)
    finally:
        twin.patch(node, {"spec": {"unschedulable": False}})
    yield moved
    yield old


def story(pod: Pod) -> Json:
    """Return all that a pod's status says, but for its devices, names, times, and how its processes ended."""
    last = pod.revisions()[-1]
    status = last.status
    disruption = condition_of(status, "DisruptionTarget").get("reason")
    if last.deleted:
        return {"is gone, by": disruption}
    containers = [*container_statuses(status), *status.get("ephemeralContainerStatuses", [])]
    return {
        "phase": (status["phase"], status.get("reason"), status.get("qosClass"), disruption),
        "conditions": {each["type"]: each["status"] for each in status.get("conditions", [])},
        "states": {each["name"]: next(iter(each["state"]), "") for each in containers},
        "restarts": {each["name"]: each["restartCount"] for each in containers},
        "cpu": {each["name"]: each.get("resources", {}).get("requests", {}).get("cpu") for each in containers},
    }


def thing(steps: Thing, *marks: pytest.MarkDecorator, **marks_by_source: list[pytest.MarkDecorator]) -> list[object]:
    """Return a case for each source of the device."""
    extended = [pytest.mark.gates(DRAExtendedResource=True), pytest.mark.versions(since="1.35")]
    sources = {"named": [], "generated": [], "extended": extended} | marks_by_source
    return [
        pytest.param(steps, source, id=f"{steps.__name__.replace('_', '-')}-{source}", marks=[*marks, *more])
        for source, more in sources.items()
    ]


needs_kind = pytest.mark.needs_kind
shares_with_a_finished_pod = [pytest.mark.known_bug("finished-pod-reserved-again", provoked=False)]
cannot_be_resized = [pytest.mark.known_bug("pod-with-a-claim-cannot-be-resized")]


@pytest.mark.statements("container-keeps-devices-for-life", "kubelet-unprepares-each-prepared-claim", *Rest.STATEMENTS)
@pytest.mark.parametrize(
    ("steps", "source"),
    [
        *thing(is_resized, named=cannot_be_resized, generated=cannot_be_resized),
        *thing(has_another_container_resized, named=cannot_be_resized, generated=cannot_be_resized),
        *thing(is_restarted_by_a_resize, named=cannot_be_resized, generated=cannot_be_resized),
        *thing(gets_an_ephemeral_container),
        *thing(restarts),
        *thing(has_its_sidecar_restart),
        *thing(has_its_init_container_fail),
        *thing(passes_its_deadline),
        *thing(loses_its_scheduling_gate),
        *thing(binds_a_volume, needs_kind),
        *thing(is_evicted, needs_kind),
        *thing(is_preempted, needs_kind),
        *thing(preempts, needs_kind),
        *thing(is_rolled_out, needs_kind),
        *thing(is_replaced_under_its_name, needs_kind),
        *thing(is_retried_by_a_job, needs_kind, named=shares_with_a_finished_pod),
        *thing(is_drained, pytest.mark.alone, pytest.mark.nodes(2)),
    ],
)
def test_pod_fares_as_its_twin_without_a_device(
    ns: Namespace, drivers: Drivers, holders: Holders, cluster: Cluster, rest: Rest, steps: Thing, source: str
) -> None:
    """Whatever ordinary thing is done to both, a pod with a device ends up as its twin, and all comes to rest."""
    driver = drivers.start(nodes=cluster.nodes[:2], health=True)
    node = ns.context.one_of(driver.nodes)
    if source == "extended":
        holders.serve(driver)
        holder = Twin(ns, "holder", node, limits={f"{driver.name}/widget": 1})
    else:
        create = ns.create_claim if source == "named" else ns.create_template
        holder = Twin(ns, "holder", node, [create(driver.device_class)])

    for plain, with_device in zip(as_control(steps(Twin(ns, "plain", node))), steps(holder), strict=True):
        wait_alike(plain, with_device)

    rest.check()


def wait_alike(plain: Pod, with_device: Pod) -> None:
    until(f"{plain} and {with_device} to be alike", lambda: (story(plain), story(with_device)), lambda s: s[0] == s[1])


def as_control(steps: Iterator[Pod]) -> Iterator[Pod]:
    """What goes wrong for the twin says nothing of DRA."""
    try:
        yield from steps
    except (AssertionError, ApiError) as error:
        raise ClusterObstacle(f"this does not work even for a pod without a device: {error}") from error
