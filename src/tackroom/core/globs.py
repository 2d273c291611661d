"""Path patterns, written as in a .gitignore file."""

from collections.abc import Callable
from functools import cache


def glob_problem(pattern: str) -> str | None:
    """Why the pattern could match no path in a project, if so."""
    if not pattern.strip() or pattern.startswith(("!", "#", "~")):
        return "a path pattern cannot be empty or start with !, # or ~"
    if ".." in pattern.split("/") or "\\" in pattern:
        return "a path pattern is written from the project's root, with / between folders and no .."
    return None


@cache
def glob_matcher(pattern: str) -> Callable[[str], bool]:
    import pathspec

    anchored = pattern[1:] if pattern.startswith("./") else pattern
    matches = pathspec.PathSpec.from_lines("gitignore", [anchored]).match_file
    # The library's expressions stop at a line break, which a file's name may hold.
    return lambda path: matches(path.replace("\n", " "))
