"""Reading the components on a node."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from dra_conformance.base.errors import HarnessError
from dra_conformance.base.process import CommandFailed
from dra_conformance.cluster.kind.nodes import Nodes


def metrics_after_a_refusal_of(user):
    refusal = CommandFailed(["kubectl"], "ended with status 1", f'forbidden: User "{user}" cannot get path "/metrics"')
    return Nodes(Mock(run=Mock(side_effect=[refusal, "up 1"])), ["node"]).metrics("kube-scheduler", "node")


def test_a_scheduler_that_knows_no_client_yet_is_waited_for():
    assert metrics_after_a_refusal_of("system:anonymous") == "up 1"


def test_a_refusal_of_the_admin_is_told_at_once():
    with pytest.raises(CommandFailed, match="kubernetes-admin"):
        metrics_after_a_refusal_of("kubernetes-admin")


class Machine:
    """An engine whose worker boots only after a first look, and then has the address `returns_as`."""

    def __init__(self, returns_as, pod_range):
        self.commands, self._returns_as, self._pod_range = [], returns_as, pod_range

    def run(self, *command, stdin="", **_):
        self.commands.append(" ".join([*command, stdin]))
        _, started, since = "\n".join(self.commands).partition("start worker")
        if command[0] == "logs":
            return "Reached target Multi-User System.\n" * (1 + (since.count("logs") > 1))
        if command[0] == "inspect":
            return "10.0.0.2" if command[-1] == "main" else self._returns_as if started else "10.0.0.3"
        return self._pod_range if "pod-range" in self.commands[-1] else ""


def commands_of_a_power_cut(**manner):
    machine = Machine(**manner)
    with pytest.raises(ZeroDivisionError), Nodes(machine, ["main", "worker"]).powered_off("worker"):
        raise ZeroDivisionError
    return "\n".join(machine.commands)


def test_a_node_that_returns_with_another_address_tells_its_kubelet_and_its_neighbours():
    commands = commands_of_a_power_cut(returns_as="10.0.0.9", pod_range="10.244.0.0/23")

    assert "- 10.0.0.3 10.0.0.9" in commands
    assert "exec --interactive main sh -ec ip -batch - - route replace 10.244.0.0/23 via 10.0.0.9" in commands


def test_a_node_is_entered_only_once_it_has_booted_and_an_official_one_keeps_its_routes():
    commands = commands_of_a_power_cut(returns_as="10.0.0.3", pod_range="")

    assert commands.partition("exec")[0].count("logs") == 3
    assert ("node-ip" in commands, "ip -batch" in commands) == (False, False)


def test_a_control_plane_is_not_powered_off():
    with pytest.raises(HarnessError, match="only a worker"), Nodes(Mock(), ["main"]).powered_off("main"):
        pass


@pytest.mark.parametrize(
    "read",
    [
        lambda nodes: nodes.kubelet_lines("node", 0, ["word"]),
        lambda nodes: nodes.log_tail("node", "kubelet"),
        lambda nodes: nodes.panic("node", "kubelet", 0),
    ],
)
def test_the_journal_of_a_boot_under_another_machine_id_is_read_too(read):
    engine = Mock(run=Mock(return_value=""))

    read(Nodes(engine, ["node"]))

    assert "journalctl --merge " in " ".join(engine.run.call_args.args)


@pytest.mark.skipif(sys.platform != "linux", reason="a node's script needs GNU find")
@pytest.mark.parametrize("latest", ["a", "b", "c"])
def test_of_several_panics_the_latest_is_told(tmp_path, latest):
    for pod in "abc":
        (log := tmp_path / f"kube-system_kube-scheduler-{pod}/kube-scheduler/0.log").parent.mkdir(parents=True)
        log.write_text(f"time stderr F panic: in {pod}\n" + "time stderr F frame\n" * 20)
        os.utime(log, (200 if pod == latest else 100,) * 2)

    def run(*command, **_):
        words = [word.replace("/var/log/pods", str(tmp_path)) for word in command[command.index("sh") :]]
        return subprocess.check_output(words, text=True, timeout=20)

    assert Nodes(Mock(run=run), ["node"]).panic("node", "kube-scheduler", 50).startswith(f"panic: in {latest}\n")


def test_a_panic_is_told_from_the_frame_that_panicked():
    handler = "apimachinery/pkg/util/runtime.handleCrash({0x1})\n\truntime.go:116\npanic({0x2})\n\tpanic.go:860\n"
    log = f"panic: nil pointer\ngoroutine 1 [running]:\n{handler * 4}resourceclaim.IsForPod()\n\tresourceclaim.go:9\n"

    told = Nodes(Mock(run=lambda *_, **__: log), ["node"]).panic("node", "kube-scheduler", 0)

    assert told == "panic: nil pointer\ngoroutine 1 [running]:\nresourceclaim.IsForPod()\n\tresourceclaim.go:9"


@pytest.mark.parametrize(
    ("last_words", "is_its_own_fault"),
    [
        ("panic: nil pointer\ngoroutine 1 [running]:", True),
        ('E1 c.go:683] "Error initializing a controller" err="no index" controller="resourceclaim-controller"', True),
        ('E1 run.go:72] "command failed" err="initializing plugin \\"DynamicResources\\": bad arguments"', True),
        ('E1 run.go:72] "command failed" err="problem initializing API group \\"resource.k8s.io\\": no client"', True),
        ('E1 c.go:683] "Error initializing a controller" err="no space" controller="attachdetach-controller"', False),
        ('E1 "command failed" err="failed to run Kubelet: create ResourceClaim cache: empty name"', True),
        ('E1 "command failed" err="failed to run Kubelet: create ResourceClaim cache: no space left"', False),
        ('E1 run.go:72] "command failed" err="too many open files"', False),
        ("Error: unrecognized feature gate: DRANew", False),
        ("panic: open /etc/kubernetes/pki: too many open files", False),
        ("fatal error: runtime: out of memory", False),
    ],
)
def test_only_its_own_code_is_blamed_when_a_component_does_not_start(last_words, is_its_own_fault):
    def run(*command, **_):
        is_left_out = "grep -E -A" in " ".join(command) and not last_words.startswith(("panic", "fatal"))
        return last_words if "kube-scheduler" in command and not is_left_out else ""

    found = Nodes(Mock(run=run), ["node"]).failures_to_start(since=0)

    assert found == [f"kube-scheduler on node crashes as it starts\n{last_words}"] * is_its_own_fault
