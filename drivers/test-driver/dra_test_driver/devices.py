"""Make devices and hand them to the runtime through CDI.

A device is a named pipe, mounted into the container and described by an environment variable. The workload holds
it open, so, as with real hardware, the driver can tell whether a device is in use.
"""

import errno
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from dra_test_driver import Json
from dra_test_driver.allocation import Grant


class Devices:
    def __init__(self, driver: str, plugin_dir: Path, cdi_dir: Path) -> None:
        self._driver = driver
        self._cdi_dir = cdi_dir
        self._folder = plugin_dir / "devices"
        self._for_mounts = plugin_dir / "for-mounts"
        self.reply = "plain"
        """Other replies give a device `two-cdi-ids` or `no-cdi-id`, name `no-request` or `every-request` for it, or
        have `no-device` at all."""

    def prepare(self, claim: Json, grants: list[Grant], mounts: Sequence[Json] = ()) -> list[Json]:
        """Returns the devices as the kubelet wants them. Doing it again changes nothing.

        `mounts` has one more CDI mount for each grant, or none at all.
        """
        uid = claim["uid"]
        kind = f"cdi.{self._driver}/device"  # A CDI vendor must begin with a letter.
        (self._folder / uid).mkdir(parents=True, exist_ok=True)
        specs = []
        replies = []
        for index, grant in enumerate(grants):
            name = f"{uid}-{index}"
            pipe = self._folder / uid / str(index)
            if not pipe.exists():
                os.mkfifo(pipe)
                pipe.chmod(0o666)
            path = f"/dev/dra/{self._driver}/{name}"
            cdi_id = f"{kind}={name}"
            facts = {"driver": self._driver, "claim": claim["name"], "claim_uid": uid, "cdi_id": cdi_id, **vars(grant)}
            variable = "DRA_DEVICE_" + "".join(c if c.isalnum() else "_" for c in f"{self._driver}_{name}")
            edits = {
                "env": [f"{variable}={path} {json.dumps(facts)}"],
                "mounts": [
                    {"hostPath": str(pipe), "containerPath": path, "options": ["bind", "rw"]},
                    *mounts[index : index + 1],
                ],
            }
            specs.append({"name": name, "containerEdits": edits})
            cdi_ids = [] if self.reply == "no-cdi-id" else [cdi_id]
            if self.reply == "two-cdi-ids":
                specs.append({"name": f"{name}-more", "containerEdits": {"env": [f"DRA_MORE_{index}={grant.device}"]}})
                cdi_ids.append(f"{cdi_id}-more")
            cdi_ids += [each for entry in grant.config for each in (entry["parameters"] or {}).get("moreCDIIDs", [])]
            served = {"no-request": [], "every-request": grants}.get(self.reply, [grant])
            requests = list(dict.fromkeys(each.request.partition("/")[0] for each in served))
            share = {"share_id": grant.share_id} if grant.share_id else {}
            replies.append(
                {"requests": requests, "pool": grant.pool, "name": grant.device} | {"cdi_ids": cdi_ids, **share}
            )
        if specs:
            _write_whole(self.spec_file(uid), json.dumps({"cdiVersion": "0.5.0", "kind": kind, "devices": specs}))
        return [] if self.reply == "no-device" else replies

    def unprepare(self, uid: str) -> None:
        self.spec_file(uid).unlink(missing_ok=True)
        shutil.rmtree(self._folder / uid, ignore_errors=True)

    def write_spec(self, name: str, text: str) -> None:
        """Write a CDI file of the test's own. A claim gets its devices through the parameter `moreCDIIDs`."""
        _write_whole(self._cdi_dir / f"{self._driver}.own-{name}", text)

    def remove_specs(self) -> None:
        for file in self._cdi_dir.glob(f"{self._driver}.own-*"):
            file.unlink(missing_ok=True)

    def folder_for_mounts(self, files: dict[str, str]) -> str:
        """Return a folder of the node that has these files, and in which any user may write."""
        self._for_mounts.mkdir(parents=True, exist_ok=True)
        self._for_mounts.chmod(0o777)
        for name, text in files.items():
            (self._for_mounts / name).write_text(text)
            (self._for_mounts / name).chmod(0o666)
        return str(self._for_mounts)

    def prepared(self) -> list[str]:
        return sorted(folder.name for folder in self._folder.glob("*"))

    def in_use(self, uid: str) -> bool:
        """A pipe that nobody reads refuses to be opened for writing."""
        for pipe in (self._folder / uid).glob("*"):
            try:
                os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
            except OSError as error:
                if error.errno not in (errno.ENXIO, errno.ENOENT):
                    raise
            else:
                return True
        return False

    def spec_file(self, uid: str) -> Path:
        return self._cdi_dir / f"{self._driver}-{uid}.json"


def _write_whole(file: Path, text: str) -> None:
    draft = file.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(file)
