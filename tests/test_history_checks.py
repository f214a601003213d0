from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dra_conformance.checks import invariants
from dra_conformance.checks.history import PREPARE, UNPREPARE, Call, History, Holding, Observation, Revision
from dra_conformance.explore.executors import history_failures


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


def claim(uid, *consumers, deleted=False, asks=None, **result):
    results = [{"request": "r", "driver": "d", "pool": "p", "device": "part"} | result]
    spec = {"devices": {"requests": [{"name": "r", "exactly": asks or {}}]}}
    status = {
        "allocation": {"devices": {"results": results}},
        "reservedFor": [{"name": n, "uid": n} for n in consumers],
    }
    return Revision(f"claim {uid}", uid, [], spec, status, deleted)


def share(uid, amount, **more):
    asks, taken = {"capacity": {"requests": {"memory": amount}}}, {"memory": amount}
    return claim(uid, asks=asks, device="whole", shareID=uid, consumedCapacity=taken, **more)


DRAWS = {"consumesCounters": [{"counterSet": "s", "counters": {"slots": {"value": "1"}}}]}
SLICE = {
    "driver": "d",
    "pool": {"name": "p", "generation": 1, "resourceSliceCount": 1},
    "sharedCounters": [{"name": "s", "counters": {"slots": {"value": "1"}}}],
    "devices": [
        {"name": "whole", "allowMultipleAllocations": True, "capacity": {"d/memory": {"value": "1Gi"}}, **DRAWS},
        {"name": "part", **DRAWS},
    ],
}

BAD = {
    invariants.every_allocation_is_valid: history(*LIFE, slices=[SLICE], claims=[share("a", "1G"), share("b", "74M")]),
    invariants.objects_come_to_rest: history(*LIFE, claims=[claim("a", "p"), claim("a", "p", "q")] * 6),
    invariants.no_device_is_allocated_twice: history(*LIFE, holdings=[Holding("a", DEVICE), Holding("b", DEVICE)]),
    invariants.no_device_is_prepared_for_two_claims: history(*LIFE, prepare(1.2, "b"), unprepare(3, "b")),
    invariants.no_unprepare_under_a_running_container: history(prepare(1, "a"), unprepare(2, "a", in_use=True)),
    invariants.nothing_is_left_prepared: history(prepare(1, "a"), unprepare(2, "a", error="no")),
    invariants.every_device_seen_was_prepared: history(*LIFE, observations=[Observation("p/c", "d", "b")]),
    invariants.deleted_pods_go_away: history(*LIFE, stuck_pods=["p"]),
    invariants.no_component_crashed: history(*LIFE, restarted=["the kubelet"]),
}


@pytest.mark.parametrize("check", invariants.CHECKS)
def test_each_check_alone_catches_its_bad_history(check):
    assert [each for each in invariants.CHECKS if list(each(BAD[check]))] == [check]
    assert len(invariants.judge(BAD[check]).broken) == 1


@pytest.mark.parametrize("start", range(3))
@pytest.mark.parametrize("length", range(17, 20))
def test_loop_is_told_the_same_wherever_it_began_and_was_cut_off(start, length):
    loop = [claim("a", "p"), claim("a"), replace(claim("a"), status={})] * 8

    (finding,) = invariants.objects_come_to_rest(history(claims=[claim("a", "p"), *loop[start : start + length]]))

    assert finding.endswith("between not allocated and reserved for nothing and reserved for p")


@pytest.mark.parametrize(("traits", "blamed"), [({"delete"}, True), ({"delete", "force"}, False)])
def test_explorer_does_not_blame_a_forced_deletion_for_freeing_a_device_early(traits, blamed):
    assert bool(list(history_failures(BAD[invariants.no_device_is_prepared_for_two_claims], traits))) == blamed


def test_a_good_history_is_good():
    calls = (prepare(0, "b", error="not yet"), prepare(0.1, "a"), *LIFE, prepare(3, "b"), unprepare(4, "b"))
    good = history(*calls, holdings=[Holding("b", DEVICE)], observations=[Observation("p/c", "d", "a")])

    assert invariants.judge(good) == invariants.Judgement([], [])


@pytest.mark.parametrize(
    "thin",
    [history(), history(Call("d", "n", "Start", 0, 1)), history(*LIFE, restarted=None)],
    ids=["no-calls", "no-kubelet", "restarts-unknown"],
)
def test_having_observed_nothing_is_not_a_pass(thin):
    assert invariants.judge(thin).unknown != []


@given(st.permutations([0, 0, 1, 1, 2, 2]), st.lists(st.sampled_from("xy"), min_size=3, max_size=3), st.randoms())
def test_double_use_is_found_exactly_when_lives_on_one_device_overlap(order, devices, random):
    lives = [[at for at, owner in enumerate(order) if owner == claim] for claim in range(3)]
    calls = [c for n, (a, b) in enumerate(lives) for c in (prepare(a, str(n), devices[n]), unprepare(b, str(n)))]
    random.shuffle(calls)
    overlap = any(
        devices[a] == devices[b] and lives[a][0] < lives[b][0] < lives[a][1] for a in range(3) for b in range(3)
    )

    assert bool(invariants.judge(history(*calls)).broken) == overlap


@pytest.mark.parametrize(
    ("claims", "overdrawn"),
    [
        ([share("a", "512Mi"), share("b", "512Mi")], False),
        ([share("a", "1Gi"), share("a", "1Gi", deleted=True), share("b", "1Gi")], False),
        ([share("a", "1Gi"), share("b", "1Gi"), share("a", "1Gi", deleted=True)], True),
        ([share("a", "1"), claim("b")], True),
        ([share("a", "1"), claim("b", asks={"adminAccess": True}, adminAccess=True)], False),
        ([share("a", "1"), replace(claim("b"), by_hand=True)], False),
        ([replace(claim("b"), by_hand=True), share("a", "1")], True),
    ],
    ids=["exact", "in-turn", "for-a-moment", "counter", "admin", "by-hand", "after-one-by-hand"],
)
def test_capacity_and_counters_hold_at_every_moment(claims, overdrawn):
    assert bool(invariants.judge(history(*LIFE, slices=[SLICE], claims=claims)).broken) == overdrawn


def test_many_changes_are_no_unrest_unless_they_repeat():
    visits = [each for number in range(20) for each in (claim("a", "p"), claim("a", "p", f"visitor-{number}"))]

    assert invariants.judge(history(*LIFE, claims=visits)).broken == []


@pytest.mark.parametrize(("pods", "restless"), [("abcdefgh", False), ("aaaaaaaa", True), ("abababab" * 2, True)])
def test_a_claim_may_be_allocated_again_and_again_only_for_new_pods(pods, restless):
    free = replace(claim("a"), status={}, finalizers=[])
    turns = [each for pod in pods for each in (replace(free, finalizers=["f"]), claim("a", pod), free)]

    assert bool(invariants.judge(history(*LIFE, claims=turns)).broken) == restless


def test_a_crash_shows_its_panic_and_no_slow_machine_explains_it():
    judgement = invariants.judge(history(*LIFE, restarted=["the kubelet"], panics={"the kubelet": "panic: nil map"}))

    assert (judgement.broken, judgement.timeouts) == (["the kubelet restarted by itself\npanic: nil map"], [])
