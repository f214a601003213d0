"""A runtime of the user's own, and the known bugs of runtimes."""

import shutil
import sys

import pytest

from dra_conformance.base.errors import UsageError
from dra_conformance.cluster.images.binaries import _architecture_of
from dra_conformance.cluster.kind.runtime import OwnRuntime
from dra_conformance.config.runtime_bugs import RuntimeBug, runtime_bugs
from dra_conformance.report.formats import terminal
from dra_conformance.report.model import ClusterRecord
from samples import passing_report, with_outcome


@pytest.mark.parametrize(
    ("runtime", "has_it"),
    [
        ("cri-o://1.32.9", False),
        ("cri-o://1.33.0", True),
        ("cri-o://1.33.2-3.rhaos4.20.git1a2b.el9", True),
        ("cri-o://1.33.3", False),
        ("cri-o://1.34.5", True),
        ("cri-o://1.36.1", False),
        ("containerd://1.33.0", False),
        ("cri-o://unknown", False),
    ],
)
def test_bug_goes_by_the_runtimes_name_and_version(runtime, has_it):
    entry = {"title": "t", "link": "l", "harm": "stuck", "hits": "h", "failure": ["f"], "runtime": "cri-o"}

    bug = RuntimeBug.model_validate(entry | {"since": "1.33.0", "fixed": ["1.33.3", "1.35.0"]})

    assert bug.is_in(runtime) is has_it


def test_each_bug_is_shown_by_a_test(catalogue):
    assert {name for test in catalogue for name in test.runtime_bugs} == runtime_bugs().keys()


def test_report_names_the_runtime_and_counts_its_bug(catalogue):
    bug, *_ = runtime_bugs().values()
    report = with_outcome(passing_report("default", catalogue), "known-bug", known_bug=bug.link)
    report.clusters = [ClusterRecord(name="main", provider="kind", runtimes=["cri-o://1.33.2"])]

    summary = terminal.summary(report, None)

    assert f"Runtime: cri-o://1.33.2\nKnown bug of the runtime: {bug.title}" in summary
    assert "if you can live with 1 known bug" in summary
    assert "no longer listed" not in summary


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        ([], "should hold either containerd or crio"),
        (["containerd", "crio"], "should hold either containerd or crio"),
        (["crio", "conmon"], "crio needs pinns and skopeo beside it"),
        (["containerd"], "containerd is not a Linux program"),
        (["containerd", *map(str, range(30))], "has over 30 files"),
    ],
)
def test_folder_that_cannot_work_is_refused(tmp_path, names, complaint):
    for name in names:
        (tmp_path / name).write_text("#!/bin/sh\n")

    with pytest.raises(UsageError, match=complaint):
        OwnRuntime.read(tmp_path, "amd64")


def test_each_file_of_the_folder_has_its_checksum(tmp_path):
    program = tmp_path / "containerd"
    shutil.copyfile(sys.executable, program)
    if not (architecture := _architecture_of(program)):
        pytest.skip("this needs a Linux program")
    (tmp_path / "ctr").write_text("one")
    before = OwnRuntime.read(tmp_path, architecture)

    (tmp_path / "ctr").write_text("two")

    assert OwnRuntime.read(tmp_path, architecture).checksums != before.checksums
