import json
import shutil

import pytest

from dra_conformance.vendor.cdi import Specs, is_well_formed
from dra_conformance.vendor.config import example
from dra_test_driver.standalone.defects import DEFECTS
from on_clusters.test_defects import CAUGHT_BY


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("device_class", "deviceclass", "did you mean 'device_class'"),
        ('"deploy.yaml"', '"other.yaml"', "kind.manifests[0]: there is no 'other.yaml' relative to this file"),
        ('"deploy.yaml"', '"driver.toml"', "driver.toml: not valid YAML"),
        ('"app=standalone-driver"', '""', "pods.selector: '' should look like"),
        ("check =", 'image = "x"\n#', "workload: image needs check"),
        ('"example"', "2027-01-01", "claim.parameters: JSON cannot hold this"),
        ('[kind]\nmanifests = ["deploy.yaml"]', "", "kind: is needed to install the driver"),
        ("[kind]", '[kind]\nimages = ["driver.tar"]', "kind.images[0]: there is no 'driver.tar'"),
    ],
)
def test_a_mistake_in_a_drivers_file_is_told_before_anything_starts(command, tmp_path, old, new, complaint):
    file = shutil.copytree(example().parent, tmp_path / "mine") / "driver.toml"
    file.write_text(file.read_text().replace(old, new))

    status, printed = command("driver", "--config", file)

    assert complaint in printed
    assert status == 2


@pytest.mark.parametrize(
    ("cdi_id", "good"),
    [
        ("gpu.example.com/gpu=0", True),
        ("k8s.gpu.example.com/claim=1a-2b:mig_0", True),
        ("gpu-0", False),
        ("example.com=gpu", False),
        ("1st.example.com/gpu=0", False),
        ("example.com/gpu=", False),
        ("example.com/gpu=a/b", False),
    ],
)
def test_the_form_of_a_cdi_id(cdi_id, good):
    assert is_well_formed(cdi_id) == good


def spec(*names):
    devices = [{"name": name, "containerEdits": {"env": [f"D={name}"]}} for name in names]
    return json.dumps({"cdiVersion": "0.5.0", "kind": "a.test/gpu", "devices": devices}, indent="\t")


def test_an_id_resolves_if_one_file_of_a_folder_defines_it():
    in_yaml = "cdiVersion: 0.5.0\nkind: a.test/gpu\ndevices: [{name: yaml, containerEdits: {}}]"
    specs = Specs(
        {
            "/etc/cdi/a.json": spec("overridden"),
            "/run/cdi/a.json": spec("once", "twice", "overridden"),
            "/run/cdi/b.json": spec("twice"),
            "/run/cdi/c.yaml": in_yaml,
            "/run/cdi/cut.json": spec("cut")[:-9],
        }
    )

    unresolved = specs.unresolved(f"a.test/gpu={name}" for name in ("once", "twice", "overridden", "yaml", "cut", "no"))

    assert {each.partition("=")[2] for each in unresolved} == {"twice", "cut", "no"}


def test_files_that_were_there_before_or_are_anothers_are_no_leak():
    before = {"/static.json": spec("0")}
    now = Specs(before | {"/new.json": spec("1"), "/uid-1.json": "", "/theirs.json": spec("2")})

    assert now.files_of("uid-1", ["a.test/gpu=0", "a.test/gpu=1"], since=Specs(before)) == {"/new.json", "/uid-1.json"}


def test_every_check_has_its_source_its_advice_and_a_defect_that_it_catches(catalogue):
    checks = [test for test in catalogue if test.area == "driver"]

    assert [test.id for test in checks if not (test.advice and test.references[0].startswith("https://"))] == []
    assert {name for _, name, _ in CAUGHT_BY} == {test.id.partition("::test_")[2] for test in checks}
    assert {defect for defect, _, _ in CAUGHT_BY} == set(DEFECTS)
