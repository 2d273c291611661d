"""Matching a rule's pattern against text, a path, or a call's named arguments."""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from tackroom.core.util.globs import glob_matcher


def wildcard_match(text: str, pattern: str) -> bool:
    """Match text against a pattern in which `*` stands for any text, and every other character for itself."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def path_match(path: str, pattern: str, *, restricting: bool) -> bool:
    """Match a path against a rule's glob.

    A path outside the project is absolute, and only a pattern that starts with a slash can allow it.
    """
    if path.startswith("/") and not restricting and not pattern.startswith("/"):
        return False
    return glob_matcher(pattern)(path)


def arguments_match(arguments: Mapping[str, Any], patterns: Mapping[str, str], *, restricting: bool) -> bool:
    """Whether a call's arguments match all of a rule's named patterns.

    A rule that restricts needs one item of a list to match, in any case. One that allows needs all, exactly.
    """

    def matches(value: Any, pattern: str) -> bool:
        if isinstance(value, list):
            found = [matches(item, pattern) for item in value]
            return any(found) if restricting else bool(found) and all(found)
        if isinstance(value, float) and value.is_integer():
            return any(wildcard_match(text, pattern) for text in (f"{value:.0f}", f"{value:.1f}", f"{value:.2f}"))
        text = value if isinstance(value, str) else json.dumps(value)
        if restricting:
            return wildcard_match(text.strip().casefold(), pattern.casefold())
        return wildcard_match(text, pattern)

    return all(name in arguments and matches(arguments[name], pattern) for name, pattern in patterns.items())
