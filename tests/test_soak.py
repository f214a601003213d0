"""The random workload's script, and how it recognises known bugs."""

import pytest

from dra_conformance.checks.history import UNPREPARE, Call
from dra_conformance.checks.patterns import BYSTANDER, JOINED, Visit, incidents
from dra_conformance.testing.churn import actions

RESIDENT = Visit("resident", "u", 0, 1)
LEAVER = Visit("leaver", "u", 0, 1, 99, 103)


def unprepare(in_use):
    claims, results = [{"uid": "u", "name": "shared"}], {"u": {"in_use": in_use}}
    return Call("driver", "node", UNPREPARE, 100, 101, claims=claims, results=results)


def test_seed_decides_the_actions():
    assert actions("7", 50) == actions("7", 50) != actions("8", 50)


def test_good_history_has_no_incident():
    assert list(incidents([unprepare(False)], [LEAVER], [])) == []


@pytest.mark.parametrize(
    ("visits", "pattern"),
    [
        ([RESIDENT, Visit("never-ran", "u", 90, None, 99, 103)], BYSTANDER),
        ([LEAVER, Visit("newcomer", "u", 100, 104)], JOINED),
        ([RESIDENT], None),
        ([RESIDENT, LEAVER], None),
        ([RESIDENT, Visit("long-gone", "u", 10, None, 20, 30)], None),
        ([RESIDENT, Visit("of-another-claim", "v", 90, None, 99, 103)], None),
    ],
)
def test_unprepare_under_a_container_is_excused_only_by_its_pattern(visits, pattern):
    assert [each.pattern for each in incidents([unprepare(True)], visits, [])] == [pattern]


@pytest.mark.parametrize(("created", "pattern"), [(100, JOINED), (110, None)])
def test_stranded_pod_is_excused_only_if_it_came_during_an_unprepare(created, pattern):
    stranded = Visit("stranded", "u", created)

    assert [each.pattern for each in incidents([unprepare(False)], [LEAVER, stranded], [stranded])] == [pattern]
