"""Write `e2e/times.toml` anew from the reports in the given folders, such as those of a gate."""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from dra_conformance.config import times
from dra_conformance.report.model import JUDGED
from dra_conformance.report.stored import load_report, report_files

_LEAST_SECONDS = 8
"""The order of quicker tests hardly matters."""


def main() -> None:
    seen: dict[str, dict[str, list[float]]] = {"lanes": defaultdict(list), "tests": defaultdict(list)}
    for report in map(load_report, report_files(map(Path, sys.argv[1:]))):
        if not (report.gate or report.rounds):
            seen["lanes"][report.lane] += [report.seconds] if report.verdict == "pass" else []
            for test in report.tests:
                seen["tests"][test.id] += [test.seconds] if test.outcome in JUDGED else []
    lines = ["# Median seconds, so that the long ones start first. Written by `python -m bench.times REPORT...`."]
    for table, entries in seen.items():
        medians = {name: round(statistics.median(found)) for name, found in sorted(entries.items()) if found}
        lines += ["", f"[{table}]", *(f"{json.dumps(n)} = {s}" for n, s in medians.items() if s >= _LEAST_SECONDS)]
    times.FILE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
