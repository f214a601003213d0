import pytest

from dra_conformance.config import ledger
from dra_conformance.testing.sweeps.paths import Key
from dra_conformance.testing.sweeps.validation import forms
from dra_conformance.testing.sweeps.validation.answers import expected, missing
from dra_conformance.testing.sweeps.validation.rule import INVALID, TOO_LONG, Rule, bad, good
from dra_conformance.testing.sweeps.validation.table import STATED


def rule_of(*cases, **how):
    return Rule("", "Thing.name", cases, **how)


def test_each_stated_rule_binds_on_some_minor():
    for rule in STATED:
        assert ledger.statements()[rule.statement].level == "must"
        assert (rule.minors.since or 0) <= (rule.minors.until or 99), rule.statement


def test_case_changes_only_the_chosen_owners_even_if_they_share_a_value():
    shared = {"name": "old", "other": 1}
    body = {"things": [shared, shared]}
    case = good(lambda old, _: f"{old}er", other=None)

    assert rule_of().applied(case, body, [("things", 1)]) == {"things": [shared, {"name": "older"}]}
    assert shared == {"name": "old", "other": 1}


@pytest.mark.parametrize(
    ("at", "path"),
    [("$", "spec.map[a].name"), ("", "spec.map[a]"), ("$[1].b", "spec.map[a].name[1].b"), ("*", "spec.map[a]*")],
)
def test_cause_is_expected_below_the_owner(at, path):
    assert expected(rule_of(), bad(INVALID, "", at=at), ("spec", "map", Key("a"))) == [(path, INVALID)]


@pytest.mark.parametrize(
    ("wanted", "given", "is_missing"),
    [
        (("a[1].b", INVALID), ("a[1].b", INVALID), False),
        (("a[1].b", INVALID), ("a[0].b", INVALID), True),
        (("a[1].b", INVALID), ("a[1].b", TOO_LONG), True),
        (("a[1].b", INVALID), ("a[1].b.c", INVALID), True),
        (("a[1].b*", forms.OVERLONG), ("a[1].b[key]", TOO_LONG), False),
        (("a[1].exactly.b", INVALID), ("a[1].b", INVALID), False),
        (("a[1].b", INVALID), ("a[1].basic.b", INVALID), False),
    ],
)
def test_cause_must_have_its_path_and_its_reason(wanted, given, is_missing):
    assert missing([wanted], [("other", INVALID), given]) == ([wanted] if is_missing else [])


def test_known_bug_excuses_only_an_invalid_case_in_its_place():
    rule = rule_of(lax_in={"results": "bug"})

    assert rule.bug_at(bad(INVALID, ""), ("status", "results", 0)) == "bug"
    assert rule.bug_at(bad(INVALID, ""), ("spec", "requests", 0)) == ""
    assert rule.bug_at(good(""), ("status", "results", 0)) == ""


def test_invalid_entry_stands_first_and_last_in_its_list():
    valid, invalid = forms.entries([good("a"), bad(INVALID, "b")], "other")

    assert (valid.changes, valid.causes) == ({"$": ["other", "a"]}, {})
    assert (invalid.changes, invalid.causes) == ({"$": ["b", "other", "b"]}, {"$[0]": INVALID, "$[2]": INVALID})
