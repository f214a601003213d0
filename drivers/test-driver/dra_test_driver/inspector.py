"""Look at, call and kill someone else's driver on this node. Each public method is an operation of the control API.

The pod shares the node's process namespace for this, which it does only in the driver lane.
"""

import os
import resource
import signal
import socket
import struct
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import grpc

from dra_test_driver import Json, wire
from dra_test_driver.plugin import PREPARE, Places

_NODE_ROOT = Path("/proc/1/root")
_KUBELETS_PATIENCE_SECONDS = 45
_LARGEST_CHECKPOINT = 16 << 20


class Inspector:
    def __init__(self, places: Places) -> None:
        self._registry = places.kubelet / "plugins_registry"
        self._plugins = places.kubelet / "plugins"
        self._cdi = places.cdi
        self._saved: dict[Path, bytes] = {}

    def introductions(self, driver: str) -> list[Json]:
        """Return what each live registration socket of the driver tells the kubelet, and its `age`, newest first."""
        sockets = sorted(_sockets(self._registry), key=_made_at, reverse=True)
        # Other plugins are asked only if no socket bears the driver's name.
        for group in ([path for path in sockets if driver in str(path)], sockets):
            answers = {path: wire.call(path, wire.REGISTRATION, "GetInfo", {}, timeout=2) for path in group}
            replies = {path: answer.get("reply", {}) for path, answer in answers.items()}
            if found := [
                reply | {"endpoint": reply["endpoint"] or str(path), "age": time.time() - _made_at(path) / 1e9}
                for path, reply in replies.items()
                if reply.get("name") == driver
            ]:
                return found
        return []

    def dead_sockets(self, driver: str, endpoint: str) -> list[str]:
        """Return the driver's sockets on which nothing listens."""
        beside = [] if Path(endpoint).parent == self._registry else _sockets(_here(endpoint).parent)
        named = [path for path in _sockets(self._registry) if driver in str(path)]
        return sorted(str(path) for path in {*beside, *named} if _listener(path) is None)

    def call(self, endpoint: str, service: str, method: str, claims: list[Json], times: int) -> list[Json]:
        """Make the same call that many times at once."""
        with ThreadPoolExecutor(times) as pool:
            return list(pool.map(lambda _: _call(endpoint, service, method, claims), range(times)))

    def cancel_prepare(self, endpoint: str, service: str, claims: list[Json], after: float) -> None:
        """Call prepare, and give up after that many seconds."""
        wire.call(_here(endpoint), wire.DRA[service], PREPARE, {"claims": claims}, after)

    def cdi_specs(self) -> dict[str, str]:
        """Return the text of each file that the runtime reads, by its path on the node."""
        specs = {}
        for folder, on_node in ((_NODE_ROOT / "etc/cdi", Path("/etc/cdi")), (self._cdi, self._cdi)):
            for file in [*folder.glob("*.json"), *folder.glob("*.yaml")]:
                with suppress(OSError):
                    specs[str(on_node / file.name)] = file.read_text(errors="replace")
        return specs

    def existing(self, paths: list[str]) -> list[str]:
        """Return those of these paths that exist on the node."""
        return [path for path in paths if (_NODE_ROOT / path.lstrip("/")).exists()]

    def control_groups(self, driver: str) -> str:
        """Return the cgroups of the processes that serve the driver. They hold the UIDs of their pods."""
        processes = [_listener(_here(each["endpoint"])) for each in self.introductions(driver)]
        return "".join(_groups(process) for process in processes if process)

    def boot_id(self, endpoint: str) -> str:
        """Return the boot id as the process that listens there reads it."""
        return Path(f"/proc/{_listener(_here(endpoint))}/root/proc/sys/kernel/random/boot_id").read_text().strip()

    def watch_health(self, endpoint: str, service: str, device: Json, seconds: float) -> Json:
        """Read reports until one has the device. `entries` are those of the last."""
        entries: list[Json] = []
        try:
            for report in _health_reports(endpoint, wire.HEALTH[service], seconds):
                entries = report["entries"]
                if device in (each.get("device") for each in entries):
                    break
        except grpc.RpcError as error:
            return {"code": error.code().name, "entries": entries}
        return {"code": "OK", "entries": entries}

    def kill_container(self, pod: str, container: str) -> None:
        """Kill every process of that container of the pod with that UID."""
        for process in (int(each.name) for each in Path("/proc").iterdir() if each.name.isdigit()):
            with suppress(OSError):
                if f"pod{pod}" in (groups := _groups(process)) and container in groups:
                    os.kill(process, signal.SIGKILL)

    def kill(self, endpoint: str, pods: list[str]) -> None:
        os.kill(_server(endpoint, pods), signal.SIGKILL)

    def process(self, endpoint: str, pods: list[str]) -> int:
        """Return the id that the node knows the driver's process by."""
        return _server(endpoint, pods)

    def cdi_mount_points(self, process: int) -> list[str]:
        """Return where that process has a folder of CDI files mounted."""
        mounts = Path(f"/proc/{process}/mountinfo").read_text().splitlines()
        folders = [folder for folder in (_NODE_ROOT / "etc/cdi", self._cdi) if folder.exists()]
        seen = {point: Path(f"/proc/{process}/root{point}") for point in (line.split()[4] for line in mounts)}
        return [point for point, path in seen.items() if path.is_dir() and any(map(path.samefile, folders))]

    def set_disk_full(self, endpoint: str, pods: list[str], is_full: bool) -> None:
        """While the disk is full, the driver can create a file, but can put no byte into any."""
        if is_full or _listener(_here(endpoint)):
            process = _server(endpoint, pods)
            most = resource.prlimit(process, resource.RLIMIT_FSIZE)[1]
            resource.prlimit(process, resource.RLIMIT_FSIZE, (0 if is_full else most, most))

    def own_files(self, driver: str, endpoint: str) -> list[str]:
        folder = self._folder(driver, endpoint)
        return [str(path.relative_to(folder)) for path in folder.rglob("*")]

    def save_files(self, driver: str, endpoint: str) -> None:
        self._saved = _contents(self._folder(driver, endpoint))

    def restore_files(self, driver: str, endpoint: str) -> None:
        """Put the driver's files back as `save_files` found them."""
        for path in _contents(self._folder(driver, endpoint)).keys() - self._saved.keys():
            path.unlink()
        for path, content in self._saved.items():
            with suppress(OSError):  # Its folder has gone, or it is a program that runs.
                path.write_bytes(content)

    def changed_files(self, driver: str, endpoint: str) -> list[str]:
        """Return the driver's files that have got another content since `save_files`."""
        now = _contents(self._folder(driver, endpoint))
        return sorted(str(path) for path, content in now.items() if content != self._saved.get(path, b""))

    def kill_and_cut_short(self, endpoint: str, pods: list[str], paths: list[str]) -> None:
        """The driver is stopped first, so that it never sees a file shrink."""
        process = _server(endpoint, pods)
        os.kill(process, signal.SIGSTOP)
        try:
            for path in paths:
                os.truncate(path, Path(path).stat().st_size // 2)
        finally:
            os.kill(process, signal.SIGKILL)

    def kill_in_prepare(self, endpoint: str, pods: list[str], service: str, claims: list[Json], after: float) -> bool:
        """Kill the driver when a prepare first writes a file, or has run that long. If it answers first, spare it."""
        process = _server(endpoint, pods)
        folders = (self._cdi, _here(endpoint).parent)
        before = _stamps(folders)
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(_call, endpoint, service, PREPARE, claims)
            began = time.monotonic()
            while not call.done() and time.monotonic() - began < after and _stamps(folders) == before:
                time.sleep(0.0005)
            os.kill(process, signal.SIGSTOP)
            cut = False
            try:
                cut = not wait([call], timeout=0.5).done  # An answer that was on its way arrives by then.
            finally:
                os.kill(process, signal.SIGKILL if cut else signal.SIGCONT)
        return cut

    def _folder(self, driver: str, endpoint: str) -> Path:
        """A driver has a folder to itself, unless its socket lies in one that all drivers share."""
        beside = _here(os.path.dirname(endpoint))
        return self._plugins / driver if beside in (self._registry, self._plugins) else beside


def _contents(folder: Path) -> dict[Path, bytes]:
    files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
    return {path: path.read_bytes() for path in files if path.stat().st_size <= _LARGEST_CHECKPOINT}


def _call(endpoint: str, service: str, method: str, claims: list[Json]) -> Json:
    start = time.time()
    answer = wire.call(_here(endpoint), wire.DRA[service], method, {"claims": claims}, _KUBELETS_PATIENCE_SECONDS)
    return answer | {"start": start, "end": time.time()}


def _health_reports(endpoint: str, service: wire.Service, seconds: float) -> Iterator[Json]:
    method = wire._method(service, name := "NodeWatchResources")
    with grpc.insecure_channel(f"unix:{_here(endpoint)}", [("grpc.default_authority", "localhost")]) as channel:
        codecs = wire._encoder(method.input_type), wire._decoder(method.output_type)
        yield from channel.unary_stream(f"/{service.name}/{name}", *codecs)({}, timeout=seconds)


def _groups(process: int) -> str:
    return Path(f"/proc/{process}/cgroup").read_text().replace("_", "-")


def _here(path: str) -> Path:
    """Return a path of the node as this container reaches it."""
    return Path(path) if Path(path).exists() else _NODE_ROOT / path.lstrip("/")


def _sockets(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("[!.]*") if path.is_socket()]


def _made_at(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


def _stamps(folders: tuple[Path, ...]) -> list[tuple[Path, int]]:
    return [(path, _made_at(path)) for folder in folders for path in (folder, *sorted(folder.iterdir()))]


def _listener(path: Path) -> int | None:
    """Return the id of the process that listens there."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(2)
        try:
            connection.connect(str(path))
        except OSError:
            return None
        return int(struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])


def _server(endpoint: str, pods: list[str]) -> int:
    """No process is ever signalled unless it is in one of the pods with these UIDs."""
    if not (process := _listener(_here(endpoint))):
        raise LookupError(f"nothing listens on {endpoint}")
    if not any(f"pod{uid}" in _groups(process) for uid in pods):
        raise LookupError(f"the process that listens on {endpoint} is in none of the pods that the selector matches")
    return process
