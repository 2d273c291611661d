"""Decoding text, and escaping and formatting it for a terminal, a page or an editor."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

# Controls, which a terminal would obey, and the marks that hide or reorder text, with which a command could pose as
# another. Surrogates cannot be printed at all.
INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)

# UTF-8, with the byte order mark (BOM) that Windows programs put first: reading drops one, and writing adds one.
UTF8_BOM = "utf-8-sig"
_MAX_ERRORS_SHOWN = 10


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Text from outside, as UTF-8 and without a byte order mark. No other encoding is tried."""
    return data.decode(UTF8_BOM, errors)


def visible(text: str) -> str:
    """Escape the control and invisible characters in a text."""
    return INVISIBLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def inert(text: str) -> str:
    """Escape a spreadsheet cell. One that starts like a formula would be run, and an apostrophe keeps it text."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def shell_word(text: str) -> str:
    """Quote a path for this system's own shell. That of Windows knows no single quotes, and no path there has a `"`."""
    if sys.platform == "win32":
        return text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"'
    return shlex.quote(text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def storable(path: str) -> str:
    """A path from `os.fsdecode` as text that any encoder takes, also where it was not UTF-8."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def describe_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """pydantic's validation errors, on one line."""
    return "; ".join(
        f"{'.'.join(map(str, error['loc']))}: {error['msg']}" if error["loc"] else error["msg"]
        for error in errors[:_MAX_ERRORS_SHOWN]
    )


def well_formed(text: str) -> str:
    """Join surrogate pairs that came in halves, and replace lone ones, which no provider accepts."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def fenced(text: str) -> str:
    """The text as a Markdown code block. The fence is longer than any run of backticks, so the text cannot close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    if text and not text.endswith("\n"):
        text += "\n"
    return f"{fence}\n{text}{fence}"
