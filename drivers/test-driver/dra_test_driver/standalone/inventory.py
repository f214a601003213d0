"""The slices of the standalone driver."""

import hashlib
import json
from urllib.parse import urlencode

from dra_test_driver import Json
from dra_test_driver.kube import Kube

ATTACHED = "dra.test/attached"
MEMORY = {"capacity": {"memory": {"value": "8Gi"}}}

_LABEL = "dra.test/publisher"
_PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


def newest_api(kube: Kube) -> str:
    served = [each["version"] for each in kube.request("GET", "/apis/resource.k8s.io")["versions"]]
    return next(f"resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1") if version in served)


def selector(node: Json) -> str:
    return f"{_LABEL}={node['metadata']['uid']}"


def special_devices(defect: str | None) -> list[Json]:
    """Return a device for each feature that a slice can show. Where its gate is off, it is a plain device."""
    size = "9" if defect == "oversized-partition" else "4"
    features: dict[str, Json] = {
        "shared": {"allowMultipleAllocations": True, **MEMORY},
        "partition": {"consumesCounters": [{"counterSet": "whole", "counters": {"cores": {"value": size}}}]},
        "tainted": {"taints": [{"key": "dra.test/worn", "effect": "NoSchedule"}]},
        "attached": {"bindingConditions": [ATTACHED], "bindingFailureConditions": ["dra.test/failed"]},
    }
    wrong: dict[str | None, Json] = {
        "mixed-types": {"model": {"int": 1}},
        "reserved-name": {"resource.kubernetes.io/model": {"string": "one"}},
        "malformed-pcie-root": {_PCIE_ROOT: {"string": "0000:00"}},
    }
    common = {_PCIE_ROOT: {"string": "pci0000:00"}}
    devices: list[Json] = [
        {"name": n, "attributes": {"model": {"string": n}, **common}} | more for n, more in features.items()
    ]
    devices[-1]["attributes"] |= wrong.get(defect, {})
    return devices


def slices(api: str, driver: str, node: Json, devices: list[Json], defect: str | None) -> list[Json]:
    name = node["metadata"]["name"]
    uid = node["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": True}
    metadata = {"labels": {_LABEL: uid}, "ownerReferences": [] if defect == "no-owner" else [owner]}
    if api.endswith("beta1"):
        devices = [{"name": each["name"], "basic": {"attributes": each["attributes"]}} for each in devices]
    contents: list[Json] = [{"devices": devices}]
    contents *= 2 if defect == "duplicate-names" else 1
    if any("consumesCounters" in each for each in devices):
        counters = {"sharedCounters": [{"name": "whole", "counters": {"cores": {"value": "8"}}}]}
        with_devices = node["status"]["nodeInfo"]["kubeletVersion"].startswith("v1.34.")  # Later they must be apart.
        contents = [each | counters for each in contents] if with_devices else [*contents, counters]
        contents += [counters] if defect == "duplicate-counter-sets" else []
    pool = {"name": name, "generation": 1, "resourceSliceCount": len(contents) + (defect == "incomplete-pool")}
    pool |= {"name": uid} if defect == "misnamed-pool" else {}
    specs = [{"driver": driver, "nodeName": name, "pool": pool} | each for each in contents]
    if defect == "wrong-node":
        specs.append(
            specs[0] | {"nodeName": "localhost", "pool": {"name": uid, "generation": 1, "resourceSliceCount": 1}}
        )
    digest = hashlib.sha256(json.dumps([metadata, specs]).encode()).hexdigest()[:12]
    return [
        {"apiVersion": api, "kind": "ResourceSlice", "metadata": metadata | {"name": f"{digest}-{n}"}, "spec": each}
        for n, each in enumerate(specs)
    ]


def delete_outdated(kube: Kube, api: str, node: Json, wanted: list[Json]) -> None:
    """A slice is named after its content, so one of another name is a predecessor's."""
    path = f"/apis/{api}/resourceslices"
    names = {body["metadata"]["name"] for body in wanted}
    for body in kube.request("GET", f"{path}?{urlencode({'labelSelector': selector(node)})}")["items"]:
        if body["metadata"]["name"] not in names:
            kube.request("DELETE", f"{path}/{body['metadata']['name']}")


def raise_generation(kube: Kube, api: str, node: Json) -> None:
    path = f"/apis/{api}/resourceslices"
    for body in kube.request("GET", f"{path}?{urlencode({'labelSelector': selector(node)})}")["items"]:
        body["spec"]["pool"]["generation"] += 1
        kube.request("PUT", f"{path}/{body['metadata']['name']}", {"apiVersion": api, "kind": "ResourceSlice"} | body)
