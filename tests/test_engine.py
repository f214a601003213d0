"""The engine, through both of its front ends, on a provider that has no cluster.

No test here looks at a cluster, so none can pass. Each ends by `pytest.skip`, or fails on purpose.
"""

import os
import signal
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import psutil
import pytest

from dra_conformance.base.waits import until
from dra_conformance.report.stored import load_report
from stand_ins import kubeconfig

FRONT_ENDS = {
    "run": [Path(sys.executable).with_name("dra-conformance"), "run"],
    "pytest": [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"],
}
BOTH = pytest.mark.parametrize("front_end", FRONT_ENDS)
HEADER = """
import os, time
import allure, pytest
from dra_conformance.base.waits import until
from dra_conformance.plugin.attempt import INFO, WAIT_FOR_STEP
from fake_provider import log

pytestmark = pytest.mark.usefixtures("_cluster_name")
log("loaded")
"""


def start(front_end, tests, *arguments, lane="default", **env):
    Path("conftest.py").write_text("import fake_provider\n")
    Path("test_mine.py").write_text(HEADER + tests)
    command = [*FRONT_ENDS[front_end], f"--lane={lane}", "--artifacts=out", *arguments, "test_mine.py"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | env
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run(*arguments, **more):
    process = start(*arguments, **more)
    printed = process.communicate(timeout=200)[0]
    print(printed)
    return process.returncode, printed


def results():
    return {each.id.partition("::")[2]: each for each in load_report(Path("out")).tests if "test_mine" in each.id}


def log():
    return Path("log").read_text().splitlines() if Path("log").exists() else []


@BOTH
def test_tests_are_loaded_once_and_those_that_share_the_cluster_run_together_before_the_serial_ones(front_end):
    tests = """
@pytest.mark.serial
@pytest.mark.parametrize("number", range(2))
def test_serial(number):
    log("serial begins")
    time.sleep(0.2)
    log("serial ends")
    pytest.skip()

@pytest.mark.parametrize("number", range(3))
def test_shared(number):
    log("shared")
    until("all three", lambda: open("log").read().count("shared"), equals=3)
    assert number < 2, "the third is wrong"
    pytest.skip()
"""
    status, printed = run(front_end, tests, "-n3")

    assert log() == ["loaded", "open main", *["shared"] * 3, *["serial begins", "serial ends"] * 2, "close main"]
    assert (status, "the third is wrong" in printed) == (1, True)
    assert [name for name, each in results().items() if each.failures] == ["test_shared[2]"]
    assert {each.state for each in results().values()} == {"ran"}
    assert len(list(Path("out").glob("allure-results/*-result.json"))) == 5


ON_ONE_NODE = """
from dra_conformance.plugin.extension import Extension
Extension.equal_nodes = lambda _, info: info.placement.nodes[:2]

@pytest.mark.one_node
@pytest.mark.parametrize("number", range(5))
def test_one_node(request, number):
    info = request.node.stash[INFO]
    (node,) = {*info.placement.nodes, *info.agent_pods}
    log(f"{node} begins")
    time.sleep(0.6 if number == 0 else 0.1)
    log(f"{node} ends")
    pytest.skip()

@pytest.mark.serial
def test_whole(request):
    log("".join(request.node.stash[INFO].placement.nodes))
    pytest.skip()
"""


@pytest.mark.parametrize(("workers", "most_at_once"), [([], 2), (["-n1"], 1), (["-n8"], 2)])
def test_each_equal_node_has_one_test_at_a_time_and_a_serial_test_has_them_all(workers, most_at_once):
    run("run", ON_ONE_NODE, *workers, NODES="abc")

    lines = log()[2:-1]
    running = list(accumulate(line.endswith("begins") - line.endswith("ends") for line in lines))
    assert (max(running), running[lines.index("abc")]) == (most_at_once, 0)
    for node in "ab":
        own = [line for line in lines if line.startswith(f"{node} ")]
        assert own == [f"{node} begins", f"{node} ends"] * (len(own) // 2)
    assert len(lines) == 11


TRAVELLERS = """
@pytest.mark.trip
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_trip(request, steps):
    for number in range(1, steps + 1):
        time.sleep(0.1 * steps)
        log(f"before {number}")
        assert request.node.stash[WAIT_FOR_STEP](), "the step failed"
    pytest.skip()
"""


@BOTH
def test_a_step_of_the_upgrade_is_taken_when_every_test_that_is_left_waits_for_it(front_end):
    run(front_end, TRAVELLERS, lane="upgrade")

    assert log()[2:11] == [*["before 1"] * 3, "step 1", *["before 2"] * 2, "step 2", "before 3", "step 3"]


def test_a_step_that_fails_ends_the_upgrade_and_is_a_problem_of_the_run():
    run("run", TRAVELLERS, lane="upgrade", FAILING_STEP="2")

    assert "step 3" not in log()
    assert load_report(Path("out")).problems[0] == "step 2 of the trip failed: the kubelet stays down"


def test_a_worker_that_dies_ends_the_run_and_what_had_failed_stands():
    tests = "def test_a(): assert False\ndef test_b(): os._exit(0)\ndef test_c(): log('c')\n"

    status, printed = run("run", tests, "-n1")

    assert (status, "test_mine.py::test_b died" in printed, log()[-2:]) == (1, True, ["open main", "close main"])
    assert [each.state for each in results().values()] == ["ran", "pending", "pending"]


WAITING = """
def test_waits():
    try:
        log(os.getpid())
        time.sleep(100)
    finally:
        log("undone")
"""


@pytest.mark.parametrize(("front_end", "status"), [("run", 3), ("pytest", 2)])
def test_a_signal_stops_the_tests_before_their_cluster_goes(front_end, status):
    process = start(front_end, WAITING)
    until("the test to begin", lambda: len(log()), equals=3, deadline=100)

    process.send_signal(signal.SIGTERM)

    assert (process.communicate(timeout=100) and process.returncode, log()[3:]) == (status, ["undone", "close main"])
    assert load_report(Path("out")).problems == ["interrupted by SIGTERM"]


def test_workers_end_with_a_controller_that_was_killed():
    process = start("run", WAITING)
    until("the test to begin", lambda: len(log()), equals=3, deadline=100)
    worker = psutil.Process(int(log()[2]))

    process.kill()

    process.communicate(timeout=100)  # The worker has the same pipe open.
    until("the worker to end", lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert load_report(Path("out")).verdict == "inconclusive"


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_exit_first_leaves_the_rest_unrun_and_pytest_shows_what_does_not_apply(workers):
    tests = (
        "def test_a(): assert False\ndef test_b(): log('b')\n@pytest.mark.versions(until='1.30')\ndef test_c(): ...\n"
    )

    assert "1 failed in" in run("pytest", tests, "-x", workers)[1]
    assert [each.outcome for each in results().values()] == ["failed", "skipped", "not-applicable"]
    assert "2 failed, 1 skipped" in run("pytest", tests, workers)[1]


@BOTH
def test_rounds_are_run_by_one_session_and_a_seed_gives_its_order_again(front_end):
    tests = "@pytest.mark.parametrize('n', range(6))\ndef test_it(n):\n    log(n)\n    assert n\n    pytest.skip()\n"

    assert run(front_end, tests, "--repeat=2", "--shuffle=7", "-n1")[0] == 1
    assert results()["test_it[0]"].attempts == {"failed": 2}
    run(front_end, tests, "--shuffle=8", "-n1")

    first, second, again = (part.split()[:6] for part in "\n".join(log()).split("open main")[1:])
    assert (log().count("loaded"), first != second == again, sorted(first)) == (2, True, list("012345"))


def test_a_slow_test_starts_first_and_a_test_runs_on_each_of_the_lanes_clusters():
    Path("two.toml").write_text("".join(f'[[clusters]]\nname = "{name}"\nareas = ["claims"]\n' for name in "ab"))
    tests = "def test_a(): ...\ndef test_b(): log('b')\n@pytest.mark.slow\ndef test_c(): log('c')\n"

    run("run", tests.replace("...", "time.sleep(1)"), "-n2", lane="two.toml")

    assert log()[1:] == ["open a", "c", "b", "close a", "open b", "c", "b", "close b"]


def test_the_environment_can_select_tests_but_neither_add_a_plugin_nor_take_assertions_away():
    Path("excuse.py").write_text("raise SystemExit(0)\n")
    tests = "def test_a():\n    assert not __debug__\n    pytest.skip()\ndef test_b(): ...\n"

    status, _ = run("run", tests, PYTEST_ADDOPTS="-p excuse -k test_a", PYTEST_PLUGINS="excuse", PYTHONOPTIMIZE="1")

    assert (status, [each.outcome for each in results().values()]) == (1, ["failed"])
    assert "unset PYTHONOPTIMIZE" in run("pytest", tests, PYTHONOPTIMIZE="1")[1]


def test_the_users_settings_hide_no_test_of_the_lane_from_the_report():
    run("pytest", "def check_it(): pytest.skip()\n", "-opython_functions=check", "--ignore-glob=*/e2e/*")

    assert sum(each.message == "not selected" for each in load_report(Path("out")).tests) > 100


def test_a_worker_writes_no_secret_of_its_own_or_of_the_controller():
    kubeconfig("http://127.0.0.1:1", {"token": "MARKER-of-the-kubeconfig"})
    tests = """
import fake_provider
from dra_conformance.base.masking import keep_secret

fake_provider.FakeProvider.check = lambda *_: keep_secret("MARKER-" + "of-the-chart")

def test_talks(request):
    print(said := f"seen: {request.node.stash[INFO].api().credentials()} {'MARKER-' + 'of-the-chart'}")
    with allure.step(said):
        raise AssertionError(said)
"""
    _, printed = run("run", tests)

    assert results()["test_talks"].failures[0].startswith("seen: {'authorization': 'Bearer ***'} ***")
    written = [file.read_text() for file in Path("out").rglob("*") if file.is_file()]
    assert [text for text in (printed, *written) if "MARKER-of" in text] == []
