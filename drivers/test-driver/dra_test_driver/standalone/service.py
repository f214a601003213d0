"""Prepare and unprepare as a careful driver does, but for the one defect that may be switched on."""

import copy
import json
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import grpc

from dra_test_driver import Json
from dra_test_driver.allocation import Grant, grants
from dra_test_driver.devices import Devices
from dra_test_driver.kube import RequestError
from dra_test_driver.standalone.checkpoint import Checkpoint
from dra_test_driver.standalone.claims import Claims
from dra_test_driver.standalone.metadata import Metadata

_SETTLING_SECONDS = 0.1
"""A device takes this long to set up, as hardware would."""


class Refusal(Exception):
    pass


class DriverService:
    def __init__(
        self,
        name: str,
        folder: Path,
        cdi: Path,
        inventory: list[str],
        claims: Claims,
        defect: str | None,
        *,
        reports: bool,
        boot: str,
    ) -> None:
        """With `boot`, a claim that was prepared under that boot id is not prepared again."""
        self.least_devices = 0
        """A claim for fewer devices is refused."""
        self._name = name
        self._inventory = inventory
        self._claims = claims
        self._defect = defect
        self._reports = reports
        self._boot = boot
        self._folder = folder
        self._devices = Devices(name, folder, cdi)
        self._metadata = Metadata(name, folder, defect)
        self._checkpoint = Checkpoint(folder / "checkpoint.json", defect)
        self._lock: AbstractContextManager[object] = nullcontext() if defect == "racy" else threading.Lock()
        self._unprepared: dict[str, list[str]] = {}
        self._tried: set[str] = set()
        self._repeated: set[str] = set()
        self._cancelled: set[str] = set()
        if defect == "leaks-cdi-device":
            self._devices.spec_file("all").touch()
        for uid in self._checkpoint.claims if defect == "wipes-cdi-on-start" else ():
            self._devices.spec_file(uid).unlink(missing_ok=True)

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
                if self._defect == "poisoned-by-cancel" and not context.is_active():
                    self._cancelled.add(claim["uid"])
            except (Refusal, RequestError, LookupError, OSError) as error:
                logging.error("claim %s/%s: %s", claim["namespace"], claim["name"], error)
                if self._defect == "batch-fails-whole":
                    context.abort(grpc.StatusCode.UNKNOWN, str(error))
                results[claim["uid"]] = {"error": str(error)}
        return {"claims": results}

    def _prepare(self, claim: Json) -> Json:
        uid = claim["uid"]
        defect = self._defect
        stored = self._claims.read(claim["namespace"], claim["name"])
        if stored["metadata"]["uid"] != uid and defect != "ignores-uid":
            raise Refusal(f"claim {claim['name']} has another UID than {uid}")
        granted = self._grants(stored)
        if defect == "lacks-a-right":
            self._claims.look_at_pods(claim["namespace"])
        earlier = self._checkpoint.claims.get(uid)
        was_cut_short = earlier and defect == "poisoned-by-crash" and "reply" not in earlier
        if was_cut_short or (earlier and defect == "prepare-once") or uid in self._cancelled:
            raise Refusal(f"claim {claim['name']} is already being prepared")
        if earlier and defect == "repeat-hides-claim":
            self._repeated.add(uid)
        same_boot = earlier and self._boot and earlier.get("boot") == self._boot
        if earlier and (same_boot or defect in ("trusts-checkpoint", "racy")) and "reply" in earlier:
            return dict(earlier["reply"])
        if defect == "forgets-a-failure" and uid in self._tried:
            return {"devices": self._unwritten(uid, granted)}
        self._tried.add(uid)
        if defect == "leaves-debris":
            self._devices.prepare(claim, granted)
        self._take_back_abandoned(granted)
        self._check_free(uid, granted)
        # The intent is recorded first, so that unprepare finds whatever a crash leaves half made.
        entry: Json = {"devices": [grant.device for grant in granted if self._is_exclusive(grant)], "boot": self._boot}
        entry["watched"] = [grant.device for grant in granted if grant.admin_access]
        entry["devices"] += entry["watched"] if defect == "admin-holds-device" else []
        entry["claim"] = claim
        self._checkpoint.put(uid, entry)
        time.sleep(_SETTLING_SECONDS)
        try:
            devices = self._devices.prepare(claim, self._mistake(granted), self._metadata.write(stored, granted))
        except OSError:
            if defect != "ignores-write-errors":
                raise
            devices = self._unwritten(uid, granted)
        reply = {"devices": [self._misreport(*each) for each in zip(devices, granted, strict=True)]}
        self._miswrite(uid, granted)
        self._checkpoint.put(uid, entry | {"reply": reply})
        logging.info("prepared claim %s/%s", claim["namespace"], claim["name"])
        if self._reports:
            self._claims.report(stored)
        return reply

    def _grants(self, stored: Json) -> list[Grant]:
        seen = copy.deepcopy(stored)
        devices = seen["status"].get("allocation", {}).get("devices", {})
        for result in devices.get("results", []) if self._defect == "takes-foreign-results" else []:
            result["driver"] = self._name
        for entry in devices.get("config", []) if self._defect == "reads-foreign-parameters" else []:
            entry["opaque"]["driver"] = self._name
        if self._defect == "matches-requests-exactly":
            names = {result["request"] for result in devices["results"]}
            devices["config"] = [each for each in devices.get("config", []) if names >= set(each.get("requests", []))]
        granted = grants(seen, self._name)
        if len(granted) < self.least_devices:
            raise Refusal(f"a claim must have all {self.least_devices} devices of the node")
        for parameters in (entry["parameters"] for grant in granted for entry in grant.config):
            if parameters.keys() != {"mode"} and self._defect != "ignores-parameters":
                if self._defect == "crashes-on-parameters":
                    os._exit(2)
                raise Refusal(f"the parameters should have only a mode, and have {sorted(parameters)}")
        return granted[:1] if self._defect == "first-device-only" else granted

    def _is_exclusive(self, grant: Grant) -> bool:
        return not grant.admin_access and (not grant.share_id or self._defect == "one-share-only")

    def _take_back_abandoned(self, granted: list[Grant]) -> None:
        """A claim that goes while its node is down is never unprepared."""
        wanted = {grant.device for grant in granted} if self._defect != "waits-for-unprepare" else set()
        for entry in self._checkpoint.claims.values():
            if wanted & set(entry["devices"]) and not self._claims.exists(entry["claim"]):
                self._unprepare(entry["claim"])

    def _check_free(self, uid: str, granted: list[Grant]) -> None:
        taken = [name for other, entry in self._checkpoint.claims.items() if other != uid for name in entry["devices"]]
        if self._defect == "never-frees":
            taken += [name for names in list(self._unprepared.values())[2:] for name in names]
        for grant in granted:
            if grant.device not in self._inventory and self._defect != "ignores-inventory":
                raise Refusal(f"there is no device {grant.device}")
            if grant.device in taken and self._is_exclusive(grant) and self._defect != "double-books":
                raise Refusal(f"device {grant.device} is in use by another claim")

    def _unprepare(self, claim: Json) -> Json:
        uid = claim["uid"]
        defect = self._defect
        for other, held in self._checkpoint.claims.items() if defect == "unprepares-by-name" else ():
            uid = other if held["claim"] | {"uid": claim["uid"]} == claim else uid
        entry = self._checkpoint.claims.get(uid)
        if (
            (defect == "unprepare-fails" and entry)
            or (defect == "unprepare-once" and uid in self._unprepared)
            or (defect == "unprepare-needs-record" and not entry and uid not in self._unprepared)
        ):
            raise Refusal(f"cannot unprepare claim {claim['name']}")
        if entry and (defect != "keeps-half-prepared" or "reply" in entry):
            if defect == "forgets-before-it-removes":
                self._checkpoint.put(uid, None)
            if defect == "unprepare-reads-claim":
                self._claims.read(claim["namespace"], claim["name"])
            if defect == "leaks-cdi-device":
                self._devices.spec_file("all").write_text(self._devices.spec_file(uid).read_text())
            for other, held in self._checkpoint.claims.items() if defect == "admin-resets-device" else ():
                if set(held["devices"]) & set(entry["watched"]):
                    self._devices.unprepare(other)
            if defect == "leaks-own-files":
                self._devices.spec_file(uid).unlink(missing_ok=True)
            elif defect != "leaks-cdi" and uid not in self._repeated:
                self._devices.unprepare(uid)
            if defect == "drops-finalizer":
                self._claims.drop_finalizers(claim)
            self._metadata.remove(uid)
            self._checkpoint.put(uid, None)
            if defect:
                self._unprepared[uid] = entry["devices"]
        return {}

    def _unwritten(self, uid: str, granted: list[Grant]) -> list[Json]:
        cdi_ids = [f"cdi.{self._name}/device={uid}-0"]
        return [{"pool": grant.pool, "name": grant.device, "cdi_ids": cdi_ids} for grant in granted]

    def _mistake(self, granted: list[Grant]) -> list[Grant]:
        if self._defect == "first-device-always":
            return [replace(grant, device=self._inventory[0]) for grant in granted]
        return granted

    def _misreport(self, device: Json, grant: Grant) -> Json:
        (cdi_id,) = device["cdi_ids"]
        changes: dict[str | None, Json] = {
            "fixed-request-name": {"requests": ["main"]},
            "replies-with-the-alternative": {"requests": [grant.request]},
            "wrong-device": {"name": "other"},
            "malformed-cdi-id": {"cdi_ids": [cdi_id.partition("=")[2]]},
            "unresolvable-cdi-id": {"cdi_ids": [f"{cdi_id}-missing"]},
            "racy": {"cdi_ids": [cdi_id, f"{cdi_id}-{secrets.token_hex(4)}"]},
        }
        return device | {"name": grant.device} | changes.get(self._defect, {})

    def _miswrite(self, uid: str, granted: list[Grant]) -> None:
        file = self._devices.spec_file(uid)
        once = {"hookName": "createRuntime", "path": "/bin/mkdir", "args": ["mkdir", f"{self._folder}/taken-{uid}"]}
        changes: dict[str | None, Json] = {
            "no-mount": {"mounts": [], "env": ["HAS_DEVICE=yes"]},
            "same-device-node": {
                "mounts": [],
                "env": [],
                "deviceNodes": [{"path": "/dev/gpu", "hostPath": "/dev/null"}],
            },
            "unshareable": {"hooks": [once]},
            "consumes-cdi-file": {"hooks": [once | {"path": "/bin/rm", "args": ["rm", "-f", str(file)]}]},
        }
        if any(grant.device == "shared" and not grant.share_id for grant in granted):
            changes["whole-gets-nothing"] = {"mounts": [], "env": ["SHARED_MEMORY="]}
        for_all: dict[str | None, list[str]] = {
            "adds-prepared-devices": [name for entry in self._checkpoint.claims.values() for name in entry["devices"]],
            "edits-for-the-whole-claim": [grant.device for grant in granted],
        }
        if self._defect in (*changes, *for_all):
            spec = json.loads(file.read_text())
            for device in spec["devices"]:
                device["containerEdits"] |= changes.get(self._defect, {})
            if held := for_all.get(self._defect):
                spec["containerEdits"] = {"env": [f"HAS_{name.replace('-', '_')}=yes" for name in held]}
            file.write_text(json.dumps(spec))
