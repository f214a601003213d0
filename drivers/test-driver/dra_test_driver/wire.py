"""gRPC over unix sockets, with messages as plain dicts."""

import os
import socket
import stat
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from dra_test_driver import Json

Handler = Callable[[Json, grpc.ServicerContext], Json | Iterator[Json]]


@dataclass(frozen=True)
class Service:
    name: str
    """The service has this name on the wire."""
    shape: str
    """This service in our protos has its methods."""
    announced_as: str = ""


REGISTRATION = Service("pluginregistration.Registration", "pluginregistration.Registration")
POD_RESOURCES = Service("v1.PodResourcesLister", "v1.PodResourcesLister")
OLD_POD_RESOURCES = Service("v1alpha1.PodResourcesLister", "v1.PodResourcesLister")
HEALTH = {
    version: Service(f"{version}.DRAResourceHealth", "health.Reporter", f"{version}.DRAResourceHealth")
    for version in ("v1", "v1alpha1")
}
DEVICE_PLUGIN = Service("v1beta1.DevicePlugin", "device_plugin.Plugin")
DRA = {
    "v1": Service("k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin", "dra.Plugin", "v1.DRAPlugin"),
    "v1beta1": Service("k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin", "dra.Plugin", "v1beta1.DRAPlugin"),
    "v1alpha3": Service("v1alpha3.Node", "dra.Plugin", "1.0.0"),
    "v1alpha3-handles": Service("v1alpha3.Node", "dra_handles.Plugin", "1.0.0"),
}


@cache
def _pool() -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(Path(os.environ["DRA_PROTOS"]).read_bytes()).file:
        pool.Add(file)
    return pool


def _method(service: Service, name: str) -> Any:
    return _pool().FindServiceByName(service.shape).methods_by_name[name]


def _encoder(descriptor: Any) -> Callable[[Json], bytes]:
    message = message_factory.GetMessageClass(descriptor)
    return lambda fields: json_format.ParseDict(fields, message()).SerializeToString()


def _decoder(descriptor: Any) -> Callable[[bytes], Json]:
    message = message_factory.GetMessageClass(descriptor)
    return lambda data: json_format.MessageToDict(
        message.FromString(data), always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


class _Counting(grpc.ServerInterceptor):
    def __init__(self, arrivals: Counter[str]) -> None:
        self._arrivals = arrivals

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        self._arrivals[handler_call_details.method.rpartition("/")[2]] += 1
        return continuation(handler_call_details)


class Listener:
    """A server on one socket, which appears only once it accepts connections."""

    def __init__(
        self, path: Path, services: Mapping[Service, Mapping[str, Handler]], arrivals: Counter[str] | None = None
    ) -> None:
        """`arrivals` counts its calls by method, whether or not it serves that."""
        self.path = path
        counters: list[grpc.ServerInterceptor] = [] if arrivals is None else [_Counting(arrivals)]
        self._server = grpc.server(ThreadPoolExecutor(max_workers=32), interceptors=counters)
        for service, handlers in services.items():
            methods = {name: _wrap(_method(service, name), handler) for name, handler in handlers.items()}
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.name, methods)])
        path.parent.mkdir(parents=True, exist_ok=True)
        self._bound = path.with_name(f".{path.name}")  # The kubelet ignores names that start with a dot.
        self._server.add_insecure_port(f"unix:{self._bound}")
        self._server.start()
        self._bound.replace(path)

    def connections(self) -> list[int]:
        """Return the inode of each open connection. gRPC cannot tell the peers of a unix socket apart."""
        found = []
        for entry in Path("/proc/self/fd").iterdir():
            with suppress(OSError):  # It has been closed since.
                if stat.S_ISSOCK(entry.stat().st_mode):
                    with socket.fromfd(int(entry.name), socket.AF_UNIX, socket.SOCK_STREAM) as copy:
                        listens = copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                        if copy.getsockname() == str(self._bound) and not listens:
                            found.append(os.fstat(copy.fileno()).st_ino)
        return sorted(found)

    def close(self, *, leave_socket: bool = False) -> None:
        if not leave_socket:
            self.path.unlink(missing_ok=True)
        self._server.stop(grace=None).wait(5)


def _wrap(method: Any, handler: Any) -> "grpc.RpcMethodHandler[Any, Any]":
    wrap = grpc.unary_stream_rpc_method_handler if method.server_streaming else grpc.unary_unary_rpc_method_handler
    return wrap(handler, _decoder(method.input_type), _encoder(method.output_type))


def only_message(message: Json, context: grpc.ServicerContext) -> Iterator[Json]:
    """Say one thing on a stream, and keep the stream open."""
    ended = threading.Event()
    if context.add_callback(ended.set):
        yield message
        ended.wait()


@contextmanager
def _stub(path: Path, service: Service, name: str) -> Iterator[Any]:
    method = _method(service, name)
    options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"unix:{path}", options) as channel:
        yield channel.unary_unary(f"/{service.name}/{name}", _encoder(method.input_type), _decoder(method.output_type))


def _outcome(future: Any) -> Json:
    try:
        return {"code": "OK", "reply": future.result()}
    except grpc.RpcError as error:
        return {"code": error.code().name, "error": error.details()}


def call(path: Path, service: Service, name: str, request: Json, timeout: float = 10) -> Json:
    """Make one call on a connection of its own. Returns `code`, and either `reply` or `error`."""
    return burst(path, service, name, request, 1, timeout)[0]


def burst(path: Path, service: Service, name: str, request: Json, count: int, timeout: float = 10) -> list[Json]:
    """Make one call, and when it has returned, the others all at once."""
    with _stub(path, service, name) as stub:
        first = _outcome(stub.future(request, timeout=timeout))
        return [first, *map(_outcome, [stub.future(request, timeout=timeout) for _ in range(count - 1)])]
