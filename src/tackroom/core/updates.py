"""What an update merges into a session's files, and the conflicts that it leaves for the agent."""

import re
from typing import Literal

from tackroom.core.frozen import frozen

# Commits that a person added to the change's branch; the target branch; or the files in the user's working tree.
UpdateSource = Literal["branch", "target", "working_tree"]

_MARKER = re.compile(rb"^(?:[<|>]{7}(?: .*)?|={7})\r?$", re.MULTILINE)
# An update labels each side with a commit's id, which no document about conflicts is likely to do.
_LABELLED_MARKER = re.compile(rb"^[<|>]{7,} [0-9a-f]{40}", re.MULTILINE)
_LABELLED_CONFLICT = re.compile(
    rb"^<{7,} [0-9a-f]{40}[^\n]*\n(.*?)^\|{7,} .*?^>{7,} [0-9a-f]{40}[^\n]*\n", re.MULTILINE | re.DOTALL
)


@frozen
class FileConflict:
    """A file that git could not merge. `detail` is git's own account of it."""

    path: str
    detail: str
    # How many lines that look like conflict markers it may keep, since the two sides had them, as under a heading.
    lookalikes: int = 0


@frozen
class Incoming:
    """What one source brought. Each commit is a line with its short id, its subject and its author."""

    source: UpdateSource
    # The branch's name.
    name: str
    count: int = 0
    # The latest few.
    commits: tuple[str, ...] = ()
    conflicts: tuple[FileConflict, ...] = ()
    # The latest of those that touched a conflicting file.
    causes: tuple[str, ...] = ()


def count_markers(content: bytes) -> int:
    """How many lines look like any of git's conflict markers."""
    return len(_MARKER.findall(content))


def count_labelled_markers(content: bytes) -> int:
    """How many lines are conflict markers just as an update writes them."""
    return len(_LABELLED_MARKER.findall(content))


def keeping_ours(content: bytes) -> bytes:
    """A merged file in which each of an update's conflicts is settled for the session's own side."""
    return _LABELLED_CONFLICT.sub(rb"\1", content)
