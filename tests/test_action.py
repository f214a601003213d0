from pathlib import Path

import pytest

from action_steps import ACTION, run_action
from dra_conformance.base.errors import UsageError
from dra_conformance.cli.action import command_of
from samples import passing_report, saved, with_outcome


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, ["run"]),
        ({"lane": "alpha", "kubernetes": "1.34"}, ["run", "--lane=alpha", "--kubernetes=1.34"]),
        ({"helm": "my chart", "image": "a:1\r\n\n b:2\n"}, ["driver", "--helm=my chart", "--image=a:1", "--image=b:2"]),
        ({"command": "gate", "lane": "default"}, ["gate", "--lanes=default", "--run"]),
        ({"reports": "one\ntwo"}, ["gate", "one", "two"]),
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
