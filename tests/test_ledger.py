import pytest

from dra_conformance.base.errors import UsageError
from dra_conformance.config import ledger
from dra_conformance.config.known_bugs import known_bugs
from dra_conformance.report.outcome import Findings, decide
from samples import declaration

STATEMENT = 'title = "T"\n[statements.one]\ntext = "It is so."\nsources = ["{}"]\nlevel = "must"\nsince = "1.34"\n'


def test_each_statement_has_a_test_or_else_a_reason(catalogue):
    tested = {name for test in catalogue for name in test.statements}
    excused = {name for name, statement in ledger.statements().items() if statement.not_shown}

    assert set(ledger.statements()) - tested - excused == set(), "write a test, or say why no cluster can show it"
    assert tested & excused == set()
    assert len(tested) >= 0.95 * len(ledger.statements())


def test_a_test_that_rests_on_nothing_of_upstreams_is_a_recommendation(catalogue):
    def has_a_basis(test):
        is_stated = any(ledger.statements()[name].level == "must" for name in test.statements)
        return is_stated or test.upstream or any(not known_bugs()[name].opinion for name in test.provoked_bugs)

    def shows_an_opinion(test):
        return any(known_bugs()[name].opinion for name in test.provoked_bugs)

    binding = [test for test in catalogue if "recommended" not in test.labels and not shows_an_opinion(test)]

    assert [test.id for test in binding if not has_a_basis(test)] == []


def test_a_test_and_its_statements_have_a_version_in_common(catalogue):
    def overlap(test, statement):
        ranges = [statement.minors, *(need.minors for need in test.versions)]
        return max(each.since or 0 for each in ranges) <= min(each.until or 99 for each in ranges)

    pairs = [(test, name) for test in catalogue for name in test.statements]

    assert [(test.id, name) for test, name in pairs if not overlap(test, ledger.statements()[name])] == []


def test_a_failure_quotes_its_statement_with_the_link():
    name, statement = next(iter(ledger.statements().items()))

    result = decide(declaration(statements=[name]), "main", Findings(["wrong"]), {}, strict=False)

    assert result.failures == ["wrong"]
    assert result.message.endswith(f"[{name}], for {statement.minors}: {statement.text} {statement.url}")


def test_a_sweep_quotes_only_the_statements_that_it_saw_broken():
    names = list(ledger.statements())[:20]
    sweep = declaration(statements=names)

    def quoted(*failures):
        message = decide(sweep, "main", Findings(list(failures)), {}, strict=False).message
        return [name for name in names if ledger.statements()[name].text in message], message

    assert quoted(f"a field is wrong [{names[15]}]")[0] == [names[15]]
    assert quoted()[0] == []
    some, message = quoted("no answer")
    assert some == names[:6]
    assert f"See also {', '.join(names[6:])}" in message


@pytest.mark.parametrize(
    ("sources", "complaint"),
    [
        (["kep-438#design"], "unknown document 'kep-438'; did you mean 'kep-4381'"),
        (["v1"], "name the place in v1"),
        (["v1#L1", "v1#L2"], "1.toml: one: another file has a statement with this id"),
    ],
)
def test_a_wrong_statement_is_refused_by_name(sources, complaint, tmp_path, monkeypatch):
    ledger.documents()
    (tmp_path / "e2e/statements").mkdir(parents=True)
    for number, source in enumerate(sources):
        (tmp_path / f"e2e/statements/{number}.toml").write_text(STATEMENT.format(source))
    monkeypatch.setattr(ledger, "data_root", lambda: tmp_path)
    monkeypatch.setattr(ledger, "topics", ledger.topics.__wrapped__)

    with pytest.raises(UsageError, match=complaint):
        ledger.statements.__wrapped__()
