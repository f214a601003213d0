"""What the driver lane reads from charts and slices, and what its agent does to a driver's files."""

import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest

from dra_conformance.driver.charts import fixed_kubelet_paths, repeated_keys
from dra_conformance.driver.testing import slice_writes
from dra_test_driver import inspector
from dra_test_driver.plugin import Places

TEMPLATE = """\
mountPath: /var/lib/kubelet/plugins
path: {{ .Values.kubelet | default "/var/lib/kubelet" }}
# path: /var/lib/kubelet
path: /var/lib/kubelet-extras
path: "/var/lib/kubelet/plugins"
hostPath: {path: /var/lib/kubelet}
"""
A_DRIVER = """
import socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("plugins/a/dra.sock")
listener.listen()
print(flush=True)
for line in sys.stdin:
    try:
        with open("plugins/a/checkpoint", "w") as file:
            file.write(line.strip())
        print("written", flush=True)
    except OSError as error:
        print(error.strerror, flush=True)
"""
ENDPOINT = "plugins/a/dra.sock"


@pytest.mark.parametrize("is_packed", [False, True])
def test_only_a_volume_that_no_value_moves_counts_as_fixed(is_packed):
    Path("chart/templates").mkdir(parents=True)
    Path("chart/values.yaml").write_text("path: /var/lib/kubelet\n")
    Path("chart/templates/plugin.yaml").write_text(TEMPLATE)
    chart = shutil.make_archive("chart", "gztar", base_dir="chart") if is_packed else "chart"

    assert fixed_kubelet_paths(Path(chart)) == ["templates/plugin.yaml:5", "templates/plugin.yaml:6"]


def resource_slice(devices, uid="one", generation=1):
    spec = {"pool": {"name": "node", "generation": generation}, "devices": [{"name": each} for each in devices]}
    return {"metadata": {"name": uid, "uid": uid}, "spec": spec}


@pytest.mark.parametrize(
    ("later", "found"),
    [
        ([resource_slice("ab")], (False, False, False)),
        ([resource_slice("ab", uid="new", generation=2)], (False, False, False)),
        ([resource_slice("ab", generation=2)], (False, False, True)),
        ([resource_slice("ba", uid="new")], (False, True, False)),
        ([resource_slice("a", generation=2), resource_slice("ab", generation=3)], (True, False, True)),
    ],
)
def test_a_write_of_a_slice_is_a_change_a_new_order_or_needless(monkeypatch, later, found):
    first = resource_slice("ab")
    watch = MagicMock(present=lambda: [first], events=lambda: [{"object": each} for each in (first, *later)])
    monkeypatch.setattr(slice_writes, "Watch", lambda *_, **__: watch)

    writes = slice_writes.SliceWrites(MagicMock())

    assert (writes.changed_a_device(), bool(writes.reordered()), bool(writes.rewritten())) == found


@pytest.fixture
def agent(monkeypatch):
    monkeypatch.setattr(inspector, "_groups", lambda _: "poduid")
    return inspector.Inspector(Places(Path(), Path("cdi")))


@pytest.fixture
def write():
    """Have a process that listens on the endpoint write its checkpoint, and return how that went."""
    Path("plugins/a").mkdir(parents=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", A_DRIVER], **pipes) as process:
        process.stdout.readline()

        def write(text):
            print(text, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield write
        process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="the agent runs on Linux")
def test_writes_fail_only_while_the_disk_is_full(agent, write):
    agent.set_disk_full(ENDPOINT, ["uid"], True)
    assert write("first") == "File too large"

    agent.set_disk_full(ENDPOINT, ["uid"], False)
    assert write("second") == "written"


@pytest.mark.skipif(sys.platform != "linux", reason="the agent runs on Linux")
def test_only_changed_files_are_cut_short_and_all_can_be_put_back(agent, write):
    write("old")
    Path("plugins/a/program").write_text("unchanged")
    agent.save_files("a", ENDPOINT)
    write("abcdef")
    Path("plugins/a/lock").touch()

    agent.kill_and_cut_short(ENDPOINT, ["uid"], agent.changed_files("a", ENDPOINT))

    def contents():
        return {path.name: path.read_text() for path in Path("plugins/a").iterdir() if path.is_file()}

    assert contents() == {"checkpoint": "abc", "program": "unchanged", "lock": ""}
    agent.restore_files("a", ENDPOINT)
    assert contents() == {"checkpoint": "old", "program": "unchanged"}


@pytest.mark.parametrize(
    ("manifest", "found"),
    [
        ("a: 1\n---\na: 1\nb: {a: 2}\n---\n", []),
        ("a:\n- b: secret\n  b: secret\n", ["b, on line 3"]),
        ("a: [", ["none is known, but a strict reader of YAML stops on line 1"]),
    ],
)
def test_a_key_is_repeated_only_within_its_own_mapping(manifest, found):
    assert repeated_keys(manifest) == found
