"""A control-plane controller for classic DRA (1.29 to 1.31): it allocates claims and answers PodSchedulingContexts.

It keeps no state: each pass works out from the claims which devices are taken.
"""

import json
from dataclasses import dataclass

from dra_test_driver import Json
from dra_test_driver.allocation import grants
from dra_test_driver.calls import CallLog
from dra_test_driver.kube import Kube

PARAMETERS = "dra.test/parameters"
"""On v1alpha2, this annotation holds what later versions have in the spec of a claim or class."""


@dataclass
class Controller:
    kube: Kube
    calls: CallLog
    driver: str
    api: str
    namespace: str
    devices: dict[str, list[str]]
    """The names of the devices are kept by node."""
    reserves: bool

    def sync(self) -> None:
        claims = {c["metadata"]["name"]: c for c in self._list("resourceclaims") if self._is_mine(c)}
        contexts = self._list("podschedulingcontexts")
        # Only after reading, so that a pass under way cannot act on what a test made once it had begun to hold.
        if self.calls.has_fault("Allocate", "hold", []):
            return
        for claim in list(claims.values()):
            status = claim.setdefault("status", {})
            leaving = "deletionTimestamp" in claim["metadata"]
            if leaving or status.get("deallocationRequested"):
                if not status.get("reservedFor"):
                    self._deallocate(claim)
            elif claim["spec"].get("allocationMode") == "Immediate" and "allocation" not in status:
                nodes = [node for node in self.devices if self._fits([claim], node, claims)]
                if nodes:
                    self._allocate(claim, nodes[0], claims, None)
        for context in contexts:
            self._answer(context, claims)

    def _answer(self, context: Json, claims: dict[str, Json]) -> None:
        pod = self.kube.request("GET", f"/api/v1/namespaces/{self.namespace}/pods/{context['metadata']['name']}")
        waiting = {
            entry: claims[name]
            for entry, name in _claim_names(pod).items()
            if name in claims and _waits_for_a_pod(claims[name])
        }
        if not waiting or "deletionTimestamp" in pod["metadata"]:
            return
        selected = context["spec"].get("selectedNode")
        candidates = {*context["spec"].get("potentialNodes", []), *([selected] if selected else [])}
        unsuitable = sorted(node for node in candidates if not self._fits(list(waiting.values()), node, claims))
        if selected and selected not in unsuitable:
            for claim in waiting.values():
                self._allocate(claim, selected, claims, pod if self.reserves else None)
        answers = {entry["name"]: entry for entry in context.get("status", {}).get("resourceClaims", [])}
        mine = {entry: {"name": entry} | ({"unsuitableNodes": unsuitable} if unsuitable else {}) for entry in waiting}
        if answers | mine != answers:
            self._put("podschedulingcontexts", context | {"status": {"resourceClaims": [*(answers | mine).values()]}})

    def _allocate(self, claim: Json, node: str, claims: dict[str, Json], reserve_for: Json | None) -> None:
        claim_spec = self._spec_of(claim)
        free = iter(self._free(node, claims))
        devices = {
            "results": [
                {"request": request["name"], "driver": self.driver, "pool": node, "device": next(free)}
                for request in claim_spec["requests"]
                for _ in range(request.get("count", 1))
            ],
            "config": [{"source": "FromClass", **entry} for entry in self._class_config(claim)]
            + [{"source": "FromClaim", **entry} for entry in claim_spec.get("config", [])],
        }
        on_node = {
            "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
        }
        status: Json = {"allocation": {"controller": self.driver, "devices": devices, "nodeSelector": on_node}}
        if self.api == "v1alpha2":
            handles = [{"driverName": self.driver, "data": json.dumps(devices)}]
            allocation = {"resourceHandles": handles, "availableOnNodes": on_node, "shareable": True}
            status = {"driverName": self.driver, "allocation": allocation}
        if reserve_for:
            pod = reserve_for["metadata"]
            status["reservedFor"] = [{"resource": "pods", "name": pod["name"], "uid": pod["uid"]}]
        self._set_finalizer(claim, present=True)
        self._write_status("Allocate", claim, status)

    def _deallocate(self, claim: Json) -> None:
        if claim["status"]:
            self._write_status("Deallocate", claim, {})
        self._set_finalizer(claim, present=False)

    def _write_status(self, method: str, claim: Json, status: Json) -> None:
        named = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
        with self.calls.record(method, claims=[named]):
            claim.update({"status": {}} | self._put("resourceclaims", claim | {"status": status}))

    def _set_finalizer(self, claim: Json, *, present: bool) -> None:
        finalizer = f"{self.driver}/deallocation"
        old = claim["metadata"].get("finalizers", [])
        if (finalizer in old) != present:
            claim["metadata"]["finalizers"] = [*old, finalizer] if present else [f for f in old if f != finalizer]
            claim.update(self._put("resourceclaims", claim, subresource=""))

    def _fits(self, waiting: list[Json], node: str, claims: dict[str, Json]) -> bool:
        needed = sum(request.get("count", 1) for claim in waiting for request in self._spec_of(claim)["requests"])
        return needed <= len(self._free(node, claims))

    def _free(self, node: str, claims: dict[str, Json]) -> list[str]:
        allocated = [claim for claim in claims.values() if claim.get("status", {}).get("allocation")]
        taken = {(grant.pool, grant.device) for claim in allocated for grant in grants(claim, self.driver)}
        return [device for device in self.devices.get(node, []) if (node, device) not in taken]

    def _is_mine(self, claim: Json) -> bool:
        spec = claim["spec"]
        return bool(spec.get("controller") == self.driver or spec.get("resourceClassName", "").endswith(self.driver))

    def _spec_of(self, claim: Json) -> Json:
        return dict(claim["spec"].get("devices") or json.loads(claim["metadata"]["annotations"][PARAMETERS]))

    def _class_config(self, claim: Json) -> list[Json]:
        base = f"/apis/resource.k8s.io/{self.api}"
        if self.api == "v1alpha2":
            stored = self.kube.request("GET", f"{base}/resourceclasses/{claim['spec']['resourceClassName']}")
            return list(json.loads(stored["metadata"]["annotations"][PARAMETERS]).get("config", []))
        config = []
        for request in self._spec_of(claim)["requests"]:
            stored = self.kube.request("GET", f"{base}/deviceclasses/{request['deviceClassName']}")
            config += [{"requests": [request["name"]], **entry} for entry in stored["spec"].get("config", [])]
        return config

    def _path(self, resource: str) -> str:
        return f"/apis/resource.k8s.io/{self.api}/namespaces/{self.namespace}/{resource}"

    def _list(self, resource: str) -> list[Json]:
        return list(self.kube.request("GET", self._path(resource))["items"])

    def _put(self, resource: str, body: Json, subresource: str = "/status") -> Json:
        return self.kube.request("PUT", f"{self._path(resource)}/{body['metadata']['name']}{subresource}", body)


def _waits_for_a_pod(claim: Json) -> bool:
    settled = "allocation" in claim.get("status", {}) or "deletionTimestamp" in claim["metadata"]
    return not settled and claim["spec"].get("allocationMode") != "Immediate"


def _claim_names(pod: Json) -> dict[str, str | None]:
    """Return the claim behind each of the pod's entries."""
    generated = {s["name"]: s.get("resourceClaimName") for s in pod["status"].get("resourceClaimStatuses", [])}
    return {
        entry["name"]: entry.get("source", entry).get("resourceClaimName") or generated.get(entry["name"])
        for entry in pod["spec"].get("resourceClaims", [])
    }
