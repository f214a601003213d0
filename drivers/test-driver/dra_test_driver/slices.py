"""Keep ResourceSlices published. A kubelet deletes those of its node whenever it starts."""

import threading
from urllib.parse import urlencode

from dra_test_driver import Json
from dra_test_driver.kube import Kube, RequestError


class Publisher:
    def __init__(self, kube: Kube, selector: str) -> None:
        self._kube = kube
        self._selector = selector
        self._wanted: dict[str, list[Json]] = {}
        self._lock = threading.Lock()

    def publish(self, driver: str, slices: list[Json]) -> None:
        """From now on, keep exactly these slices of the driver in place. It deletes none."""
        with self._lock:
            for body in slices:
                self._create(body)
            self._wanted[driver] = slices

    def forget(self, driver: str) -> None:
        with self._lock:
            self._wanted.pop(driver, None)

    def restore(self) -> None:
        with self._lock:
            wanted = [body for slices in self._wanted.values() for body in slices]
            query = urlencode({"labelSelector": self._selector})
            for path in {_path(body) for body in wanted}:
                present = {item["metadata"]["name"] for item in self._kube.request("GET", f"{path}?{query}")["items"]}
                for body in wanted:
                    if _path(body) == path and body["metadata"]["name"] not in present:
                        self._create(body)

    def _create(self, body: Json) -> None:
        try:
            self._kube.request("POST", f"{_path(body)}?fieldValidation=Strict", body)
        except RequestError as error:
            if error.status != 409:
                raise


def _path(body: Json) -> str:
    return f"/apis/{body['apiVersion']}/resourceslices"
