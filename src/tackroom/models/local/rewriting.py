"""A reply that is one whole file, as a call of `write`."""

import json
import re
from collections.abc import Iterable, Sequence

from tackroom.core.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from tackroom.core.showing import fenced, shown_files
from tackroom.models.local.quoting import literal
from tackroom.models.wire.formats.base import legal_arguments

# Whole lines, none of which starts a fence.
_LINES = r"((`{0,2}[^`\n][^\n]*)?\n)*"


def rewrite(path: str, text: str) -> str:
    return f"Write {path}:\n{fenced(text)}"


def rewrite_pattern(paths: Iterable[str]) -> str:
    names = "|".join(map(literal, paths))
    return names and rf"Write ({names}):\n```\n{_LINES}```"


def read_rewrite(text: str) -> ToolCall | None:
    found = re.fullmatch(r"Write (\S+):\n```\n(.*)```", text, re.DOTALL)
    return ToolCall("write", json.dumps({"path": found[1], "content": found[2]})) if found else None


def known_files(messages: Sequence[Message]) -> dict[str, str | None]:
    """The files that the model has seen whole, as it last saw or wrote them. None stands for one that is absent."""
    files: dict[str, str | None] = {}
    calls: dict[str, ToolCall] = {}
    for message in messages:
        match message:
            case UserMessage(text, "harness"):
                files |= {file.path: file.text for file in shown_files(text)}
            case AssistantMessage():
                calls = {call.id: call for call in message.calls}
            case ToolMessage(failed=False) if call := calls.get(message.call_id):
                match call.name, legal_arguments(call.arguments):
                    case "write", {"path": str(path), "content": str(content)}:
                        files[path] = content
    return files


def is_copy(write: ToolCall, messages: Sequence[Message]) -> bool:
    path, content = map(legal_arguments(write.arguments).get, ("path", "content"))
    return any(text and text == content for known, text in known_files(messages).items() if known != path)
