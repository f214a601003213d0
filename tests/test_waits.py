import pytest

from dra_conformance.base import waits
from dra_conformance.base.waits import NotInTime, Unreachable, throughout, until


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(waits, "time", Clock())


def readings(*values):
    remaining = list(values)

    def read():
        value = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        if isinstance(value, Exception):
            raise value
        return value

    return read


def test_a_wait_says_what_it_wanted_and_last_saw():
    with pytest.raises(NotInTime, match=r"expected: three, within 45 s\nseen: 2"):
        until("three", readings(1, 2), equals=3)


def test_silence_is_ridden_out_but_is_never_a_finding():
    assert until("an answer", readings(Unreachable("away"), 1)) == 1
    with pytest.raises(Unreachable):
        until("an answer", readings(Unreachable("away")))


def test_a_mistake_in_the_test_ends_the_wait_at_once():
    with pytest.raises(KeyError):
        until("an answer", readings(KeyError("typo"), 1))


def test_a_streak_starts_again_after_a_bad_reading():
    assert until("two in a row", readings(1, 0, 2, 3, 4), times=2) == 3


def test_one_bad_reading_breaks_a_rule_that_must_hold_throughout():
    with pytest.raises(AssertionError, match=r"seen after 0\.6 s: 0"):
        throughout("truth", readings(1, 1, 0, 1), seconds=3)


def test_one_factor_stretches_every_deadline(monkeypatch):
    waits.stretch_deadlines(2.5)

    with pytest.raises(NotInTime, match="within 25 s"):
        until("three", readings(1), equals=3, deadline=10)


@pytest.mark.parametrize("how", [{"equals": {"uid"}}, {"good": {"uid"}.__eq__}])
def test_a_reading_of_another_type_is_not_good(how):
    assert until("the uid", readings(["somebody-else"], {"uid"}), **how) == {"uid"}
    with pytest.raises(NotInTime, match="somebody-else"):
        throughout("the uid", readings(["somebody-else"]), **how, seconds=1)


def test_a_wait_can_want_a_false_value_but_not_two_things():
    assert until("nothing", readings(1, None), equals=None) is None
    with pytest.raises(TypeError, match="not both"):
        until("three", readings(3), lambda _: False, equals=3)
