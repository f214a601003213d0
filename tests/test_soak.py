"""The random workload's steps, and which of its failures a known bug excuses."""

import pytest

from dra_conformance.checks.history import UNPREPARE, Call
from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.explore.lifecycle.soak import PodLifetime, failures_of, soak_steps

BYSTANDER = "bystander-unprepares"
JOINED = "pod-joins-during-unprepare"
RESIDENT = PodLifetime("resident", "u", 0, 1)
LEAVER = PodLifetime("leaver", "u", 0, 1, 99, 103)


def excuses(lifetimes, *, in_use):
    """For each failure of a history with one unprepare, the bugs that predict its message."""
    claims = [{"uid": "u", "name": "shared"}]
    call = Call("driver", "node", UNPREPARE, 100, 101, claims=claims, results={"u": {"in_use": in_use}})
    messages = [f"{failure} (seed 1)" for failure in failures_of([call], lifetimes)]
    return [[name for name, bug in known_bugs().items() if bug.predicts(message)] for message in messages]


def test_seed_decides_the_steps():
    assert soak_steps(50, "7") == soak_steps(50, "7") != soak_steps(50, "8")


def test_default_seed_has_every_fault_and_restart_and_names_no_two_pods_alike():
    steps = soak_steps(200, "1")
    created = [step.arguments["pod"] for step in steps if step.method == "create"]

    assert len({tuple(step.arguments.values()) for step in steps if step.method in ("disturb", "restart")}) == 7
    assert len(set(created)) == len(created) > 70


def test_good_history_has_no_failure():
    assert excuses([LEAVER], in_use=False) == []


@pytest.mark.parametrize(
    ("lifetimes", "bugs"),
    [
        ([RESIDENT, PodLifetime("never-ran", "u", 90, None, 99, 103)], [BYSTANDER]),
        ([LEAVER, PodLifetime("newcomer", "u", 100, 104)], [JOINED]),
        ([RESIDENT], []),
        ([RESIDENT, LEAVER], []),
        ([RESIDENT, PodLifetime("long-gone", "u", 10, None, 20, 30)], []),
        ([RESIDENT, PodLifetime("of-another-claim", "v", 90, None, 99, 103)], []),
    ],
)
def test_unprepare_under_a_container_is_excused_only_by_what_went_on_at_its_time(lifetimes, bugs):
    assert excuses(lifetimes, in_use=True) == [bugs]


@pytest.mark.parametrize(("created", "bugs"), [(100, [JOINED]), (110, [])])
def test_stuck_pod_is_excused_only_if_it_came_during_an_unprepare(created, bugs):
    assert excuses([LEAVER, PodLifetime("stuck", "u", created, stuck=True)], in_use=False) == [bugs]
