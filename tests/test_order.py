from types import SimpleNamespace

from dra_conformance.runner.selection import slow_ones_first


def test_slow_tests_start_first_on_different_workers_and_none_is_lost():
    tests = [SimpleNamespace(id=name, traits=["slow"] if name.isupper() else []) for name in "abcDEf"]

    assert "".join(test.id for test in slow_ones_first(tests)) == "DaEbcf"
