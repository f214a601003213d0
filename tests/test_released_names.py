"""What a program could name in a release is still there."""

import argparse
import importlib
import re
from pathlib import Path

from action_steps import ACTION
from dra_conformance import cli, explore, testing
from dra_conformance.base.paths import data_root
from dra_conformance.lanes import marks
from dra_conformance.lanes.files import lane_names
from dra_conformance.plugin import fixtures

RELEASED = Path(__file__).with_name("released") / "names.txt"


def options_of(command):
    parser = argparse.ArgumentParser()
    importlib.import_module(f"dra_conformance.cli.{command}").add_arguments(parser)
    return parser._option_string_actions


def public_names(catalogue):
    kinds = {
        "action": [f"{side} {name}" for side in ("inputs", "outputs") for name in ACTION[side]],
        "export": [*testing.__all__, *(f"explore.{name}" for name in explore.__all__)],
        "fixture": [
            name for name, value in vars(fixtures).items() if name[0] != "_" and "pytest_fixture" in repr(value)
        ],
        "lane": lane_names(),
        "make": re.findall(r"^([a-z0-9]+):", (data_root() / "Makefile").read_text(), re.MULTILINE),
        "mark": marks.NAMES,
        "option": [f"{command} {option}" for command in cli.COMMANDS for option in options_of(command)],
        "test": [test.id for test in catalogue],
    }
    return {f"{kind} {name}" for kind, names in kinds.items() for name in names}


def test_no_released_name_is_gone(catalogue):
    assert set(RELEASED.read_text().splitlines()) - public_names(catalogue) == set()


def test_each_public_name_is_on_record(catalogue):
    new = sorted(public_names(catalogue) - set(RELEASED.read_text().splitlines()))

    assert not new, "\n".join([f"add these lines to {RELEASED.name}:", *new])
