"""Telling the model at once that it broke a file's syntax. Files are only parsed, never run."""

import ast
import json
import posixpath
import tomllib
import warnings
from collections.abc import Callable

# Parsing holds up the event loop, so larger files go unchecked.
_LARGEST = 256 * 1024


def _parse_python(data: bytes) -> object:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(data, "file")


def _parse_yaml(data: bytes) -> object:
    from ruamel.yaml import YAML

    return list(YAML(typ="safe").parse(data))


_PARSERS: dict[str, tuple[str, Callable[[bytes], object]]] = {
    ".py": ("Python", _parse_python),
    ".json": ("JSON", json.loads),
    ".toml": ("TOML", lambda data: tomllib.loads(data.decode("utf-8-sig"))),
    ".yaml": ("YAML", _parse_yaml),
    ".yml": ("YAML", _parse_yaml),
}


def syntax_warning(path: str, before: bytes | None, after: bytes) -> str:
    """Nothing is said of a file that did not parse before: it may be a template, or in a newer dialect."""
    language, parse = _PARSERS.get(posixpath.splitext(path)[1].lower(), ("", None))
    if parse is None or max(len(after), len(before or b"")) > _LARGEST:
        return ""
    problem = _problem(parse, after)
    if problem is None or (before and _problem(parse, before)):
        return ""
    return f"\nWarning: {path} now has a {language} syntax error: {problem}"


def _problem(parse: Callable[[bytes], object], data: bytes) -> str | None:
    try:
        parse(data)
    except Exception as error:
        return " ".join(str(error).split())[:300] or type(error).__name__
    return None
