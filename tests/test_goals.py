import time

import pytest

from dra_conformance.base import waits
from dra_conformance.base.errors import ClusterObstacle
from dra_conformance.testing.recovery.scene import Goal


def met_after(seconds):
    moment = time.monotonic() + seconds
    return Goal("the pod running", time.monotonic, lambda now: now >= moment)


def test_recovery_counts_only_ahead_of_the_periodic_sync():
    met_after(0).wait_ahead_of(time.monotonic() + 60, deadline=5)

    with pytest.raises(ClusterObstacle, match="the periodic sync may have led to the pod running"):
        met_after(0.1).wait_ahead_of(time.monotonic(), deadline=5)


def test_stretching_does_not_let_the_wait_reach_the_periodic_sync(monkeypatch):
    monkeypatch.setattr(waits, "_stretch", 100)

    with pytest.raises(waits.NotInTime):
        met_after(5).wait_ahead_of(time.monotonic() + 5, deadline=0.1)
