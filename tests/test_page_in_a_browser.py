"""What a reader sees of report.html, in Chromium."""

import html
import json
import re
import shutil
import subprocess

import pytest

from dra_conformance.history.record import Moment
from dra_conformance.reports.page import page
from samples import passing_report, with_outcome

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"
READER = """<iframe style="width: 1000px; height: 700px" srcdoc="{}" onload="
    const page = this.contentDocument, text = () => page.body.innerText, before = text();
    const onFirstScreen = page.querySelector('article pre').getBoundingClientRect().bottom < 700;
    page.querySelector('article summary').click();
    document.title = JSON.stringify([before, text(), onFirstScreen])"></iframe>"""


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_page_opens_with_the_verdict_and_hides_routine_lines_until_asked(catalogue, tmp_path):
    timeline = [Moment(1, "event", "pod p", "Pulled: the image"), Moment(2, "event", "pod p", "Failed: no such CDI id")]
    report = passing_report("default", catalogue)
    for _ in range(3):
        report = with_outcome(report, "failed", message="it broke", timeline=timeline)
    (tmp_path / "reader.html").write_text(READER.format(html.escape(page(report))), "utf-8-sig")
    # The page is our own. The sandbox cannot start as root, nor for an unpackaged Chromium under Ubuntu's AppArmor.
    command = [BROWSER, "--headless", "--no-sandbox", *QUIET.split(), f"--user-data-dir={tmp_path}/profile"]

    shown = subprocess.run(
        [*command, "--dump-dom", (tmp_path / "reader.html").as_uri()], capture_output=True, text=True, timeout=120
    )

    title = re.search("<title>(.*?)</title>", shown.stdout)
    assert title, shown.stderr
    before, after, on_first_screen = json.loads(html.unescape(title[1]))
    assert before.startswith("DRA conformance: FAIL")
    assert before.index("Read the first failure") < before.index("it broke") < before.index("Results")
    assert (before.count("it broke"), "2 more ended the same way" in before, on_first_screen) == (1, True, True)
    assert ("no such CDI id" in before, "Pulled" in before, "Pulled" in after) == (True, False, True)
