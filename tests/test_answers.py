"""What the page and the summaries say that a report means."""

import html
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from dra_conformance.config import exposure
from dra_conformance.report.formats import markdown, terminal
from dra_conformance.report.formats.answers import answers_of
from dra_conformance.report.formats.junit import junit
from dra_conformance.report.formats.page import page
from dra_conformance.report.model import Candidate, ClusterRecord, NewMinor, Program, Report, Result, verdict_of
from dra_conformance.report.ownership import is_our_report
from made_up_bugs import BUGS
from samples import saved

GATE_OFF = "needs DRADeviceTaints on, and the lane has it otherwise"
TOO_OLD = "the rule is for 1.35 and later, and the kubelet is v1.34.3"


@pytest.fixture(autouse=True)
def own_list(monkeypatch):
    monkeypatch.setattr(exposure, "known_bugs", lambda: BUGS)


@pytest.fixture(params=["page", "terminal", "markdown"])
def told(request):
    """The words of a report, in each form."""
    forms = {"page": page, "terminal": lambda each: terminal.summary(each, None), "markdown": markdown.summary}
    return lambda report: html.unescape(forms[request.param](report))


def result(outcome="passed", **fields):
    return Result(
        **{"id": f"test_{outcome}", "cluster": "main", "area": "claims", "state": "ran"} | fields, outcome=outcome
    )


def met(*names, outcome="known-bug"):
    return [result(outcome, id=f"test_{name}", known_bug=BUGS[name].link) for name in names]


def report_of(*tests, version="v1.34.3", **fields):
    candidate = Candidate(version=version, source="packages")
    report = Report(verdict="pass", lane="default", candidate=candidate, tests=list(tests), **fields)
    return report.model_copy(update={"verdict": verdict_of(report)})


def test_a_pass_above_known_bugs_ranks_and_links_them_and_gives_the_upgrade(told):
    words = told(report_of(*met("lax", "late", "patched", "worst")))

    assert "if you can live with 4 known bugs. At worst, a pod gets or loses a device" in words
    assert "v1.34.20 mends 2 of the 4 known bugs (1 stuck, 1 wrong report)." in words
    assert re.search(r"v1.36.2 mends 3 of the 4 .* brings 1 other \(1 crash\). It turns on .* 1 more", words)
    assert words.index("Title of worst") < words.index("Title of patched") < words.index("Title of late")
    assert "https://bugs.test/worst" in words
    assert "has 1 more that the run did not try" in words
    assert ("bugs --kubernetes 1.34.3" in words, re.findall("Nothing (?:to do|needs)", words)) == (True, [])


def test_only_the_page_has_every_bug_and_only_web_addresses_of_the_list_are_links():
    report = report_of(*met("lax", "late", "patched", "worst"), result("known-bug", known_bug="https://gone.test/1"))

    shown = page(report)

    assert "Title of lax" not in terminal.summary(report, None) + markdown.summary(report)
    assert [each in shown for each in ("Title of lax", "https://gone.test/1", "Victims of gated")] == [True] * 3
    links = set(re.findall('<a href="([^#].*?)"', shown))
    assert links == {BUGS[name].link for name in ("late", "patched", "worst", "gated")}


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["patched"], ["v1.34.4 mends 1 of the 1 known bug"]),
        (["patched", "lax"], ["v1.34.4 mends 1 of the 2 known bugs"]),
        (
            ["worst"],
            ["No patch of 1.34 is known to mend a known bug that the run met.", "v1.36.2 mends 1 of the 1 known bug"],
        ),
        (["lax", "gated"], ["No release is known to mend a known bug that the run met."]),
        (["gone"], ["Today's list does not have 1 of the 1 known bug for v1.34.3 itself."]),
    ],
)
def test_the_upgrade_is_the_lowest_named_fix_that_mends_most(names, advice):
    upgrades = answers_of(report_of(*met(*names))).bugs.upgrades

    assert [line.partition(" (")[0] for line in upgrades] == advice


@pytest.mark.parametrize(
    ("trip", "name", "fixes"),
    [
        ([], "patched", ["v1.33.6"]),
        (["up"], "patched", ["v1.34.4", "v1.33.6"]),
        (["up"], "gone", ["v1.33.9"]),
        (["up"], "late", ["v1.34.20"]),
    ],
)
def test_a_bug_stands_under_the_version_of_its_own_component(trip, name, fixes):
    cluster = ClusterRecord(name="main", provider="kind", trip=trip, components={"kubelet": Program(version="v1.33.4")})

    (bug,) = answers_of(report_of(*met(name), clusters=[cluster])).bugs.met

    assert [str(each.fix) for each in bug.found_in] == fixes


def test_an_opinion_is_a_recommendation_and_no_known_bug(told):
    words = told(report_of(*met("taste", outcome="warning")))

    assert "does not follow 1 of ours" in words
    assert [each for each in ("live with", "mends", "with known bugs") if each in words] == []


