"""Replacing text in a file's bytes. Nothing outside the matched span is decoded, so nothing outside it can change."""

import difflib
import re

from tackroom.harness.tools.base import Unable, numbered, split_lines

_PLACES_LISTED = 10
# Finding the nearest match compares the text with each line, so it looks at no more than this.
_LINES_COMPARED, _CHARACTERS_COMPARED = 20_000, 200


def replace_text(path: str, data: bytes, old: str, new: str, *, everywhere: bool) -> tuple[bytes, list[int]]:
    """The new bytes, and the line on which each replacement starts."""
    if not old:
        raise Unable("`old` is empty. Give the text to replace, or use write to make a whole file.")
    if old == new:
        raise Unable("`old` and `new` are the same, so nothing would change.")
    legacy = data.decode(errors="replace").encode() != data
    if b"\0" in data or (legacy and not (old + new).isascii()):
        raise Unable(f"{path} is not UTF-8 text, and this edit could damage it. Use a command that knows its encoding.")

    # Models write a bare line feed whatever the file has. One that writes a carriage return means it.
    exact = "\r" in old
    pattern = re.escape(old.encode()) if exact else rb"\r?\n".join(map(re.escape, old.encode().split(b"\n")))
    matches = list(re.finditer(pattern, data))
    places, line, counted = [], 1, 0
    for match in matches:
        line, counted = line + data.count(b"\n", counted, match.start()), match.start()
        places.append(line)
    if not matches:
        raise Unable(f"`old` is not in {path}. Nothing was changed.{_nearest(split_lines(data), old)}")
    if len(matches) > 1 and not everywhere:
        lines = ", ".join(map(str, places[:_PLACES_LISTED]))
        raise Unable(
            f"`old` occurs {len(matches)} times in {path}, at lines {lines}. Nothing was changed. "
            "Include more of the lines around it, or set all=true."
        )

    def replacement(match: re.Match[bytes]) -> bytes:
        end = data.find(b"\n", match.start())
        end = data.rfind(b"\n") if end < 0 else end
        crlf = not exact and end > 0 and data[end - 1 : end] == b"\r"
        return re.sub(rb"\r?\n", b"\r\n", new.encode()) if crlf else new.encode()

    return re.sub(pattern, replacement, data), places


def _nearest(lines: list[str], old: str) -> str:
    wanted = old.strip("\n").split("\n")
    anchor = max(range(len(wanted)), key=lambda index: len(wanted[index].strip()))
    stripped = [line.strip()[:_CHARACTERS_COMPARED] for line in lines[:_LINES_COMPARED]]
    close = difflib.get_close_matches(wanted[anchor].strip()[:_CHARACTERS_COMPARED], set(stripped), n=1, cutoff=0.5)
    if not close:
        return " Nothing in it is close: read the file again."
    starts = [max(index - anchor, 0) for index, line in enumerate(stripped) if line == close[0]]
    bare = {line.strip() for line in wanted}
    start = max(starts[:100], key=lambda at: len(bare.intersection(stripped[at : at + len(wanted)])))
    shown = numbered(lines[start : start + len(wanted)], start + 1)
    return "\n".join([" The nearest text is this; mind its spaces and tabs:", *shown])
