"""A report says which suite made it, and a change in the suite is never taken for one in Kubernetes."""

from dataclasses import replace

import pytest

from dra_conformance.config import digests
from dra_conformance.config.known_bugs import known_bugs
from samples import BUGGY_TEST, passing_report, saved, with_known_bug, with_outcome

SOURCE = """
import pytest
from helpers import far
from library import until

pytestmark = pytest.mark.claims
LIMIT, UNUSED = 2, 3
OTHER = 4

@pytest.fixture
def pod(ns):
    return ns.run_pod(LIMIT)

@pytest.fixture(autouse=True)
def always():
    pass

@pytest.mark.parametrize("size", [1])
def test_it(pod, size):
    'The rule.'
    assert until(pod) == far(size)

def test_other():
    assert OTHER
"""


def digest_of(folder, source=SOURCE, helpers="def far(size): return size", conftest=""):
    folder.mkdir()
    for name, text in (("test_x.py", source), ("helpers.py", helpers), ("conftest.py", conftest)):
        (folder / name).write_text(text)
    return digests.of_test(folder / "test_x.py", "test_it")


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("== far", "!= far", True),
        ("[1]", "[2]", True),
        ("= 2, 3", "= 5, 3", True),
        ("run_pod", "create_pod", True),
        ("    pass", "    print()", True),
        ("mark.claims", "mark.pools", True),
        ("from library", "from another", True),
        ("assert OTHER", "assert not OTHER", False),
        ("OTHER = 4", "OTHER = 5", False),
        ("import until", "import throughout, until", False),
        ("'The rule.'", "'In other words.'  # And a comment.", False),
        ("until(pod)", "until(\n        pod,\n    )", False),
        ("\n", "\r\n", False),
    ],
)
def test_a_digest_changes_with_all_that_the_test_uses_and_with_nothing_else(tmp_path, old, new, changes):
    assert old in SOURCE
    assert (digest_of(tmp_path / "a") != digest_of(tmp_path / "b", SOURCE.replace(old, new))) == changes


@pytest.mark.parametrize("module", ["helpers", "conftest"])
def test_a_digest_changes_with_the_modules_beside_the_test(tmp_path, module):
    assert digest_of(tmp_path / "a") != digest_of(tmp_path / "b", **{module: "def far(size): return 0"})


def test_a_digest_changes_with_the_code_that_judges_every_test(tmp_path, monkeypatch):
    before = digest_of(tmp_path / "a")
    monkeypatch.setattr(digests, "_SHARED_CODE", [each for each in digests._SHARED_CODE if "checks" not in each])
    monkeypatch.setattr(digests, "_shared_code", digests._shared_code.__wrapped__)

    assert digest_of(tmp_path / "b") != before


def test_each_test_function_has_a_digest_of_its_own(catalogue):
    functions = {test.id.partition("[")[0]: test.digest for test in catalogue}

    assert len(set(functions.values())) == len(functions)


def test_the_suites_digest_changes_with_a_test_and_with_what_excuses_it(catalogue, monkeypatch):
    first, *others = catalogue
    found = {digests.of_suite(catalogue), digests.of_suite([replace(first, digest="x"), *others])}
    found.add(digests.of_suite([replace(first, provisional=not first.provisional), *others]))
    name, bug = next(iter(known_bugs().items()))
    monkeypatch.setitem(known_bugs(), name, bug.model_copy(update={"fixed": []}))

    assert len(found | {digests.of_suite(catalogue)}) == 4


@pytest.fixture
def today(catalogue):
    return passing_report("default", catalogue).model_copy(update={"suite_digest": "today"})


def earlier(report, changed=BUGGY_TEST, suite_digest="earlier"):
    """As a suite would have made it in which that test was another. With no digest, as the first releases did."""
    copy = report.model_copy(deep=True, update={"suite_digest": suite_digest})
    for test in copy.tests:
        test.digest = "" if not suite_digest else "other" if test.id == changed else test.digest
    return copy


def of_another_build(report):
    copy = report.model_copy(deep=True)
    copy.candidate.programs["kubelet"].sha256 = "1" * 64
    return copy


@pytest.fixture
def run(command, tmp_path):
    def run(name, *words):
        parts = [word if isinstance(word, str) else saved(word, tmp_path / str(n)) for n, word in enumerate(words)]
        return command(name, *(["--lanes=default"] * (name == "gate")), *parts)

    return run


@pytest.mark.parametrize("suite_digest", ["earlier", ""])
def test_the_gate_counts_no_pass_of_a_test_that_has_since_changed(run, today, suite_digest):
    status, printed = run("gate", earlier(today, suite_digest=suite_digest))

    assert (status, "tests that have changed since it was made" in printed) == (3, True)
    assert run("gate", earlier(today, suite_digest=suite_digest), today)[0] == 0


def test_the_gate_counts_the_passes_of_the_other_tests(run, today):
    only_that_one = today.model_copy(update={"tests": [test for test in today.tests if test.id == BUGGY_TEST]})

    assert run("gate", earlier(today), only_that_one)[0] == 0


def test_the_gate_counts_a_failure_of_any_suite_and_makes_none_of_an_old_excuse(run, today):
    excused = with_outcome(today, "known-bug", known_bug="https://example.org/1", message="since delisted")

    assert run("gate", earlier(with_outcome(today, "failed"), suite_digest=""), today)[0] == 1
    assert run("gate", earlier(excused, suite_digest=""), today)[0] == 0


@pytest.mark.parametrize("suite_digest", ["earlier", ""])
def test_a_changed_test_is_not_worse_and_leaves_a_doubt_unless_the_build_is_the_same(run, today, suite_digest):
    before, after = earlier(today, suite_digest=suite_digest), with_known_bug(today)
    status, printed = run("compare", before, after)

    assert (status, "0 worse" in printed, "(the suite changed)" in printed) == (0, True, True)
    assert run("compare", of_another_build(before), after)[0] == 3
    assert run("gate", after, "--baseline", before)[0] == 0
    assert run("gate", after, "--baseline", of_another_build(before))[0] == 3


def test_an_unchanged_test_is_still_worse_in_a_changed_suite(run, today):
    before, after = of_another_build(earlier(today, changed=today.tests[0].id)), with_known_bug(today)

    assert (run("compare", before, after)[0], run("gate", after, "--baseline", before)[0]) == (1, 1)


def test_a_test_that_is_new_or_has_lost_its_excuse_is_not_worse(run, today):
    after = with_outcome(today, "failed")
    without = earlier(today.model_copy(update={"tests": today.tests[1:]}))
    excused = earlier(with_outcome(today, "known-bug"))

    assert [run("compare", before, after)[0] for before in (without, excused)] == [0, 0]
    assert [run("compare", of_another_build(before), after)[0] for before in (without, excused)] == [3, 3]


def test_reports_with_no_digests_tell_their_suites_apart_by_their_lanes(run, today):
    second = earlier(with_known_bug(today), suite_digest="")
    same = earlier(today, suite_digest="")
    first = same.model_copy(update={"lane_sha256": "fewer areas", "tests": same.tests[1:]})

    assert (run("compare", first, second)[0], run("compare", same, second)[0]) == (0, 1)


def test_a_waiver_of_a_removed_test_still_opens(run, today, tmp_path):
    gone = "e2e/test_workload.py::test_controller_manager_without_the_gate_generates_a_claim_for_each_member"
    (tmp_path / "w.toml").write_text(f'waivers = [{{ test = "{gone}", until = 2999-01-01, reason = "backported" }}]')

    assert run("gate", today, f"--waivers={tmp_path / 'w.toml'}")[0] == 0
