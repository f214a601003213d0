"""Sample the processor and the memory of the whole machine, since most of a run's work is done inside the nodes."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise

import psutil

_SECONDS_BETWEEN_SAMPLES = 0.2
_SAMPLES_BETWEEN_CENSUSES = 10
_IDLE = ("idle", "iowait", "steal", "guest", "guest_nice")
"""A guest's time is in the user's already."""
DRIVER = "test driver"


@dataclass(frozen=True)
class Sample:
    at: float
    cpu_seconds: float
    used_bytes: int

    @classmethod
    def now(cls) -> "Sample":
        memory = psutil.virtual_memory()
        times = psutil.cpu_times()._asdict()
        busy = sum(seconds for name, seconds in times.items() if name not in _IDLE)
        return cls(time.monotonic(), busy, memory.total - memory.available)


@dataclass
class Meter:
    samples: list[Sample] = field(default_factory=lambda: [Sample.now()])
    driver_bytes: int = 0
    """The most that one node agent's process had resident."""
    _cpu: dict[psutil.Process, tuple[str, float, float]] = field(default_factory=dict)

    @contextmanager
    def running(self) -> Iterator["Meter"]:
        ended = threading.Event()

        def sample() -> None:
            while not ended.wait(_SECONDS_BETWEEN_SAMPLES):
                self.samples.append(Sample.now())
                if len(self.samples) % _SAMPLES_BETWEEN_CENSUSES == 0:
                    self._census()

        self._census(earlier=True)
        (thread := threading.Thread(target=sample)).start()
        try:
            yield self
        finally:
            ended.set()
            thread.join()
            self.samples.append(Sample.now())

    def during(self, spans: Sequence[tuple[float, float]]) -> tuple[float, int]:
        """The seconds of processor time, and the most bytes in use beyond those at the start."""
        pairs = [(a, b) for a, b in pairwise(self.samples) if any(began <= a.at < ended for began, ended in spans)]
        peak = max((after.used_bytes for _, after in pairs), default=0) - self.samples[0].used_bytes
        return sum(after.cpu_seconds - before.cpu_seconds for before, after in pairs), max(peak, 0)

    def by_program(self) -> Counter[str]:
        """Seconds of processor time. Processes that live less than two seconds are mostly missed."""
        totals = Counter[str]()
        for name, first, last in self._cpu.values():
            totals[name] += round(last - first)
        return totals

    def _census(self, *, earlier: bool = False) -> None:
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                seconds = sum(process.cpu_times()[:2])
                name, first, _ = self._cpu.get(process) or (_name(process), seconds if earlier else 0, 0)
                self._cpu[process] = (name, first, seconds)
                if name == DRIVER:
                    self.driver_bytes = max(self.driver_bytes, process.memory_info().rss)


def _name(process: psutil.Process) -> str:
    words = process.cmdline()
    name = process.name()
    if words[1:3] == ["-m", "dra_test_driver"]:
        return DRIVER
    if name.startswith("python"):
        return "test containers" if any("workload" in word for word in words) else "the suite"
    return name if words else "kernel threads"
