"""The user's engine, with a script in its place."""

import hashlib
import json
import threading
import tomllib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import yaml

from dra_conformance.base.cores import usable_cores, usable_memory
from dra_conformance.base.errors import HarnessError
from dra_conformance.cluster import kind_tool, private_podman, provider, pulling, settings
from dra_conformance.cluster.build import Build, NodeImage
from dra_conformance.releases import stock
from dra_conformance.runner import overlap
from dra_conformance.supply import conda, node_image
from samples import planned

SCRIPT = """#!/bin/sh
echo "$*" >> "$0.calls"
case "$1" in
    info | version) {info} ;;
    pull) read -r fault < "$0.faults" && {{ sed -i.old 1d "$0.faults"; echo "$fault" >&2; exit 1; }}; : > "$0.has" ;;
    image) test -e "$0.has" && echo '[{{"Id": "sha256:1", "Config": {{}}}}]' ;;
    run) echo v1.34.3 ;;
esac
"""


@pytest.fixture
def engine(tmp_path, monkeypatch):
    def assemble(self, programs):
        return NodeImage("assembled", "sha256:2", stock.DEFAULT, assembled=True)

    def install(flavour="docker", info="echo x86_64 2 2 []", faults=(), root=True):
        (program := tmp_path / flavour).write_text(SCRIPT.format(info=info))
        program.chmod(0o755)
        (tmp_path / f"{flavour}.faults").write_text("".join(f"{fault}\n" for fault in faults))
        monkeypatch.setattr("shutil.which", lambda name: str(program) if name == flavour else None)
        monkeypatch.setattr(node_image, "why_cannot_assemble", lambda: None if root else "that needs root")
        return lambda verb: [line for line in (tmp_path / f"{flavour}.calls").open() if line.startswith(verb)]

    monkeypatch.delenv("DRA_CONFORMANCE_ENGINE", raising=False)
    monkeypatch.setattr(pulling, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(provider.Provider, "_assemble", assemble)
    monkeypatch.setattr(provider.binaries, "packaged", lambda version: install.downloads.append(version))
    install.downloads = []
    return install


def stock_image():
    return provider.Provider().node_image(Build(stock.DEFAULT))


@pytest.mark.parametrize(
    ("flavour", "info", "fix"),
    [
        ("docker", "echo permission denied while trying to connect >&2; exit 1", "--groups docker"),
        ("docker", 'test "$1" = info || { echo permission denied >&2; exit 1; }', "--groups docker"),
        ("docker", "echo Cannot connect to the Docker daemon >&2; exit 1", "Start the engine"),
        ("podman", "echo amd64 2 v1 rootless", "Boot with cgroup v2"),
        ("neither", "", "Install Docker or Podman"),
    ],
)
@pytest.mark.parametrize("words", ["run", "run --lane upgrade", "gate --run"])
def test_without_an_engine_the_fix_comes_once_and_before_any_download(command, engine, flavour, info, fix, words):
    engine(flavour, info, root=False)

    status, printed = command(*words.split())

    assert (status, fix in printed, engine.downloads) == (3, True, [])
    assert printed.count("Problem: kind cannot run here") == 1
    assert len(printed.splitlines()) < 15


def test_podman_is_given_the_digest_without_the_tag(engine):
    calls = engine("podman", "echo amd64 2 v2")

    name = stock_image().name

    assert name.startswith("kindest/node@sha256:")
    assert calls("pull") == [f"pull -- docker://{name}\n"]


def test_a_pull_is_tried_again(engine):
    engine(faults=["TLS handshake timeout", "lookup x: no such host", "toomanyrequests: denied for now"])

    assert not stock_image().assembled


def test_a_fault_that_may_pass_never_leads_to_another_image(engine):
    engine(faults=["received unexpected HTTP status: 503"] * 4)

    with pytest.raises(HarnessError, match=r"failed 4 times to pull kindest/node:v1\.34\.3: .*503"):
        stock_image()


@pytest.mark.parametrize("faults", [["lookup x: no such host"] * 4, ["manifest unknown"]])
def test_a_lasting_fault_leads_to_an_assembled_image_for_every_lane(engine, faults):
    calls, shared = engine(faults=faults), provider.Provider()

    images = [shared.node_image(Build(stock.DEFAULT)) for _ in range(2)]

    assert ([image.assembled for image in images], len(calls("pull"))) == ([True, True], len(faults))


def test_a_mirror_serves_the_same_digest_and_is_never_given_up(engine, monkeypatch):
    monkeypatch.setenv("DRA_CONFORMANCE_NODE_IMAGES", "mirror.test:5000/node/")
    engine(faults=["manifest unknown"])

    with pytest.raises(HarnessError, match="DRA_CONFORMANCE_NODE_IMAGES"):
        stock_image()

    assert stock_image().name == stock.official_image(stock.DEFAULT, "mirror.test:5000/node")


def test_an_official_image_has_cdi_turned_on():
    (cluster,) = planned("default", "1.31.4", [])

    config = yaml.safe_load(settings.kind_config(cluster.spec, NodeImage("n", "i", cluster.spec.server, False), {}))

    (patch,) = map(tomllib.loads, config["containerdConfigPatches"])
    assert patch["plugins"]["io.containerd.grpc.v1.cri"]["enable_cdi"] is True


@pytest.fixture
def kind_release(tmp_path, monkeypatch):
    """A mirror with a script for kind 0.33.0. Gives what pins it."""
    program = b"#!/bin/sh\necho kind v0.33.0\n"
    (tmp_path / "v0.33.0").mkdir()
    for release, system in stock.KIND_CHECKSUMS:
        if release == "0.33.0":
            (tmp_path / f"v0.33.0/kind-{system}").write_bytes(program)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("DRA_CONFORMANCE_KIND_RELEASES", f"http://127.0.0.1:{server.server_port}")
        pins = dict.fromkeys(stock.KIND_CHECKSUMS, hashlib.sha256(program).hexdigest())
        yield lambda: monkeypatch.setattr(stock, "KIND_CHECKSUMS", pins)
        server.shutdown()


def test_kind_is_fetched_by_checksum_and_doctor_checks_it(command, engine, kind_release):
    engine()
    with pytest.raises(HarnessError, match="not the pinned"):
        kind_tool.kind_of("0.33.0")
    assert "FAIL  kind: for v1.37.0" in command("doctor", "--kubernetes=1.37")[1]

    kind_release()

    assert "ok    kind: for v1.37.0: kind v0.33.0" in command("doctor", "--kubernetes=1.37")[1]


def test_private_podmans_of_all_caches_know_each_others_networks(tmp_path, monkeypatch):
    monkeypatch.setattr(conda, "environment", lambda *_: tmp_path)
    folders = set()
    for cache in "ab":
        monkeypatch.setenv("DRA_CONFORMANCE_CACHE", str(tmp_path / cache))
        config = private_podman.private_podman().program.with_name("containers.conf").read_text()
        folders.add(json.dumps(tomllib.loads(config)["network"]))

    assert len(folders) == 1


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/outside", {"cpu.max": "50000 100000"}, 1),
        (
            "1:cpu,cpuacct:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "200000", "cpu,cpuacct/a/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cgroups_quota_limits_the_cores(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)

    assert usable_cores(with_cgroups(tmp_path, membership, files)) == cores


@pytest.mark.parametrize(
    ("membership", "files", "lanes"),
    [
        ("0::/a/b", {"a/memory.max": f"{6 << 30}\n", "a/b/memory.max": "max\n"}, 1),
        ("0::/outside", {"memory.max": f"{12 << 30}\n"}, 2),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": f"{6 << 30}\n"}, 1),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 3),
    ],
)
def test_a_cgroups_memory_limits_the_lanes_that_run_at_once(tmp_path, monkeypatch, membership, files, lanes):
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 18 << 18, "SC_PAGE_SIZE": 4096}.get)
    monkeypatch.setattr(overlap, "usable_cores", lambda: 64)
    monkeypatch.setattr(overlap, "_INOTIFY_INSTANCES_PER_LANE", 1)
    monkeypatch.setattr(overlap, "usable_memory", partial(usable_memory, with_cgroups(tmp_path, membership, files)))

    assert overlap.room(None) == lanes


def with_cgroups(root, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_cores_of_the_engines_machine_are_known(engine):
    engine(info="echo aarch64 3 2 []")

    assert (provider.Provider().engine.cores, provider.Provider().engine.architecture) == (3, "arm64")
