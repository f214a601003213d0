"""The user's engine, with a script in its place."""

import hashlib
import json
import pickle
import threading
import tomllib
from contextlib import nullcontext
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from unittest.mock import Mock

import pytest
import yaml

from dra_conformance import cli
from dra_conformance.base.cores import usable_cores, usable_memory
from dra_conformance.base.errors import HarnessError
from dra_conformance.cli import parallel_lanes
from dra_conformance.cluster.images import conda, node_image
from dra_conformance.cluster.kind import host, private_podman, settings, tool
from dra_conformance.cluster.kind.build import Build, NodeImage
from dra_conformance.cluster.kind.provider import KindProvider
from dra_conformance.config import published
from dra_conformance.report.stored import load_report
from samples import planned

SCRIPT = """#!/bin/sh
echo "$*" >> "$0.calls"
case "$1" in
    info | version) {info} ;;
    pull) read -r fault < "$0.faults" && {{ sed -i.old 1d "$0.faults"; echo "$fault" >&2; exit 1; }}
        echo "$3" >> "$0.has" ;;
    image) grep -qsF "$3" "$0.has" && echo '[{{"Id": "'"$3"'", "Config": {{}}}}]' ;;
    run) case "$*" in *44e222ee*) echo v1.34.11 ;; *) echo v1.34.3 ;; esac ;;
esac
"""


@pytest.fixture
def engine(tmp_path, monkeypatch):
    def assemble(self, programs):
        return NodeImage("assembled", "sha256:2", published.DEFAULT, assembled=True)

    def install(flavour="docker", info="echo x86_64 2 2 []", faults=(), root=True):
        (program := tmp_path / flavour).write_text(SCRIPT.format(info=info))
        program.chmod(0o755)
        (tmp_path / f"{flavour}.faults").write_text("".join(f"{fault}\n" for fault in faults))
        monkeypatch.setattr("shutil.which", lambda name: str(program) if name == flavour else None)
        monkeypatch.setattr(node_image, "why_cannot_assemble", lambda: None if root else "that needs root")
        return lambda verb: [line for line in (tmp_path / f"{flavour}.calls").open() if line.startswith(verb)]

    monkeypatch.delenv("DRA_CONFORMANCE_ENGINE", raising=False)
    monkeypatch.setattr("dra_conformance.cluster.kind.engine._PAUSES", (0, 0, 0))
    monkeypatch.setattr(host.Host, "_assemble", assemble)
    monkeypatch.setattr(host.binaries, "packaged", lambda version: install.downloads.append(version))
    install.downloads = []
    return install


def release_image():
    return host.Host().node_image(Build(published.DEFAULT))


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

    name = release_image().name

    assert name.startswith("kindest/node@sha256:")
    assert calls("pull") == [f"pull -- docker://{name}\n"]


def test_a_pull_is_tried_again(engine):
    engine(faults=["TLS handshake timeout", "lookup x: no such host", "toomanyrequests: denied for now"])

    assert not release_image().assembled


def test_a_fault_that_may_pass_never_leads_to_another_image(engine):
    engine(faults=["received unexpected HTTP status: 503"] * 4)

    with pytest.raises(HarnessError, match=r"failed 4 times to pull kindest/node:v1\.34\.3: .*503"):
        release_image()


@pytest.mark.parametrize("faults", [["lookup x: no such host"] * 4, ["manifest unknown"]])
def test_a_lasting_fault_leads_to_an_assembled_image_for_every_lane(engine, faults):
    calls, shared = engine(faults=faults), host.Host()

    images = [shared.node_image(Build(published.DEFAULT)) for _ in range(2)]

    assert ([image.assembled for image in images], len(calls("pull"))) == ([True, True], len(faults))


def test_a_mirror_serves_the_same_digest_and_is_never_given_up(engine, monkeypatch):
    monkeypatch.setenv("DRA_CONFORMANCE_NODE_IMAGES", "mirror.test:5000/node/")
    engine(faults=["manifest unknown"])

    with pytest.raises(HarnessError, match="DRA_CONFORMANCE_NODE_IMAGES"):
        release_image()

    assert release_image().name == published.official_image(published.DEFAULT, "mirror.test:5000/node")


NO_REGISTRY = ["lookup x: no such host"] * 8


@pytest.fixture
def clusters(monkeypatch):
    """The specifications of the clusters that runs ask for. None is started."""
    asked = []

    def refuse(self, spec, record, tests):
        asked.append(spec)
        return nullcontext()

    monkeypatch.setattr(KindProvider, "open", refuse)
    return asked


@pytest.mark.parametrize(
    ("machine", "words", "version", "source", "pulls"),
    [
        ({}, [], "v1.34.11", "image", 1),
        ({"root": False}, ["--kubernetes=1.34"], "v1.34.11", "image", 1),
        ({}, ["--kubernetes=1.34.3"], "v1.34.3", "image", 1),
        ({"faults": ["manifest unknown"]}, [], "v1.34.3", "image", 2),
        ({"faults": NO_REGISTRY}, ["--kubernetes=1.34"], "v1.34.3", "assembled", 4),
        ({"info": "exit 1"}, [], "v1.34.3", "assembled", 0),
    ],
)
def test_a_bare_minor_is_the_newest_patch_that_can_be_had(
    command, engine, clusters, monkeypatch, tmp_path, machine, words, version, source, pulls
):
    calls = engine(**machine)
    monkeypatch.setattr(host, "private_podman", lambda: Mock(private=True, cores=None))

    command("run", "--artifacts=out", *words)

    report = load_report(tmp_path / "out")
    assert (report.candidate.version, {str(spec.server) for spec in clusters}) == (version, {version})
    assert report.arguments == ["--lane", "default", "--kubernetes", version]
    assert (report.candidate.image == "sha256:2", len(calls("pull"))) == (source == "assembled", pulls)


