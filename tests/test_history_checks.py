import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_conformance.history import checks
from dra_conformance.history.record import PREPARE, UNPREPARE, Call, History, Holding, Sighting


def call(at, method, uid, node="n", **result):
    claims = [{"namespace": "ns", "name": f"claim-{uid}", "uid": uid}]
    return Call("d", node, method, at, at + 0.5, service="v1", claims=claims, results={uid: result})


def prepare(at, uid, device="dev-0", **result):
    return call(at, PREPARE, uid, exclusive=[["pool", device]], **result)


def unprepare(at, uid, **result):
    return call(at, UNPREPARE, uid, **result)


def history(*calls, **fields):
    return History(**{"drivers": ["d"], "calls": list(calls), "restarted": []} | fields)


LIFE = (prepare(1, "a"), unprepare(2, "a"))
DEVICE = ("d", "pool", "dev-0")

BAD = {
    checks.no_device_is_allocated_twice: history(*LIFE, holdings=[Holding("a", DEVICE), Holding("b", DEVICE)]),
    checks.no_device_is_prepared_for_two_claims: history(*LIFE, prepare(1.2, "b"), unprepare(3, "b")),
    checks.no_unprepare_under_a_running_container: history(prepare(1, "a"), unprepare(2, "a", in_use=True)),
    checks.nothing_is_left_prepared: history(prepare(1, "a"), unprepare(2, "a", error="no")),
    checks.every_device_seen_was_prepared: history(*LIFE, sightings=[Sighting("p/c", "d", "b")]),
    checks.deleted_pods_go_away: history(*LIFE, stuck_pods=["p"]),
    checks.no_component_crashed: history(*LIFE, restarted=["the kubelet"]),
}


@pytest.mark.parametrize("check", checks.CHECKS)
def test_each_check_alone_catches_its_bad_history(check):
    assert [each for each in checks.CHECKS if list(each(BAD[check]))] == [check]
    assert len(checks.judge(BAD[check]).broken) == 1


def test_a_good_history_is_good():
    calls = (prepare(0, "b", error="not yet"), prepare(0.1, "a"), *LIFE, prepare(3, "b"), unprepare(4, "b"))
    good = history(*calls, holdings=[Holding("b", DEVICE)], sightings=[Sighting("p/c", "d", "a")])

    assert checks.judge(good) == checks.Judgement([], [])


@pytest.mark.parametrize("thin", [history(), history(*LIFE, restarted=None)], ids=["no-calls", "restarts-unknown"])
def test_having_observed_nothing_is_not_a_pass(thin):
    assert checks.judge(thin).unknown != []


@given(st.permutations([0, 0, 1, 1, 2, 2]), st.lists(st.sampled_from("xy"), min_size=3, max_size=3), st.randoms())
def test_double_use_is_found_exactly_when_lives_on_one_device_overlap(order, devices, random):
    lives = [[at for at, owner in enumerate(order) if owner == claim] for claim in range(3)]
    calls = [c for n, (a, b) in enumerate(lives) for c in (prepare(a, str(n), devices[n]), unprepare(b, str(n)))]
    random.shuffle(calls)
    overlap = any(
        devices[a] == devices[b] and lives[a][0] < lives[b][0] < lives[a][1] for a in range(3) for b in range(3)
    )

    assert bool(checks.judge(history(*calls)).broken) == overlap
