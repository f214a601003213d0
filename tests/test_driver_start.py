"""A node agent is of use only once it can reach the API server."""

from types import SimpleNamespace

import pytest

from dra_conformance.base.errors import ClusterObstacle, HarnessError
from dra_conformance.base.waits import Deadline
from dra_conformance.cluster import node_agent

POD = {
    "metadata": {"name": "driver-a"},
    "spec": {"nodeName": "a"},
    "status": {"containerStatuses": [{"name": "driver", "state": {"running": {}}}]},
}


def wait(monkeypatch, answers):
    def post(path, *_):
        return 200, answers.pop(0) if path == "/try_server" else {}

    monkeypatch.setattr(node_agent, "Tunnel", lambda *_: SimpleNamespace(post=post, close=lambda: None))
    return node_agent.wait_for_agents(SimpleNamespace(items=lambda _: [POD]), "r1", ["a"])


def test_a_pod_that_runs_before_the_service_address_works_is_waited_for(monkeypatch):
    answers = ["No route to host", ""]

    assert (wait(monkeypatch, answers), answers) == ({"a": "driver-a"}, [])


def test_a_pod_that_never_reaches_the_server_is_named_with_the_cause(monkeypatch):
    monkeypatch.setattr(Deadline, "COMPONENT", 0)

    with pytest.raises(HarnessError, match=r"(?s)on a to reach the API server.*No route to host"):
        wait(monkeypatch, ["No route to host"] * 9)


def test_a_kubelet_folder_that_is_not_there_is_named_at_once():
    creating = {"name": "driver", "state": {"waiting": {"reason": "ContainerCreating"}}}
    waiting = POD | {"status": {"containerStatuses": [{"name": "injected", "state": {"running": {}}}, creating]}}
    event = {"message": "hostPath type check failed: /var/lib/kubelet/plugins is not a directory"}
    api = SimpleNamespace(items=lambda path, **_: [event if path.endswith("events") else waiting])

    with pytest.raises(HarnessError, match=r"--kubelet-dir: .*/var/lib/kubelet/plugins"):
        node_agent.wait_for_agents(api, "r1", ["a"])


def test_a_policy_that_refuses_the_pod_is_named_at_once():
    event = {"message": 'Error creating: admission webhook "no-privileges.example" denied the request: no'}
    api = SimpleNamespace(items=lambda path, **_: [event] if path.endswith("events") else [])

    with pytest.raises(ClusterObstacle, match="no-privileges"):
        node_agent.wait_for_agents(api, "r1", ["a"])
