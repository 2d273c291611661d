"""Helpers for what the clients send."""

import re
from datetime import UTC, datetime
from urllib.parse import quote

from tackroom.core.util.text import visible, well_formed
from tackroom.forges.errors import ForgeError

# The most that GitHub or GitLab gives on one page.
PAGE = {"per_page": 100}

DRAFT_PREFIX = "Draft: "
# What makes a draft on GitLab. On GitHub it marks one where the repository has no drafts.
_DRAFT_MARKS = re.compile(r"\A(?:(?:draft:|\[draft\]|\(draft\))\s*)+", re.IGNORECASE)
# Older GitLabs and many bots take these for a draft too.
_UNFINISHED_MARKS = re.compile(r"\A(?:(?:(?:draft|wip):|\[(?:draft|wip)\]|\((?:draft|wip)\))\s*)+", re.IGNORECASE)


def is_marked_draft(title: str) -> bool:
    return bool(_DRAFT_MARKS.match(title))


def unmarked(title: str) -> str:
    return _DRAFT_MARKS.sub("", title)


def title_to_send(title: str, limit: int, *, is_marked: bool) -> str:
    """A title that has the mark of a draft only if it is asked for, whatever its author began it with."""
    words = _UNFINISHED_MARKS.sub("", " ".join(title.split())) or "Untitled"
    return one_line(DRAFT_PREFIX + words if is_marked else words, limit)


def one_line(text: str, limit: int) -> str:
    """The text on one line of at most `limit` characters."""
    line = " ".join(well_formed(text).split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def segment(value: str) -> str:
    """A value as one segment of a path, so that it cannot name another endpoint."""
    if value in ("", ".", ".."):
        raise ForgeError(f"'{visible(value)}' is not a name that a forge has.")
    return quote(well_formed(value), safe="")


def iso_time(seconds: float) -> str:
    """The time, rounded down to a second."""
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
