import os
import subprocess
import sys

import pytest

from dra_conformance.base.paths import data_root
from dra_conformance.plugin import suite
from dra_conformance.plugin.job import JOB_VARIABLE, RUNNER_VARIABLE


def test_pytest_whose_runner_died_before_the_job_came_ends_without_a_traceback(tmp_path):
    (runner := subprocess.Popen([sys.executable, "-c", ""])).wait()
    (folder := tmp_path / "job").mkdir()
    given = suite._ISOLATION | {JOB_VARIABLE: str(folder / "job.json"), RUNNER_VARIABLE: str(runner.pid)}
    command = suite._pytest(str(data_root() / "e2e/test_claims.py"))

    ended = subprocess.run(command, env=os.environ | given, capture_output=True, text=True, timeout=60, check=False)

    assert "Traceback" not in ended.stdout + ended.stderr
    assert (ended.returncode, folder.exists()) == (pytest.ExitCode.INTERRUPTED, False)
