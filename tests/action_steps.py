"""Run the shell steps of `action.yml` as GitHub would. Steps that use other actions are passed over."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from dra_conformance.base.files import data_root

ACTION = yaml.safe_load((data_root() / "action.yml").read_text())


def run_action(folder, cache=None, python=sys.executable, **given):
    """The exit status, all that was printed, the action's outputs, and the job's summary."""
    inputs = {name: each.get("default", "") for name, each in ACTION["inputs"].items()} | given
    context = {f"inputs.{name}": value for name, value in inputs.items()}
    context |= {"toJSON(inputs)": json.dumps(inputs), "steps.python.outputs.python-path": str(python)}
    (temp := Path(folder, "temp")).mkdir(exist_ok=True)
    if cache:
        (temp / "dra-conformance").symlink_to(cache)
    (summary := temp / "summary").write_text("")
    runner = {"RUNNER_TEMP": temp, "RUNNER_OS": "Linux", "RUNNER_ARCH": "X64", "GITHUB_RUN_ATTEMPT": "1"}
    runner |= {"GITHUB_ACTION_PATH": data_root(), "GITHUB_STEP_SUMMARY": summary, "GITHUB_OUTPUT": temp / "output"}

    def filled(text):
        return re.sub(r"\$\{\{ (.*?) }}", lambda found: context.get(found[1], ""), text)

    status, printed = 0, ""
    for step in (step for step in ACTION["runs"]["steps"] if "run" in step):
        (temp / "output").write_text("")
        env = os.environ | runner | {name: filled(value) for name, value in step["env"].items()}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", filled(step["run"])]
        ended = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
        status, printed = status or ended.returncode, printed + ended.stdout + ended.stderr
        for name, _, value in (line.partition("=") for line in (temp / "output").read_text().splitlines()):
            context[f"steps.{step['id']}.outputs.{name}"] = value
    return status, printed, {n: filled(each["value"]) for n, each in ACTION["outputs"].items()}, summary.read_text()
