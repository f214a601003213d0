from pathlib import Path

import pytest

from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.report.stored import load_report


@pytest.fixture(scope="session")
def outcomes(catalogue):
    """Reads a run's outcomes for a comparison. A race that a test is marked to meet by chance strikes in any run."""
    by_chance = {
        (test.id, known_bugs()[name].link)
        for test in catalogue
        for name in set(test.known_bugs) - set(test.provoked_bugs)
    }

    def outcome_of(test):
        is_by_chance = test.outcome in ("warning", "known-bug") and (test.id, test.known_bug) in by_chance
        return "passed" if is_by_chance else test.outcome

    return lambda folder="out": {test.id: outcome_of(test) for test in load_report(Path(folder)).tests}
