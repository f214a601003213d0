"""Prepare and unprepare as a careful driver does, but for the one defect that may be switched on."""

import json
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import grpc

from dra_test_driver import Json
from dra_test_driver.allocation import Grant, grants
from dra_test_driver.devices import Devices
from dra_test_driver.kube import ApiError
from dra_test_driver.standalone.checkpoint import Checkpoint

_SETTLING_SECONDS = 0.1
"""As hardware would, a device takes a moment to set up."""


class Refusal(Exception):
    pass


class Service:
    def __init__(
        self,
        name: str,
        folder: Path,
        cdi: Path,
        inventory: list[str],
        read_claim: Callable[[str, str], Json],
        defect: str | None,
    ) -> None:
        self._name, self._inventory, self._read_claim, self._defect = name, inventory, read_claim, defect
        self._folder, self._devices = folder, Devices(name, folder, cdi)
        self._checkpoint = Checkpoint(None if defect == "forgets" else folder / "checkpoint.json")
        self._lock: AbstractContextManager[object] = nullcontext() if defect == "racy" else threading.Lock()
        self._unprepared: dict[str, list[str]] = {}

    def prepare(self, request: Json, context: grpc.ServicerContext) -> Json:
        return self._serve(self._prepare, request["claims"], context)

    def unprepare(self, request: Json, context: grpc.ServicerContext) -> Json:
        return self._serve(self._unprepare, request["claims"], context)

    def reset(self) -> None:
        for uid in self._devices.prepared():
            self._devices.unprepare(uid)
            self._checkpoint.put(uid, None)

    def _serve(self, handle: Callable[[Json], Json], claims: list[Json], context: grpc.ServicerContext) -> Json:
        results = {}
        for claim in claims[:1] if self._defect == "answers-first-only" else claims:
            try:
                with self._lock:
                    results[claim["uid"]] = handle(claim)
            except (Refusal, ApiError, LookupError, OSError) as error:
                if self._defect == "batch-fails-whole":
                    context.abort(grpc.StatusCode.UNKNOWN, str(error))
                results[claim["uid"]] = {"error": str(error)}
        return {"claims": results}

    def _prepare(self, claim: Json) -> Json:
        uid, defect = claim["uid"], self._defect
        stored = self._read_claim(claim["namespace"], claim["name"])
        if stored["metadata"]["uid"] != uid and defect != "ignores-uid":
            raise Refusal(f"claim {claim['name']} has another UID than {uid}")
        granted, earlier = grants(stored, self._name), self._checkpoint.claims.get(uid)
        if earlier and (defect == "prepare-once" or (defect == "poisoned-by-crash" and "reply" not in earlier)):
            raise Refusal(f"claim {claim['name']} is already being prepared")
        if earlier and defect in ("trusts-checkpoint", "racy") and "reply" in earlier:
            return dict(earlier["reply"])
        if defect == "leaves-debris":
            self._devices.prepare(claim, granted)
        self._check_free(uid, granted)
        # The intent is recorded first, so that unprepare finds whatever a crash leaves half made.
        entry = {"devices": [grant.device for grant in granted]}
        self._checkpoint.put(uid, entry)
        time.sleep(_SETTLING_SECONDS)
        reply = {"devices": [self._misreport(device) for device in self._devices.prepare(claim, granted)]}
        self._miswrite(uid)
        self._checkpoint.put(uid, entry | {"reply": reply})
        return reply

    def _check_free(self, uid: str, granted: list[Grant]) -> None:
        taken = [name for other, entry in self._checkpoint.claims.items() if other != uid for name in entry["devices"]]
        if self._defect == "never-frees":
            taken += [name for names in list(self._unprepared.values())[2:] for name in names]
        for grant in granted:
            if grant.device not in self._inventory and self._defect != "ignores-inventory":
                raise Refusal(f"there is no device {grant.device}")
            if grant.device in taken and self._defect != "double-books":
                raise Refusal(f"device {grant.device} is in use by another claim")

    def _unprepare(self, claim: Json) -> Json:
        uid, defect = claim["uid"], self._defect
        entry = self._checkpoint.claims.get(uid)
        if (
            (defect == "unprepare-fails" and entry)
            or (defect == "unprepare-once" and uid in self._unprepared)
            or (defect == "unprepare-needs-record" and not entry and uid not in self._unprepared)
        ):
            raise Refusal(f"cannot unprepare claim {claim['name']}")
        if entry:
            if defect == "unprepare-reads-claim":
                self._read_claim(claim["namespace"], claim["name"])
            if defect != "leaks-cdi":
                self._devices.unprepare(uid)
            self._checkpoint.put(uid, None)
            if defect:
                self._unprepared[uid] = entry["devices"]
        return {}

    def _misreport(self, device: Json) -> Json:
        (cdi_id,) = device["cdi_ids"]
        changes: dict[str | None, Json] = {
            "wrong-device": {"name": "other"},
            "malformed-cdi-id": {"cdi_ids": [cdi_id.partition("=")[2]]},
            "unresolvable-cdi-id": {"cdi_ids": [f"{cdi_id}-missing"]},
            "racy": {"cdi_ids": [cdi_id, f"{cdi_id}-{secrets.token_hex(4)}"]},
        }
        return device | changes.get(self._defect, {})

    def _miswrite(self, uid: str) -> None:
        once = {"hookName": "createRuntime", "path": "/bin/mkdir", "args": ["mkdir", f"{self._folder}/taken-{uid}"]}
        changes: dict[str | None, Json] = {
            "no-mount": {"mounts": [], "env": ["HAS_DEVICE=yes"]},
            "unshareable": {"hooks": [once]},
        }
        if self._defect in changes:
            file = self._devices.spec_file(uid)
            spec = json.loads(file.read_text())
            for device in spec["devices"]:
                device["containerEdits"] |= changes[self._defect]
            file.write_text(json.dumps(spec))
