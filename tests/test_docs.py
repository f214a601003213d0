import re

import pytest

from dra_conformance.base.files import data_root
from hack.docs import generated

PAGES = [*data_root().glob("*.md"), *data_root().glob("docs/*.md")]


def test_generated_files_are_current(catalogue):
    stale = [name for name, text in generated(catalogue).items() if (data_root() / "docs" / name).read_text() != text]

    assert stale == [], "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
