import json
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from action import step as action
from action.step import command_of
from action_steps import ACTION, run_action
from dra_conformance.base.errors import UsageError
from samples import passing_report, saved, with_outcome


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, ["run"]),
        ({"lane": "alpha", "kubernetes": "1.34"}, ["run", "--lane=alpha", "--kubernetes=1.34"]),
        ({"helm": "my chart", "image": "a:1\r\n\n b:2\n"}, ["driver", "--helm=my chart", "--image=a:1", "--image=b:2"]),
        ({"command": "gate", "lane": "default"}, ["gate", "--lanes=default", "--run"]),
        ({"command": "gate", "lane": "default\nalpha"}, ["gate", "--lanes=default", "--lanes=alpha", "--run"]),
        ({"reports": "one\ntwo"}, ["gate", "one", "two"]),
        ({"reports": "--run\ntwo", "args": "--baseline"}, ["gate", "./--run", "two", "--baseline"]),
        ({"args": "-m 'a or b'\n--set x=$(id);*"}, ["run", "-m", "a or b", "--set", "x=$(id);*"]),
    ],
)
def test_inputs_become_a_command_and_stay_text(inputs, words):
    assert command_of(dict.fromkeys(ACTION["inputs"], "") | inputs) == words


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ({"kuberntes": "1.33"}, "did you mean 'kubernetes'"),
        ({"command": "clean"}, "choose from driver, gate, run"),
        ({"command": "run", "reports": "x"}, "reports are for the command gate"),
        ({"helm": "one\ntwo"}, "helm takes one value, but has 2 lines"),
        ({"config": "one\r\ntwo"}, "config takes one value"),
        ({"lane": "default\nalpha"}, "lane takes one value"),
        ({"command": "gate", "kubernetes": "1.33\n1.34"}, "kubernetes takes one value"),
        ({"command": "run\ngate"}, "command takes one value"),
        ({"reports": "x", "helm": "chart"}, "the command gate has no use for helm"),
        ({"command": "gate", "image": "a:1"}, "the command gate has no use for image"),
        ({"reports": "x", "kubernetes": "1.34"}, "kubernetes cannot go with reports"),
        ({"args": "--artifacts out"}, "--artifacts cannot be given"),
        ({"args": "--strict --artifacts=out"}, "--artifacts cannot be given"),
        ({"args": "-m 'a"}, "args: no closing quotation"),
    ],
)
def test_a_bad_input_is_named(inputs, complaint):
    with pytest.raises(UsageError, match=complaint):
        command_of(inputs)


def test_no_input_is_written_into_a_script():
    assert [step["id"] for step in ACTION["runs"]["steps"] if "run" in step and "${{" not in step["run"]] == [
        "cache",
        "suite",
    ]


@pytest.mark.parametrize(("outcome", "status", "verdict"), [("passed", 0, "pass"), ("failed", 1, "fail")])
def test_its_steps_give_the_status_the_outputs_and_the_summary(tmp_path, catalogue, outcome, status, verdict):
    saved(with_outcome(passing_report("default", catalogue), outcome), tmp_path / "the reports")

    ended, printed, outputs, summary = run_action(tmp_path, reports="the reports", lane="default")

    assert (ended, outputs["verdict"]) == (status, verdict), printed
    assert Path(outputs["reports"], "junit_dra.xml").is_file()
    assert outputs["artifact"].startswith("dra-conformance-gate-1-")
    assert verdict.upper() in summary


def test_bad_arguments_fail_the_step_with_no_verdict(tmp_path):
    status, printed, outputs, _ = run_action(tmp_path, lane="$(touch made)")

    assert (status, outputs["verdict"], "unknown lane '$(touch made)'" in printed) == (2, "", True)
    assert not (tmp_path / "made").exists()


@pytest.fixture
def step(tmp_path, monkeypatch, capsys):
    """Runs the main step in this process with no engine, and gives its status, its verdict and what it printed."""
    runner = {"RUNNER_TEMP": tmp_path, "GITHUB_RUN_ATTEMPT": 1, "GITHUB_OUTPUT": tmp_path / "output"}
    for name, value in (runner | {"DRA_CONFORMANCE_ENGINE": "docker", "PATH": tmp_path}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(action.threading, "Timer", Mock())

    def run(**inputs):
        monkeypatch.setenv("DRA_CONFORMANCE_INPUTS", json.dumps({"minutes": "90"} | inputs))
        (tmp_path / "output").touch()
        status = action.main()
        outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
        return status, outputs.get("verdict"), capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ({"args": "--help"}, "nothing was judged"),
        ({"command": "gate", "args": "-h"}, "nothing was judged"),
        ({"minutes": "0"}, "minutes: '0' is not"),
        ({"lane": "default", "args": "--lane alpha"}, "--lane: given twice"),
        ({"helm": "one", "args": "--helm=two"}, "--helm: given twice"),
        ({"kubernetes": "1.33", "args": "--kubernetes 1.34"}, "--kubernetes: given twice"),
        ({"image": "a:1"}, "no use for --image"),
    ],
)
def test_a_step_that_judged_nothing_fails_with_no_verdict(step, inputs, complaint):
    status, verdict, printed = step(**inputs)

    assert (status, verdict, complaint in printed) == (2, None, True), printed


@pytest.mark.parametrize(("status", "verdict"), [(2, None), (3, "inconclusive")])
def test_a_command_that_went_wrong_after_writing_a_pass_gives_no_pass(step, monkeypatch, catalogue, status, verdict):
    def command(words):
        (folder,) = (word.partition("=")[2] for word in words if word.startswith("--artifacts="))
        saved(passing_report("default", catalogue), Path(folder))
        return status

    monkeypatch.setattr(action.cli, "main", command)

    assert step()[:2] == (status, verdict)


def test_a_report_in_which_every_test_was_left_out_gives_no_pass(step, tmp_path, catalogue):
    report = passing_report("default", catalogue)
    for test in report.tests:
        test.outcome = "skipped"
    saved(report, tmp_path / "reports")

    assert step(reports="reports", lane="default")[:2] == (1, "fail")


def test_a_python_that_was_built_for_another_folder_finds_its_library(tmp_path, catalogue):
    (python := tmp_path / "tool/bin/python").parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\ntest "${{LD_LIBRARY_PATH%%:*}}" = {tmp_path}/tool/lib && exec {sys.executable} "$@"')
    python.chmod(0o755)
    saved(passing_report("default", catalogue), tmp_path / "reports")

    status, printed, outputs, _ = run_action(tmp_path, python=python, reports="reports", lane="default")

    assert (status, outputs["verdict"]) == (0, "pass"), printed
