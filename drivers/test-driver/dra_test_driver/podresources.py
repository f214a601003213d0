"""Read the kubelet's PodResources API on behalf of all the tests on this node."""

import threading
import time
from pathlib import Path

from dra_test_driver import Json, wire

_PAUSE_SECONDS = 0.02
"""The kubelet allows all its clients 100 calls a second. Use half at most."""


class PodResourcesClient:
    def __init__(self, kubelet_dir: Path) -> None:
        self._socket = kubelet_dir / "pod-resources" / "kubelet.sock"
        self._turn = threading.Lock()

    def read(self, method: str, request: Json, namespace: str, *, old: bool = False) -> Json:
        """Pods of other namespaces never leave the node: they may be another tenant's. `old` asks v1alpha1."""
        with self._turn:
            start = time.time()
            answer = wire.call(self._socket, wire.OLD_POD_RESOURCES if old else wire.POD_RESOURCES, method, request)
            end = time.time()
            time.sleep(_PAUSE_SECONDS)
        if "pods" in answer.get("reply", {}):
            answer["reply"]["pods"] = [pod for pod in answer["reply"]["pods"] if pod["namespace"] == namespace]
        return answer | {"start": start, "end": end}

    def flood(self, count: int) -> list[str]:
        """Return how each of so many List calls ended. Afterwards the kubelet takes calls again."""
        with self._turn:
            answers = wire.burst(self._socket, wire.POD_RESOURCES, "List", {}, count)
            time.sleep(0.5)
        return [answer["code"] for answer in answers]

    def kubelet_started(self) -> int | None:
        """The kubelet makes its socket anew at each start."""
        try:
            return self._socket.stat().st_mtime_ns
        except OSError:
            return None
