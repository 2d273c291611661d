"""Recognising edits to a test file that are unlikely to have weakened it."""

import ast
import sys
from collections.abc import Iterator

from tackroom.core.util.ids import digest

_UNREADABLE = (SyntaxError, ValueError, RecursionError)


def differs_only_in_style(old: bytes, new: bytes) -> bool:
    """Return whether Python files differ only in layout, comments, docstrings, signatures' types and unused imports.

    Only imports of the standard library and of pytest count.
    """
    try:
        before = ast.parse(old)
        after = ast.parse(new)
    except _UNREADABLE:
        return False
    # Any other import may run code, bring in tests by name, or be the test itself.
    added = _imports(after) - _imports(before)
    dropped = _imports(before) - _imports(after)
    if any(module.partition(".")[0] not in (*sys.stdlib_module_names, "pytest") for module, _ in added | dropped):
        return False
    used = {node.id for node in ast.walk(before) if isinstance(node, ast.Name)}
    return used.isdisjoint(name for _, name in added) and _behaviour(before) == _behaviour(after)


def only_gains(path: str, old: bytes, new: bytes) -> bool:
    """Return whether all that the file had is still there. In Python, no function may have gained a line either."""
    if not path.endswith(".py"):
        lines = iter(new.splitlines())
        return all(line in lines for line in old.splitlines())
    try:
        return set(_definitions(ast.parse(old).body)) <= set(_definitions(ast.parse(new).body))
    except _UNREADABLE:
        return False


def _imports(module: ast.Module) -> set[tuple[str, str]]:
    """Return the source and the local name of each import in a module."""
    found = set()
    for node in module.body:
        if isinstance(node, ast.Import):
            found |= {(each.name, each.asname or each.name.partition(".")[0]) for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            found |= {(f"{source}.{each.name}", each.asname or each.name) for each in node.names}
    return found


def _behaviour(module: ast.Module) -> str:
    module.body = [node for node in module.body if not isinstance(node, ast.Import | ast.ImportFrom)]
    for node in ast.walk(module):
        if isinstance(node, ast.arg):
            node.annotation = None
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.returns = None
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            docstring = ast.get_docstring(node)
            # One with examples may be a doctest.
            if docstring is not None and ">>>" not in docstring:
                node.body = node.body[1:]
    return ast.dump(module)


def _definitions(body: list[ast.stmt]) -> Iterator[str]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            head = [node.name, *map(ast.dump, (*node.bases, *node.decorator_list))]
            yield from (f"{head} {each}" for each in _definitions(node.body))
        elif not isinstance(node, ast.Import | ast.ImportFrom):
            yield from _by_case(node)


def _by_case(node: ast.stmt) -> Iterator[str]:
    """Yield a statement without its cases, then each case: the rows of `parametrize`, or of a list that is assigned."""
    tables = [node.value] if isinstance(node, ast.Assign) else []
    for decorator in getattr(node, "decorator_list", ()):
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("parametrize"):
            tables += decorator.args[1:2]
    rows = []
    for number, table in enumerate(tables):
        if isinstance(table, ast.List | ast.Tuple):
            rows += [f"{number} {ast.dump(row)}" for row in table.elts]
            table.elts = []
    statement = digest(ast.dump(node).encode())
    yield statement
    yield from (f"{statement} {row}" for row in rows)
