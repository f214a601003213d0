import hypothesis
import pytest

from dra_conformance import cli
from dra_conformance.base import waits
from dra_conformance.cli import isolated as front

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def catalogue():
    return front.catalogue()


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """No test of the library sees the user's cache, or writes to a CI job's own files."""
    if request.path.parent.name != "on_clusters":
        monkeypatch.setenv("DRA_CONFORMANCE_CACHE", str(tmp_path / "cache"))
    for name in ("ARTIFACTS", "GITHUB_STEP_SUMMARY", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(waits, "_stretch", 1)  # A run sets it for its whole process.
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys, monkeypatch, catalogue):
    """Runs the command line, and gives its exit status and all that it printed."""
    collect = front.catalogue
    monkeypatch.setattr(
        front, "catalogue", lambda lanes=(): collect(lanes) if any(each.folders for each in lanes) else catalogue
    )

    def run(*words):
        try:
            status = cli.main([str(word) for word in words])
        except SystemExit as ending:
            status = ending.code
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
