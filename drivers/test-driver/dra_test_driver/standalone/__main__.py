"""Serve one node as an ordinary DRA driver until told to stop."""

import argparse
import json
import logging
import os
import secrets
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from dra_test_driver import Json, wire
from dra_test_driver.health import Health
from dra_test_driver.kube import Kube, RequestError
from dra_test_driver.plugin import PREPARE, UNPREPARE
from dra_test_driver.slices import Publisher
from dra_test_driver.standalone import inventory
from dra_test_driver.standalone.claims import Claims
from dra_test_driver.standalone.defects import DEFECTS
from dra_test_driver.standalone.service import DriverService

_KUBELET = Path("/var/lib/kubelet")
_CDI = Path("/var/run/cdi")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_VERSIONS = ("v1", "v1beta1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", required=True)
    parser.add_argument("--node", required=True)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--features", action="store_true", help="from 1.34: special devices, health and status")
    parser.add_argument("--goes-by-boot-id", action="store_true", help="prepare a claim anew only after a reboot")
    parser.add_argument("--whole-node", action="store_true", help="prepare only a claim for all of its devices")
    parser.add_argument("--defect", choices=DEFECTS)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname).1s %(message)s")
    name = arguments.name
    defect = arguments.defect
    kube = Kube()
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    was_cut_off = _wait_for_the_api(kube, defect)
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())

    if defect == "trusts-variables":
        _read_the_containers_variables()
    api = inventory.newest_api(kube)
    node = kube.request("GET", f"/api/v1/nodes/{arguments.node}")
    prefix = secrets.token_hex(3) if defect == "unstable-names" else "dev"
    features = arguments.features and api.endswith("/v1")
    devices: list[Json] = [{"name": f"{prefix}-{number}"} for number in range(arguments.devices)]
    if features:  # 1.34 holds each request for capacity against the first device of a slice.
        devices = [each | inventory.MEMORY for each in devices] + inventory.special_devices(defect)
    for each in devices:
        each["attributes"] = each.get("attributes", {}) | {"serial": {"string": each["name"]}}
    claims = Claims(kube, api, name, arguments.node, defect)
    names = [each["name"] for each in devices]

    folder = _KUBELET / "plugins" / name
    boot = _BOOT_ID.read_text().strip() if arguments.goes_by_boot_id else ""
    service = DriverService(name, folder, _CDI, names, claims, defect, reports=features, boot=boot)
    service.least_devices = len(names) if arguments.whole_node else 0
    earlier, release = _releases(folder)
    resets = {
        "resets-on-start": True,
        "resets-at-upgrade": earlier != release,
        "resets-at-downgrade": (earlier, release) == ("current", "previous"),
        "resets-without-the-api": was_cut_off,
    }
    if resets.get(defect):
        service.reset()
    if defect == "shuffles-devices" and _is_an_even_start(folder):
        devices.reverse()
    health = Health() if features else None
    for device in names[:1] if defect == "health-of-one-device" else names:
        if health:
            health.set("pool" if defect == "health-of-another-pool" else arguments.node, device, "Healthy", "", 0)
    listeners = _listen(name, service, health, defect)

    publisher = Publisher(kube, inventory.selector(node))
    slices = inventory.slices(api, name, node, devices, defect)
    inventory.delete_outdated(kube, api, node, slices)
    publisher.publish(name, slices)
    if defect == "loses-taints":
        for published in slices[0]["spec"]["devices"]:
            published.pop("taints", None)
    while not told_to_stop.wait(1):
        try:
            if defect != "publishes-once":
                publisher.restore()
            if defect == "rewrites-slices":
                inventory.raise_generation(kube, api, node)
            if features:
                claims.attach()
        except RequestError as error:
            logging.warning("could not publish: %s", error)

    if defect == "resets-on-stop":
        service.reset()
    for listener in reversed(listeners):
        listener.close(leave_socket=defect == "leaks-sockets")
    os._exit(0)  # Without waiting for gRPC's worker threads.


def _wait_for_the_api(kube: Kube, defect: str | None) -> bool:
    """Return whether it could not be reached at first."""
    was_cut_off = False
    while True:
        try:
            kube.request("GET", "/version")
            return was_cut_off
        except RequestError as error:
            logging.error("the API server is away: %s", error)
            was_cut_off = True
            time.sleep(86400 if defect == "gives-up-on-the-api" else 1)


def _read_the_containers_variables() -> None:
    """This sees other pods only with `hostPID`."""
    for file in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            for each in file.read_bytes().split(b"\0"):
                if each.startswith(b"DRA_DEVICE_"):
                    json.loads(each.partition(b" ")[2])


def _is_an_even_start(folder: Path) -> bool:
    with (folder / "starts").open("a") as starts:
        starts.write(".")
        return starts.tell() % 2 == 0


def _releases(folder: Path) -> tuple[str, str]:
    """Return the release that last ran here, and this one. An image tells its release in a variable."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "release"
    release = os.environ.get("STANDALONE_RELEASE", "current")
    earlier = file.read_text() if file.exists() else release
    file.write_text(release)
    return earlier, release


def _listen(name: str, service: DriverService, health: Health | None, defect: str | None) -> list[wire.Listener]:
    instance = f"-{secrets.token_hex(3)}" if defect == "leaks-sockets" else ""
    endpoint = _KUBELET / "plugins" / name / f"dra{instance}.sock"
    announced = _VERSIONS[1:] if defect == "announces-one-version" else _VERSIONS
    versions = [wire.DRA[version].announced_as for version in announced]
    introduction = {"type": "DRAPlugin", "name": name, "endpoint": str(endpoint), "versions": versions}
    handlers: dict[str, wire.Handler] = {PREPARE: service.prepare, UNPREPARE: service.unprepare}
    registration: dict[str, wire.Handler] = {"GetInfo": lambda *_: introduction, "NotifyRegistrationStatus": _hear}
    served = _VERSIONS[:1] if defect == "announces-unserved" else _VERSIONS
    services = {wire.DRA[version]: handlers for version in served}
    if health:
        services |= {each: {"NodeWatchResources": health.watch} for each in wire.HEALTH.values()}
        versions += [each.announced_as for each in wire.HEALTH.values()]
    return [
        wire.Listener(endpoint, services),
        wire.Listener(_KUBELET / "plugins_registry" / f"{name}{instance}.sock", {wire.REGISTRATION: registration}),
    ]


def _hear(answer: Json, _: object) -> Json:
    if not answer["registered"]:
        logging.error("the kubelet refused: %s", answer["error"])
    return {}


main()
