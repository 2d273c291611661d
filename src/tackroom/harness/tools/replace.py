"""Replacing text in a file's bytes. Nothing outside the matched span is decoded, so nothing outside it can change."""

import re

from tackroom.harness.tools.base import Unable, split_lines
from tackroom.harness.tools.encoding import USE_ICONV, is_binary, is_utf8, refuse_replacement_characters
from tackroom.harness.tools.nearest import nearest_text

_PLACES_LISTED = 10
# In Shift-JIS, GBK, Big5 and their like, the byte after one that is not ASCII may be a character's second half.
_SECOND_HALF = re.compile(rb"(?<=[\x80-\xff])[0-9\x40-\x7e]")


def replace_text(path: str, data: bytes, old: str, new: str, *, everywhere: bool) -> tuple[bytes, list[int]]:
    """The new bytes, and the line on which each replacement starts."""
    if not old:
        raise Unable("`old` is empty. Give the text to replace, or use write to make a whole file.")
    if old == new:
        raise Unable("`old` and `new` are the same, so nothing would change.")
    if is_binary(data):
        raise Unable(f"{path} is not UTF-8 text, and this edit could damage it. {USE_ICONV}")
    legacy = not is_utf8(data)
    if legacy and not (old + new).isascii():
        raise Unable(
            f"{path} is not UTF-8, so `old` and `new` may hold only ASCII. Nothing was changed. Edit the text beside "
            f"the other characters. To change those: {USE_ICONV}"
        )
    refuse_replacement_characters(path, data, new)

    # Models write a bare line feed whatever the file has. One that writes a carriage return means it.
    exact = "\r" in old
    pattern = re.escape(old.encode()) if exact else rb"\r?\n".join(map(re.escape, old.encode().split(b"\n")))
    matches = list(re.finditer(pattern, data))
    places, line, counted = [], 1, 0
    for match in matches:
        line, counted = line + data.count(b"\n", counted, match.start()), match.start()
        places.append(line)
    if not matches:
        lines = split_lines(data)
        if exact:
            # Carriage returns had to match too, so the hint compares them.
            lines = data.decode("utf-8-sig", errors="replace").split("\n")
        raise Unable(f"`old` is not in {path}. Nothing was changed. {nearest_text(lines, old)}")
    if len(matches) > 1 and not everywhere:
        listed = ", ".join(map(str, places[:_PLACES_LISTED]))
        raise Unable(
            f"`old` occurs {len(matches)} times in {path}, at lines {listed}. Nothing was changed. "
            "Include more of the lines around it, or set all=true."
        )
    for match, place in zip(matches, places, strict=True):
        if legacy and _SECOND_HALF.match(data, match.start()):
            raise Unable(
                f"{path} is not UTF-8, and at line {place} `old` may begin in the middle of a character. Nothing was "
                f"changed. Begin it further on. If that cannot be done: {USE_ICONV}"
            )

    def replacement(match: re.Match[bytes]) -> bytes:
        end = data.find(b"\n", match.start())
        end = data.rfind(b"\n") if end < 0 else end
        crlf = not exact and end > 0 and data[end - 1 : end] == b"\r"
        return re.sub(rb"\r?\n", b"\r\n", new.encode()) if crlf else new.encode()

    return re.sub(pattern, replacement, data), places
