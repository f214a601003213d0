"""The table of earlier test ids, held against the tests that there are now."""

import pytest

from dra_conformance.cli.isolated import catalogue
from dra_conformance.config.renames import current_id, renames
from dra_conformance.report import records


@pytest.fixture(scope="module")
def ids():
    """The id of each case, and that of each test without its case."""
    cases = {test.id for test in catalogue()}
    return cases | {case.partition("[")[0] for case in cases}


def test_each_new_id_exists(ids):
    assert {new for new in renames().values() if new} - ids == set()


def test_no_old_id_exists(ids):
    assert renames().keys() & ids == set()


def test_records_have_no_old_id():
    recorded = {each for record in records.load().values() for run in record.values() for each in run.outcomes()}

    assert {each for each in recorded if current_id(each) != each} == set()


def test_case_follows_its_test_unless_it_has_an_entry_of_its_own():
    moved = "test_step_that_leads_nowhere_is_invalid[zero]"
    holders = "e2e/test_holders.py::test_force_deleted_pod_gives_its_device_back"

    assert current_id(f"e2e/test_validation.py::{moved}") == f"e2e/test_api.py::{moved}"
    assert current_id(f"{holders}[named]") == "e2e/test_prepare.py::test_force_deleted_pod_is_unprepared"
    assert current_id(f"{holders}[generated]") == f"{holders}[generated]"
