"""How much longer than its processor time a small job takes in a pod on this node."""

import hashlib
import time
from collections import deque

_JOB_SECONDS = 0.005
_BLOCK = bytes(1 << 18)
"""Hashing it releases the interpreter's lock, so the driver's other threads do not count."""


class Slowdown:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, float, float]] = deque(maxlen=3600)

    def measure(self) -> None:
        began = time.monotonic()
        used = time.thread_time()
        while time.thread_time() - used < _JOB_SECONDS:
            hashlib.sha256(_BLOCK)
        self._samples.append((time.monotonic(), time.monotonic() - began, time.thread_time() - used))

    def slowdown(self, seconds: float) -> float:
        """Return the slowdown over that many of the last seconds. On an idle machine it is 1."""
        samples = list(self._samples)
        since = time.monotonic() - seconds
        recent = [sample for sample in samples if sample[0] >= since] or samples[-1:]
        return sum(taken for _, taken, _ in recent) / sum(used for *_, used in recent) if recent else 1.0
