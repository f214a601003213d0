"""What the standalone driver reads from claims, and writes into their status."""

import logging
import time

from dra_test_driver import Json
from dra_test_driver.kube import Kube, RequestError
from dra_test_driver.standalone.inventory import ATTACHED


class Claims:
    def __init__(self, kube: Kube, api: str, driver: str, pool: str, defect: str | None) -> None:
        self._kube = kube
        self._api = api
        self._driver = driver
        self._pool = pool
        self._defect = defect

    def read(self, namespace: str, name: str) -> Json:
        return self._kube.request("GET", f"/apis/{self._api}/namespaces/{namespace}/resourceclaims/{name}")

    def exists(self, claim: Json) -> bool:
        try:
            return bool(self.read(claim["namespace"], claim["name"])["metadata"]["uid"] == claim["uid"])
        except RequestError as error:
            return error.status != 404

    def look_at_pods(self, namespace: str) -> None:
        try:
            self._kube.request("GET", f"/api/v1/namespaces/{namespace}/pods")
        except RequestError as error:
            logging.warning("could not list pods: %s", error)

    def drop_finalizers(self, claim: Json) -> None:
        stored = self.read(claim["namespace"], claim["name"])
        stored["metadata"]["finalizers"] = []
        path = f"/apis/{self._api}/namespaces/{claim['namespace']}/resourceclaims/{claim['name']}"
        self._kube.request("PUT", path, stored)

    def report(self, claim: Json) -> None:
        """Report that the claim's devices are attached. If it has changed since it was read, write nothing."""
        status = claim["status"]
        metadata = claim["metadata"]
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        conditions = [{"type": ATTACHED, "status": "True", "reason": "Done", "message": "", "lastTransitionTime": now}]
        keys = ("driver", "pool", "device", "shareID")
        written = status.get("devices", [])
        own = {repr(each): each for each in ({key: r[key] for key in keys if key in r} for r in self._results(claim))}
        if any(each["driver"] == self._driver for each in written):
            return
        kept = [] if self._defect == "overwrites-status" else written
        status["devices"] = kept + [each | {"conditions": conditions} for each in own.values()]
        path = f"/apis/{self._api}/namespaces/{metadata['namespace']}/resourceclaims/{metadata['name']}/status"
        try:
            self._kube.request("PUT", path, claim)
        except RequestError as error:
            logging.warning("could not write the status of claim %s: %s", metadata["name"], error)

    def attach(self) -> None:
        """Let go each pod that waits for a binding condition."""
        for claim in self._kube.request("GET", f"/apis/{self._api}/resourceclaims")["items"]:
            if any(each.get("bindingConditions") for each in self._results(claim)) and self._defect != "never-ready":
                self.report({"apiVersion": self._api, "kind": "ResourceClaim"} | claim)

    def _results(self, claim: Json) -> list[Json]:
        results = claim["status"].get("allocation", {}).get("devices", {}).get("results", [])
        return [each for each in results if (each["driver"], each["pool"]) == (self._driver, self._pool)]
