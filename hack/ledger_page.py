"""The page that shows each statement of the ledger with its tests."""

from collections.abc import Sequence

from dra_conformance.config import ledger
from dra_conformance.config.declaration import Declaration
from dra_conformance.report.formats.markdown import escaped, table

_INTRODUCTION = """\
# What Kubernetes states, and the tests of it

`make docs` writes this page from `e2e/statements/` and the tests' `statements` marks.

Each row is a statement of the API's comments, the kubelet's protocols, a KEP or a concept page, in our own words.
The rows were drawn from those sources by language models, which also matched them with the tests.
A test counts for a statement if a breach of the statement would fail it. One that is marked *recommended* can only
warn, and so can one that is *provisional*, which has not yet passed on a real cluster."""


def page(tests: Sequence[Declaration]) -> str:
    tests_of = {name: [test for test in tests if name in test.statements] for name in ledger.statements()}

    def counts(title: str, names: Sequence[str]) -> list[str]:
        tested = [name for name in names if tests_of[name]]
        proven = [name for name in tested if not all(test.provisional for test in tests_of[name])]
        return [title, str(len(names)), f"{len(tested)} ({len(tested) / len(names):.1%})", str(len(proven))]

    topics = ledger.topics()
    rows = [counts(f"[{topic.title}](#{file})", list(topic.statements)) for file, topic in topics.items()]
    header = ("Topic", "Statements", "With a test", "With one that has passed")
    lines = [_INTRODUCTION, "", *table(header, [*rows, counts("**All**", list(tests_of))])]
    for file, topic in topics.items():
        lines += ["", f"## {file}", "", f"{topic.title}.", ""]
        rows = [_row(name, statement, tests_of[name]) for name, statement in topic.statements.items()]
        lines += table(("Id", "Statement", "Level", "Versions", "Sources", "Tests"), rows)
    return "\n".join(lines) + "\n"


def _row(name: str, statement: ledger.Statement, tests: Sequence[Declaration]) -> list[str]:
    sources = ", ".join(f"[{title}]({url})" for title, url in statement.links())
    evidence = _links(tests) or f"No cluster can show it. {escaped(statement.not_shown)}"
    return [f"`{name}`", escaped(statement.text), statement.level, str(statement.minors), sources, evidence]


def _links(tests: Sequence[Declaration]) -> str:
    functions: dict[str, list[Declaration]] = {}
    for test in tests:
        functions.setdefault(test.id.partition("[")[0], []).append(test)
    links = []
    for function, cases in functions.items():
        file, _, name = function.partition("::")
        note = f" (*{cases[0].advisory}*)" if all(case.advisory for case in cases) else ""
        links.append(f"[`{name}`](../{file}){note}")
    return ", ".join(links)
