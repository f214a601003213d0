"""The reference of the fixtures and of what they return, made from the docstrings."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from types import ModuleType

from dra_conformance import testing
from dra_conformance.driver import plugin as driver_fixtures
from dra_conformance.driver import testing as driver_testing
from dra_conformance.plugin import fixtures

_NOT_FOR_TESTS = {"ApiError", "Api"}


def page() -> str:
    lines = ["# Fixtures and their methods", "", "`make docs` writes this page from the docstrings.", ""]
    rows = [row for module in (fixtures, driver_fixtures) for row in _fixtures_of(module)]
    lines += ["| Fixture | Class | What it is |", "|---|---|---|", *(f"| {' | '.join(row)} |" for row in rows)]
    for module in (testing, driver_testing):
        for name in sorted(set(module.__all__) - _NOT_FOR_TESTS):
            found = vars(module)[name]
            if inspect.isclass(found) and found.__module__.startswith("dra_conformance"):
                lines += _section(ast.parse(textwrap.dedent(inspect.getsource(found))).body[0])
    lines += ["", "## Functions", ""]
    for module in (testing, driver_testing):
        for function in filter(inspect.isfunction, (vars(module)[name] for name in module.__all__)):
            lines += _entry(ast.parse(inspect.getsource(function)).body[0], None)
    return "\n".join(lines) + "\n"


def _fixtures_of(module: ModuleType) -> Iterator[tuple[str, str, str]]:
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef) and node.decorator_list and node.returns and node.name[0] != "_":
            name = ast.unparse(node.returns)
            yield f"`{node.name}`", f"[{name}](#{name.lower()})", _one_line(ast.get_docstring(node) or "")


def _section(definition: ast.stmt) -> Iterator[str]:
    assert isinstance(definition, ast.ClassDef)
    yield from ("", f"## {definition.name}", "")
    if about := ast.get_docstring(definition):
        yield from (about, "")
    for node, following in zip(definition.body, [*definition.body[1:], None], strict=True):
        yield from _entry(node, following)


def _entry(node: ast.stmt, following: ast.stmt | None) -> Iterator[str]:
    """The line of a public method, function or field. The docstring of a field is the statement after it."""
    about = ""
    if isinstance(node, ast.FunctionDef):
        is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
        name = node.name if is_property else f"{node.name}({_parameters(node.args)})"
        about = ast.get_docstring(node) or ""
    elif isinstance(node, ast.AnnAssign):
        name = ast.unparse(node.target)
        if isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant):
            about = str(following.value.value)
    else:
        return
    if name[0] != "_":
        yield f"- `{name}` {_one_line(about)}".rstrip()


def _parameters(arguments: ast.arguments) -> str:
    """They are shown without their types, and without `self`."""
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    return ast.unparse(arguments)


def _one_line(text: str) -> str:
    return " ".join(text.split())
