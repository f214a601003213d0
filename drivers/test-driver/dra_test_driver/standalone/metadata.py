"""The standalone driver's device metadata files (KEP-5304)."""

import json
import shutil
from pathlib import Path

from dra_test_driver import Json
from dra_test_driver.allocation import Grant

_IN_CONTAINERS = "/var/run/kubernetes.io/dra-device-attributes"
_VERSIONS = ("v1beta1", "v1alpha1")


class Metadata:
    def __init__(self, driver: str, plugin_dir: Path, defect: str | None) -> None:
        self._driver = driver
        self._folder = plugin_dir / "metadata"
        self._defect = defect

    def write(self, claim: Json, grants: list[Grant]) -> list[Json]:
        """Write a file for each request, and return the CDI mount of each grant."""
        about = claim["metadata"]
        entry = about.get("annotations", {}).get("resource.kubernetes.io/pod-claim-name")
        generated = entry and self._defect != "metadata-by-claim-name"
        folder = f"resourceclaimtemplates/{entry}" if generated else f"resourceclaims/{about['name']}"
        options = ["bind", "rw" if self._defect == "writable-metadata" else "ro"]
        (self._folder / about["uid"]).mkdir(parents=True, exist_ok=True)
        mounts = []
        for grant in grants:
            request = grant.request.partition("/")[0]
            file = self._folder / about["uid"] / f"{request}.json"
            file.write_text(self._text(about, [each for each in grants if each.request == grant.request]))
            path = f"{_IN_CONTAINERS}/{folder}/{request}/{self._driver}-metadata.json"
            mounts.append({"hostPath": str(file), "containerPath": path, "options": options})
        return mounts

    def remove(self, uid: str) -> None:
        if self._defect != "leaks-metadata":
            shutil.rmtree(self._folder / uid, ignore_errors=True)

    def _text(self, about: Json, grants: list[Grant]) -> str:
        devices = [{"driver": self._driver, "pool": each.pool, "name": each.device} for each in grants]
        content = {
            "kind": "DeviceMetadata",
            "metadata": {key: about[key] for key in ("name", "namespace", "uid")} | {"generation": 1},
            "requests": [{"name": grants[0].request, "devices": devices}],
        }
        versions = {"oldest-metadata-first": _VERSIONS[::-1], "empty-metadata": ()}.get(self._defect or "", _VERSIONS)
        return "\n".join(json.dumps({"apiVersion": f"metadata.resource.k8s.io/{each}"} | content) for each in versions)
