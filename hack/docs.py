"""Behind `make docs` and `make record`: put the reports that are named on record, and write the generated pages."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from dra_conformance.base.errors import UsageError
from dra_conformance.base.files import data_root
from dra_conformance.cli import isolated
from dra_conformance.config.declaration import Declaration
from dra_conformance.report import records
from dra_conformance.report.formats import catalogue, coverage
from dra_conformance.report.model import Report
from dra_conformance.report.stored import load_report, report_files
from hack import fixture_reference, ledger_page, recorded_pages
from hack.recording import put_on_record


def generated(tests: Sequence[Declaration]) -> dict[str, str]:
    """The text of each generated file of `docs/`, by name."""
    return recorded_pages.pages(tests) | {
        "catalogue.md": catalogue.as_markdown(tests) + "\n",
        "coverage.md": coverage.as_markdown(tests) + "\n",
        "fixtures.md": fixture_reference.page(),
        "statements.md": ledger_page.page(tests),
        "report.schema.json": _schema() + "\n",
    }


def _schema() -> str:
    document = Report.model_json_schema(mode="serialization")
    document["required"] = ["schema", "verdict", "lane", "seconds", "candidate", "clusters", "tests"]
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **document}, indent=1)


def main(paths: list[Path]) -> None:
    if paths:
        put_on_record([each for each in map(load_report, report_files(paths)) if not each.gate], isolated.catalogue())
        records.ever_passed.cache_clear()  # The new records may have changed what is provisional.
    for name, text in generated(isolated.catalogue()).items():
        (data_root() / "docs" / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    try:
        main([Path(argument) for argument in sys.argv[1:]])
    except UsageError as error:
        sys.exit(f"error: {error}")
