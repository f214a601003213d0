import pytest

from dra_conformance.config import times
from dra_conformance.plugin.selection import in_order
from samples import declaration

TESTS = [declaration(id=name, labels=["slow"] if name == "S" else []) for name in "abcDEfgSh"]


@pytest.fixture
def order(monkeypatch):
    monkeypatch.setattr(times, "of_test", lambda name: {"D": 20, "E": 40, "f": 9}.get(name, 0))
    return lambda seed=None, workers=2, tests=TESTS: "".join(test.id for test in in_order(tests, seed, workers))


def test_the_longest_start_first_on_different_workers_and_a_slow_one_counts_as_long_before_it_is_timed(order):
    assert order() == "SgEhDfabc"


@pytest.mark.parametrize("workers", [0, 1, 2, 5, 12])
@pytest.mark.parametrize("count", range(len(TESTS) + 1))
def test_none_is_lost_or_run_twice(order, workers, count):
    assert sorted(order(workers=workers, tests=TESTS[:count])) == sorted(test.id for test in TESTS[:count])


def test_one_worker_keeps_to_the_order_of_the_files(order):
    assert order(workers=1) == "abcDEfgSh"


def test_a_seed_gives_the_same_other_order_each_time(order):
    assert order(1) == order(1) != order(2)
    assert sorted(order(1)) == sorted("abcDEfgSh")
