"""A user's machine inside this one: Debian 13 with its own Docker and Podman, accounts, processes and network."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dra_conformance.base import process
from dra_conformance.base.errors import HarnessError
from dra_conformance.base.process import CommandFailed
from dra_conformance.base.waits import Deadline, until
from dra_conformance.cluster.images import debian

_PACKAGES = (
    "docker.io,docker-cli,podman,uidmap,netavark,aardvark-dns,docker-registry,tinyproxy-bin,apache2-utils,"
    "python3-venv,make,curl,iptables,iproute2,mount,passwd,procps,ca-certificates"
)
_BOOT = """
cd "$1"
mount --bind . . && cd "$1"
mount -t proc proc proc
mount --rbind /dev dev
mount --rbind /sys sys
mount -t tmpfs tmpfs run
mkdir -p old lib/modules && pivot_root . old && cd / && umount --lazy old
mount --make-rshared /
ip link set lo up
touch /run/booted
exec bash -c 'while sleep 1; do :; done'
"""
_FOR_DOWNLOADS = ("etc/resolv.conf", "etc/hosts", "etc/ssl/certs/ca-certificates.crt")
_PASSED_ON = ("PIP_INDEX_URL", "PIP_CERT", "SSL_CERT_FILE", "DRA_CONFORMANCE_CONDA_CHANNEL")


class Machine:
    def __init__(self, root: Path, pid: int) -> None:
        self.root = root
        self._pid = pid

    def sh(self, script: str, *, user: str = "root", env: Mapping[str, str] | None = None, online: bool = False) -> str:
        """Only `online` commands have this machine's network. All others have nothing but their own loopback."""
        variables = {
            "PATH": "/usr/sbin:/usr/bin",
            "HOME": "/root" if user == "root" else f"/home/{user}",
            **(env or {}),
        }
        variables |= {name: value for name, value in os.environ.items() if online and name in _PASSED_ON}
        return process.run(
            *("nsenter", f"--target={self._pid}", "--mount", "--pid", *([] if online else ["--net"])),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "env", "--ignore-environment"),
            *(*(f"{name}={value}" for name, value in variables.items()), "bash", "-euo", "pipefail", "-c", script),
            timeout=Deadline.DOWNLOAD,
        )

    def serve(self, name: str, command: str, probe: str) -> None:
        """Start a server, which ends with the machine, and wait until the probe succeeds."""
        self.sh(f"setsid --fork bash -c {shlex.quote(command)} < /dev/null &> /var/log/{name}.log")
        until(
            f"{name} to start",
            lambda: self.sh(f"if {probe} &> /dev/null; then echo up; fi"),
            show=lambda _: process.tail((self.root / f"var/log/{name}.log").read_text()),
            otherwise=HarnessError,
        )


@contextmanager
def booted() -> Iterator[Machine]:
    """Its mounts are in a namespace of its own, and all its processes end with its first."""
    archive = debian.bootstrap("a user's machine", "trixie", "--variant=apt", f"--include={_PACKAGES}")
    with tempfile.TemporaryDirectory(prefix="dra-portability-", dir="/var/tmp") as folder:
        root = Path(folder)
        process.run("tar", "--extract", "--numeric-owner", "--exclude=./dev/*", "-f", archive, "-C", root, timeout=300)
        root.chmod(0o755)
        for file in _FOR_DOWNLOADS:
            (root / file).unlink(missing_ok=True)
            shutil.copyfile(f"/{file}", root / file)
        isolated = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
        keeper = subprocess.Popen([*isolated, "sh", "-ec", _BOOT, "-", root], start_new_session=True, text=True)
        try:
            yield Machine(root, until("the machine to boot", lambda: _first_process(keeper), otherwise=HarnessError))
        finally:
            process.stop(keeper, signal.SIGKILL)


def _first_process(keeper: "subprocess.Popen[str]") -> int:
    if keeper.poll() is not None:
        raise HarnessError("the machine's namespaces could not be set up")
    try:
        pid = int(process.run("pgrep", "--parent", str(keeper.pid), timeout=10))
    except CommandFailed:
        return 0
    return pid if Path(f"/proc/{pid}/root/run/booted").exists() else 0
