import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from dra_conformance.base.files import data_root
from dra_conformance.base.progress import printable
from dra_conformance.checks.history import TimelineEvent
from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.report.artifacts import Artifacts
from dra_conformance.report.formats import markdown, terminal
from dra_conformance.report.formats.junit import junit
from dra_conformance.report.formats.page import draw, page
from dra_conformance.report.model import ClusterRecord, NewMinor, Program
from samples import passing_report, saved, with_outcome

HOSTILE = '"><script src=//x.test/a></script> ![a](http://x.test) | @all ```\n# $(id) \x1b[2J\x00'


@pytest.fixture
def good(catalogue):
    return passing_report("default", catalogue)


@pytest.fixture
def hostile(good):
    timeline = [
        TimelineEvent(10, "event", HOSTILE, HOSTILE),
        TimelineEvent(11, "driver", "driver d", "NodePrepareResources(c)", 14),
    ]
    report = with_outcome(good, "failed", id=HOSTILE, message=HOSTILE, rule=HOSTILE, timeline=timeline)
    report = with_outcome(report, "known-bug", area=HOSTILE, known_bug=f"https://x.test/{HOSTILE}")
    report = with_outcome(report, "not-applicable", area=HOSTILE, message=HOSTILE)
    report = with_outcome(report, "passed", stale_bugs=[HOSTILE])
    report.problems, report.arguments, report.suite = [HOSTILE], ["--lane", HOSTILE], HOSTILE
    report.new_minor = NewMinor(minor=HOSTILE, newest_known=HOSTILE, untested_gates=[HOSTILE])
    return report


def test_the_page_keeps_text_as_text_and_fetches_nothing(hostile):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))

    parser.feed(page(hostile))

    assert [(tag, each) for tag, each in tags if tag in ("script", "img", "iframe")] == [("script", {})]
    addresses = {each.get("src") or each["href"] for _, each in tags if {"src", "href"} & set(each)}
    ours = {bug.url for bug in known_bugs().values() if bug.url.startswith("https://")}
    assert {each for each in addresses - ours if not each.startswith("#")} == {"data:,"}
    assert printable(HOSTILE) in [each.get("title") for _, each in tags]


def test_the_timeline_has_a_track_for_each_pod_and_kind_of_call():
    drawing = draw(
        [TimelineEvent(10, "driver", "driver d", "Prepare(c): ok", 15), TimelineEvent(20, "event", "pod p", "Started")]
    )

    assert {name: [(m.left, m.width) for m in marks] for name, marks in drawing.tracks.items()} == {
        "pod p": [(100, 0)],
        "driver d: Prepare": [(0, 50)],
    }


def test_markdown_keeps_text_as_text(hostile):
    outside_blocks = "".join(markdown.summary(hostile).split("````")[::2])

    assert [sign for sign in ("<script", "![", "@all", "\n# ", "http:", "\x1b") if sign in outside_blocks] == []


def test_junit_is_well_formed_and_counts_right(hostile):
    suite = ElementTree.fromstring(junit(hostile))[0]

    assert (suite.get("failures"), suite.get("errors"), int(suite.get("tests"))) == ("1", "1", len(hostile.tests) + 1)


def test_the_summary_ends_in_the_rerun_command_and_the_verdict(good, hostile):
    failed = with_outcome(good, "failed", id="e2e/test_x.py::test_y[a b]")

    *_, rerun, verdict = terminal.summary(failed, Path("out")).splitlines()

    assert shlex.split(rerun) == ["Rerun:", "dra-conformance", "run", "--lane", "default", "e2e/test_x.py::test_y[a b]"]
    assert verdict.startswith("Verdict: FAIL (lane default on v1.34.3: ")
    assert "\x1b" not in terminal.summary(hostile, Path("out"))


def test_the_step_summary_is_added_to(good, tmp_path, monkeypatch):
    (file := tmp_path / "step.md").write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(file))

    Artifacts(tmp_path, "default").announce(good)

    assert file.read_text().startswith("earlier\n## DRA conformance: PASS")


def test_only_our_own_files_are_removed_from_the_artifacts_folder(tmp_path):
    artifacts, theirs = (
        Artifacts(tmp_path / "out", "default"),
        ["junit_theirs.xml", "1-result.json", "2-attachment.txt"],
    )
    artifacts.prepare()
    for file in (*(artifacts.folder / "allure-results" / name for name in theirs), ours := tmp_path / "3-result.json"):
        file.touch()
    artifacts.take([ours], "allure-results")
    artifacts.note(artifacts.folder / ".." / ours.name)

    artifacts.begin()

    assert {file.name for file in artifacts.folder.rglob("*.*")} == set(theirs)
    assert ours.exists()


@pytest.mark.parametrize(
    "line", ["::error::x", "  ::add-mask::x", "##[error]x", "a ##vso[task.complete]", "\r::error::x"]
)
def test_no_message_can_give_a_ci_system_a_command(command, good, tmp_path, line):
    failed = saved(with_outcome(good, "failed", message=f"{line}\n{line}"), tmp_path / "b")

    printed = command("gate", failed, "--lanes=default")[1] + command("compare", saved(good, tmp_path / "a"), failed)[1]

    assert line.strip()[-2:] in printed
    assert re.findall(r"^\s*::|##\w*\[", printed.replace("\r", "\n"), re.MULTILINE) == []


