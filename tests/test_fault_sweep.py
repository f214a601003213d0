"""How a sweep learns its faults and judges a replay, with stand-ins for the cluster and the proxy."""

from contextlib import contextmanager, nullcontext
from functools import partial
from random import Random
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from dra_conformance.base import waits
from dra_conformance.checks.history import History
from dra_conformance.explore.faults import fault_cases
from dra_conformance.plugin.workloads import workload_of
from dra_conformance.testing.api_faults import sweep
from dra_conformance.testing.api_faults.proxy import Fault, Trace
from dra_conformance.testing.api_faults.sweep import FaultSweep, UnfitWorkload
from samples import alpha_spec

BINDING = ("kube-scheduler", "POST pods/binding")
STATUS = ("kube-scheduler", "PUT resourceclaims/status")
WATCH = ("kube-controller-manager", "pods")


@pytest.fixture
def sweep_of(monkeypatch):
    """Gives a sweep of a workload that leaves one claim, with the status that a function gives for its fault."""

    def framework(*_, **__):
        made = MagicMock()
        made.finish.return_value = History(restarted=[])
        return made

    monkeypatch.setattr(sweep, "Framework", MagicMock(side_effect=framework))
    monkeypatch.setattr(sweep, "until", partial(waits.until, deadline=0.3))
    monkeypatch.setattr(sweep, "_READINGS_ALIKE", 1)
    for name in ("Connection", "Rest", "timeline"):
        monkeypatch.setattr(sweep, name, MagicMock())
    traces = iter([Trace([STATUS, STATUS, BINDING], [WATCH]), Trace([STATUS, BINDING, BINDING, STATUS], [WATCH])])

    @contextmanager
    def bringing_about(fault, context):
        context.fault = fault
        yield next(traces, Trace([], [], has_struck=True))

    def make(status_after):
        def workload(made):
            claim = {"metadata": {"name": "claim", "uid": "uid"}, "status": status_after(made.context.fault)}
            made.namespace.objects.return_value = [claim]

        context = SimpleNamespace(info=None, spec=alpha_spec("1.34.3"), step=lambda *_: nullcontext())
        return FaultSweep(context, SimpleNamespace(bringing_about=bringing_about), workload, at_once=1)

    return make


def test_a_groups_own_claim_is_not_deleted_since_only_a_restarted_controller_would_replace_it():
    framework = MagicMock()
    framework.context.path = lambda _, name: name
    owners = {"named": [], "of-a-pod": [{"kind": "Pod"}], "of-a-group": [{"kind": "PodGroup"}]}
    framework.namespace.objects.return_value = [{"metadata": {"name": n, "ownerReferences": owners[n]}} for n in owners]

    sweep._delete_claims(framework)

    assert [call.args[0] for call in framework.context.api.delete.call_args_list] == ["named", "of-a-pod"]


def test_each_write_and_watch_of_both_clean_runs_gets_a_fault(sweep_of):
    learnt = sweep_of(lambda _: {})

    assert list(learnt.faults("fail")) == [Fault("fail", *STATUS), Fault("fail", *STATUS, 2), Fault("fail", *BINDING)]
    assert list(learnt.faults("lag")) == [Fault("lag", *WATCH)]


def test_only_a_replay_that_ends_otherwise_fails_and_names_its_fault(sweep_of):
    learnt = sweep_of(lambda fault: {"allocation": {}} if fault == Fault("fail", *BINDING) else {})

    (failure,) = (each.failure for each in learnt.replay(list(learnt.faults("fail"))) if each.error)

    assert failure.labels == {"fail", *BINDING}
    assert failure.text.startswith("if POST pods/binding number 1 of the kube-scheduler fails:\n")
    assert "seen: ['claim claim, is allocated for []']" in failure.text


def test_workload_whose_clean_runs_differ_accuses_nobody(sweep_of):
    statuses = iter([{}, {"allocation": {}}])

    with pytest.raises(UnfitWorkload, match="two clean runs ended differently"):
        sweep_of(lambda _: next(statuses))


def test_workload_gets_its_fixtures_and_a_failure_quotes_its_line():
    framework = MagicMock()

    with pytest.raises(AssertionError, match=r"^in `assert len\(claim.devices\(\)\) == 1`$"):
        workload_of("e2e/test_claims.py::test_device_of_a_named_claim_reaches_the_container")(framework)

    framework.namespace.create_claim.assert_called_once_with(framework.drivers.start().device_class)


def test_explorer_takes_many_of_the_suites_tests_as_workloads(catalogue):
    inputs = fault_cases(alpha_spec("1.34.3"), Random(1), catalogue).inputs
    tests = {next(inputs)["test"] for _ in range(1000)}

    assert len(tests) > 80
    assert not [test.id for test in catalogue if test.id in tests and test.phase != "shared"]
