"""Rules on the source's shape that import-linter's layers do not hold."""

import ast
import graphlib
import re
from pathlib import Path

import grimp
import pytest

import tackroom

SOURCE = Path(tackroom.__file__).parent
MODULES = sorted(SOURCE.rglob("*.py"))
MOST_IN_A_DIRECTORY = 20
# `Rubric.judge` is documented as an `Agent`, and an `Agent` takes a `Rubric`. Only mypy follows this import.
ANNOTATION_ONLY = {("tackroom.api.contracts", "tackroom.api.agent")}


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions and those for the type checker count too."""
    graph = grimp.build_graph("tackroom", cache_dir=None)
    imports = {
        module: {
            each for each in graph.find_modules_directly_imported_by(module) if (module, each) not in ANNOTATION_ONLY
        }
        for module in graph.modules
    }
    assert len(imports) == len(MODULES)
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(f"An import cycle: {' <- '.join(error.args[1])}")


def test_no_directory_has_more_than_twenty_modules():
    counts = {
        str(directory.relative_to(SOURCE)): len([each for each in directory.glob("*.py") if each.stem != "__init__"])
        for directory in {module.parent for module in MODULES}
    }
    assert {directory: count for directory, count in counts.items() if count > MOST_IN_A_DIRECTORY} == {}


def test_each_assignment_has_a_line_of_its_own():
    """Unpacking one value, as in `head, tail = text.split()`, is one assignment."""
    packed = [
        f"{module.relative_to(SOURCE)}:{node.lineno}"
        for module in MODULES
        for node in ast.walk(ast.parse(module.read_text()))
        if isinstance(node, ast.Assign)
        and (len(node.targets) > 1 or (isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)))
    ]
    assert packed == []


_SQL = re.compile(
    r"\b(SELECT|INSERT (OR \w+ )?INTO|DELETE FROM|UPDATE \w+ SET|(CREATE|ALTER|DROP) (TABLE|INDEX)|PRAGMA|WHERE|"
    r"(ORDER|GROUP) BY|IS (NOT )?NULL|JOIN \w+ (ON|USING))\b|\w (=|<|>|LIKE) \?"
)


def may_hold_sql(module):
    """Storage modules, and the engine of the `sql` tool, whose job is to run a model's SQL."""
    parts = module.relative_to(SOURCE).with_suffix("").parts
    return "storage" in parts or parts[:2] in (("control", "db"), ("retrieval", "sql"))


def sql_in(module):
    """The lines with a statement or a fragment of one, or that call a database directly."""
    for node in ast.walk(ast.parse(module.read_text())):
        match node:
            case ast.Constant(value=str(text)) if _SQL.search(text):
                yield node.lineno
            case ast.Attribute(
                value=ast.Attribute(attr="database" | "_database" | "shared") | ast.Name(id="database" | "shared"),
                attr="query" | "fetch" | "transaction" | "write" | "run" | "run_with_retry",
            ):
                yield node.lineno


def test_no_sql_lies_outside_storage_modules():
    found = {module: list(sql_in(module)) for module in MODULES}
    assert found[SOURCE / "journal/storage/index.py"], "the search itself is broken"
    assert {
        str(each.relative_to(SOURCE)): lines for each, lines in found.items() if lines and not may_hold_sql(each)
    } == {}
