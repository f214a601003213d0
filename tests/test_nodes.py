"""Reading the components on a node."""

from unittest.mock import Mock

import pytest

from dra_conformance.base.process import CommandFailed
from dra_conformance.cluster.nodes import Nodes


def metrics_after_a_refusal_of(user):
    refusal = CommandFailed(["kubectl"], "ended with status 1", f'forbidden: User "{user}" cannot get path "/metrics"')
    return Nodes(Mock(run=Mock(side_effect=[refusal, "up 1"])), ["node"]).metrics("kube-scheduler", "node")


def test_a_scheduler_that_knows_no_client_yet_is_waited_for():
    assert metrics_after_a_refusal_of("system:anonymous") == "up 1"


def test_a_refusal_of_the_admin_is_told_at_once():
    with pytest.raises(CommandFailed, match="kubernetes-admin"):
        metrics_after_a_refusal_of("kubernetes-admin")
