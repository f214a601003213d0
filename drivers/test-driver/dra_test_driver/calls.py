"""The record of one driver's calls, and the faults that tests put in their way."""

import copy
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dra_test_driver import Json


@dataclass
class Fault:
    method: str
    action: str
    """`hold` the call, `fail` it as a whole, `refuse` its claims one by one, `omit` them from the reply, or
    `misname` them, which puts their results under UIDs that were not asked for."""
    claim: str | None = None
    """The fault applies only to the claim of this name."""

    def __post_init__(self) -> None:
        if self.action not in ("hold", "fail", "refuse", "omit", "misname"):
            raise ValueError(f"unknown fault {self.action!r}")


class CallLog:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._calls: list[Json] = []
        self._faults: dict[str, Fault] = {}

    @contextmanager
    def record(self, method: str, **facts: object) -> Iterator[Callable[..., None]]:
        """The call is in the history from its start. Yields a function that adds facts to it."""
        call: Json = {"method": method, "start": time.time(), "end": None, "error": "", **facts}

        def note(**more: object) -> None:
            with self._changed:
                call.update(more)

        with self._changed:
            self._calls.append(call)
        try:
            yield note
        except Exception as error:
            note(error=call["error"] or repr(error))
            raise
        finally:
            note(end=time.time())

    def history(self) -> list[Json]:
        with self._changed:
            return copy.deepcopy(self._calls)

    def set_fault(self, key: str, fault: Fault | None) -> None:
        with self._changed:
            if fault:
                self._faults[key] = fault
            else:
                self._faults.pop(key, None)
            self._changed.notify_all()

    def clear_faults(self) -> None:
        with self._changed:
            self._faults.clear()
            self._changed.notify_all()

    def has_fault(self, method: str, action: str, claims: list[str]) -> bool:
        with self._changed:
            return any(
                (fault.method, fault.action) == (method, action) and fault.claim in (None, *claims)
                for fault in self._faults.values()
            )

    def wait_while_held(self, method: str, claims: list[str], caller_is_there: Callable[[], bool]) -> bool:
        """Returns False if the caller gave up first."""
        with self._changed:
            while self.has_fault(method, "hold", claims):
                if not caller_is_there():
                    return False
                self._changed.wait(0.5)
        return True
