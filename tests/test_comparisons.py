from dra_conformance.plugin.judging import pytest_assertrepr_compare
from dra_conformance.testing.context import Among, Names

RESERVED = Among({"1"}, "the reservations", Names({"1": "pod `first`", "2": "pod `second`"}))


def test_set_on_the_left_is_blamed_by_name():
    assert pytest_assertrepr_compare("==", RESERVED, {"2"})[1:] == [
        "pod `second` is not among the reservations",
        "pod `first` should not be among the reservations",
    ]


def test_set_on_the_right_may_be_the_expectation_and_is_not_blamed():
    assert pytest_assertrepr_compare("==", {"2"}, RESERVED)[1:] == [
        "pod `second` is not among the reservations",
        "pod `first` is only among the reservations",
    ]
