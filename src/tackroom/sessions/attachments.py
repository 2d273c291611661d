"""Files that a person attaches to a message. An image goes as one. A text file, or a document's text, goes into it."""

import asyncio
import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import ATTACHMENT, Image
from tackroom.core.util.text import decode_text
from tackroom.harness.images import SUFFIXES, image_of
from tackroom.journal.events import UserSaid
from tackroom.sessions.inputs import user_message


@frozen
class Supplied:
    """An attachment that a front end was handed whole, and that is read from no disk."""

    name: str
    data: bytes
    # It is source text, as from an editor, so HTML keeps its markup.
    verbatim: bool = False


Attachments = Sequence[str | os.PathLike[str] | Supplied]

MAX_FILES = 20
# A user's messages outlast every compaction, so a larger text would fill any context window for good.
MAX_TEXT_BYTES = 2**20


def _log(note: str) -> None:
    import logging

    logging.getLogger("tackroom").warning("%s", note)


def attached(text: str, files: Attachments, on_note: Callable[[str], None] = _log) -> UserSaid:
    """A user message with files attached.

    An image that no provider would take becomes a note, to the model and to `on_note` or else the log. So does what a
    document's text leaves out. Reading a document blocks for seconds.
    """
    message = user_message(text)
    files = [files] if isinstance(files, str | os.PathLike) else list(files or ())
    if len(files) > MAX_FILES:
        raise UsageError(f"A message takes {MAX_FILES} attachments at most. Put the files in the project instead.")
    parts = [message.text]
    images = list[Image]()
    for file in files:
        if isinstance(file, Supplied):
            path = Path(file.name)
            data = file.data
            name = file.name
        else:
            path, data = _read(file)
            name = path.name
        content = None
        if isinstance(file, Supplied) and file.verbatim:
            content = _text_in(data, path)
        elif path.suffix.lower() not in SUFFIXES:
            content = _document_in(data, path, on_note) or _text_in(data, path)
        if content is None:
            try:
                images.append(image_of(data))
                content = f"[Image {len(images)} of this message.]"
            except ValueError as error:
                if path.suffix.lower() not in SUFFIXES:
                    raise UsageError(
                        f"Cannot attach {path}: it is neither UTF-8 text nor a PDF, Word, Excel or PowerPoint file, "
                        "nor a PNG, JPEG, GIF or WebP image that can be read. Convert it to one of those."
                    ) from None
                content = f"[The image is left out: {error}.]"
                on_note(f"{path} is left out: {error}.")
        parts.append(f"{ATTACHMENT}{json.dumps(name, ensure_ascii=False)}>\n{content}\n</attached>")
    return UserSaid(user_message("".join(parts)).text, tuple(images))


async def attached_off_loop(text: str, files: Attachments, on_note: Callable[[str], None] = _log) -> UserSaid:
    """As `attached`, for async code. The files are read on a thread, and `on_note` is called on the event loop."""
    if not files:
        return attached(text, files)
    notes = list[str]()
    message = await asyncio.to_thread(attached, text, files, notes.append)
    for note in notes:
        on_note(note)
    return message


def names_attached(text: str) -> list[str]:
    return re.findall(rf'{ATTACHMENT}"(.*)">\n', text)


def _read(file: object) -> tuple[Path, bytes]:
    from tackroom.retrieval.documents.limits import MAX_FILE_BYTES

    if not isinstance(file, str | os.PathLike):
        raise UsageError(f"An attachment is a file's path, and not a {type(file).__name__}. Save it to a file first.")
    path = Path(os.path.expanduser(file))
    try:
        with path.open("rb") as opened:
            return path, opened.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot attach {path}: {getattr(error, 'strerror', error)}. Name a file.") from None


def _document_in(data: bytes, path: Path, on_note: Callable[[str], None]) -> str | None:
    """A document's text. None for any other file, and for one that goes as the text that it already is."""
    from tackroom.retrieval.documents.content import TooMuchText, UnreadableDocument
    from tackroom.retrieval.documents.formats import format_of
    from tackroom.retrieval.documents.reader import NEEDS_EXTRA, DocumentReader, how_to_install

    too_long = UsageError(
        f"Cannot attach {path}: its text is over {MAX_TEXT_BYTES // 2**20} MiB. Attach a part of it, or add it to a "
        "knowledge collection."
    )
    format = None
    try:
        format = format_of(path.name, data)
        if format is None or (format == "csv" and _is_utf8(data)):
            return None
        with closing(DocumentReader(max_characters=MAX_TEXT_BYTES)) as reader:
            document = reader.read(format, data)
    except TooMuchText:
        raise too_long from None
    except UnreadableDocument as error:
        reason = f"{error}.\n{how_to_install()}" if str(error) == NEEDS_EXTRA else f"{error}."
        if format == "html" and _is_utf8(data) and len(data) <= MAX_TEXT_BYTES:
            on_note(f"{path} goes with its markup, since {reason}")
            return None
        raise UsageError(f"Cannot attach {path}: {reason}") from None
    text = document.as_text()
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise too_long
    for note in document.notes:
        on_note(f"{path}: {note}.")
    return "\n".join([*(f"[Note on this file: {note}.]" for note in document.notes), text])


def _is_utf8(data: bytes) -> bool:
    try:
        return "\0" not in decode_text(data)
    except UnicodeDecodeError:
        return False


def _text_in(data: bytes, path: Path) -> str | None:
    if b"\0" in data:
        return None
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError(
            f"Cannot attach {path}: it is over {MAX_TEXT_BYTES // 2**20} MiB. Put it in the project, where the agent "
            "can read the parts that it needs."
        )
    try:
        return decode_text(data).replace("\r\n", "\n").removesuffix("\n")
    except UnicodeDecodeError:
        return None
