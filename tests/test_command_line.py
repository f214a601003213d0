import json
from importlib.metadata import version

import pytest

from dra_conformance.base.errors import HarnessError
from dra_conformance.base.files import data_root
from dra_conformance.cli.diagnostics import machine
from dra_conformance.cluster.images import node_image
from dra_conformance.cluster.kind import host
from samples import passing_report, saved, with_outcome


@pytest.fixture(autouse=True)
def no_engine(monkeypatch):
    """A machine on which kind cannot run, so that nothing here can start a cluster."""
    monkeypatch.delenv("DRA_CONFORMANCE_ENGINE", raising=False)
    for module in (host, machine):
        monkeypatch.setattr(module, "users_engine", lambda: (None, ["docker is not installed"]))
    monkeypatch.setattr(node_image, "why_cannot_assemble", lambda: "that needs root")

    def refuse(version):
        raise HarnessError("a test of the library downloads nothing")

    monkeypatch.setattr(host.binaries, "packaged", refuse)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("rnu", "did you mean 'run'"),
        ("run --lane defualt", "did you mean 'default'"),
        ("run --lane missing.toml", "missing.toml: No such file"),
        ("run --kubernetse 1.34", "did you mean '--kubernetes'"),
        ("run --kubernetes 1.28", "1.29.4, 1.30.3"),
        ("run --kubernetes 1.35.0", "cannot be had here"),
        ("run --lane workload --kubernetes 1.34", "it is for 1.36 and later"),
        ("run --lane upgrade --kubernetes 1.31", "share no version"),
        ("run --upgrade-from 1.33", "try --lane upgrade"),
        ("run -m slwo", "unknown mark 'slwo'; did you mean 'slow'"),
        ("run e2e/test_claims.py::test_nothing", "not found"),
        ("run --kube-bin-dir nowhere", "nowhere: not a folder"),
        ("run --kubeconfig x --keep", "--keep cannot go with --kubeconfig"),
        ("run --context x", "--context needs --kubeconfig"),
        ("run --repeat 0", "not a number from 1 to 1000"),
        ("run --repeat 2 -m slwo", "unknown mark 'slwo'"),
        ("run --shuffle x", "not a number from 0 to 999999"),
        ("run --stretch 0.5", "not a number from 1 to 100"),
        ("run --kubeconfig x --gate-on DRADeviceTaint", "did you mean 'DRADeviceTaints'"),
        ("run --shard 4/3", "should look like 1/3"),
        ("run --waivers missing.toml", "missing.toml: No such file"),
        ("run --config x.toml", "try --lane driver"),
        ("driver", "--config is needed"),
        ("gate", "or give --run"),
        ("gate x.json --kubernetes 1.34", "--kubernetes needs --run"),
        ("images --export no/such/file.tar", "in a folder that exists"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_earlier_reports(command, tmp_path, words, complaint):
    (earlier := tmp_path / "_artifacts/default/report.json").parent.mkdir(parents=True)
    earlier.write_text("earlier")

    status, printed = command(*words.split())

    assert complaint in printed
    assert (status, earlier.read_text()) == (2, "earlier")


def test_a_set_up_fault_is_told_once_and_still_leaves_reports(command, tmp_path):
    status, printed = command("run", "--artifacts=out")

    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (status, report["verdict"], len(report["problems"])) == (3, "inconclusive", 1)
    assert {test["outcome"] for test in report["tests"]} == {"error", "not-applicable"}
    assert printed.count("Problem:") == 1
    assert "ERROR:" not in printed
    assert {file.name for file in (tmp_path / "out").iterdir()} >= {"junit_dra.xml", "allure-results", "report.html"}


def test_pytest_addopts_cannot_shrink_the_catalogue(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-m reservation")

    command("run", "--artifacts=out")

    tests = json.loads((tmp_path / "out/report.json").read_text())["tests"]
    assert {test["outcome"] for test in tests if test["area"] == "claims"} == {"skipped"}


def test_a_rerun_takes_only_the_failures_and_keeps_the_first_report(command, catalogue, tmp_path):
    first = saved(with_outcome(passing_report("gates-off", catalogue), "failed", 1), tmp_path / "out")
    before = first.read_bytes()

    command("run", "--rerun-failed", first)

    again = json.loads((tmp_path / "out/rerun-1/report.json").read_text())
    outcomes = [test["outcome"] for test in again["tests"] if test["outcome"] != "not-applicable"]
    assert outcomes == ["skipped", "error"] + ["skipped"] * (len(outcomes) - 2)
    assert (again["lane"], first.read_bytes()) == ("gates-off", before)


def test_lanes_as_a_matrix_leaves_out_those_that_do_not_apply(command):
    matrix = json.loads(command("lanes", "--json", "--ci=release", "--kubernetes=1.31")[1])

    assert [row["lane"] for row in matrix] == ["default", "classic", "disruptive", "gate-cycle", "gates-off"]
    assert {row["kubernetes"] for row in matrix} == {"v1.31.4"}


def test_list_gives_rule_marks_and_source(command):
    entries = json.loads(command("list", "--json", "--lane=gates-off")[1])
    file, _, line = entries[0]["source"].partition(":")

    assert {entry["area"] for entry in entries} == {"gates_off"}
    assert entries[0]["marks"] == ["KubeletPodResourcesGet off"]
    assert "KubeletPodResourcesGet=False" in (data_root() / file).read_text().splitlines()[int(line) - 1]


def test_images_are_listed_under_the_registry(command):
    assert command("images", "--registry=registry.test/team/")[1].startswith(
        "registry.test/team/dra-conformance-driver:"
    )


def test_doctor_says_what_to_install(command):
    status, printed = command("doctor")

    assert (status, "Fix: Install Docker or Podman" in printed) == (1, True)


def test_doctor_names_the_inotify_setting_that_is_too_low(tmp_path):
    (tmp_path / "max_user_instances").write_text("64\n")
    (tmp_path / "max_user_watches").write_text("524288\n")

    assert [each.fix for each in machine.inotify(tmp_path)] == ["sudo sysctl fs.inotify.max_user_instances=512", None]


def test_version_is_printed(command):
    assert command("--version") == (0, f"dra-conformance {version('dra-conformance')}\n")
