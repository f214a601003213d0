"""The ways in which an ordinary user runs the suite. Each raises unless it went as the manual says."""

import json
import shutil
import time
from collections.abc import Mapping

import yaml

from dra_conformance.base import process
from dra_conformance.base.errors import HarnessError
from dra_conformance.base.files import data_root
from dra_conformance.base.process import CommandFailed
from dra_conformance.cluster.images import conda
from dra_conformance.config import published
from dra_conformance.config.version import Version
from dra_conformance.report.formats.text import tally
from dra_conformance.report.model import Report
from dra_conformance.report.stored import load_report
from portability import images
from portability.machine import Machine

_FEW = "-k 'test_device_of_a_named_claim or test_restarted_driver_unprepares or test_get_agrees_with_list'"
_CHECKOUT = "home/user/dra-conformance"
_COMMAND = f"/{_CHECKOUT}/.venv/bin/dra-conformance"
_PRIVATE = "localhost:5001"
_ENVIRONMENT = {"https_proxy": "http://127.0.0.1:9", "DRA_CONFORMANCE_CONDA_CHANNEL": "http://127.0.0.1:8000/conda"}
"""Nothing listens at that proxy, so whatever goes through it fails."""
_SERVE_IMAGES = "REGISTRY_HTTP_ADDR=127.0.0.1:{} docker-registry serve /etc/registry-{}.yaml"