@pytest.mark.parametrize(
    ("advisory", "why"),
    [("recommended", "is a recommendation"), ("provisional", "never passed"), ("new wording", "in other words")],
)
def test_a_warning_says_why_it_is_no_failure(told, advisory, why):
    assert why in told(report_of(result("warning", advisory=advisory)))
    assert why not in told(report_of(result(advisory=advisory)))


def test_the_suite_a_new_minor_and_bugs_that_did_not_show_are_named(told):
    new = NewMinor(minor="1.50", newest_known="1.49", untested_gates=["DRANew"], changed_defaults={"DRAOld": True})
    tests = [result(stale_bugs=[BUGS["lax"].link])]

    words = told(report_of(*tests, version="v1.50.0", new_minor=new, suite="9.9", suite_digest="0123456789abcdef"))

    assert words.count("1.50 is newer than") == words.count("told its own defaults") == 1
    assert [each for each in ("DRANew", "DRAOld is on", "9.9 (0123456789ab)") if each not in words] == []
    assert re.search("did not show.*Title of lax", words)


@pytest.mark.parametrize(
    ("tests", "answer"),
    [
        ([result()], "Yes, as far as lane default goes. No requirement"),
        ([result("waived")], "if you can live with 1 waived failure."),
        ([result("failed"), *met("lax")], "No. 1 test failed, in claims."),
        ([result(), result("skipped")], "Not known yet. Nothing failed, but the run left out 1 test."),
        ([result("error", owner="machine")], "Not known. 1 test could not be judged, because of the machine."),
        ([], "Not known. No test was judged."),
    ],
)
def test_each_verdict_says_whether_to_ship(told, tests, answer):
    assert answer in told(report_of(*tests))


@pytest.mark.parametrize(
    ("tests", "status"),
    [
        ([result(), result("not-applicable", message=TOO_OLD)], "supported"),
        ([result(), result("skipped")], "partly tested"),
        ([result(), result("not-applicable", message="needs kind, because")], "partly tested"),
        ([result("not-applicable", message=GATE_OFF)], "not tested"),
        ([result("skipped")], "not tested"),
        ([result(), result("warning")], "with warnings"),
        ([result(), *met("lax")], "with known bugs"),
        ([result("waived"), *met("lax")], "with waived failures"),
        ([result(), result("skipped", owner="cluster")], "not judged"),
        ([result("error"), result("failed")], "failed"),
    ],
)
def test_a_feature_has_a_plain_status_apart_from_the_core(tests, status):
    report = report_of(result(id="core"), *(test.model_copy(update={"area": "taints"}) for test in tests))

    found = {each.name: {row.area: row.status for row in each.rows} for each in answers_of(report).profiles}

    assert found == {"Core": {"claims": "supported"}, "Optional": {"taints": status}}


def test_what_was_not_tested_is_grouped_by_reason_without_what_another_lane_ran(told):
    idle = [("ran", GATE_OFF), ("off", GATE_OFF), ("old", TOO_OLD), ("old", GATE_OFF)]
    tests = [result("not-applicable", id=name, message=why) for name, why in idle]

    words = told(report_of(*tests, result(id="ran", lane="alpha"), result("error")))

    assert "1 test could not be judged; 1 test behind a gate that is off; 1 test for other versions" in words


def test_junit_names_the_suite():
    suite = ElementTree.fromstring(junit(report_of(result(), suite="9.9", suite_digest="abc")))[0]

    assert {each.get("name"): each.get("value") for each in suite[0]} == {"suite": "9.9", "suite_digest": "abc"}
    assert suite.get("tests") == "1"


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).with_name("released").glob("report-*.json")), ids=lambda f: f.name
)
@pytest.mark.parametrize(
    ("form", "sign"), [([], "\nVerdict: "), (["--html"], "</html>"), (["--markdown"], "## DRA conformance: ")]
)
def test_a_report_of_an_earlier_release_is_printed_in_todays_form(command, file, form, sign):
    status, printed = command("report", file, *form)

    assert (status, sign in printed, "May I ship?" in printed, "Reports:" in printed) == (0, True, True, False)


def test_report_refuses_what_it_cannot_read_and_two_forms_at_once(command, tmp_path):
    folder = saved(report_of(result("failed")), tmp_path / "out").parent

    assert command("report", folder)[0] == 0
    assert command("report", folder, "--html", "--markdown")[0] == 2
    status, printed = command("report", "missing.json")
    assert (status, "missing.json" in printed) == (2, True)


def test_todays_page_and_those_of_earlier_releases_are_known_as_ours(tmp_path):
    for content in (page(report_of(result())), "<!doctype html>\n<head>\n<title>PASS: lane default on v1.34.3</title>"):
        (tmp_path / "report.html").write_text(content, "utf-8")

        assert is_our_report(tmp_path / "report.html")
