"""The Makefile and .ci/run, with scripts in place of what they start."""

import os
import shutil
import subprocess

import pytest

from dra_conformance.base.files import data_root
from dra_conformance.config.lanes import lane_names, load_lane
from hack import sample


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def run(*words, **env):
    env = {"PATH": os.environ["PATH"]} | env
    return subprocess.run(words, env=env, capture_output=True, text=True, timeout=60)


@pytest.fixture
def make(tmp_path):
    script(tmp_path / ".venv/bin/dra-conformance", 'echo "$*"')
    return lambda *words: run("make", "-f", data_root() / "Makefile", "--assume-old=.venv/installed", *words)


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ([], "run"),
        (["LANE=alpha", "KUBERNETES=1.33"], "run --lane=alpha --kubernetes=1.33"),
        (["ARGS=--lane alpha --kubernetes 1.33"], "run --lane alpha --kubernetes 1.33"),
        (["ARGS=--rerun-failed out"], "run --rerun-failed out"),
    ],
)
def test_make_passes_on_only_what_it_was_given(make, words, command):
    assert make("e2e", *words).stdout == f"{command}\n"


@pytest.mark.parametrize("arguments", ["--artifacts out", "--kubernetes=1.33"])
def test_teeth_refuses_what_it_sets_for_each_version(make, arguments):
    ended = make("teeth", f"ARGS={arguments}")

    assert (ended.returncode, ended.stdout, "KUBERNETES" in ended.stderr) == (2, "", True)


def test_teeth_passes_on_other_arguments(make):
    first, _ = make("teeth", "KUBERNETES=1.33.4", "ARGS=-k x").stdout.splitlines()

    assert first == "run --lane=teeth -m known_bug --kubernetes=1.33.4 --artifacts=_artifacts/teeth/1.33.4 -k x"


@pytest.mark.parametrize("artifacts", [None, "new folder"])
def test_ci_gives_each_lane_a_folder_of_its_own(tmp_path, artifacts):
    shutil.copytree(data_root() / ".ci", tmp_path / ".ci")
    script(tmp_path / "bin/chromium", "")
    lane = 'lane=${2#LANE=}; out=${ARTIFACTS:-_artifacts/${lane:-default}}; mkdir -p "$out"; : > "$out/report.json"'
    script(tmp_path / "bin/make", f'test "$1" = e2e || exit 0; {lane}')
    env = {"ARTIFACTS": str(tmp_path / artifacts)} if artifacts else {}

    ended = run(tmp_path / ".ci/run", PATH=f"{tmp_path}/bin:{os.environ['PATH']}", **env)

    reports = (tmp_path / (artifacts or "_artifacts")).glob("*/report.json")
    lanes = {"default", "upgrade", "classic", "scheduler"}
    assert (ended.returncode, {report.parent.name for report in reports}) == (0, lanes)


@pytest.mark.parametrize("target", ["lint", "test", "e2e", "faults"])
def test_ci_fails_if_any_of_its_jobs_does(tmp_path, target):
    shutil.copytree(data_root() / ".ci", tmp_path / ".ci")
    script(tmp_path / "bin/chromium", "")
    script(tmp_path / "bin/make", f'test "$1" != {target} || {{ echo "the cause"; exit 2; }}')

    ended = run(tmp_path / ".ci/run", PATH=f"{tmp_path}/bin:{os.environ['PATH']}")

    assert ended.returncode != 0
    assert "the cause" in ended.stdout


def test_ci_runs_something_of_every_file_that_its_versions_can_run(catalogue):
    def files(runs):
        return {sample.file_of(test) for run in runs for tests in sample.required(*run, catalogue) for test in tests}

    sampled = {id.partition("::")[0] for ids in sample.samples(catalogue).values() for id in ids}
    runnable = files((lane, version) for lane in lane_names() for version in sample.VERSIONS)

    too_slow = {"e2e/test_gated_fields.py", "e2e/test_outages.py", "e2e/test_soak.py"}
    assert runnable - files(sample.WHOLE) - sampled <= too_slow
    assert len(runnable) > 30
    for lane, version in sample.WHOLE:
        assert f"LANE={lane}" in (data_root() / ".ci/run").read_text()
        assert str(load_lane(lane).file.kubernetes) == f"v{version}"
