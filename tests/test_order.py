from dra_conformance.runner.selection import in_order
from samples import declaration

TESTS = [declaration(id=name, traits=["slow"] if name.isupper() else []) for name in "abcDEf"]


def order(seed):
    return "".join(test.id for test in in_order(TESTS, seed))


def test_slow_tests_start_first_on_different_workers_and_none_is_lost():
    assert order(None) == "DaEbcf"


def test_a_seed_gives_the_same_other_order_each_time():
    assert order(1) == order(1) != order(2)
    assert sorted(order(1)) == sorted("abcDEf")
