"""Converting an ACP prompt's content blocks to one user message."""

import base64
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from tackroom.core.errors import UsageError
from tackroom.journal.events import UserSaid
from tackroom.sessions.attachments import Supplied, attached_off_loop


async def message_of(blocks: Sequence[Any], project: str, note: Callable[[str], None]) -> UserSaid:
    """The message for a prompt. A link is only named: the agent reads its own copy of the file, as its rules allow."""
    pieces = list[str]()
    files = list[Supplied]()
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                pieces.append(block.text)
            case schema.ImageContentBlock():
                files.append(Supplied(f"image-{len(files) + 1}", _decoded(block.data)))
            case schema.ResourceContentBlock():
                if (path := _within(project, block.uri)) is None:
                    note(f"{block.uri} is outside the project, so the agent gets its address and not its content.")
                pieces.append(path or block.uri)
            case schema.EmbeddedResourceContentBlock(resource=resource):
                is_text = isinstance(resource, schema.TextResourceContents)
                data = resource.text.encode(errors="replace") if is_text else _decoded(resource.blob)
                files.append(Supplied(_within(project, resource.uri) or resource.uri, data, verbatim=is_text))
                pieces.append(files[-1].name)
            case _:
                raise UsageError(f"tackroom takes text, images and files, and no {block.type}. Leave that out.")
    text = ""
    for piece in pieces:
        if not text[-1:].isspace() and not piece[:1].isspace():
            text += " "
        text += piece
    text = text.strip()
    if not text and files:
        text = "See what is attached."
    return await attached_off_loop(text, files, note)


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise UsageError("An attachment is not in base64. Attach it again.") from None


def _within(project: str, uri: str) -> str | None:
    """A file URI as a path from the project's root, if it is within. Editors name a selection's lines after a #."""
    if not uri.startswith("file:///") or "\0" in unquote(uri):
        return None
    parts = urlsplit(uri)
    path = Path(os.path.realpath(unquote(parts.path)))
    lines = f"#{parts.fragment}" if parts.fragment else ""
    return f"{path.relative_to(project)}{lines}" if path.is_relative_to(project) else None
