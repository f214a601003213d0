"""The standalone driver's own service in this process, with fakes for the cluster around it."""

import time
import uuid
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

from dra_conformance.checks.history import PREPARE
from dra_conformance.driver.cdi import Specs
from dra_conformance.driver.testing import PluginClient
from dra_conformance.kube.builders.objects import Device
from dra_test_driver.kube import RequestError
from dra_test_driver.standalone.claims import Claims
from dra_test_driver.standalone.service import DriverService

NAME = "a.test"
DEVICES = [Device(NAME, "node", name) for name in ("dev-0", "dev-1")]


class Driver:
    name = NAME

    def __init__(self, folder: Path, defect):
        self.stored = {}
        self.introduction = {"endpoint": "", "versions": ["v1.DRAPlugin"]}
        self.inspector = self
        self._cdi = folder / "cdi"
        self._cdi.mkdir()
        claims = Claims(self, "resource.k8s.io/v1", NAME, "node", defect)
        names = [each.name for each in DEVICES]
        self._start = lambda: DriverService(NAME, folder, self._cdi, names, claims, defect, reports=False, boot="")
        self.restart()

    def restart(self):
        self._service = self._start()

    kill = restart

    def request(self, _method, path):
        if (name := path.rpartition("/")[2]) not in self.stored:
            raise RequestError(404, "not found")
        return self.stored[name]

    def devices(self):
        return set(DEVICES)

    def cdi(self):
        return Specs({str(file): file.read_text() for file in self._cdi.glob("*.json")})

    def call(self, _endpoint, _service, method, claims, _times, *, is_active=True):
        serve = self._service.prepare if method == PREPARE else self._service.unprepare
        start = time.time()
        results = serve({"claims": claims}, SimpleNamespace(is_active=lambda: is_active))["claims"]
        reply = {"claims": {uid: {"error": "", "devices": []} | each for uid, each in results.items()}}
        return [{"code": "OK", "reply": reply, "start": start, "end": time.time()}]

    def cancel_prepare(self, endpoint, service, claims, _after):
        self.call(endpoint, service, PREPARE, claims, 1, is_active=False)


class Plugin(PluginClient):
    def __init__(self, driver):
        super().__init__(MagicMock(), driver, SimpleNamespace(name="ns"))

    def claims(self, most):
        return [self.forged_claim({"device": each}, f"claim-{each.name}") for each in DEVICES[:most]]

    def forged_claim(self, like, name):
        assert name not in self._driver.stored
        device = like["device"]
        result = {"request": "main", "driver": NAME, "pool": device.pool, "device": device.name}
        metadata = {"namespace": "ns", "name": name, "uid": str(uuid.uuid4())}
        status = {"allocation": {"devices": {"results": [result]}}}
        self._driver.stored[name] = {"metadata": metadata, "spec": {}, "status": status}
        return SimpleNamespace(**metadata, get=lambda: like, devices=lambda: {device})

    def delete(self, claim):
        del self._driver.stored[claim.name]
