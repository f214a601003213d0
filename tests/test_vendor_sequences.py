"""The model of what a driver has prepared, and the sequences that are made from it."""

from pathlib import Path

import pytest

from dra_conformance.base import waits
from dra_conformance.driver.sequences import FIXED, Model, Step, Verb, generated, possible, shrunk
from dra_conformance.driver.testing import SequencePlayer, sequence_player
from dra_test_driver.standalone import service
from on_clusters.test_defects import AFTER_A_RESTART, CAUGHT_BY, IN_SEQUENCES
from standalone_in_process import Driver, Plugin

PREPARE, UNPREPARE, CANCEL, DELETE = (
    Step(verb, "a") for verb in (Verb.PREPARE, Verb.UNPREPARE, Verb.CANCEL, Verb.DELETE)
)


@pytest.mark.parametrize(
    ("steps", "prepared"),
    [
        ([PREPARE, PREPARE, UNPREPARE], "no"),
        ([CANCEL], "maybe"),
        ([PREPARE, CANCEL], "yes"),
        ([PREPARE, Step(Verb.BAD_BATCH, "a"), Step(Verb.KILL)], "yes"),
        ([PREPARE, DELETE], "maybe"),
        ([PREPARE, Step(Verb.REPLACE, "a")], "no"),
        ([Step(Verb.REPLACE, "a"), PREPARE, Step(Verb.UNPREPARE_OLD, "a")], "yes"),
    ],
)
def test_the_model_is_sure_only_of_what_every_sound_driver_does(steps, prepared):
    model = Model()
    for step in steps:
        model.apply(step)

    assert model.claims["a"].prepared == prepared


def test_the_fixed_sequences_are_possible_and_have_every_verb():
    assert [possible(steps) for steps in FIXED] == FIXED
    assert {step.verb for steps in FIXED for step in steps} == set(Verb)


def test_with_one_device_the_second_claim_is_left_out():
    assert possible([Step(Verb.PREPARE, "ab"), Step(Verb.CANCEL, "b"), DELETE, PREPARE], ["a"]) == [PREPARE, DELETE]


def test_a_failure_is_shrunk_to_the_steps_that_it_needs():
    def fails(steps):
        return steps.count(PREPARE) > 1 and UNPREPARE in steps

    assert shrunk([CANCEL, PREPARE, Step(Verb.PREPARE, "b"), PREPARE, UNPREPARE, UNPREPARE], fails) == [
        PREPARE,
        PREPARE,
        UNPREPARE,
    ]


def test_as_many_different_sequences_are_generated_as_were_asked_for_and_no_file_is_left():
    before = set(Path().iterdir())

    found = generated(12)

    assert len(set(found)) == 12
    assert [tuple(possible(steps)) for steps in found] == found == generated(12)
    assert set(Path().iterdir()) == before


@pytest.fixture
def play(tmp_path, monkeypatch):
    """The driver answers in this process, so there is nothing to wait for."""
    monkeypatch.setattr(service, "_SETTLING_SECONDS", 0)
    monkeypatch.setattr(sequence_player, "_LEAST_SECONDS_TO_SETTLE", 0)
    monkeypatch.setattr(waits, "stretched", lambda _: 0)

    def play(sequences, defect=None):
        driver = Driver(tmp_path, defect)
        SequencePlayer(driver, Plugin(driver)).assert_agrees(sequences)
        return driver

    return play


@pytest.mark.parametrize("defect", [None, "leaks-cdi", "forgets", "double-books", "waits-for-unprepare"])
def test_a_driver_that_misses_at_most_a_recommendation_agrees_with_the_model(play, defect):
    driver = play([*FIXED, *generated(5)], defect)

    assert sorted(driver.stored) == ["claim-dev-0", "claim-dev-1"]


@pytest.mark.parametrize(
    ("defect", "evidence"),
    [(defect, evidence) for defect, check, evidence in CAUGHT_BY if check in (IN_SEQUENCES, AFTER_A_RESTART)],
)
def test_a_defect_is_told_by_the_few_steps_that_show_it(play, defect, evidence):
    with pytest.raises(AssertionError) as failure:
        play(FIXED, defect)

    assert evidence in f"{failure.value}\n"
