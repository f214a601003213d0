"""Real pytest in a subprocess, as far as it goes without a cluster. `on_clusters/test_pytest.py` has the rest."""

import os
import subprocess
import sys

import pytest

from dra_conformance.base.files import data_root
from dra_conformance.report.stored import load_report
from samples import passing_report, saved

OWN_TEST = "def test_mine(ns, driver):\n    assert ns.claims() == []\n"


@pytest.fixture
def run(tmp_path):
    def pytest_in(*words, folder=tmp_path):
        no_engine = {"DRA_CONFORMANCE_ENGINE": "docker", "PATH": str(tmp_path), "ARTIFACTS": str(tmp_path / "out")}
        command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *words]
        ended = subprocess.run(
            command, cwd=folder, env=os.environ | no_engine, capture_output=True, text=True, timeout=120
        )
        return ended.returncode, ended.stdout + ended.stderr

    return pytest_in


def test_collect_only_lists_the_lanes_tests_once_for_each_of_its_clusters(run):
    status, printed = run("e2e", "--lane=skew", "--collect-only", "-q", folder=data_root())

    name = "e2e/test_claims.py::test_device_of_a_named_claim_reaches_the_container"
    assert status == 0
    assert [line for line in printed.splitlines() if line.startswith(name)] == [
        name,
        f"{name}[two-behind]",
        f"{name}[three-behind]",
    ]
    assert "test_api.py" not in printed


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ("e2e/test_claims.py", 1, "Install Docker or Podman"),
        ("e2e/test_claims.py --lane default", 3, "Install Docker or Podman"),
        ("e2e/test_claims.py --lane default -n 2", 3, "Install Docker or Podman"),
        ("e2e/test_gates_off.py", 4, "try --lane gates-off"),
        ("e2e/test_claims.py e2e/test_upgrade.py --lane default", 2, "try --lane upgrade"),
        ("e2e --lane nope", 2, "unknown lane"),
        ("e2e --lane default -k no_such_test", 3, "deselected"),
        ("e2e --lane workload --kubernetes 1.34", 2, "it is for 1.36 and later"),
    ],
)
def test_nothing_passes_without_a_cluster_and_the_cause_is_told(run, words, status, complaint):
    ending = run(*words.split(), folder=data_root())

    assert (ending[0], complaint in ending[1]) == (status, True)


@pytest.mark.parametrize(
    ("words", "status", "verdict"),
    [("-k no_such_test", 3, "inconclusive"), ("e2e/test_upgrade.py", 2, "pass"), ("--kubernetes=1.35.0", 2, "pass")],
)
def test_an_earlier_pass_outlasts_only_bad_arguments(run, catalogue, tmp_path, words, status, verdict):
    report = saved(passing_report("default", catalogue), tmp_path / "out")

    assert run("--lane=default", "e2e/test_claims.py", *words.split(), folder=data_root())[0] == status
    assert load_report(report).verdict == verdict


def test_a_test_in_any_folder_asks_for_a_cluster_and_needs_no_mark(run, tmp_path):
    (tmp_path / "test_mine.py").write_text(OWN_TEST)
    (tmp_path / "other.ini").write_text("[pytest]\n")

    status, printed = run("--lane", "alpha", "-c", "other.ini", "--durations=1", "--timeout=99", "test_mine.py")

    assert (status, "ERROR test_mine.py::test_mine" in printed, "Install Docker" in printed) == (1, True, True)


def test_strict_counts_in_the_settings_as_on_the_command_line(run, tmp_path):
    (tmp_path / "test_mine.py").write_text(OWN_TEST)
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --lane default --strict\n")

    run("test_mine.py")

    assert "--strict" in load_report(tmp_path / "out").arguments


def test_a_project_that_does_not_use_the_plugin_never_meets_it(run, tmp_path):
    (tmp_path / "conftest.py").write_text('def pytest_addoption(parser):\n    parser.addoption("--lane")\n')
    (tmp_path / "test_theirs.py").write_text(
        'import sys\n\ndef test_it(pytestconfig):\n    assert "dra_conformance.plugin" not in sys.modules\n'
    )

    assert [run(*words)[0] for words in ([], ["--lane", "fast"])] == [0, 0]


def test_the_command_line_takes_ones_own_test_or_refuses_the_path(command, tmp_path):
    (tmp_path / "test_mine.py").write_text(OWN_TEST)
    (tmp_path / "test_empty.py").write_text("")

    assert "test_mine.py::test_mine" in command("list", "test_mine.py", "--lane=default")[1]
    for path, complaint in (("test_empty.py", "holds no test"), ("e2e/test_upgrade.py", "try --lane upgrade")):
        status, printed = command("run", path)
        assert (status, complaint in printed) == (2, True)


def test_the_gate_requires_the_tests_in_a_lanes_further_folders(command, catalogue, tmp_path):
    (tmp_path / "e2e").mkdir()
    (tmp_path / "e2e/test_mine.py").write_text(OWN_TEST)
    (tmp_path / "ours.toml").write_text('[[clusters]]\nareas = ["claims"]\ntests = ["e2e"]\n')

    status, printed = command(
        "gate", saved(passing_report("ours.toml", catalogue), tmp_path / "r"), "--lanes=ours.toml"
    )

    assert (status, "such as ours/e2e/test_mine.py::test_mine" in printed) == (1, True)
