"""The comparison with upstream's tests names only what exists, and is the source of the mark `upstream`."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import ValidationError

from dra_conformance.base.files import data_root
from dra_conformance.config import renames, upstream
from dra_conformance.report.formats import coverage

ROLLING_UPDATE = "e2e/test_registration.py::test_new_instance_takes_over_in_a_rolling_update"


@pytest.fixture
def compared(monkeypatch):
    """Puts these tests in the place of upstream's."""

    def put(*tests):
        made_up = upstream.Comparison(release="1.0.0", files={"a.go": [upstream.UpstreamTest(**t) for t in tests]})
        for module in (upstream, coverage):
            monkeypatch.setattr(module, "comparison", lambda: made_up)
        upstream._names.cache_clear()

    yield put
    upstream._names.cache_clear()


def listed(*words, folder):
    command = [Path(sys.executable).with_name("dra-conformance"), "list", "--json", *words]
    return json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=120).stdout)


def test_each_test_of_upstreams_has_a_name_of_its_own():
    names = [each.name for each in upstream.comparison().tests()]

    assert len(set(names)) == len(names) > 0


def test_each_test_of_ours_that_is_named_exists(catalogue):
    known = {name for test in catalogue for name in (test.id, test.id.partition("[")[0])}
    named = {ours for each in upstream.comparison().tests() for ours in each.ours}

    assert {ours for ours in named if renames.current_id(ours) not in known} == set()


def test_the_suite_writes_the_mark_only_for_a_test_that_upstream_has_retired():
    lines = [line for file in data_root().glob("e2e/**/*.py") for line in file.read_text().splitlines()]

    assert [line for line in lines if "mark.upstream" in line and "retired" not in line] == []


def test_an_entry_needs_our_tests_or_a_reason():
    with pytest.raises(ValidationError, match="say in `lacking` why"):
        upstream.UpstreamTest(name="bare")


def test_an_id_without_a_case_stands_for_every_case(compared):
    compared({"name": "all", "ours": ["f.py::test_a"]}, {"name": "one", "ours": ["f.py::test_a[x]"]})

    found = {name: upstream.counterparts(f"f.py::{name}") for name in ("test_a", "test_a[x]", "test_a[y]", "test_ab")}

    assert found == {"test_a": ["all"], "test_a[x]": ["one", "all"], "test_a[y]": ["all"], "test_ab": []}


def test_a_renamed_test_keeps_its_counterpart(compared, monkeypatch):
    monkeypatch.setattr(renames, "renames", lambda: {"old.py::test_a": "new.py::test_b"})
    compared({"name": "theirs", "ours": ["old.py::test_a[x]"]})

    assert (upstream.counterparts("new.py::test_b[x]"), upstream.counterparts("old.py::test_a[x]")) == (["theirs"], [])


def test_the_page_counts_only_tests_that_it_was_given(compared, catalogue):
    compared(
        {"name": "whole", "ours": ["any"]},
        {"name": "half", "ours": ["any"], "lacking": "The rest."},
        {"name": "not selected", "ours": ["any"]},
        {"name": "library", "lacking": "No cluster has it."},
    )

    page = coverage.as_markdown([replace(catalogue[0], upstream=["whole", "half"])])

    assert "**1 in full**, 1 in part, and 2 not at all" in page
    assert "| library | **None** | No cluster has it. |" in page


def test_the_mark_selects_the_tests_that_the_comparison_names(catalogue):
    selected = {each["id"]: each["upstream"] for each in listed("-m", "upstream", folder=data_root())}

    assert selected == {test.id: test.upstream for test in catalogue if test.upstream}
    assert selected[f"{ROLLING_UPDATE}[short-name]"] == ["kubelet rolling update"]


def test_a_users_test_may_write_the_mark(tmp_path):
    text = 'import pytest\n@pytest.mark.upstream("theirs")\ndef test_marked(ns): ...\ndef test_plain(ns): ...\n'
    (tmp_path / "test_mine.py").write_text(text)

    (entry,) = listed("test_mine.py", "-m", "upstream", folder=tmp_path)

    assert entry["upstream"] == ["theirs"]
