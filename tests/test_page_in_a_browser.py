"""What a reader sees of report.html, in Chromium."""

import html
import json
import re
import shutil
import subprocess

import pytest

from dra_conformance.checks.history import TimelineEvent
from dra_conformance.report.formats.page import page
from samples import passing_report, with_outcome

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"
READER = """<iframe style="width: {width}px; height: 700px" sandbox="allow-same-origin {allowed}" srcdoc="{page}"
    onload="const page = this.contentDocument, text = () => page.body.innerText;
    document.title = JSON.stringify((() => {{ {script} }})())"></iframe>"""

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium")


@pytest.fixture
def report(catalogue):
    timeline = [
        TimelineEvent(1, "event", "pod p", "Pulled: the image"),
        TimelineEvent(2, "event", "pod p", "Failed: no such CDI id"),
    ]
    report = passing_report("default", catalogue)
    for _ in range(3):
        report = with_outcome(report, "failed", message="it broke", timeline=timeline)
    return report


@pytest.fixture
def read(tmp_path):
    """Runs a script beside the page, and gives what that returns."""

    def run(report, script, width=1000, allowed="allow-scripts"):
        reader = READER.format(page=html.escape(page(report)), script=html.escape(script), width=width, allowed=allowed)
        (file := tmp_path / "reader.html").write_text(reader, "utf-8-sig")
        # The page is our own. The sandbox cannot start as root, nor for an unpackaged Chromium under Ubuntu's AppArmor.
        command = [BROWSER, "--headless", "--no-sandbox", *QUIET.split(), f"--user-data-dir={tmp_path}/profile"]
        shown = subprocess.run([*command, "--dump-dom", file.as_uri()], capture_output=True, text=True, timeout=120)
        title = re.search("<title>(.*?)</title>", shown.stdout)
        assert title, shown.stderr
        return json.loads(html.unescape(title[1]))

    return run


def test_without_script_the_page_opens_with_the_verdict_and_hides_routine_lines_until_asked(read, report):
    script = """
        const before = text(), onFirstScreen = page.querySelector('article pre').getBoundingClientRect().bottom < 700;
        page.querySelectorAll('details').forEach((each) => each.open = true);
        return [before, text(), onFirstScreen, page.querySelector('form').checkVisibility()]"""

    before, after, on_first_screen, has_filter = read(report, script, allowed="")

    assert before.startswith("DRA conformance: FAIL")
    assert before.index("Read the first failure") < before.index("it broke") < before.index("Optional")
    assert (before.count("it broke"), "2 more ended the same way" in before, on_first_screen) == (1, True, True)
    assert ("no such CDI id" in before, "Pulled" in before, "Pulled" in after) == (True, False, True)
    assert ([test.id for test in report.tests if test.id not in after], has_filter) == ([], False)


def test_tests_can_be_filtered_and_searched_on_a_narrow_screen(read, report):
    report = with_outcome(report, "passed", -1, message="A Needle in " + "hay" * 100)
    script = """
        const form = page.querySelector('form');
        const shown = (choice) => {
            for (const name of ['outcome', 'area', 'search']) form.elements[name].value = choice[name] || '';
            form.elements.search.dispatchEvent(new Event('input', {bubbles: true}));
            const tests = [...page.querySelectorAll('.test')].filter((each) => each.checkVisibility());
            return tests.map((each) => each.querySelector('code').textContent).sort();
        };
        const found = [{outcome: 'failed'}, {area: 'pools'}, {search: 'hay needle'}, {}].map(shown);
        found.push(shown({outcome: 'failed', search: 'needle'}), form.elements.count.value);
        shown({});
        page.querySelectorAll('details').forEach((each) => each.open = true);
        return [...found, page.documentElement.scrollWidth]"""

    failed, of_pools, searched, folded, none, count, width = read(report, script, width=390)

    assert failed == sorted(test.id for test in report.tests if test.outcome == "failed")
    assert of_pools == sorted(test.id for test in report.tests if test.area == "pools") != []
    assert searched == [test.id for test in report.tests if "Needle" in test.message]
    assert (folded, none, count) == ([], [], f"0 of {len(report.tests)} tests")
    assert width <= 390
