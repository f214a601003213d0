"""Record what a component writes and hears of one test's objects, and let one of those things go wrong."""

import asyncio
import re
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OF_DRA = re.compile(
    r"/(?:api/v1|apis/(?:resource|scheduling)\.k8s\.io/\w+)/(?:namespaces/[^/]+/)?"
    r"(?P<resource>pods|podgroups|resourceclaim\w+|resourceslices|resourcepool\w+|device\w+)"
    r"(?:/(?P<name>[^/]+)(?P<subresource>/\w+)?)?"
)
_OF_A_PROOF = "proof-"
"""The objects by which a test learns that the scheduler has caught up are no part of its story."""
_SECONDS_TO_TIME_OUT = 1.0
_SECONDS_OF_A_BURST = 0.1
"""Events that piled up behind a held one pass with it."""


@dataclass
class _Trace:
    fault: dict[str, Any]
    writes: list[tuple[str, str]] = field(default_factory=list)
    watches: set[tuple[str, str]] = field(default_factory=set)
    has_struck: bool = False
    is_lifted: bool = False

    def aims_at(self, component: str, target: str) -> bool:
        return not self.is_lifted and (self.fault.get("component"), self.fault.get("target")) == (component, target)

    def cuts_off(self, component: str) -> bool:
        return self.has_struck and self.fault["how"] == "crash" and self.aims_at(component, self.fault["target"])


class Faults:
    """A test's objects are those that have its `word` in their namespace or name.

    A fault has a `component`, a `how` and a `target`, which is a write such as `PUT resourceclaims/status`, or the
    resource of a watch. It strikes the `nth` such write, or holds each burst of the watch's events for `seconds`.
    """

    def __init__(self) -> None:
        self._traces: dict[str, _Trace] = {}

    def begin(self, word: str, fault: dict[str, Any]) -> None:
        """With an empty fault, it only records."""
        self._traces.setdefault(word, _Trace(fault))

    def lift(self, word: str) -> None:
        self._traces[word].is_lifted = True

    def has_struck(self, word: str) -> bool:
        return self._traces[word].has_struck

    def writes(self, word: str) -> list[tuple[str, str]]:
        return list(self._traces[word].writes)

    def watches(self, word: str) -> list[tuple[str, str]]:
        return sorted(self._traces[word].watches)

    def between(self, component: str, server: ASGIApp) -> ASGIApp:
        async def application(scope: Scope, receive: Receive, send: Send) -> None:
            found = _OF_DRA.fullmatch(scope["path"])
            if any(trace.cuts_off(component) for trace in self._live().values()):
                await _failure(503, "ServiceUnavailable")(scope, receive, send)
            elif found and b"watch=true" in scope["query_string"]:
                scope["headers"] = [each for each in scope["headers"] if each[0] != b"accept-encoding"]
                await server(scope, receive, self._watching(component, found["resource"], send))
            elif found and scope["method"] != "GET" and not (found["name"] or "").startswith(_OF_A_PROOF):
                write = f"{scope['method']} {found['resource']}{found['subresource'] or ''}"
                await self._writing(component, write, scope["path"], server)(scope, receive, send)
            else:
                await server(scope, receive, send)

        return application

    def _live(self) -> dict[str, _Trace]:
        return {word: trace for word, trace in list(self._traces.items()) if not trace.is_lifted}

    def _writing(self, component: str, write: str, path: str, server: ASGIApp) -> ASGIApp:
        for trace in (trace for word, trace in self._live().items() if word in path):
            trace.writes.append((component, write))
            if trace.aims_at(component, write) and trace.writes.count((component, write)) == trace.fault["nth"]:
                trace.has_struck = True
                return _failure(500, "InternalError") if trace.fault["how"] == "fail" else partial(_unanswered, server)
        return server

    def _watching(self, component: str, resource: str, send: Send) -> Send:
        released = 0.0

        async def send_when_due(message: Message) -> None:
            nonlocal released
            for trace in (each for word, each in self._live().items() if word.encode() in message.get("body", b"")):
                trace.watches.add((component, resource))
                if trace.aims_at(component, resource) and time.monotonic() > released + _SECONDS_OF_A_BURST:
                    trace.has_struck = True
                    due = time.monotonic() + trace.fault["seconds"]
                    while time.monotonic() < due and not trace.is_lifted:
                        await asyncio.sleep(0.05)
                    released = time.monotonic()
            await send(message)

        return send_when_due


async def _unanswered(server: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """The write takes effect, but its client is told that it timed out."""

    async def drop(_: Message) -> None:
        pass

    await server(scope, receive, drop)
    await asyncio.sleep(_SECONDS_TO_TIME_OUT)
    await _failure(504, "Timeout")(scope, receive, send)


def _failure(code: int, reason: str) -> ASGIApp:
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason}
    return JSONResponse(status | {"message": "injected by the proxy"}, code)
