"""Showing a failed command's output from its failure, which may stand anywhere in it."""

import re
from collections.abc import Iterable, Sequence

# What a line that tells of a failure looks like, the surest signs first. A log may say "error" and go on to pass.
_SIGNS = (
    re.compile(
        r"^E {2,}\S|(?:Error|Exception):|\berror(?:\[\w+\]| TS\d+)?:|\bpanic(?::|ked at)"
        r"|^\s*(?:--- FAIL|not ok |[✕✗✖●] )"
    ),
    re.compile(r"\b(?:FAIL|FAILED|FAILURES?|ERRORS?|FATAL|Traceback)\b"),
    re.compile(r"(?<!\b0 )\b(?:fail(?:s|ed|ure)?|error|fatal|expected|cannot|undefined|not found)\b", re.IGNORECASE),
)
_GAP = re.compile(r"\[(\d+) bytes left out\]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# A longer line is taken in pieces, so that part of it can be shown.
_PIECE = re.compile(r"[^\n]{0,400}\n|[^\n]{1,400}")
_ROOM_FOR_NOTES = 100


def gap_note(size: int) -> str:
    """The line that stands for bytes that are not there. A later excerpt that drops the line counts them in."""
    return f"[{size} bytes left out]"


def failure_excerpt(output: str, *, characters: int, lines: int | None = None) -> str:
    """Output that fits, or else its first line, the part from just before its first failure, and its end."""
    pieces = _PIECE.findall(output)
    most = lines or len(pieces)
    if len(output) <= characters and len(pieces) <= most:
        return output
    room = characters - _ROOM_FOR_NOTES
    kept: set[int] = set()

    def keep(places: Iterable[int], share: float) -> None:
        """Keep these pieces, in order, until this share of the room is full."""
        size = sum(len(pieces[place]) for place in kept)
        for place in (each for each in places if each not in kept):
            size += len(pieces[place])
            if size > room * share or len(kept) >= most * share:
                return
            kept.add(place)

    keep([0], 1 / 4)
    if (failure := _first_failure(pieces)) is not None:
        keep([failure], 3 / 4)
        keep(range(failure, -1, -1), 1 / 3)
        keep(range(failure, len(pieces)), 3 / 4)
    keep(range(len(pieces) - 1, -1, -1), 1)
    return _joined(pieces, kept)


def _first_failure(pieces: Sequence[str]) -> int | None:
    plain = [_COLOUR.sub("", piece) for piece in pieces]
    return next((place for sign in _SIGNS for place, line in enumerate(plain) if sign.search(line)), None)


def _joined(pieces: Sequence[str], kept: set[int]) -> str:
    text = ""
    missing = 0
    for place, piece in enumerate([*pieces, ""]):
        gap = _GAP.fullmatch(piece.removesuffix("\n"))
        if gap:
            missing += int(gap[1])
        elif piece and place not in kept:
            missing += len(piece.encode(errors="replace"))
        else:
            if missing:
                text += ("" if text[-1:] in ("", "\n") else "\n") + gap_note(missing) + "\n"
            text += piece
            missing = 0
    return text