class User:
    """An account that is not root, with a fresh copy of the project, Docker, a registry and a mirror."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        for file in process.run("git", "-C", data_root(), "ls-files", "-co", "--exclude-standard", timeout=30).split():
            (copy := machine.root / _CHECKOUT / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(data_root() / file, copy)
        for package in conda.pinned(f"kind-{published.kind_release(published.DEFAULT, assembled=False)}-linux-64"):
            (copy := machine.root / "srv/conda" / package.path).parent.mkdir(parents=True)
            shutil.copy(conda.download(package), copy)
        for name, auth in (("open", {}), ("closed", {"auth": {"htpasswd": {"realm": "test", "path": "/etc/logins"}}})):
            config = {"version": 0.1, "storage": {"filesystem": {"rootdirectory": f"/srv/{name}"}}, **auth}
            (machine.root / f"etc/registry-{name}.yaml").write_text(yaml.safe_dump(config))
        machine.sh("useradd --groups docker user; useradd --create-home stranger; chown -R user: /home/user")
        machine.sh(f"make -C /{_CHECKOUT} install; {_COMMAND} images --registry {_PRIVATE} --export ~/suite.tar; "
                   f"{_COMMAND} images --export ~/kind.tar", user="user", online=True)  # fmt: skip
        machine.serve("docker", "dockerd", "docker info")
        machine.serve("registry", _SERVE_IMAGES.format(5000, "open"), "curl -f localhost:5000/v2/")
        machine.serve("mirror", "python3 -m http.server --bind 127.0.0.1 -d /srv", "curl -f 127.0.0.1:8000")
        self._image = images.publish(machine, published.DEFAULT)

    def without_the_right_to_docker(self) -> str:
        began = time.monotonic()
        said = self._refused(f"cd; {_COMMAND} run", "stranger", "--groups docker")
        if "Fetching" in said or time.monotonic() - began > 30:
            raise HarnessError(f"the cause was told late:\n{said}")
        return f"refused in {time.monotonic() - began:.0f} s"

    def on_docker(self) -> str:
        return self._passes(f"--node-image {self._image} {_FEW}", "Docker")

    def whole_lane_on_docker(self) -> str:
        return self._passes(f"--node-image {self._image} --keep", "Docker", verdict="pass")

    def on_an_existing_cluster(self) -> str:
        """The one that the whole lane kept. It is behind a proxy, and pulls the suite's image with a secret."""
        machine = self._machine
        serve = _SERVE_IMAGES.format(5001, "closed")
        machine.sh("htpasswd -Bbc /etc/logins user secret; printf 'Port 8888\\nListen 127.0.0.1\\n' > /etc/proxy.conf")
        machine.serve("proxy", "tinyproxy -d -c /etc/proxy.conf", "curl 127.0.0.1:8888")
        for pid in ["1", *machine.sh("docker inspect --format '{{.State.Pid}}' $(docker ps -q)").split()]:
            there = f"nsenter --target={pid} --net"
            machine.serve(f"registry-{pid}", f"{there} env {serve}", f"{there} curl {_PRIVATE}")
        machine.sh(
            f"docker login -u user -p secret {_PRIVATE}; docker load --input ~/suite.tar; "
            f"docker push $({_COMMAND} images --registry {_PRIVATE})",
            user="user",
        )
        (kept,) = machine.root.glob("home/user/.cache/dra-conformance/clusters/*/kubeconfig")
        config = yaml.safe_load(kept.read_text())
        config["clusters"][0]["cluster"]["proxy-url"] = "http://127.0.0.1:8888"
        (machine.root / "home/user/kubeconfig").write_text(json.dumps(config))
        options = f"--kubeconfig /home/user/kubeconfig --registry {_PRIVATE} {_FEW}"
        self._refused(f"cd; {_COMMAND} run {options}", "user", "no basic auth credentials")
        result = self._passes(f"{options} --pull-secret /home/user/.docker/config.json", None)
        machine.sh(f"grep -q CONNECT /var/log/proxy.log && su user -c '{_COMMAND} clean --kept'")
        return result

    def on_podman(self) -> str:
        """Through its service, as with `podman machine`: on cgroup v1, a rootless one cannot run kind."""
        settings = '[containers]\ndefault_ulimits = []\n[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
        settings += '[network]\nfirewall_driver = "iptables"\n'  # The same as Docker's, whose rules it must get past.
        (self._machine.root / "etc/containers/containers.conf").write_text(settings)
        plain = '[[registry]]\nlocation = "localhost:5000"\ninsecure = true\n'
        (self._machine.root / "etc/containers/registries.conf").write_text(plain)
        socket = "unix:///run/podman.sock"
        self._machine.serve("podman", f"podman system service --time=0 {socket}", "chown user /run/podman.sock")
        remote = {"CONTAINER_HOST": socket, "DRA_CONFORMANCE_ENGINE": "podman"}
        return self._passes(f"--node-image {self._image} {_FEW}", "Podman", env=remote)

    def upgrade_from_a_mirror(self) -> str:
        """The older end is an official image that has no pinned digest, so ours can stand in on the mirror."""
        _, newer = (images.publish(self._machine, Version.parse(version)) for version in ("1.32.3", "1.33.4"))
        options = f"--lane upgrade --node-image {newer} -k test_running_containers_keep_their_devices"
        return self._passes(options, "Docker", env={"DRA_CONFORMANCE_NODE_IMAGES": images.REPOSITORY})

    def _passes(
        self, options: str, engine: str | None, verdict: str = "partial", env: Mapping[str, str] | None = None
    ) -> str:
        given = {**_ENVIRONMENT, **(env or {}), "ARTIFACTS": "/home/user/out", "OPTIONS": options}
        self._machine.sh(f'make -C /{_CHECKOUT} e2e ARGS="$OPTIONS"', user="user", env=given)
        report: Report = load_report(self._machine.root / "home/user/out")
        seen = (report.verdict, {(cluster.engine, bool(cluster.assembled)) for cluster in report.clusters})
        if seen != (verdict, {(engine, False)}):
            raise HarnessError(f"expected a {verdict} on {engine} with no assembled image, but got {seen}")
        return f"{tally(report.tests)}; {report.seconds:.0f} s"

    def _refused(self, script: str, user: str, cause: str) -> str:
        try:
            said = self._machine.sh(script, user=user, env=_ENVIRONMENT)
        except CommandFailed as error:
            if error.how == "ended with status 3" and cause in error.output:
                return error.output
            raise
        raise HarnessError(f"it should have ended with {cause!r}:\n{said}")
