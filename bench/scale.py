"""What the harness itself spends on one test, as the number of its pods and claims grows."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from dra_conformance.base.errors import HarnessError
from dra_conformance.deploy.handle import Handle
from dra_conformance.history.checks import judge
from dra_conformance.testing.scene import Scene
from dra_conformance.testing.stage import Connection


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def cost_of(handle: Handle, pods: int) -> Cost:
    """Measured in a new process, so that its peak of memory is this test's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, handle, pods).result()


def _run(handle: Handle, count: int) -> Cost:
    connection, began, cpu = Connection(handle), time.monotonic(), time.process_time()
    scene = Scene(connection, may_disturb=False)
    try:
        ns, nodes = scene.namespace, handle.placement.nodes
        driver = scene.drivers.start(-(-count // len(nodes)), nodes)
        template = ns.create_template(driver.device_class)
        pods = [ns.create_pod(f"pod-{number}", [template]) for number in range(count)]
        for pod in pods:
            pod.wait_running(deadline=10 * count + 45)
        devices = {device for pod in pods for device in pod.devices()}
    finally:
        judgement = judge(scene.finish())
    if len(devices) != count or judgement.broken or judgement.unknown:
        raise HarnessError(f"{count} pods got {len(devices)} devices: {judgement}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.monotonic() - began, time.process_time() - cpu, peak)
