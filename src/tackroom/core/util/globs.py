"""Path patterns, written as in a .gitignore file."""

import re
from collections.abc import Callable
from functools import cache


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
