"""Swapping tests that share a file with source: Rust's test modules, Gradle's test blocks, and inline Python tests."""

import ast
import re
from collections.abc import Iterator

# What may hold a brace that means nothing: comments, strings and characters.
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|\bb?r(\#*)".*?(?:"\1|\Z)|"(?:\\.|[^"\\])*+"?|'(?:\\[^']{1,9}|\\'|[^'\\])'|[{}()\[\];\n]""",
    re.S,
)
_COMMENT = re.compile(r"^\s*//.*", re.M)
_RUST_TEST = re.compile(
    r"#\s*\[\s*(?:(?:\w+::)*\w*test\b"
    r'|cfg\s*\((?!\s*not\b)[^\]"]*\btest\b'
    # Under a condition, only the attributes that make a test or swap a module's file. A `derive` leaves it source.
    r"|cfg_attr\s*\([^\]]*(?:,\s*(?:\w+::)*\w*test\s*\)\s*\]|\btest\b[^\]]*,\s*path\b))"
)
_RUST_TEST_FUNCTION = re.compile(r"#\s*\[[\w:\s]*test\b")
_RUNS_OWN_TESTS = re.compile(r"\b(pytest|unittest)\.main\(")
_RUST_INNER = re.compile(r"\s*#\s*!\s*\[")
_RUST_ATTRIBUTES = re.compile(r"(?:\s*#\s*\[[^\]]*\])*\s*")
_RUST_MODULE = re.compile(r"(?:pub(?:\([^)]*\))?\s+)?mod\s+(\w+)")
_GRADLE_TEST = re.compile(r"\s*(?:tasks\b[^{]*[tT]est|test\b|testing\b|check\b|gradle\.(?:startParameter|taskGraph))")


def mixed_rust(source: bytes, tests: bytes) -> bytes:
    """Return `source` with the test items of `tests` in place of its own."""
    own = _rust_test_items(source)
    theirs = _rust_test_items(tests)
    is_own = set(own)
    originals = _rust_inline_modules(tests)
    rest = []
    for item in _items(source):
        if item in is_own:
            continue
        if module := _as_inline_module(item):
            name, head, body = module
            _, original_body = originals.pop(name, ("", b""))
            item = f"{head}{_text(mixed_rust(body, original_body))}}}"
        rest.append(item)
    # A module that is gone comes back whole if it had tests.
    theirs += [f"{head}{_text(body)}}}" for head, body in originals.values() if rust_tests(body)]
    same_tests = list(map(_code, own)) == list(map(_code, theirs))
    if same_tests and "".join(rest) == "".join(item for item in _items(source) if item not in is_own):
        return source
    # An attribute of the whole module must come first.
    first = [_code(item) + "\n" for item in theirs if _RUST_INNER.match(_code(item))]
    last = ["\n" + item for item in theirs if not _RUST_INNER.match(_code(item))]
    return "".join([*first, *rest, *last, "\n"]).encode(errors="surrogateescape")


def rust_tests(content: bytes) -> set[tuple[str, str]]:
    """Return the code of each test at any depth, paired with the rest of its module, which could mislead it."""
    found = set()
    for item in _rust_test_items(content):
        _, head, body = _as_module(item) or ("", "", item.encode(errors="surrogateescape"))
        inner = list(map(_code, _items(body)))
        tests = set(filter(_RUST_TEST_FUNCTION.search, inner))
        rest = " ".join([_code(head), *(each for each in inner if each not in tests)])
        found |= {(rest, test) for test in tests}
    return found.union(*(rust_tests(body) for _, body in _rust_inline_modules(content).values()))


def rust_modules(content: bytes) -> set[str]:
    """Return the modules that a file takes from other files, with no condition."""
    found = (re.fullmatch(r"(?:pub(?:\([^)]*\))? )?mod (\w+) ?;", _code(item)) for item in _items(content))
    return {match[1] for match in found if match}


def mixed_gradle(source: bytes, tests: bytes) -> bytes:
    """Return `source` with the test blocks of `tests` in place of its own."""
    own = [item for item in _items(source, by_line=True) if _GRADLE_TEST.match(item)]
    theirs = [item for item in _items(tests, by_line=True) if _GRADLE_TEST.match(item)]
    if list(map(_code, own)) == list(map(_code, theirs)):
        return source
    rest = [item for item in _items(source, by_line=True) if item not in own]
    return "".join([*rest, "\n", *theirs, "\n"]).encode(errors="surrogateescape")


