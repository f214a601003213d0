"""A device plugin, for the tests of how DRA lives beside the older API."""

from collections.abc import Iterator
from pathlib import Path

import grpc

from dra_test_driver import Json, wire


def serve_device_plugin(socket: Path, resource: str, ids: list[str]) -> wire.Listener:
    """A container finds the ids of its devices in $PLUGIN_DEVICES."""

    def introduce(_: Json, context: grpc.ServicerContext) -> Json:
        return {"type": "DevicePlugin", "name": resource, "endpoint": str(socket), "versions": ["v1beta1"]}

    def list_devices(_: Json, context: grpc.ServicerContext) -> Iterator[Json]:
        return wire.only_message({"devices": [{"id": each, "health": "Healthy"} for each in ids]}, context)

    def allocate(claim_spec: Json, context: grpc.ServicerContext) -> Json:
        return {"containers": [{"variables": {"PLUGIN_DEVICES": " ".join(c["ids"])}} for c in claim_spec["containers"]]}

    registration: dict[str, wire.Handler] = {"GetInfo": introduce, "NotifyRegistrationStatus": _nothing}
    plugin: dict[str, wire.Handler] = {
        "GetDevicePluginOptions": _nothing,
        "ListAndWatch": list_devices,
        "Allocate": allocate,
    }
    return wire.Listener(socket, {wire.REGISTRATION: registration, wire.DEVICE_PLUGIN: plugin})


def _nothing(_: Json, context: grpc.ServicerContext) -> Json:
    return {}
