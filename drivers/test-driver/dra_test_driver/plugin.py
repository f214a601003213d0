"""One driver's kubelet plugin: registration, prepare and unprepare."""

import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import grpc

from dra_test_driver import Json, wire
from dra_test_driver.allocation import grants
from dra_test_driver.calls import CallLog
from dra_test_driver.devices import Devices
from dra_test_driver.health import Health
from dra_test_driver.kube import RequestError

PREPARE = "NodePrepareResources"
UNPREPARE = "NodeUnprepareResources"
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
        self.name = name
        self.calls = CallLog()
        self.arrivals = Counter[str]()
        self.services = services
        self._places = places
        self._read_claim = read_claim
        self._offered = offered
        self._folder = places.kubelet / "plugins" / name
        self.devices = Devices(name, self._folder, places.cdi)
        self.health = Health()
        self.shares_socket = False
        """This says whether the service is on the socket that registers it."""
        self._registrars: dict[str, wire.Listener] = {}
        self._servers: dict[str, wire.Listener] = {}
        """Both are kept by instance. A second instance, as in a rolling update, has sockets of its own."""
        self._devices_lock = threading.Lock()

    @property
    def running(self) -> bool:
        return bool(self._registrars)

    def start(self, instance: str = "", *, serving: bool = True) -> None:
        if serving and not self.shares_socket:
            self.serve(instance)
        if instance not in self._registrars:
            registration: dict[str, wire.Handler] = {
                "GetInfo": partial(self._introduce, instance),
                "NotifyRegistrationStatus": self._hear,
            }
            others = self._all_services(instance) if self.shares_socket else {}
            with self.calls.record("Start", instance=instance):
                self._registrars[instance] = wire.Listener(
                    self._registrar(instance), {wire.REGISTRATION: registration, **others}, self.arrivals
                )

    def serve(self, instance: str = "") -> None:
        if instance not in self._servers:
            self._servers[instance] = wire.Listener(
                self._endpoint(instance), self._all_services(instance), self.arrivals
            )

    def cease_serving(self, instance: str = "", *, leave_socket: bool = False) -> None:
        if server := self._servers.pop(instance, None):
            server.close(leave_socket=leave_socket)

    def stop(self, instance: str | None = None, *, leave_sockets: bool = False) -> None:
        """Stop one instance, or all."""
        for name in [name for name in self._registrars | self._servers if instance in (None, name)]:
            with self.calls.record("Stop", instance=name):
                if registrar := self._registrars.pop(name, None):
                    registrar.close(leave_socket=leave_sockets)
                self.cease_serving(name, leave_socket=leave_sockets)

    def unregister(self) -> None:
        """Remove the sockets that register it, and go on serving."""
        while self._registrars:
            self._registrars.popitem()[1].close()

    def connections(self) -> list[int]:
        return [inode for server in self._servers.values() for inode in server.connections()]

    def remove(self) -> None:
        self.stop()
        for left in self._registrar("").parent.glob(f"{self.name}*.sock"):
            left.unlink(missing_ok=True)
        for uid in self.devices.prepared():
            self.devices.unprepare(uid)
        self.devices.remove_specs()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _registrar(self, instance: str) -> Path:
        return self._places.kubelet / "plugins_registry" / f"{self.name}{instance}.sock"

    def _endpoint(self, instance: str) -> Path:
        return self._registrar(instance) if self.shares_socket else self._folder / f"dra{instance}.sock"

    def _all_services(self, instance: str) -> dict[wire.Service, dict[str, wire.Handler]]:
        services = {wire.DRA[version]: self._handlers(version, instance) for version in self.services}
        watch: wire.Handler = partial(self.health.watch, instance=instance)
        return services | {wire.HEALTH[each]: {"NodeWatchResources": watch} for each in self.health.versions}

    def _handlers(self, version: str, instance: str) -> dict[str, wire.Handler]:
        handlers: dict[str, wire.Handler] = {
            method: partial(self._serve, method, version, instance) for method in (PREPARE, UNPREPARE)
        }
        if version == "v1alpha3-handles" and self._offered:
            handlers["NodeListAndWatchResources"] = self._report_inventory
        return handlers

    def _introduce(self, instance: str, _: Json, context: grpc.ServicerContext) -> Json:
        with self.calls.record("GetInfo", instance=instance) as note:
            self._obey_faults("GetInfo", [], context, note)
            versions = [service.announced_as for service in self._all_services(instance)]
            endpoint = str(self._endpoint(instance))
            return {"type": "DRAPlugin", "name": self.name, "endpoint": endpoint, "versions": versions}

    def _hear(self, answer: Json, context: grpc.ServicerContext) -> Json:
        with self.calls.record("NotifyRegistrationStatus") as note:
            self._obey_faults("NotifyRegistrationStatus", [], context, note)
            if not answer["registered"]:
                note(error=answer["error"] or "the kubelet refused, and gave no reason")
            return {}

    def _report_inventory(self, _: Json, context: grpc.ServicerContext) -> Iterator[Json]:
        instances = [{"name": name} for name in self._offered]
        return wire.only_message({"models": [{"named": {"instances": instances}}]}, context)

    def _serve(self, method: str, version: str, instance: str, request: Json, context: grpc.ServicerContext) -> Json:
        claims = request["claims"]
        with self.calls.record(method, service=version, instance=instance, claims=claims) as note:
            self._obey_faults(method, [claim["name"] for claim in claims], context, note)
            misnamed = [claim["uid"] for claim in claims if self.calls.has_fault(method, "misname", [claim["name"]])]
            results = {
                claim["uid"]: self._serve_claim(method, claim)
                for claim in claims
                if claim["uid"] not in misnamed and not self.calls.has_fault(method, "omit", [claim["name"]])
            }
            note(results=results)
        answers = {uid: _on_the_wire(result, version) for uid, result in results.items()}
        return {"claims": answers | {f"not-{uid}": {} for uid in misnamed}}

    def _serve_claim(self, method: str, claim: Json) -> Json:
        """Return the claim's result, with some facts that only the history gets."""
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
        except (RequestError, LookupError) as error:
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
