"""A pytest user's habits, with real pytest in a subprocess, on one kept cluster."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from action_steps import run_action
from dra_conformance.base.files import cache_root, data_root
from dra_conformance.report.stored import load_report

SUITE_TEST = "e2e/test_claims.py::test_device_of_a_named_claim_reaches_the_container"
OWN_TESTS = """
import pytest

def test_wrong(ns, driver):
    claim = ns.create_claim(driver.device_class)
    first, second = ns.run_pod("first", [claim]), ns.create_parked_pod("second", [])
    assert claim.reserved_for() == {first.uid, second.uid}

def test_right(ns):
    print("seen in", ns.name)

@pytest.mark.serial
def test_later(ns):
    assert ns.claims() == []
"""


@pytest.fixture(scope="module", autouse=True)
def kept_cluster():
    yield
    last = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--artifacts=_artifacts/pytest", SUITE_TEST]
    subprocess.run(last, cwd=data_root(), check=True, timeout=600)  # As an editor runs it. It deletes the cluster.


@pytest.fixture
def run(tmp_path):
    def pytest_in(*words, folder=tmp_path, typed=""):
        command = [sys.executable, "-m", "pytest", "--lane", "default", "--keep", f"--artifacts={tmp_path}/out", *words]
        ended = subprocess.run(command, cwd=folder, input=typed, capture_output=True, text=True, timeout=900)
        print(ended.stdout, ended.stderr)
        return ended.returncode, ended.stdout

    (tmp_path / "test_mine.py").write_text(OWN_TESTS)
    return pytest_in


def outcomes(folder):
    return {test.id: test.outcome for test in load_report(folder / "out").tests if test.id.startswith("test_mine")}


def test_own_tests_run_print_fail_and_can_be_run_again(run, tmp_path):
    status, printed = run("-s", "--junitxml=mine.xml", "test_mine.py")

    assert (status, "1 failed, 2 passed" in printed, "seen in dra-" in printed) == (1, True, True)
    assert "pod `second` is not among the reservations of claim `claim`" in printed
    cases = ElementTree.parse(tmp_path / "mine.xml").iter("testcase")
    assert [case.get("name") for case in cases] == ["test_wrong", "test_right", "test_later"]

    status, printed = run("--lf")

    assert (status, "1 failed" in printed, "passed" in printed) == (1, True, False)


def test_exit_first_leaves_the_rest_unrun(run, tmp_path):
    status, printed = run("-x", "test_mine.py")

    assert (status, "1 failed in" in printed) == (1, True)
    assert list(outcomes(tmp_path).values()) == ["failed", "skipped", "skipped"]


@pytest.mark.parametrize(("last_word", "status"), [("continue", 1), ("quit", 2)])
def test_the_debugger_stops_with_the_pods_alive(run, last_word, status):
    ending = run("--pdb", "-k", "wrong", typed=f"p 'has %d' % len(first.devices_now())\n{last_word}\n")

    assert (ending[0], "has 1" in ending[1], "export KUBECONFIG=/" in ending[1]) == (status, True, True)


def test_the_suite_runs_in_workers_and_leaves_its_reports(run, tmp_path):
    chosen = "test_device_of_a_named_claim or test_pod_is_woken_when_its_class"

    status, printed = run("e2e", "-n2", "-k", chosen, "-p", "no:cacheprovider", folder=data_root())

    passed = [test for test in load_report(tmp_path / "out").tests if test.outcome == "passed"]
    assert (status, len(passed), "Verdict: PARTIAL" in printed) == (0, 3, True)
    assert len(list((tmp_path / "out/allure-results").glob("*-result.json"))) == 3


def test_the_command_line_runs_ones_own_tests_too(tmp_path):
    (tmp_path / "test_mine.py").write_text(OWN_TESTS)
    command = [Path(sys.executable).with_name("dra-conformance"), "run", "--keep", "--artifacts=out", "test_mine.py"]

    assert subprocess.run(command, timeout=900).returncode == 1
    assert list(outcomes(tmp_path).values()) == ["failed", "passed", "passed"]


def test_the_github_actions_steps_run_a_lane(tmp_path):
    status, printed, outputs, summary = run_action(tmp_path, cache_root(), lane="default", args=f"--keep {SUITE_TEST}")

    assert (status, outputs["verdict"], "1 passed" in summary) == (0, "partial", True), printed
