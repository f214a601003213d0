"""The slices of the standalone driver."""

import hashlib
import json
from urllib.parse import urlencode

from dra_test_driver import Json
from dra_test_driver.kube import Kube

_LABEL = "dra.test/publisher"


def newest_api(kube: Kube) -> str:
    served = [each["version"] for each in kube.request("GET", "/apis/resource.k8s.io")["versions"]]
    return next(f"resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1") if version in served)


def selector(node: Json) -> str:
    return f"{_LABEL}={node['metadata']['uid']}"


def slices(api: str, driver: str, node: Json, devices: list[str], defect: str | None) -> list[Json]:
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": True}
    metadata = {"labels": {_LABEL: uid}, "ownerReferences": [] if defect == "no-owner" else [owner]}
    count = 2 if defect in ("incomplete-pool", "duplicate-names") else 1
    spec = {
        "driver": driver,
        "nodeName": name,
        "pool": {"name": name, "generation": 1, "resourceSliceCount": count},
        "devices": [{"name": device} | ({"basic": {}} if api.endswith("beta1") else {}) for device in devices],
    }
    specs = [spec, spec] if defect == "duplicate-names" else [spec]
    if defect == "wrong-node":
        specs.append(spec | {"nodeName": "localhost", "pool": {"name": uid, "generation": 1, "resourceSliceCount": 1}})
    digest = hashlib.sha256(json.dumps([metadata, specs]).encode()).hexdigest()[:12]
    return [
        {"apiVersion": api, "kind": "ResourceSlice", "metadata": metadata | {"name": f"{digest}-{n}"}, "spec": each}
        for n, each in enumerate(specs)
    ]


def delete_outdated(kube: Kube, api: str, node: Json, wanted: list[Json]) -> None:
    """A slice is named after its content, so one of another name is a predecessor's."""
    path, names = f"/apis/{api}/resourceslices", {body["metadata"]["name"] for body in wanted}
    for body in kube.request("GET", f"{path}?{urlencode({'labelSelector': selector(node)})}")["items"]:
        if body["metadata"]["name"] not in names:
            kube.request("DELETE", f"{path}/{body['metadata']['name']}")
