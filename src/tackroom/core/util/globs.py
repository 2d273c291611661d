"""Path patterns, written as in a .gitignore file."""

import re
from collections.abc import Callable, Collection
from functools import cache

_MAX_LITERALS = 100


def glob_problem(pattern: str, root: str = "") -> str | None:
    """Why the pattern would not match what its author meant, if so. `root` is the project's."""
    if not pattern.strip() or pattern.startswith(("!", "#", "~")):
        return "a path pattern cannot be empty or start with !, # or ~"
    if ".." in pattern.split("/") or "\\" in pattern:
        return "a path pattern is written from the project's root, with / between directories and no .."
    if root and f"{pattern}/".startswith(f"{root}/"):
        return f"a path pattern is written from the project's root. Write {pattern[len(root) + 1 :] or '**'}"
    if pattern.strip("./") == "":
        return "to match every file, write **"
    if "," in pattern:
        return "a path pattern has no commas or {a,b}. Give each pattern by itself"
    if pattern[0] in "\"'" or pattern.startswith("path="):
        bare = pattern.removeprefix("path=").strip("\"'")
        return f"write the pattern bare, as {bare}"
    try:
        glob_matcher(pattern)
    except (re.error, ValueError) as error:
        return f"it is not a pattern ({error})"
    return None


@cache
def glob_matcher(pattern: str) -> Callable[[str], bool]:
    import pathspec

    anchored = pattern[1:] if pattern.startswith("./") else pattern
    matches = pathspec.PathSpec.from_lines("gitignore", [anchored]).match_file
    # The library's expressions stop at a line break, which a file's name may hold.
    return lambda path: matches(path.replace("\n", " "))


def may_match(paths: list[bytes], patterns: Collection[bytes]) -> list[bytes]:
    """Narrow many paths down to those that have a pattern's longest literal part. No path that matches is left out."""
    literals = {_longest_literal(pattern) for pattern in patterns}
    if b"" in literals or len(literals) > _MAX_LITERALS:
        return paths
    everything = b"\0".join(paths) if literals else b""
    present = [literal for literal in literals if literal in everything]
    return sorted({path for literal in present for path in paths if literal in path})


def _longest_literal(pattern: bytes) -> bytes:
    # What follows a bracket, a quote or an escape is not taken literally.
    plain = re.split(rb'[\["\\]', pattern.removeprefix(b"./"))[0]
    return max(re.split(rb"[*?/\s]", plain), key=len)
