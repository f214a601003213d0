"""What users stored with a release opens, whole, in this one."""

import json
import tomllib
from pathlib import Path

import pytest

from dra_conformance.config.lanes import load_lane
from dra_conformance.config.renames import current_id
from dra_conformance.driver.config import load_config
from dra_conformance.report.stored import load_report
from dra_conformance.report.waivers import load_waivers

RELEASED = Path(__file__).with_name("released")


def within(old, new):
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.mark.parametrize("name", ["report-1.json", "report-1-rounds.json"])
def test_report(name):
    opened = json.loads(load_report(RELEASED / name).model_dump_json())
    for test in opened["tests"]:
        test["id"] = test["former_id"] or test["id"]

    assert within(json.loads((RELEASED / name).read_text()), opened)


def test_lane_file():
    file = load_lane(str(RELEASED / "lane-1.toml")).file

    assert (str(file.kubernetes), file.since, file.until, file.ci) == ("v1.33.4", 32, 34, ["nightly"])
    assert within(tomllib.loads((RELEASED / "lane-1.toml").read_text())["clusters"], file.model_dump()["clusters"])


def test_waiver_file(catalogue):
    lines = load_waivers(RELEASED / "waivers-1.toml", [test.id for test in catalogue], ["default"])

    stored = tomllib.loads((RELEASED / "waivers-1.toml").read_text())["waivers"]
    assert [line.model_dump() for line in lines] == [each | {"test": current_id(each["test"])} for each in stored]


def test_driver_file():
    file = RELEASED / "driver-1.toml"

    assert within(tomllib.loads(file.read_text()), load_config(file).model_dump())
