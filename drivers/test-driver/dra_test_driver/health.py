"""Stream the health of a driver's devices to the kubelet."""

import threading
import time
from collections.abc import Iterator

import grpc

from dra_test_driver import Json

_SECONDS_BETWEEN_REPEATS = 10
"""The kubelet forgets a report after 30 s."""


class Health:
    def __init__(self) -> None:
        self.versions: list[str] = []
        """These versions of the service are offered."""
        self._changed = threading.Condition()
        self._entries: dict[tuple[str, str], Json] = {}

    def set(self, pool: str, device: str, state: str, message: str, timeout: int) -> None:
        with self._changed:
            entry = {"device": {"pool": pool, "name": device}, "state": state, "message": message, "timeout": timeout}
            self._entries = self._entries | {(pool, device): entry}
            self._changed.notify_all()

    def watch(self, _: Json, context: grpc.ServicerContext) -> Iterator[Json]:
        while context.is_active():
            sent = self._entries
            yield {"entries": [entry | {"time": int(time.time())} for entry in sent.values()]}
            with self._changed:
                if self._entries is sent:
                    self._changed.wait(_SECONDS_BETWEEN_REPEATS)