def mixed_python(source: bytes, tests: bytes) -> bytes:
    """Return `source` with the tests of `tests` in place of its own.

    Those are the test functions and classes, the block that runs them, and the assertions outside any function.
    """
    try:
        module = ast.parse(source)
        other = ast.parse(tests)
    except (SyntaxError, ValueError, RecursionError):
        return source
    own = [node for node in module.body if _is_python_test(node)]
    theirs = [node for node in other.body if _is_python_test(node)]
    kept = set(map(ast.dump, _assertions(module.body)))
    lost = [node for node in _assertions(other.body) if ast.dump(node) not in kept]
    if not lost and list(map(ast.dump, own)) == list(map(ast.dump, theirs)):
        return source
    body = [node for node in module.body if node not in own]
    # They go before `if __name__ == "__main__"`, which may run them.
    main_index = next((index for index, node in enumerate(body) if _is_main(node)), len(body))
    main = body[main_index] if main_index < len(body) else None
    if isinstance(main, ast.If):
        main.body.extend(lost)
    else:
        body.extend(lost)
    module.body = [*body[:main_index], *theirs, *body[main_index:]]
    return ast.unparse(module).encode(errors="surrogateescape") + b"\n"


def _is_python_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or any("TestCase" in ast.unparse(base) for base in node.bases)
    if _is_main(node):
        return _RUNS_OWN_TESTS.search(ast.unparse(node)) is not None
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test_")


def _is_main(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)


def _assertions(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.Assert):
            yield node
        elif isinstance(node, ast.If) and _is_main(node):
            yield from _assertions(node.body)


def _rust_test_items(content: bytes) -> list[str]:
    return list(filter(_is_rust_test, _items(content)))


def _is_rust_test(item: str) -> bool:
    code = _code(item)
    if _RUST_INNER.match(code):
        return re.search(r"\bcfg\s*\(", code) is not None
    attributes = _RUST_ATTRIBUTES.match(code)
    assert attributes
    module = _RUST_MODULE.match(code, attributes.end())
    # A module of tests is one whatever its condition has been changed to.
    return bool(_RUST_TEST.search(attributes[0]) or (module and module[1] in ("test", "tests")))


def _as_inline_module(item: str) -> tuple[str, str, bytes] | None:
    return None if _is_rust_test(item) else _as_module(item)


def _as_module(item: str) -> tuple[str, str, bytes] | None:
    """Split a Rust module into its name, its text up to and with the opening brace, and its body."""
    code = _code(item)
    attributes = _RUST_ATTRIBUTES.match(code)
    assert attributes
    module = _RUST_MODULE.match(code, attributes.end())
    if module is None:
        return None
    brace = next((token.end() for token in _TOKEN.finditer(item) if token[0] == "{"), None)
    if brace is None or not item.endswith("}"):
        return None
    return module[1], item[:brace], item[brace:-1].encode(errors="surrogateescape")


def _rust_inline_modules(content: bytes) -> dict[str, tuple[str, bytes]]:
    return {name: (head, body) for name, head, body in filter(None, map(_as_inline_module, _items(content)))}


def _text(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def _items(content: bytes, *, by_line: bool = False) -> list[str]:
    """Split a file into its top-level items or statements, each with the comments and attributes before it."""
    text = _text(content)
    items = []
    start = 0
    depth = 0
    for token in _TOKEN.finditer(text):
        mark = token[0]
        if mark in ("{", "(", "["):
            depth += 1
        elif mark in ("}", ")", "]"):
            depth -= 1
        if depth:
            continue
        if by_line:
            ends = mark == "\n"
        else:
            # In `use a::{b};` the brace is not the end.
            closes = mark == "}" and not text[token.end() : token.end() + 20].lstrip().startswith(";")
            ends = closes or mark == ";" or (mark == "]" and bool(_RUST_INNER.match(_code(text[start : token.end()]))))
        if ends:
            items.append(text[start : token.end()])
            start = token.end()
    return [*items, text[start:]]


def _code(item: str) -> str:
    """Return an item without its layout and its whole-line comments."""
    return " ".join(re.sub(r"\A(\s*/\*.*?\*/)+", "", _COMMENT.sub("", item), flags=re.S).split())
