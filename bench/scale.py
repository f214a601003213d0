"""What the harness itself spends on one test, as the number of its pods and claims grows."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from dra_conformance.base.errors import HarnessError
from dra_conformance.checks.invariants import judge
from dra_conformance.cluster.info import ClusterInfo
from dra_conformance.testing.context import Connection
from dra_conformance.testing.framework import Framework


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def cost_of(info: ClusterInfo, pods: int) -> Cost:
    """Measured in a new process, so that its peak of memory is this test's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, info, pods).result()


def _run(info: ClusterInfo, count: int) -> Cost:
    connection = Connection(info)
    began = time.monotonic()
    cpu = time.process_time()
    framework = Framework(connection, may_disturb=False)
    try:
        ns = framework.namespace
        nodes = info.placement.nodes
        driver = framework.drivers.start(-(-count // len(nodes)), nodes)
        template = ns.create_template(driver.device_class)
        pods = [ns.create_pod(f"pod-{number}", [template]) for number in range(count)]
        for pod in pods:
            pod.wait_running(deadline=10 * count + 45)
        devices = {device for pod in pods for device in pod.devices()}
    finally:
        judgement = judge(framework.finish())
    if len(devices) != count or judgement.broken or judgement.unknown:
        raise HarnessError(f"{count} pods got {len(devices)} devices: {judgement}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.monotonic() - began, time.process_time() - cpu, peak)
