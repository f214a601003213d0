import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from dra_conformance.base.paths import PACKAGE, data_root


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{module}{alias.name}".split(".") for alias in node.names)


def test_subpackages_import_each_other_without_a_cycle_and_only_the_plugin_imports_pytest():
    needs = defaultdict(set)
    for file in PACKAGE.glob("*/**/*.py"):
        home = file.relative_to(PACKAGE).parts[0]
        needs[home] |= {name[1] if name[0] == PACKAGE.name else name[0] for name in imports_of(file)} - {home}

    TopologicalSorter(needs).prepare()  # Raises an error that names the cycle.

    assert [home for home in needs if "pytest" in needs[home]] == ["plugin"]


def test_the_driver_imports_nothing_of_the_suite():
    roots = {name[0] for file in (data_root() / "drivers").rglob("*.py") for name in imports_of(file)}

    assert "grpc" in roots
    assert PACKAGE.name not in roots
