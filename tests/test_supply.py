import hashlib
import io
import json
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from dra_conformance.base import process
from dra_conformance.base.errors import HarnessError, UsageError
from dra_conformance.base.process import CommandFailed
from dra_conformance.cluster.images import binaries, conda
from dra_conformance.cluster.images.archives import Image, Layer, write_images
from dra_conformance.cluster.images.cache import cached, sha256_of
from dra_conformance.cluster.kind import registry
from dra_conformance.cluster.kind.cluster import KindCluster
from dra_conformance.cluster.kind.engine import Engine


def elf(machine=0x3E, rest=b""):
    return b"\x7fELF\x02\x01" + bytes(12) + machine.to_bytes(2, "little") + rest


def test_concurrent_runs_build_an_entry_once():
    builds, together = [], threading.Barrier(4)

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        (folder / "file").write_text("whole")

    def use(_):
        together.wait()
        return (cached("entry", build) / "file").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(4))) == ["whole"] * 4
    assert len(builds) == 1


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("cut")], ids=["missing", "changed"])
def test_a_damaged_entry_is_made_again(damage):
    def build(folder):
        (folder / "file").write_text("whole")

    damage(cached("entry", build) / "file")

    assert (cached("entry", build) / "file").read_text() == "whole"


def test_an_interrupted_build_leaves_no_entry():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("entry", interrupted)

    assert not (cached("entry", lambda folder: None) / "half").exists()


def test_own_programs_are_cached_by_content_and_not_by_version(tmp_path):
    found = []
    for build in (b"first", b"second"):
        (tmp_path / "kubelet").write_bytes(elf(rest=build))
        found.append(binaries.own(tmp_path, "amd64", lambda *_: "Kubernetes v1.36.0-dirty")["kubelet"])

    assert [each.path.read_bytes()[20:] for each in found] == [b"first", b"second"]
    assert (str(found[1].version), found[1].sha256) == ("v1.36.0-dirty", sha256_of(tmp_path / "kubelet"))


def crash(*_):
    raise CommandFailed(["kubelet"], "ended with status 2", "panic: it broke")


@pytest.mark.parametrize(
    ("content", "launch", "complaint"),
    [
        (elf(0xB7), crash, "kubelet is built for arm64, but the nodes need linux/amd64"),
        (b"#!/bin/sh\n", crash, "kubelet is not a Linux program"),
        (elf(), crash, r"kubelet will not start: .*\npanic: it broke"),
        (elf(), lambda *_: "Kubernetes v0.0.0-master", "does not report a version"),
    ],
)
def test_an_unusable_program_is_named_with_the_cause(tmp_path, content, launch, complaint):
    (tmp_path / "kubelet").write_bytes(content)

    with pytest.raises(UsageError, match=complaint):
        binaries.own(tmp_path, "amd64", launch)


def test_an_image_archive_names_its_layers_by_digest(tmp_path):
    with Layer(tmp_path / "layer.tar") as layer:
        layer.file("usr/bin/tool", b"text", 0o755)
    with Layer(tmp_path / "image.tar") as archive:
        write_images(archive, [Image("localhost/a:1", [tmp_path / "layer.tar"])], "arm64")

    with tarfile.open(tmp_path / "image.tar") as archive:
        (entry,) = json.load(archive.extractfile("manifest.json"))
        config = json.load(archive.extractfile(entry["Config"]))
        assert archive.extractfile(entry["Layers"][0]).read() == (tmp_path / "layer.tar").read_bytes()
    assert config["rootfs"]["diff_ids"] == [f"sha256:{sha256_of(tmp_path / 'layer.tar')}"]
    assert (config["architecture"], entry["RepoTags"]) == ("arm64", ["localhost/a:1"])


def test_a_copied_file_keeps_the_time_that_its_bytecode_names(tmp_path):
    member = tarfile.TarInfo("os.py")
    member.mtime = 1234.5
    with Layer(tmp_path / "layer.tar") as layer:
        layer.member("usr/os.py", member, io.BytesIO())

    with tarfile.open(tmp_path / "layer.tar") as layer:
        assert [(each.name, each.mtime) for each in layer] == [("usr", 0), ("usr/os.py", 1234)]


def test_a_command_that_overruns_is_ended_and_its_output_kept():
    with pytest.raises(CommandFailed, match=r"did not end within 0 s:\nso far"):
        process.run("sh", "-c", "echo so far; sleep 60", timeout=0.3)


def test_only_clusters_that_no_live_run_holds_are_deleted(monkeypatch):
    monkeypatch.setattr(KindCluster, "delete", lambda cluster: None)
    live, dead, kept = (registry.new_entry(Path("kind"), Engine(Path("docker"), "amd64"), 1, "key") for _ in range(3))
    kept.record.kept = True
    kept.save()
    dead.release()
    kept.release()

    assert registry.delete_abandoned() == [dead.record.cluster.name]
    assert registry.take_kept("another key") is None
    assert registry.delete_abandoned(kept_too=True) == [kept.record.cluster.name]
    assert live.record.cluster.folder.exists()


def test_a_cut_download_is_named_and_the_next_one_works(monkeypatch):
    whole, lengths = b"package" * 1000, [100, None]

    class Channel(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(whole)))
            self.end_headers()
            self.wfile.write(whole[: lengths[0]])

    with HTTPServer(("127.0.0.1", 0), Channel) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("DRA_CONFORMANCE_CONDA_CHANNEL", f"http://127.0.0.1:{server.server_port}/channel")
        package = conda.Package("noarch/a-1-0.conda", hashlib.sha256(whole).hexdigest())

        with pytest.raises(HarnessError, match=r"could not download a-1-0\.conda"):
            conda.download(package)
        lengths.pop(0)
        with pytest.raises(HarnessError, match="not the pinned 0000"):
            conda.download(conda.Package(package.path, "0" * 64))

        assert conda.download(package).read_bytes() == whole
        server.shutdown()


def test_a_program_is_unpacked_without_what_early_pythons_of_3_11_lack(monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extract")
    members = [(tarfile.TarInfo(name), io.BytesIO(b"text")) for name in ("bin/kind", "../bin/kind", "bin/other")]
    monkeypatch.setattr(conda, "members", lambda _: members)

    (program,) = (conda.programs("kind", [conda.Package("p", "0")], ["kind"]) / "bin").iterdir()

    assert (program.name, program.read_text(), program.stat().st_mode & 0o777) == ("kind", "text", 0o755)
