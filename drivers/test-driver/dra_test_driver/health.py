"""Stream the health of a driver's devices to the kubelet."""

import threading
import time
from collections.abc import Iterator

import grpc

from dra_test_driver import Json

_USUAL_TIMEOUT = 30
"""The kubelet forgets a report after this many seconds, unless that gives another time."""
_SECONDS_BETWEEN_REPEATS = 10


def entry(pool: str, device: str, state: str, message: str, timeout: int) -> Json:
    return {"device": {"pool": pool, "name": device}, "state": state, "message": message, "timeout": timeout}


class Health:
    """Every stream repeats what was `set`, until a test takes over with `send`."""

    def __init__(self) -> None:
        self.versions: list[str] = []
        """These versions of the service are offered."""
        self._changed = threading.Condition()
        self._entries: dict[tuple[str, str], Json] = {}
        self._repeats = True
        self._endings = 0
        self._unsent: dict[str, list[list[Json]]] = {}
        """These reports wait for a stream, by the instance of the driver that is to send them."""
        self._sent: dict[tuple[str, str], tuple[str, float, grpc.ServicerContext]] = {}
        """This has each device's last state, when that expires, and the stream that carried it."""

    def set(self, pool: str, device: str, state: str, message: str, timeout: int) -> None:
        with self._changed:
            self._entries = self._entries | {(pool, device): entry(pool, device, state, message, timeout)}
            self._repeats = True
            self._changed.notify_all()

    def send(self, entries: list[Json], instance: str) -> None:
        """Have that instance send one report with just these entries, and repeat nothing."""
        with self._changed:
            self._repeats = False
            self._unsent.setdefault(instance, []).append(entries)
            self._changed.notify_all()

    def end_streams(self) -> None:
        """Let each open stream end with no error."""
        with self._changed:
            self._endings += 1
            self._changed.notify_all()

    def valid(self) -> list[tuple[str, str, str]]:
        """Return the pool, name and state of each device whose last report still holds."""
        sent = list(self._sent.items())
        return [(*key, state) for key, (state, expiry, stream) in sent if time.time() < expiry and stream.is_active()]

    def watch(self, _: Json, context: grpc.ServicerContext, instance: str = "") -> Iterator[Json]:
        endings = self._endings
        while context.is_active() and endings == self._endings:
            with self._changed:
                known = self._entries
                reports = self._unsent.pop(instance, []) + ([list(known.values())] if self._repeats else [])
            for report in reports:
                for each in report:
                    expiry = time.time() + (each["timeout"] if each["timeout"] > 0 else _USUAL_TIMEOUT)
                    self._sent[each["device"]["pool"], each["device"]["name"]] = (each["state"], expiry, context)
                yield {"entries": [each | {"time": int(time.time())} for each in report]}
            with self._changed:
                if self._entries is known and instance not in self._unsent and endings == self._endings:
                    self._changed.wait(_SECONDS_BETWEEN_REPEATS)
