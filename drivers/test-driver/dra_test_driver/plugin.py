"""One driver's kubelet plugin: registration, prepare and unprepare."""

import shutil
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import grpc

from dra_test_driver import Json, wire
from dra_test_driver.allocation import grants
from dra_test_driver.calls import Calls
from dra_test_driver.devices import Devices
from dra_test_driver.kube import ApiError

PREPARE, UNPREPARE = "NodePrepareResources", "NodeUnprepareResources"
INJECTED = "a fault that the test injected"


@dataclass(frozen=True)
class Places:
    kubelet: Path
    cdi: Path


class Plugin:
    def __init__(
        self, name: str, services: list[str], places: Places, read_claim: Callable[[str, str], Json], offered: list[str]
    ) -> None:
        """`offered` names the devices to report to a 1.30 kubelet, which publishes slices for its drivers."""
        self.name, self.calls = name, Calls()
        self._services, self._places, self._read_claim, self._offered = services, places, read_claim, offered
        self._folder = places.kubelet / "plugins" / name
        self.devices = Devices(name, self._folder, places.cdi)
        self._listeners: list[wire.Listener] = []
        self._devices_lock = threading.Lock()

    @property
    def running(self) -> bool:
        return bool(self._listeners)

    def start(self) -> None:
        if self.running:
            return
        registration: dict[str, wire.Handler] = {"GetInfo": self._introduce, "NotifyRegistrationStatus": self._hear}
        services = {wire.DRA[version]: self._handlers(version) for version in self._services}
        with self.calls.record("Start"):
            self._listeners.append(wire.Listener(self._folder / "dra.sock", services))
            self._listeners.append(wire.Listener(self._registrar(), {wire.REGISTRATION: registration}))

    def stop(self, *, leave_sockets: bool = False) -> None:
        if self.running:
            with self.calls.record("Stop"):
                while self._listeners:
                    self._listeners.pop().close(leave_socket=leave_sockets)

    def remove(self) -> None:
        self.stop()
        self._registrar().unlink(missing_ok=True)
        for uid in self.devices.prepared():
            self.devices.unprepare(uid)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _registrar(self) -> Path:
        return self._places.kubelet / "plugins_registry" / f"{self.name}.sock"

    def _handlers(self, version: str) -> dict[str, wire.Handler]:
        handlers: dict[str, wire.Handler] = {
            PREPARE: partial(self._serve, PREPARE, version),
            UNPREPARE: partial(self._serve, UNPREPARE, version),
        }
        if version == "v1alpha3-handles" and self._offered:
            handlers["NodeListAndWatchResources"] = self._report_inventory
        return handlers

    def _introduce(self, _: Json, context: grpc.ServicerContext) -> Json:
        with self.calls.record("GetInfo") as note:
            self._obey_faults("GetInfo", [], context, note)
            versions = [wire.DRA[version].announced_as for version in self._services]
            endpoint = str(self._folder / "dra.sock")
            return {"type": "DRAPlugin", "name": self.name, "endpoint": endpoint, "versions": versions}

    def _hear(self, answer: Json, context: grpc.ServicerContext) -> Json:
        with self.calls.record("NotifyRegistrationStatus") as note:
            self._obey_faults("NotifyRegistrationStatus", [], context, note)
            if not answer["registered"]:
                note(error=answer["error"] or "the kubelet refused, and gave no reason")
            return {}

    def _report_inventory(self, _: Json, context: grpc.ServicerContext) -> Iterator[Json]:
        ended = threading.Event()
        if context.add_callback(ended.set):
            yield {"models": [{"named": {"instances": [{"name": name} for name in self._offered]}}]}
            ended.wait()

    def _serve(self, method: str, version: str, request: Json, context: grpc.ServicerContext) -> Json:
        claims = request["claims"]
        with self.calls.record(method, service=version, claims=claims) as note:
            self._obey_faults(method, [claim["name"] for claim in claims], context, note)
            results = {
                claim["uid"]: self._serve_claim(method, claim)
                for claim in claims
                if not self.calls.has_fault(method, "omit", [claim["name"]])
            }
            note(results=results)
        return {"claims": {uid: _on_the_wire(result, version) for uid, result in results.items()}}

    def _serve_claim(self, method: str, claim: Json) -> Json:
        """The claim's result, with some facts that only the history gets."""
        uid = claim["uid"]
        if self.calls.has_fault(method, "refuse", [claim["name"]]):
            return {"error": INJECTED}
        if not uid or "/" in uid or uid.startswith("."):
            return {"error": f"{uid!r} is not a UID"}
        if method == UNPREPARE:
            with self._devices_lock:
                in_use = self.devices.in_use(uid)
                self.devices.unprepare(uid)
            return {"in_use": in_use}
        try:
            stored = self._read_claim(claim["namespace"], claim["name"])
            if stored["metadata"]["uid"] != uid:
                raise LookupError(f"claim {claim['name']} has UID {stored['metadata']['uid']}, not {uid}")
            granted = grants(stored, self.name)
        except (ApiError, LookupError) as error:
            return {"error": str(error)}
        with self._devices_lock:
            devices = self.devices.prepare(claim, granted)
        exclusive = [[grant.pool, grant.device] for grant in granted if not (grant.admin_access or grant.share_id)]
        return {"devices": devices, "exclusive": exclusive}

    def _obey_faults(
        self, method: str, claims: list[str], context: grpc.ServicerContext, note: Callable[..., None]
    ) -> None:
        if not self.calls.wait_while_held(method, claims, context.is_active):
            note(error="the caller gave up while the call was held")
            context.abort(grpc.StatusCode.CANCELLED, INJECTED)
        if self.calls.has_fault(method, "fail", claims):
            note(error=INJECTED)
            context.abort(grpc.StatusCode.INTERNAL, INJECTED)


def _on_the_wire(result: Json, version: str) -> Json:
    if version == "v1alpha3-handles" and "devices" in result:
        return {"cdi_ids": [cdi_id for device in result["devices"] for cdi_id in device["cdi_ids"]]}
    return {key: value for key, value in result.items() if key in ("devices", "error")}
