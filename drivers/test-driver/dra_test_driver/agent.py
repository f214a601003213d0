"""The drivers of one node. Each public method is an operation of the control API, and can be repeated safely."""

import logging
import secrets
import shutil
import threading
import time
from collections.abc import Callable

from dra_test_driver import Json
from dra_test_driver.calls import Fault
from dra_test_driver.controller import Controller
from dra_test_driver.device_plugin import serve_device_plugin
from dra_test_driver.health import entry
from dra_test_driver.kube import Kube, RequestError
from dra_test_driver.plugin import Places, Plugin
from dra_test_driver.podresources import PodResourcesClient
from dra_test_driver.slices import Publisher
from dra_test_driver.slowdown import Slowdown
from dra_test_driver.wire import Listener

RUN_LABEL = "dra-conformance/run"


class Agent:
    def __init__(self, run: str, places: Places, kube: Kube) -> None:
        self._run = run
        self._places = places
        self._kube = kube
        self._boot = secrets.token_hex(8)
        self._plugins: dict[str, Plugin] = {}
        self._slices: dict[str, list[Json]] = {}
        self._controllers: dict[str, Controller] = {}
        self._device_plugins: dict[str, Listener] = {}
        self._publisher = Publisher(kube, f"{RUN_LABEL}={run}")
        self._pod_resources = PodResourcesClient(places.kubelet)
        self._slowdown = Slowdown()
        _repeat(self._slowdown.measure, every=1.0)
        _repeat(self._publisher.restore, every=1.0)
        _repeat(self._sync_controllers, every=0.2)

    def status(self) -> Json:
        return {
            "boot": self._boot,
            "time": time.time(),
            "kubelet_started": self._pod_resources.kubelet_started(),
            "drivers": sorted(self._plugins),
        }

    def slowdown(self, seconds: float) -> float:
        return self._slowdown.slowdown(seconds)

    def try_server(self) -> str:
        """Return why the API server does not answer this pod, or nothing if it does."""
        try:
            self._kube.request("GET", "/version")
        except RequestError as error:
            return "" if error.status else str(error)
        return ""

    def add(
        self,
        driver: str,
        api: str,
        services: list[str],
        offered: list[str],
        health: list[str],
        shares_socket: bool,
        reply: str,
    ) -> None:
        self._check(driver)

        def read_claim(namespace: str, name: str) -> Json:
            return self._kube.request(
                "GET", f"/apis/resource.k8s.io/{api}/namespaces/{namespace}/resourceclaims/{name}"
            )

        plugin = self._plugins.setdefault(driver, Plugin(driver, services, self._places, read_claim, offered))
        plugin.health.versions = health
        plugin.shares_socket = shares_socket
        plugin.devices.reply = reply

    def start(self, driver: str, instance: str = "", serving: bool = True) -> None:
        self._plugins[driver].start(instance, serving=serving)
        self._publisher.publish(driver, self._slices.get(driver, []))

    def stop(self, driver: str, leave_sockets: bool = False, instance: str | None = None) -> None:
        if instance is None:
            self._publisher.forget(driver)
        self._plugins[driver].stop(instance, leave_sockets=leave_sockets)

    def serve(self, driver: str, on: bool) -> None:
        """Only the service comes or goes. The driver stays registered."""
        plugin = self._plugins[driver]
        (plugin.serve if on else plugin.cease_serving)()

    def unregister(self, driver: str) -> None:
        self._publisher.forget(driver)
        self._plugins[driver].unregister()

    def offer_services(self, driver: str, services: list[str]) -> None:
        """Instances that start from now on have these services."""
        self._plugins[driver].services = services

    def connections(self, driver: str) -> list[int]:
        return self._plugins[driver].connections()

    def report_health(self, driver: str, pool: str, device: str, state: str, message: str, timeout: int) -> None:
        if not (health := self._plugins[driver].health).versions:
            raise ValueError(f"{driver} was made without a health service")
        health.set(pool, device, state, message, timeout)

    def send_health(self, driver: str, reports: list[tuple[str, str, str, str, int]], instance: str) -> None:
        self._plugins[driver].health.send([entry(*report) for report in reports], instance)

    def end_health_streams(self, driver: str) -> None:
        self._plugins[driver].health.end_streams()

    def write_cdi_spec(self, driver: str, name: str, text: str) -> None:
        self._plugins[driver].devices.write_spec(name, text)

    def folder_for_mounts(self, driver: str, files: dict[str, str]) -> str:
        return self._plugins[driver].devices.folder_for_mounts(files)

    def add_device_plugin(self, name: str, resource: str, ids: list[str]) -> None:
        self._check(name)
        if name not in self._device_plugins:
            socket = self._places.kubelet / "plugins_registry" / f"{name}.sock"
            self._device_plugins[name] = serve_device_plugin(socket, resource, ids)

    def remove_device_plugin(self, name: str) -> None:
        if listener := self._device_plugins.pop(name, None):
            listener.close()

    def remove(self, driver: str) -> None:
        self._publisher.forget(driver)
        self._slices.pop(driver, None)
        self._controllers.pop(driver, None)
        if plugin := self._plugins.pop(driver, None):
            plugin.remove()

    def publish(self, driver: str, slices: list[Json]) -> None:
        """A driver keeps its slices published only while it runs."""
        self._slices[driver] = slices
        if self._plugins[driver].running:
            self._publisher.publish(driver, slices)

    def control(self, driver: str, api: str, namespace: str, devices: dict[str, list[str]], reserves: bool) -> None:
        calls = self._plugins[driver].calls
        self._controllers[driver] = Controller(self._kube, calls, driver, api, namespace, devices, reserves)

    def fault(self, driver: str, key: str, fault: Json | None) -> None:
        self._plugins[driver].calls.set_fault(key, Fault(**fault) if fault else None)

    def recover(self) -> None:
        """End every fault, and start every driver that still has something to unprepare."""
        for plugin in list(self._plugins.values()):
            plugin.calls.clear_faults()
            if plugin.devices.prepared():
                plugin.start()

    def calls(self, driver: str) -> list[Json]:
        return self._plugins[driver].calls.history()

    def arrivals(self, driver: str) -> dict[str, int]:
        return dict(self._plugins[driver].arrivals)

    def valid_health(self, driver: str) -> list[tuple[str, str, str]]:
        return self._plugins[driver].health.valid()

    def prepared(self, driver: str) -> list[str]:
        return self._plugins[driver].devices.prepared()

    def in_use(self, driver: str) -> list[str]:
        return list(filter(self._plugins[driver].devices.in_use, self.prepared(driver)))

    def pod_resources(self, method: str, request: Json, namespace: str, old: bool = False) -> Json:
        return self._pod_resources.read(method, request, namespace, old=old)

    def flood_pod_resources(self, count: int) -> list[str]:
        return self._pod_resources.flood(count)

    def remove_leftovers(self) -> None:
        """Remove every file of this run from the node, also those of a predecessor that was killed."""
        for driver in list(self._plugins):
            self.remove(driver)
        for folder in (self._places.kubelet / "plugins_registry", self._places.cdi):
            for file in [*folder.glob(f"{self._run}-*.dra.test*"), *folder.glob(f".{self._run}-*.dra.test*")]:
                file.unlink(missing_ok=True)
        for folder in (self._places.kubelet / "plugins").glob(f"{self._run}-*.dra.test"):
            shutil.rmtree(folder, ignore_errors=True)

    def _check(self, name: str) -> None:
        if not name.startswith(f"{self._run}-") or "/" in name:
            raise ValueError(f"{name!r} is not the name of a driver of this run")

    def _sync_controllers(self) -> None:
        for controller in list(self._controllers.values()):
            _attempt(controller.sync)


def _attempt(job: Callable[[], None]) -> None:
    """Conflicts and an absent API server are ordinary: the next pass starts from what is true then."""
    try:
        job()
    except RequestError as error:
        logging.info("%s: %s", job.__qualname__, error)
    except Exception:
        logging.exception(job.__qualname__)


def _repeat(job: Callable[[], None], every: float) -> None:
    def loop() -> None:
        while True:
            _attempt(job)
            time.sleep(every)

    threading.Thread(target=loop, daemon=True).start()
