"""Telling two devices apart, by their attributes and by what CDI injects for each."""

import json

import pytest

from dra_conformance.driver.cdi import Specs
from dra_conformance.driver.testing.identity import hardware_names, is_other_hardware, naming, without_the_claim

GPU = {"uuid": "GPU-1", "resource.kubernetes.io/pciBusID": "0000:07:00.0", "pciId": "0x20b0", "index": 0}


@pytest.mark.parametrize(
    ("changes", "is_other"),
    [
        ({"uuid": "GPU-2", "resource.kubernetes.io/pciBusID": "0000:0f:00.0"}, True),
        ({"uuid": "a slot of GPU-1"}, False),
        ({"index": 1}, False),
    ],
)
def test_devices_are_other_hardware_if_all_that_names_hardware_differs(changes, is_other):
    assert is_other_hardware(hardware_names(GPU), hardware_names(GPU | changes)) is is_other


def test_devices_with_no_such_attribute_may_be_slots_of_one():
    assert not is_other_hardware(hardware_names({"index": 0}), hardware_names({"index": 1}))


def test_the_claims_own_name_tells_no_device_apart():
    lines = ["env CPUS_1A_2B=0-3", "mounts hostPath=/run/1a-2b/first-claim"]

    assert without_the_claim(lines, "first-claim", "1a-2b") == {
        "env CPUS_<claim>=0-3",
        "mounts hostPath=/run/<claim>/<claim>",
    }


def test_a_name_counts_only_as_a_whole_word_that_is_long_enough():
    lines = ["env A=gpu-10", "env B=GPU-1,GPU-3", "deviceNodes path=/dev/1"]

    assert naming(lines, ["GPU-1", "1", 1]) == {"env B=GPU-1,GPU-3"}


def test_what_is_injected_has_the_files_own_edits_and_no_order():
    def injected(listed):
        device = {"name": "0", "containerEdits": {"env": [f"GPUS={listed}"], "mounts": None}}
        spec = {"cdiVersion": "0.5.0", "kind": "a.test/gpu", "devices": [device]}
        text = json.dumps(spec | {"containerEdits": {"deviceNodes": [{"path": "/dev/ctl"}]}})
        return Specs({"/a.json": text, "/list.json": "[]"}).injected(["a.test/gpu=0"])

    assert injected("1,0") == injected("0,1") == {"env GPUS=0,1", "deviceNodes path=/dev/ctl"}
