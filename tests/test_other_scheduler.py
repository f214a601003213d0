"""Another scheduler is asked only what binds it, in none of kube-scheduler's words, and with none of its excuses."""

from dataclasses import replace

import pytest

from dra_conformance.config.known_bugs import expected_on, known_bugs
from dra_conformance.config.other_scheduler import OtherScheduler
from dra_conformance.config.version import SCHEDULER
from dra_conformance.report.formats import terminal
from dra_conformance.report.model import SchedulerRecord
from dra_conformance.report.release_gate.likeness import is_same_build
from dra_conformance.scheduler.second import SECOND
from dra_conformance.testing.wording import Wording
from samples import alpha_spec, declaration, passing_report, planned


@pytest.mark.parametrize(
    ("gates", "reason"),
    [
        ({}, None),
        ({"DRAPrioritizedList": True}, None),
        ({"DRAResourceClaimDeviceStatus": True}, None),
        ({"DRAAdminAccess": True}, "needs the feature admin_access, which --scheduler-features does not declare"),
        ({"DRADeviceTaints": False}, "needs DRADeviceTaints off in kube-scheduler, which says nothing of scheduler x"),
    ],
)
def test_only_the_core_and_the_declared_features_are_asked(gates, reason):
    scheduler = OtherScheduler("x", ("prioritized_list",))

    (cluster,) = planned("scheduler", "1.34.3", [declaration(gates=gates)], scheduler=scheduler)

    assert [why for _, why in cluster.not_applicable] == ([reason] if reason else [])


def test_each_test_of_an_optional_area_needs_its_feature(catalogue):
    (cluster,) = planned("scheduler", "1.36.3", catalogue, scheduler=OtherScheduler("x"))

    assert {test.area for test in cluster.required} == {"claims", "templates", "scheduling", "allocation", "pools"}


def test_no_bug_of_kube_scheduler_excuses_another_but_its_opinions_bind_none():
    spec = alpha_spec("1.34.3")
    usual = expected_on(spec, known_bugs())

    for_another = expected_on(replace(spec, scheduler=OtherScheduler("x")), known_bugs())

    assert {name for name, bug in for_another.items() if bug.component == SCHEDULER} == {
        name for name, bug in known_bugs().items() if bug.component == SCHEDULER and bug.opinion
    }
    assert {name for name, bug in usual.items() if bug.component != SCHEDULER} <= for_another.keys()
    assert expected_on(replace(spec, scheduler=SECOND), known_bugs()) == usual


def test_pod_that_was_scheduled_is_never_taken_for_refused():
    words = Wording(alpha_spec("1.34.3").versions, [], of_another_scheduler=True)

    assert not any(words.says(phrase, "") for phrase in (*words.all_of(SCHEDULER), words.lack_of("a/b")))


def test_report_names_the_scheduler_and_is_of_another_build(catalogue):
    own = passing_report("default", catalogue)
    other = own.model_copy(deep=True)
    other.candidate.scheduler = "x"
    other.tested_scheduler = SchedulerRecord(name="x", images={"x:1": "sha256:abc"}, features=["taints"])

    summary = terminal.summary(other, None)

    assert "Scheduler: x\nImage: x:1 sha256:abc\nFeatures declared: taints" in summary
    assert "with scheduler x:" in summary
    assert (is_same_build(own.candidate, own.candidate), is_same_build(own.candidate, other.candidate)) == (True, False)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("run --scheduler-name=x", "needs --helm, --manifests or --config"),
        ("run --scheduler-name=X_y", "should be a name of a-z"),
        ("run --scheduler-features=taints", "--scheduler-features needs --scheduler-name"),
        ("run --scheduler-name=x --scheduler-features=taint", "did you mean 'taints'"),
        ("run --scheduler-name=default-scheduler --manifests=.", "the cluster's own kube-scheduler has that name"),
        ("run --scheduler-name=x --manifests=. --count=2", "--count is for a driver"),
        ("run --scheduler-name=x --kubeconfig=k --helm=.", "install the scheduler there yourself"),
        ("run --lane=scheduler --kubeconfig=k", "lane scheduler needs --scheduler-name"),
        ("run --lane=scheduler --manifests=.", "lane scheduler needs --scheduler-name"),
        ("run --lane=driver --scheduler-name=x", "tests a driver, so it cannot go with --scheduler-name"),
        ("explore --manifests=.", "--manifests needs --scheduler-name"),
    ],
)
def test_options_that_do_not_fit_are_refused(command, words, complaint):
    status, said = command(*words.split())

    assert status == 2
    assert complaint in said
