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
                lines += _section(found)
    lines += ["", "## Functions", ""]
    for module in (testing, driver_testing):
        for function in filter(inspect.isfunction, (vars(module)[name] for name in module.__all__)):
            lines.append(_entry(ast.parse(inspect.getsource(function)).body[0]))
    return "\n".join(lines) + "\n"


def _fixtures_of(module: ModuleType) -> Iterator[tuple[str, str, str]]:
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef) and node.decorator_list and node.returns and node.name[0] != "_":
            name = ast.unparse(node.returns)
            yield f"`{node.name}`", f"[{name}](#{name.lower()})", _one_line(ast.get_docstring(node) or "")


def _section(exported: type) -> Iterator[str]:
    """List the members of a class, with those that it inherits from classes of the library."""
    yield from ("", f"## {exported.__name__}", "")
    if about := ast.get_docstring(_definition(exported)):
        yield from (about, "")
    attributes: dict[str, str] = {}
    methods: dict[str, str] = {}
    for each in reversed(exported.__mro__):
        if each.__module__.startswith("dra_conformance"):
            body = _definition(each).body
            attributes |= _attributes(body)
            for node in body:
                if isinstance(node, ast.FunctionDef) and node.name == "__init__":
                    attributes |= _attributes(node.body)
                # An override with no docstring keeps the entry of the method that it overrides.
                elif isinstance(node, ast.FunctionDef) and (node.name not in methods or ast.get_docstring(node)):
                    methods[node.name] = _entry(node)
    yield from (line for name, line in (attributes | methods).items() if not name.startswith("_"))


def _definition(found: type) -> ast.ClassDef:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(found))).body
    assert isinstance(definition, ast.ClassDef)
    return definition


def _attributes(body: list[ast.stmt]) -> dict[str, str]:
    """Return a line for each attribute that these statements set. Its docstring is the statement after it."""
    lines = {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node:
            case ast.AnnAssign(target=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="self"), attr=name)):
                shown = f"{name}: {_type(node.annotation)}"
            case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self"), attr=name)]):
                shown = name
            case ast.Assign(targets=[ast.Name(id=name)]) if name.isupper():
                shown = ast.unparse(node)
            case _:
                continue
        match following:
            case ast.Expr(value=ast.Constant(value=str(about))):
                lines[name] = _line(shown, about)
            case _:
                lines[name] = _line(shown, "")
    return lines


def _entry(node: ast.stmt) -> str:
    """Return the line of a method, property or function, with the type that it returns."""
    assert isinstance(node, ast.FunctionDef)
    assert node.returns
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    returned = _type(node.returns)
    if "contextmanager" in decorators:
        returned = returned.replace("Iterator", "ContextManager", 1)
    if "property" in decorators:
        shown = f"{node.name}: {returned}"
    else:
        shown = f"{node.name}({_parameters(node.args)}) -> {returned}".removesuffix(" -> None")
    return _line(shown, ast.get_docstring(node) or "")


def _type(annotation: ast.expr) -> str:
    text = str(annotation.value) if isinstance(annotation, ast.Constant) else ast.unparse(annotation)
    return text.replace("AbstractContextManager", "ContextManager")


def _line(shown: str, about: str) -> str:
    return f"- `{shown}` {_one_line(about)}".rstrip()


def _parameters(arguments: ast.arguments) -> str:
    """Show the parameters without their types, and without `self`."""
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    return ast.unparse(arguments)


def _one_line(text: str) -> str:
    return " ".join(text.split())
