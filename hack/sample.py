"""Behind `make sample`: run a few quick tests of each file that CI's whole lanes leave out."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dra_conformance.base.errors import LaneDoesNotApply
from dra_conformance.cli import isolated
from dra_conformance.config import times
from dra_conformance.config.declaration import Declaration
from dra_conformance.config.lanes import load_lane, shipped_lanes
from dra_conformance.config.marks import Label
from dra_conformance.config.plan import BuildUnderTest, plan
from dra_conformance.config.version import Version

WHOLE = (("default", "1.34.3"), ("upgrade", "1.34.3"), ("classic", "1.30.3"))
"""The lanes that `.ci/run` runs whole, each with its version."""
VERSIONS = ("1.34.3", "1.30.3")

_SIDE_BY_SIDE = 3
"""So many tests of a file are taken where they share the cluster, and otherwise one."""
_MOST_SECONDS = 90
"""A file whose quickest test takes longer is left to the nightly lanes, since CI has 35 minutes for everything."""
_SOAK = "e2e/test_soak.py"
"""It is left to them too. Its random workload is a case of the explorer, which CI runs."""


def required(lane: str, version: str, catalogue: Sequence[Declaration]) -> Iterator[list[Declaration]]:
    """The tests of each of the lane's clusters."""
    with suppress(LaneDoesNotApply):
        for cluster in plan(load_lane(lane), BuildUnderTest.published(Version.parse(version)), catalogue):
            yield cluster.required


def file_of(test: Declaration) -> str:
    return test.id.partition("::")[0]


def samples(catalogue: Sequence[Declaration]) -> dict[tuple[str, str], list[str]]:
    """The ids to run, by lane and version. Each file gets its sample from the first cluster that can run it."""
    covered = {_SOAK, *(file_of(test) for run in WHOLE for tests in required(*run, catalogue) for test in tests)}
    chosen: dict[tuple[str, str], list[str]] = {}
    lanes = sorted(shipped_lanes(), key=lambda lane: lane.name != "alpha")  # Its one cluster can run most files.
    for run in ((lane.name, version) for version in VERSIONS for lane in lanes):
        for tests in required(*run, catalogue):
            for file in sorted(set(map(file_of, tests)) - covered):
                best, *others = sorted((test for test in tests if file_of(test) == file), key=_cost)
                if times.of_test(best.id) > _MOST_SECONDS:
                    continue
                cheap = [test for test in others if test.phase == "shared" and not any(_cost(test)[:3])]
                chosen.setdefault(run, []).extend(test.id for test in (best, *cheap[: _SIDE_BY_SIDE - 1]))
                covered.add(file)
    return chosen


def _cost(test: Declaration) -> tuple[bool, bool, bool, bool, int]:
    """A test that can fail the run is best, and then a quick one."""
    is_slow = Label.SLOW in test.labels
    return bool(test.advisory), bool(test.known_bugs), is_slow, test.phase != "shared", times.of_test(test.id)


def main() -> int:
    artifacts = Path(os.environ.get("ARTIFACTS") or "_artifacts/sample")
    for (lane, version), ids in samples(isolated.catalogue()).items():
        options = [f"--lane={lane}", f"--kubernetes={version}", f"--artifacts={artifacts / f'{lane}-{version}'}"]
        if status := subprocess.call([Path(sys.executable).with_name("dra-conformance"), "run", *options, *ids]):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
