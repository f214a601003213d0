"""When one test crashes the scheduler that all wait for, only that test is blamed, and the crash is never lost."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from dra_conformance.base.errors import HarnessError
from dra_conformance.cluster.scheduler_pods import ends_of, panic_in
from dra_conformance.config.other_scheduler import OtherScheduler
from dra_conformance.plugin.attempt import Attempt
from dra_conformance.plugin.phase import PhaseSupervisor
from dra_conformance.report.outcome import result_of
from samples import declaration


class Crashing:
    """It plays both the workers and the scheduler, which goes down whenever all the `culprits` are under way."""

    def __init__(self, culprits, wrong=()):
        self.tests = [declaration(id=name) for name in "abcdef"]
        self.culprits, self.wrong = set(culprits), wrong
        self.is_down = self.stays_down = False
        self.heard = []

    def outage(self, _):
        return "it went down" if self.is_down else ""

    def recover(self, _):
        if self.stays_down:
            raise HarnessError("it places no pod")
        self.is_down = False

    def run(self, assignments, at_once, supervisor):
        while batch := [each.item for _, each in zip(range(at_once), assignments, strict=False)]:
            self.is_down |= self.culprits <= {self.tests[item].id for item in batch}
            for item in batch:
                is_wrong = self.tests[item].id in self.wrong
                result = result_of(self.tests[item], "main", "failed" if self.is_down or is_wrong else "passed")
                only_waited = self.is_down and not is_wrong
                supervisor.hear(Attempt(item, result, saw_a_restart=self.is_down, only_waited=only_waited))
            self.wrong = ()

    def failed(self, at_once):
        cluster = SimpleNamespace(info=None, upgrade_steps=[], disturbances=[])
        items = {test.id: number for number, test in enumerate(self.tests)}
        supervisor = PhaseSupervisor(cluster, self, self.tests, items, lambda each: not self.heard.append(each.result))
        with suppress(HarnessError):
            supervisor.run(self, at_once)
        assert sorted(each.id for each in self.heard) == ([] if self.stays_down else list(items))
        return sorted(each.id for each in self.heard if each.outcome == "failed"), supervisor.unexplained


@pytest.mark.parametrize("at_once", [1, 3, 6])
def test_only_the_test_that_crashes_it_fails(at_once):
    assert Crashing("b").failed(at_once) == (["b"], [])


def test_crash_that_no_test_brings_about_alone_is_kept():
    failed, (unexplained,) = Crashing("ab").failed(at_once=3)

    assert not failed
    assert unexplained.startswith("it went down\nNo test has failed for that by itself.\na was under way\nb was")


def test_crash_is_kept_if_the_scheduler_never_comes_back():
    crashing = Crashing("b")
    crashing.stays_down = True

    assert crashing.failed(at_once=3) == ([], ["it went down\nIt has not served since."])


def test_wrong_answer_stands_though_a_second_try_would_pass():
    assert Crashing("b", wrong="c").failed(at_once=3) == (["b", "c"], [])


def test_crash_is_told_once_if_its_cause_has_a_wrong_answer_too():
    assert Crashing("b", wrong="b").failed(at_once=3) == (["b"], [])


@pytest.mark.parametrize(
    ("state", "last_state", "restarts", "ends"),
    [
        ("waiting", {}, 0, 0),
        ("running", {}, 0, 0),
        ("terminated", {}, 0, 1),
        ("running", {"terminated": {}}, 1, 1),
        ("waiting", {"terminated": {}}, 1, 2),
    ],
)
def test_container_has_ended_before_it_is_restarted(state, last_state, restarts, ends):
    status = {"name": "main", "state": {state: {}}, "lastState": last_state, "restartCount": restarts}
    pod = {"metadata": {"name": "p", "namespace": "n"}, "status": {"phase": "Running", "containerStatuses": [status]}}

    assert ends_of(SimpleNamespace(items=lambda _: [pod]), OtherScheduler("x", (), ("n",))) == {("p", "main"): ends}


def test_panic_is_quoted_from_the_frame_that_panicked():
    handlers = "k8s.io/apimachinery/pkg/util/runtime.HandleCrash({0x1})\n\truntime.go:1\npanic({0x1})\n\tpanic.go:1\n"
    stack = "example.com/cache.add(0x1)\n\tcache.go:2"
    ended = {"terminated": {"finishedAt": "2027-01-01T00:00:00Z"}}
    status = {"containerStatuses": [{"name": "main", "state": ended}]}
    pod = {"metadata": {"name": "p", "namespace": "n"}, "status": status}
    api = SimpleNamespace(text=lambda *_, **__: f"I0101 started\npanic: nil map\n{handlers}{stack}\n")

    assert panic_in(api, pod, since=0) == f"panic: nil map\n{stack}"
    assert panic_in(api, pod, since=2**31) == ""
