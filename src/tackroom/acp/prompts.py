"""A prompt's blocks as one message."""

import base64
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from tackroom.core.errors import UsageError
from tackroom.journal.events import UserSaid
from tackroom.sessions.attachments import Supplied, attached


def message_of(blocks: Sequence[Any], project: str, note: Callable[[str], None]) -> UserSaid:
    """A link is only named. The agent reads its own copy of the file, as far as its rules let it."""
    words = list[str]()
    files = list[Supplied]()
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ImageContentBlock():
                files.append(Supplied(f"image-{len(files) + 1}", _decoded(block.data)))
            case schema.ResourceContentBlock():
                if (path := _within(project, block.uri)) is None:
                    note(f"{block.uri} is outside the project, so the agent gets its address and not its content.")
                words.append(path or block.uri)
            case schema.EmbeddedResourceContentBlock(resource=held):
                is_text = isinstance(held, schema.TextResourceContents)
                data = held.text.encode(errors="replace") if is_text else _decoded(held.blob)
                files.append(Supplied(_within(project, held.uri) or held.uri, data))
                words.append(files[-1].name)
            case _:
                raise UsageError(f"tackroom takes text, images and files, and no {block.type}. Leave that out.")
    text = ""
    for piece in words:
        text += piece if text[-1:].isspace() or piece[:1].isspace() else f" {piece}"
    return attached(text.strip() or ("See what is attached." if files else ""), files, note)


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise UsageError("An attachment is not in base64. Attach it again.") from None


def _within(project: str, uri: str) -> str | None:
    """From the project's root. Editors name a selection's lines after a #."""
    if not uri.startswith("file:///") or "\0" in unquote(uri):
        return None
    parts = urlsplit(uri)
    path = Path(os.path.realpath(unquote(parts.path)))
    lines = f"#{parts.fragment}" if parts.fragment else ""
    return f"{path.relative_to(project)}{lines}" if path.is_relative_to(project) else None
