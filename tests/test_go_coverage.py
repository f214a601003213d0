import struct
import subprocess
from array import array

import pytest

from dra_conformance.base.errors import UsageError
from dra_conformance.cluster.images.binaries import Binary
from dra_conformance.cluster.kind import go_coverage
from dra_conformance.config.version import Version

EXECUTABLE, POSITION_INDEPENDENT = 2, 3


def program(folder, name, counters, *, kind=EXECUTABLE, rest=b"GOCOVERDIR"):
    """Write an ELF file that has what a Go program has: the section, and the runtime's list of bounds."""
    names = b"\0.noptrbss\0"
    sections = [(0, 0, 0, 0, 0, 0), (0, 3, 0, 0, 64 * 4, len(names)), (1, 8, 3, 0x1000, 0, 0x800)]
    header = b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<2HI3QI6H", kind, 62, 1, 0, 0, 64, 0, 64, 0, 0, 64, 3, 1)
    table = b"".join(struct.pack("<2I4Q24x", *section) for section in sections)
    (folder / name).write_bytes(header + table + names + struct.pack("<4Q", 0x1000, 0x1800, *counters) + rest)
    return {name: Binary(folder / name, "", Version(36, 3))}


def test_the_counters_of_each_covered_component_are_found(tmp_path):
    programs = program(tmp_path, "kubelet", (0x1700, 0x1800)) | program(tmp_path, "kube-scheduler", (0x1800, 0x1800))

    size = (tmp_path / "kubelet").stat().st_size
    assert go_coverage.instrumented(programs) == [go_coverage.Instrumented("kubelet", size, 0x1700, 0x100)]


@pytest.mark.parametrize(
    ("counters", "more", "complaint"),
    [
        ((0x1800, 0x1800), {}, "no component in --kube-bin-dir was built with Go's -cover"),
        ((0x1700, 0x1800), {"rest": b""}, "add k8s.io/kubernetes/cmd/kubelet"),
        ((0x1700, 0x1800), {"kind": POSITION_INDEPENDENT}, "without -buildmode=pie"),
    ],
)
def test_a_build_that_would_give_no_counters_is_refused(counters, more, complaint, tmp_path):
    with pytest.raises(UsageError, match=complaint):
        go_coverage.instrumented(program(tmp_path, "kubelet", counters, **more))


@pytest.mark.parametrize("words", [["run"], ["gate", "--run"]])
def test_coverage_needs_a_build_of_ones_own(words, command):
    status, output = command(*words, "--coverage")

    assert (status, "--coverage needs --kube-bin-dir" in output) == (2, True)


def test_a_counter_file_has_the_functions_that_ran():
    never_ran, of_the_runtime = [0] * 5, [1, 2**32 - 2, 7, 9]
    memory = array("I", [2, 1, 0, 5, 0, *never_ran, *of_the_runtime, 3, 4, 6, 0, 0, 1, *never_ran])

    file = go_coverage.counter_file(b"d" * 16, memory.tobytes())

    assert file[:32] == b"\0cwm\1\0\0\0" + b"d" * 16 + b"\1" + bytes(7)
    assert struct.unpack_from("<Q", file, 32) == (2,)
    assert array("I", file[52:-16]).tolist() == [2, 0, 0, 5, 0, 3, 3, 6, 0, 0, 1]
    assert file[-16:] == b"\0cwm" + bytes(4) + b"\1" + bytes(7)


def test_a_node_that_collects_nothing_stops_its_components_as_ever():
    script = go_coverage.COPY_NOW + "echo stopped"

    assert subprocess.check_output(["sh", "-ec", script], text=True) == "stopped\n"
