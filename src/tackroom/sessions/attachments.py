"""Files that a person attaches to a message. An image goes as one, and a text file goes into the message."""

import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import ATTACHMENT, Image
from tackroom.core.util.text import decode_text
from tackroom.harness.images import MAX_FILE_BYTES, SUFFIXES, image_of
from tackroom.journal.events import UserSaid
from tackroom.sessions.inputs import user_message


@frozen
class Supplied:
    """An attachment that a front end was handed whole, and that is read from no disk."""

    name: str
    data: bytes


Attachments = Sequence[str | os.PathLike[str] | Supplied]

MAX_FILES = 20
# A user's messages outlast every compaction, so a larger text would fill any context window for good.
MAX_TEXT_BYTES = 2**20


def _log(note: str) -> None:
    import logging

    logging.getLogger("tackroom").warning("%s", note)


def attached(text: str, files: Attachments, on_note: Callable[[str], None] = _log) -> UserSaid:
    """A user message with files attached.

    An image that no provider would take becomes a note, to the model and to `on_note` or else the log.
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
        content = None if path.suffix.lower() in SUFFIXES else _text_in(data, path)
        if content is None:
            try:
                images.append(image_of(data))
                content = f"[Image {len(images)} of this message.]"
            except ValueError as error:
                if path.suffix.lower() not in SUFFIXES:
                    raise UsageError(
                        f"Cannot attach {path}: it is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image that can "
                        "be read. Convert it to one of those."
                    ) from None
                content = f"[The image is left out: {error}.]"
                on_note(f"{path} is left out: {error}.")
        parts.append(f"{ATTACHMENT}{json.dumps(name, ensure_ascii=False)}>\n{content}\n</attached>")
    return UserSaid(user_message("".join(parts)).text, tuple(images))


def names_attached(text: str) -> list[str]:
    return re.findall(rf'{ATTACHMENT}"(.*)">\n', text)


def _read(file: object) -> tuple[Path, bytes]:
    if not isinstance(file, str | os.PathLike):
        raise UsageError(f"An attachment is a file's path, and not a {type(file).__name__}. Save it to a file first.")
    path = Path(os.path.expanduser(file))
    try:
        with path.open("rb") as opened:
            return path, opened.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot attach {path}: {getattr(error, 'strerror', error)}. Name a file.") from None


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
