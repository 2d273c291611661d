"""Rendering calls and text for an editor.

Editors render Markdown. Only the model's own text goes as that, and any other is escaped.
"""

import os
import re
from pathlib import Path
from typing import Any

from acp import schema

from tackroom.core.errors import GitError
from tackroom.core.util.text import fenced, visible
from tackroom.core.workspace import Base, Snapshot
from tackroom.journal.events import CallEnded
from tackroom.record.formatting import arguments_of
from tackroom.sessions.phrases import call_text
from tackroom.sessions.review.file_texts import texts_between

_TITLE_CHARACTERS = 200
_PATHS_LISTED = 50
_KINDS: dict[str, schema.ToolKind] = {
    "shell": "execute",
    "job": "execute",
    "read": "read",
    "skill": "read",
    "write": "edit",
    "edit": "edit",
    "search": "search",
    "fetch": "fetch",
    "net": "fetch",
    "plan": "think",
}


def plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#|~]", r"\\\g<0>", visible(text)).replace("\n", " ")


def block(text: str, language: str = "") -> str:
    return fenced(visible(text)).replace("\n", f"{language}\n", 1)


def call_fields(key: str, tool: str, arguments: str, project: str) -> dict[str, Any]:
    """The fields that a call's start, its updates and a request for permission have in common."""
    given = arguments_of(arguments)
    kind = _KINDS.get(tool, "other")
    title = visible(" ".join(call_text(tool, given).split()))
    if len(title) > _TITLE_CHARACTERS:
        title = title[:_TITLE_CHARACTERS] + "..."
    fields: dict[str, Any] = {"tool_call_id": key, "title": title, "kind": kind, "raw_input": given}
    if kind in ("read", "edit") and isinstance(given.get("path"), str):
        path = os.path.normpath(os.path.join(project, given["path"]))
        fields["locations"] = [schema.ToolCallLocation(path=path)] if Path(path).is_relative_to(project) else []
    return fields


def content(markdown: str) -> schema.ContentToolCallContent:
    return schema.ContentToolCallContent(type="content", content=schema.TextContentBlock(type="text", text=markdown))


async def call_ended_update(
    key: str, event: CallEnded, home: Path, base: Base | None, change: tuple[Snapshot, Snapshot] | None
) -> schema.ToolCallProgress:
    """The update for a call's end. Its diffs come from snapshots, so they show what even a command changed."""
    shown: list[Any] = []
    if base and change:
        try:
            files, left_out = await texts_between(home, base, *change)
        except GitError as error:
            files = []
            left_out = []
            shown = [content(plain(f"Its changes cannot be shown. {error}"))]
        for file in files:
            path = os.path.join(base.root, file.path)
            after = file.after or ""
            shown.append(schema.FileEditToolCallContent(type="diff", path=path, old_text=file.before, new_text=after))
        if left_out:
            more = ", ..." if len(left_out) > _PATHS_LISTED else ""
            shown.append(content(plain(f"Changed, and not shown: {', '.join(left_out[:_PATHS_LISTED])}{more}")))
    if event.text.strip():
        shown.append(content(block(event.text)))
    return schema.ToolCallProgress(
        session_update="tool_call_update",
        tool_call_id=key,
        status="completed" if event.outcome == "succeeded" else "failed",
        content=shown,
    )