def test_compare_fails_for_a_cluster_that_is_not_as_its_lane_says_and_cannot_pass_what_was_not_judged(
    command, good, tmp_path
):
    odd = good.model_copy(deep=True)
    odd.clusters[0].mismatches = ["a gate is off"]
    before = saved(good, tmp_path / "a")

    status, printed = command("compare", before, saved(odd, tmp_path / "b"))

    assert (status, "Worse: a gate is off" in printed) == (1, True)
    assert command("compare", before, saved(with_outcome(good, "error"), tmp_path / "c"))[0] == 3


def test_reports_match_the_published_schema(hostile):
    schema = json.loads((data_root() / "docs/report.schema.json").read_text())
    written = json.loads(hostile.model_dump_json())

    released = Path(__file__).with_name("released").glob("report-*.json")

    for document in (written, *(json.loads(file.read_text()) for file in released)):
        jsonschema.validate(document, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(written | {"verdict": "fine"}, schema)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "not a report"),
        ('{"schema": 2}', "has schema 2"),
        ('{"schema": 1, "lane": "x", "verdict": "fine"}', "verdict: Input should be"),
    ],
    ids=["cut", "deep", "list", "newer", "wrong"],
)
def test_a_bad_report_is_a_usage_error(command, tmp_path, content, complaint):
    (tmp_path / "report.json").write_text(content)

    status, printed = command("gate", "report.json")

    assert (status, f"report.json: {complaint}" in printed) == (2, True)


def test_compare_shows_programs_and_outcomes_that_changed(command, good, tmp_path):
    patched = with_outcome(good, "failed", message="it broke\nat length")
    patched.candidate.programs["kubelet"].sha256 = "f" * 64
    before, after = saved(good, tmp_path / "a"), saved(patched, tmp_path / "b")

    status, printed = command("compare", before, after.parent)

    assert status == 1
    assert "kubelet: v1.34.3 000000000000 -> v1.34.3 ffffffffffff\n" in printed
    assert f"Worse: {good.tests[0].id} on main: passed -> failed\n    it broke\n1 worse, 0 better" in printed
    assert command("compare", after, before)[0] == command("compare", before, before)[0] == 0


def test_the_table_has_a_column_for_each_version(command, catalogue, tmp_path):
    files = [saved(passing_report("default", catalogue, v), tmp_path / v) for v in ("v1.30.3", "v1.34.3")]

    lines = command("compare", "--table", *files)[1].splitlines()

    assert lines[0] == "| Area | Rule | 1.30.3 | 1.34.3 |"
    assert {line.split(" | ", 2)[2] for line in lines[2:]} == {"yes | yes |", "- | yes |", "yes | - |", "- | - |"}


BUG = known_bugs()["all-of-nothing"]


@pytest.mark.parametrize(
    ("fields", "cell", "status"),
    [
        ({"outcome": "known-bug", "known_bug": BUG.link}, "**red**", 0),
        ({"outcome": "passed"}, "green", 0),
        ({"outcome": "passed", "stale_bugs": [BUG.link]}, "**missed**", 1),
        ({"outcome": "failed"}, "**failed**", 1),
        ({"outcome": "error"}, "**error**", 3),
        ({"outcome": "skipped"}, "", 3),
    ],
)
def test_table_of_bugs_is_red_or_green_only_on_evidence(command, catalogue, tmp_path, fields, cell, status):
    report = passing_report("default", [test for test in catalogue if "all-of-nothing" in test.known_bugs])

    answer = command("compare", "--bugs", saved(with_outcome(report, **fields), tmp_path))

    assert answer[0] == status
    assert f"({BUG.link}) | {cell} |" in answer[1]


def test_bug_stands_under_the_version_of_its_own_component(command, catalogue, tmp_path):
    report = passing_report("default", [test for test in catalogue if "all-of-nothing" in test.known_bugs])
    result = report.tests[0]
    components = {BUG.component: Program(version="v1.32.3")}
    report.clusters = [ClusterRecord(name=result.cluster, lane=result.lane, provider="kind", components=components)]

    _, printed, *_ = command("compare", "--bugs", saved(report, tmp_path))

    assert "| Bug | 1.34.3 | 1.32.3 |" in printed
    assert f"({BUG.link}) |  | green |" in printed


def test_one_cause_is_told_once_with_one_command(good):
    report = good
    for pod in ("first", "second", "user-3"):
        report = with_outcome(
            report, "failed", message=f"expected: pod {pod} is running, within 45 s\nseen: on dra-1-{pod}"
        )
    report = with_outcome(report, "failed", message="another device")

    printed = terminal.summary(report, Path("out"))

    reruns = [shlex.split(line)[5:] for line in printed.splitlines() if line.startswith("Rerun:")]
    assert reruns == [[test.id for test in good.tests[:3]], [good.tests[3].id]]
    assert (printed.count("is running"), "2 more ended the same way" in printed) == (1, True)
