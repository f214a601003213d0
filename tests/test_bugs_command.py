import json

import pytest

from dra_conformance.config import exposure
from dra_conformance.config.version import NEWEST_MINOR
from made_up_bugs import BUGS


@pytest.fixture(autouse=True)
def own_list(monkeypatch):
    monkeypatch.setattr(exposure, "known_bugs", lambda: BUGS)


@pytest.fixture
def ask(command):
    def run(version, *more):
        status, printed = command("bugs", "--kubernetes", version, *more, "--json")
        assert status == 0, printed
        return json.loads(printed)

    return run


def ids(found):
    return [each["id"] for each in found]


def test_a_release_has_its_bugs_worst_first_each_with_its_fix_and_opinions_apart(ask):
    answer = ask("1.34.3")

    assert [(each["id"], each["gates_off_by_default"], each["fix"]) for each in answer["bugs"]] == [
        ("worst", [], "v1.36.0"),
        ("gated", ["DRAConsumableCapacity"], None),
        ("patched", [], "v1.34.4"),
        ("late", [], "v1.34.20"),
        ("lax", [], None),
    ]
    assert (ids(answer["recommendations"]), answer["notes"]) == (["taste"], [])


@pytest.mark.parametrize(("version", "has"), [("1.34.3", True), ("1.34.4", False), ("1.35.0", True), ("1.37.0", False)])
def test_what_a_release_has_fixed_is_left_out(ask, version, has):
    assert ("patched" in ids(ask(version)["bugs"])) == has


def test_the_text_has_harm_victims_gate_fix_and_link(command):
    printed = command("bugs", "--kubernetes=1.34.3")[1]

    assert printed.startswith("v1.34.3 is exposed to 5 known bugs: 2 isolation, 1 stuck")
    assert (
        "  isolation: Title of gated\n    Victims of gated.\n"
        "    kubelet; needs DRAConsumableCapacity, off by default; no fix is known\n    https://bugs.test/gated\n"
    ) in printed
    assert "fixed in v1.36.0, a later minor" in printed
    assert printed.index("Title of lax") < printed.index("Recommendations") < printed.index("Upstream declined it.")


def test_an_upgrade_mends_brings_and_leaves_and_a_downgrade_does_the_reverse(ask, command):
    up, down = ask("1.34.3", "--to=1.36.1"), ask("1.36.1", "--to=1.34.3")

    assert ids(up["mends"]) == ids(down["brings"]) == ["worst", "patched", "late"]
    assert ids(up["brings"]) == ids(down["mends"]) == ["new", "brief"]
    assert ids(up["brings_to_default_clusters"]) == ids(down["spares_default_clusters"]) == ["gated"]
    assert ids(up["leaves"]) == ids(down["leaves"]) == ["lax"]
    assert ids(up["recommendations"]["leaves"]) == ["taste"]
    assert "It brings 1 known bug to default clusters" in command("bugs", "--kubernetes=1.34.3", "--to=1.36.1")[1]


def test_an_early_patch_of_the_next_minor_can_bring_a_bug_back(ask):
    assert ids(ask("1.34.4", "--to=1.35.0")["brings"]) == ["patched"]


@pytest.mark.parametrize(
    ("version", "note", "same_as"),
    [
        ("1.34", "1.34 is taken as v1.34.20", "1.34.20"),
        ("v1.34.4-gke.100", "v1.34.4-gke.100 is taken as v1.34.4", "1.34.4"),
        ("1.34.99", "no patch of 1.34 after v1.34.20", "1.34.20"),
        (f"1.{NEWEST_MINOR + 2}", "Nothing is known of its own bugs", "1.37.0"),
    ],
)
def test_it_says_how_it_took_a_version(ask, version, note, same_as):
    answer = ask(version)

    assert note in " ".join(answer["notes"])
    assert ids(answer["bugs"]) == ids(ask(same_as)["bugs"])


def test_classic_allocation_has_its_own_bugs_and_in_1_29_the_scheduler_has_none(ask, command):
    assert ids(ask("1.29.4")["bugs"]) == ["classic"]
    assert ["DRAControlPlaneController"] in [each["gates_off_by_default"] for each in ask("1.31.4")["bugs"]]
    assert ids(ask("1.31.4", "--to=1.32.3")["mends"]) == ["classic"]
    assert command("bugs", "--kubernetes=1.31.4", "--to=1.32.3")[1].count("DRA itself is off by default") == 1


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "required: --kubernetes"),
        (["--kubernetes=1.28"], "begins with 1.29"),
        (["--kubernetes=1.34.3", "--to=1.28.9"], "--to: '1.28.9' is too old"),
        (["--kubernetes=latest"], "'latest' is not a Kubernetes version"),
        (["--kubernetes=2.0"], "'2.0' is not a Kubernetes minor"),
        (["--kubernetes=1.34.3", "--kubernetes=1.35.0"], "given twice"),
    ],
)
def test_bad_input_is_named(command, words, complaint):
    status, printed = command("bugs", *words)

    assert (status, complaint in printed) == (2, True)
