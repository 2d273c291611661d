"""Preserving a file's encoding and line endings when a model, which sees only text, writes it.

`read` shows a file as UTF-8, without its byte order mark and carriage returns, and with long lines cut. A model that
writes this view back would change what it never saw. So `write` puts back what can be put back, and refuses the rest.
No encoding is guessed: a wrong guess would damage the file as surely.
"""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

from tackroom.harness.tools.base import LINE_CHARACTERS, Unable, clipped, split_lines

# What a decoder puts in place of bytes that are not UTF-8.
REPLACEMENT = "\ufffd"
USE_ICONV = "Use a shell command that knows its encoding, such as iconv."


def is_binary(data: bytes) -> bool:
    """Return whether a file is binary.

    UTF-16 counts too, since a byte of it that looks like ASCII may be half of another character.
    """
    return b"\0" in data or data.startswith((BOM_UTF16_LE, BOM_UTF16_BE))


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def refuse_replacement_characters(path: str, before: bytes, text: str) -> None:
    """Raise `Unable` for text with U+FFFD, unless the file has one already.

    In any other file, it is a copy of text that failed to decode.
    """
    if REPLACEMENT in text and REPLACEMENT.encode() not in before:
        raise Unable(
            f"The text for {path} has {REPLACEMENT} (U+FFFD), which stands for bytes that were not UTF-8, so writing "
            "it would lose them. Nothing was changed. Write the real characters, or copy the bytes with a shell "
            "command. If you mean U+FFFD itself, write it as an escape, or with a shell command."
        )


def whole_file(path: str, before: bytes, content: str) -> tuple[bytes, list[str]]:
    """Return the bytes that replace `before`, and a note for each thing that was added to `content`."""
    if is_binary(before):
        raise Unable(
            f"{path} is not UTF-8 text, so writing it whole would destroy it. Nothing was changed. {USE_ICONV} "
            "To discard it, delete it first."
        )
    if not is_utf8(before):
        raise Unable(
            f"{path} is not UTF-8, so writing it whole would destroy the bytes that read shows as {REPLACEMENT}. "
            f"Nothing was changed. edit can change its ASCII text and keeps the rest. For other text: {USE_ICONV} "
            "To discard it, delete it first."
        )
    refuse_replacement_characters(path, before, content)
    _refuse_cut_lines(path, before, content)

    after = content.encode()
    notes: list[str] = []
    if not after:
        return after, notes
    # Models write a bare line feed whatever the file has. One that writes CRLF has chosen its line endings.
    if b"\r\n" in before and b"\n" in after and b"\r\n" not in after:
        if re.search(rb"(?<!\r)\n", before):
            raise Unable(
                f"{path} mixes CRLF and LF line endings, and writing it whole would change them. Nothing was changed. "
                "Use edit, which keeps them. To discard the file, delete it first."
            )
        after = after.replace(b"\n", b"\r\n")
        notes.append(r'Its CRLF line endings were kept. To change them, edit "\r\n" to "\n" with all=true.')
    if before.startswith(BOM_UTF8) and not after.startswith(BOM_UTF8):
        after = BOM_UTF8 + after
        notes.append(r'Its byte order mark was kept. To remove it, edit "\ufeff" to "".')
    return after, notes


def _refuse_cut_lines(path: str, before: bytes, content: str) -> None:
    written = set(split_lines(content.encode()))
    for number, line in enumerate(split_lines(before), start=1):
        if len(line) > LINE_CHARACTERS and line not in written and clipped(line) in written:
            raise Unable(
                f"The text has line {number} of {path} as read cut it, so the rest of that line would be lost. "
                "Nothing was changed. Use edit, which keeps what you do not name."
            )