def test_an_exact_version_that_cannot_be_had_is_not_replaced(command, engine):
    engine(faults=NO_REGISTRY)

    status, printed = command("run", "--kubernetes=1.34.11")

    assert (status, "v1.34.11 cannot be had here" in printed) == (2, True)


def test_a_fault_that_may_pass_never_leads_to_an_older_patch(command, engine, clusters):
    engine(faults=["received unexpected HTTP status: 503"] * 4)

    status, printed = command("run")

    assert (status, "failed 4 times to pull kindest/node:v1.34.11" in printed, clusters) == (3, True, [])


@pytest.mark.parametrize("words", ["-m slwo", "--waivers missing.toml", "--lane workload --kubernetes 1.34"])
def test_bad_input_is_told_before_any_pull(command, engine, words):
    calls = engine()
    host.Host()

    assert (command("run", *words.split())[0], calls("pull")) == (2, [])


@pytest.mark.parametrize(("faults", "older"), [([], "v1.34.11"), (["manifest unknown"], "v1.34.3")])
@pytest.mark.parametrize(("lane", "version"), [("upgrade", "1.35"), ("skew", "1.35"), ("skew", "1.36")])
def test_an_older_end_is_the_newest_patch_that_can_be_had(
    command, engine, clusters, tmp_path, lane, version, faults, older
):
    engine(faults=faults)

    command("run", "--artifacts=out", "--lane", lane, "--kubernetes", version)

    assert {str(kubelet) for spec in clusters if (kubelet := spec.versions["kubelet"]).minor == 34} == {older}
    assert (load_report(tmp_path / "out").arguments[-2:] == ["--upgrade-from", older]) == (version == "1.35")


@pytest.mark.parametrize(
    "commands",
    [
        ["gate --run --jobs=1 --lanes=default,alpha"],
        ["run --artifacts=out", "run --rerun-failed=out"],
    ],
)
def test_the_lanes_of_a_gate_and_a_rerun_keep_the_patch_when_a_later_one_turns_up(command, engine, clusters, commands):
    engine(faults=["manifest unknown"])

    for words in commands:
        command(*words.split())

    assert (len(clusters) > 1, {str(spec.server) for spec in clusters}) == (True, {"v1.34.3"})


def test_a_lane_in_a_process_of_its_own_keeps_the_patch_that_was_chosen(engine):
    engine(faults=["manifest unknown"])
    (shared := host.Host()).exact(published.DEFAULT)

    copy = pickle.loads(pickle.dumps(shared))

    assert [str(each.exact(published.DEFAULT)) for each in (copy, host.Host())] == ["v1.34.3", "v1.34.11"]


@pytest.mark.parametrize(("faults", "version"), [([], "v1.34.11"), (NO_REGISTRY, "v1.34.3")])
def test_a_matrix_names_one_patch_that_can_be_had(engine, capsys, faults, version):
    engine(faults=faults)

    cli.main(["lanes", "--json", "--ci=release", "--kubernetes=1.34"])

    assert {row["kubernetes"] for row in json.loads(capsys.readouterr().out)} == {version}


@pytest.mark.parametrize(("faults", "seen"), [([], "v1.34.11: kind 0.33.0"), (NO_REGISTRY, "v1.34.3: kind 0.31.0")])
def test_doctor_checks_the_kind_of_the_patch_that_would_be_tested(command, engine, monkeypatch, tmp_path, faults, seen):
    def kind_of(release):
        (program := tmp_path / release).write_text(f"#!/bin/sh\necho kind {release}\n")
        program.chmod(0o755)
        return program

    engine(faults=faults)
    monkeypatch.setattr("dra_conformance.cli.diagnostics.machine.kind_of", kind_of)

    assert f"ok    kind: for {seen}" in command("doctor")[1]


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
    for release, system in published.KIND_CHECKSUMS:
        if release == "0.33.0":
            (tmp_path / f"v0.33.0/kind-{system}").write_bytes(program)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("DRA_CONFORMANCE_KIND_RELEASES", f"http://127.0.0.1:{server.server_port}")
        pins = dict.fromkeys(published.KIND_CHECKSUMS, hashlib.sha256(program).hexdigest())
        yield lambda: monkeypatch.setattr(published, "KIND_CHECKSUMS", pins)
        server.shutdown()


def test_kind_is_fetched_by_checksum_and_doctor_checks_it(command, engine, kind_release):
    engine()
    with pytest.raises(HarnessError, match="not the pinned"):
        tool.kind_of("0.33.0")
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
    monkeypatch.setattr(parallel_lanes, "usable_cores", lambda: 64)
    monkeypatch.setattr(parallel_lanes, "_INOTIFY_INSTANCES_PER_LANE", 1)
    monkeypatch.setattr(
        parallel_lanes, "usable_memory", partial(usable_memory, with_cgroups(tmp_path, membership, files))
    )

    assert parallel_lanes.room(None) == lanes


def with_cgroups(root, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_cores_of_the_engines_machine_are_known(engine):
    engine(info="echo aarch64 3 2 []")

    assert (host.Host().engine.cores, host.Host().engine.architecture) == (3, "arm64")
