"""Serve one node as an ordinary DRA driver until told to stop."""

import argparse
import logging
import os
import secrets
import signal
import threading
from pathlib import Path

from dra_test_driver import Json, wire
from dra_test_driver.kube import ApiError, Kube
from dra_test_driver.plugin import PREPARE, UNPREPARE
from dra_test_driver.slices import Publisher
from dra_test_driver.standalone import inventory
from dra_test_driver.standalone.defects import DEFECTS
from dra_test_driver.standalone.service import Service

_KUBELET, _CDI = Path("/var/lib/kubelet"), Path("/var/run/cdi")
_VERSIONS = ("v1", "v1beta1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", required=True)
    parser.add_argument("--node", required=True)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--defect", choices=DEFECTS)
    arguments = parser.parse_args()
    name, defect, kube = arguments.name, arguments.defect, Kube()
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

    api, node = inventory.newest_api(kube), kube.request("GET", f"/api/v1/nodes/{arguments.node}")
    prefix = secrets.token_hex(3) if defect == "unstable-names" else "dev"
    devices = [f"{prefix}-{number}" for number in range(arguments.devices)]

    def read_claim(namespace: str, claim: str) -> Json:
        return kube.request("GET", f"/apis/{api}/namespaces/{namespace}/resourceclaims/{claim}")

    service = Service(name, _KUBELET / "plugins" / name, _CDI, devices, read_claim, defect)
    if defect == "resets-on-start":
        service.reset()
    listeners = _listen(name, service, defect)

    publisher = Publisher(kube, inventory.selector(node))
    slices = inventory.slices(api, name, node, devices, defect)
    inventory.delete_outdated(kube, api, node, slices)
    publisher.publish(name, slices)
    while not told_to_stop.wait(1):
        try:
            if defect != "publishes-once":
                publisher.restore()
        except ApiError as error:
            logging.warning("could not publish: %s", error)

    if defect == "resets-on-stop":
        service.reset()
    for listener in reversed(listeners):
        listener.close(leave_socket=defect == "leaks-sockets")
    os._exit(0)  # Without waiting for gRPC's worker threads.


def _listen(name: str, service: Service, defect: str | None) -> list[wire.Listener]:
    instance = f"-{secrets.token_hex(3)}" if defect == "leaks-sockets" else ""
    endpoint = _KUBELET / "plugins" / name / f"dra{instance}.sock"
    versions = [wire.DRA[version].announced_as for version in _VERSIONS]
    introduction = {"type": "DRAPlugin", "name": name, "endpoint": str(endpoint), "versions": versions}
    handlers: dict[str, wire.Handler] = {PREPARE: service.prepare, UNPREPARE: service.unprepare}
    registration: dict[str, wire.Handler] = {"GetInfo": lambda *_: introduction, "NotifyRegistrationStatus": _hear}
    served = _VERSIONS[:1] if defect == "announces-unserved" else _VERSIONS
    return [
        wire.Listener(endpoint, {wire.DRA[version]: handlers for version in served}),
        wire.Listener(_KUBELET / "plugins_registry" / f"{name}{instance}.sock", {wire.REGISTRATION: registration}),
    ]


def _hear(answer: Json, _: object) -> Json:
    if not answer["registered"]:
        logging.error("the kubelet refused: %s", answer["error"])
    return {}


main()
