"""Interrupt and break real runs. Each must end in bounded time, with an honest verdict, and leave nothing.

The cases share a cache and an engine, so each one's start also shows that a run works after the fault before it.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from dra_conformance.base.files import cache_root
from dra_conformance.base.waits import until
from dra_conformance.cluster.images.node_image import why_cannot_assemble
from on_clusters.background import PROGRAM, BackgroundRun

ONE_TEST = "e2e/test_claims.py::test_device_of_a_named_claim_reaches_the_container"
SOON, AFTER_THE_WAITS = 60, 300
SIGNALS = pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM], ids=lambda sign: sign.name)


@pytest.fixture
def start(tmp_path):
    runs = []

    def start(*arguments, artifacts=None, command="run"):
        name = tmp_path / f"run-{len(runs)}"
        runs.append(BackgroundRun(name.with_suffix(".log"), artifacts or name, arguments, command))
        return runs[-1]

    yield start
    for run in runs:
        run.process.terminate()
        run.process.wait(AFTER_THE_WAITS)


@pytest.fixture
def small_disk(tmp_path):
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("mounting a small disk needs root on Linux")
    (folder := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--recursive", folder], check=True)


@pytest.fixture
def cache_without_images(monkeypatch):
    """The downloads of the usual cache, linked, with an empty private Podman."""
    if obstacle := why_cannot_assemble():
        pytest.skip(f"an image must be assembled, but {obstacle}")
    cache_root().mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=cache_root()))
    for pattern in ("package-*", "debian-*", "driver-*", "kubernetes-v1.34.3-*"):
        for entry in cache_root().glob(f"store/{pattern}"):
            shutil.copytree(entry, folder / "store" / entry.name, symlinks=True, copy_function=os.link)
    monkeypatch.setenv("DRA_CONFORMANCE_CACHE", str(folder))
    monkeypatch.setenv("DRA_CONFORMANCE_ENGINE", "private")
    yield folder
    subprocess.run(["umount", folder / "podman/storage/overlay"], check=False)
    shutil.rmtree(folder)


def assert_inconclusive(run, cause, within):
    status, report = run.end(within), run.report

    assert (status, report.verdict) == (3, "inconclusive")
    assert cause in " ".join([*report.problems, *(test.message for test in report.tests)])
    assert "a fault in dra-conformance itself" not in run.output
    assert "<error" in (run.artifacts / "junit_dra.xml").read_text()
    assert run.leftovers() == []


def assert_passes(run):
    run.wait_for_nodes()

    assert run.end(AFTER_THE_WAITS) == 0
    assert [test.outcome for test in run.report.tests if test.id == ONE_TEST] == ["passed"]
    assert run.leftovers() == []


def test_signals_during_the_image_build_and_then_a_damaged_cache(cache_without_images, start):
    for sign in (signal.SIGINT, signal.SIGTERM):
        (run := start(ONE_TEST)).wait_for("Assembling it")
        run.process.send_signal(sign)

        assert_inconclusive(run, f"interrupted by {sign.name}", SOON)
        assert list(cache_without_images.glob("scratch/*")) == []

    (kubelet,) = cache_without_images.glob("store/kubernetes-*/bin/kubelet")
    kubelet.unlink()  # It is a link to the usual cache's.
    kubelet.write_bytes(b"cut")

    assert_passes(run := start(ONE_TEST))
    assert "is damaged, and is made again" in run.output


@SIGNALS
def test_signal_during_the_cluster_start(start, sign):
    (run := start()).wait_for_nodes()
    run.process.send_signal(sign)

    assert_inconclusive(run, f"interrupted by {sign.name}", SOON)


@SIGNALS
def test_signal_during_the_tests(start, sign):
    (run := start()).wait_for_tests()
    run.process.send_signal(sign)

    assert_inconclusive(run, f"interrupted by {sign.name}", SOON)
    assert {"passed", "known-bug"} & {test.outcome for test in run.report.tests}


def test_signal_during_the_teardown(start):
    (run := start(ONE_TEST)).wait_for_nodes()
    while "Deleting cluster" not in run.output:  # That takes too short a time for a wait that sleeps.
        with pytest.raises(subprocess.TimeoutExpired):
            run.process.wait(0.02)
    run.process.terminate()

    assert_inconclusive(run, "interrupted by SIGTERM", SOON)


def test_run_after_a_killed_one_clears_it_away(start):
    (killed := start()).wait_for_tests()
    killed.process.kill()
    killed.end(SOON)
    until("the tests to stop", killed.test_processes, equals=[], deadline=SOON)

    assert killed.report.verdict == "inconclusive"

    assert_passes(start(ONE_TEST))
    assert killed.leftovers() == []


@pytest.mark.parametrize("sign", [signal.SIGTERM, signal.SIGKILL], ids=lambda sign: sign.name)
def test_lanes_that_overlap_end_with_their_gate(start, sign):
    gate = start("--run", "--lanes=default,gates-off,failover", "--jobs=2", command="gate")
    names = gate.wait_for(r"(?s)Starting cluster (\S+).*Starting cluster (\S+)").groups()
    gate.process.send_signal(sign)

    assert gate.end(SOON) == (3 if sign == signal.SIGTERM else -sign)
    assert gate.report.verdict == "inconclusive"
    folders = [cache_root() / "clusters" / name for name in names]
    until("both clusters to go", lambda: not any(folder.exists() for folder in folders), deadline=SOON)
    assert gate.output.count("Starting cluster") == 2


def test_worker_dies(start):
    (run := start()).wait_for_tests()
    run.test_processes()[0].kill()

    assert_inconclusive(run, "died", AFTER_THE_WAITS)


def test_driver_pod_is_deleted(start):
    (run := start()).wait_for_tests()
    namespace = run.cluster.name.replace("dra-", "dra-conformance-")
    run.cluster.api().delete(f"/api/v1/namespaces/{namespace}/pods", gracePeriodSeconds="0")

    assert_inconclusive(run, "the cluster no longer answers", AFTER_THE_WAITS)


def test_driver_is_killed_in_its_pod(start):
    (run := start("-m", "reservation")).wait_for_tests()
    for node in run.cluster.nodes.names:
        run.cluster.nodes.sh(node, 'pkill -KILL -f "[-]m dra_test_driver"')

    assert_inconclusive(run, "its history is lost", AFTER_THE_WAITS)


def test_api_server_is_gone(start):
    (run := start()).wait_for_tests()
    run.cluster.nodes.sh(run.cluster.nodes.control_plane, "rm /etc/kubernetes/manifests/kube-apiserver.yaml")

    assert_inconclusive(run, "the cluster no longer answers", AFTER_THE_WAITS)


def test_node_is_gone(start):
    (run := start()).wait_for_tests()
    run.cluster.engine.run("kill", run.cluster.nodes.names[-1])

    assert_inconclusive(run, "the cluster no longer answers", AFTER_THE_WAITS)


def test_disk_of_the_reports_fills_up(small_disk, start):
    (run := start("-m", "reservation", artifacts=small_disk)).wait_for_tests()
    with suppress(OSError):
        (small_disk / "not ours").write_bytes(bytes(16 << 20))

    assert run.end(AFTER_THE_WAITS) == 3
    assert "No space left on device" in run.output
    assert run.output.splitlines()[-1].startswith("Verdict: INCONCLUSIVE")
    assert run.report.verdict == "inconclusive"
    assert (small_disk / "not ours").exists()
    assert run.leftovers() == []


def test_disk_of_the_cache_is_too_small(small_disk, start, monkeypatch):
    monkeypatch.setenv("DRA_CONFORMANCE_CACHE", str(small_disk))

    assert_inconclusive(start(ONE_TEST), "No space left on device", AFTER_THE_WAITS)


def test_two_runs_and_a_clean_at_once(start):
    runs = [start(ONE_TEST), start(ONE_TEST)]
    for run in runs:
        run.wait_for_nodes()
    cleaned = subprocess.run([PROGRAM, "clean"], capture_output=True, text=True, check=True, timeout=SOON)

    assert not any(run.cluster.name in cleaned.stdout for run in runs)
    assert [run.end(AFTER_THE_WAITS) for run in runs] == [0, 0]
    assert [run.leftovers() for run in runs] == [[], []]
