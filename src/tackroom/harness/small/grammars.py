"""Grammars that are built from the conversation: for a whole file, and for a command that quotes its arguments.

A reply that is one whole file is a call of `write`, and may replace only a file that the model has seen.

Quoting is for a model too small to copy. Left alone, a model of 135M parameters changes the case of a text, or makes up
a file name like the one that it was given. Here it still picks the program, the operators and which words go where, but
it cannot misspell them. Only the user's messages and commands' output count. The harness's report of a failed check
never does.
"""

import json
import re
from collections.abc import Iterable, Sequence

from tackroom.core.messages import (
    AssistantMessage,
    Message,
    ShownFile,
    ToolCall,
    ToolMessage,
    UserMessage,
    legal_arguments,
)
from tackroom.core.util.text import fenced

# The grammar grows with the square of a message's length. A longer message leaves the model unconstrained.
_MAX_UNITS = 60
_MAX_WORDS = 300

_WORD = re.compile(r"\.?\w+(?:[./-]\w+)*")
_UNIT = re.compile(rf"(\s*)({_WORD.pattern}|\S)")
_FILE_NAME = re.compile(r".*\.[A-Za-z]\w*")
# What each kind of quote cannot hold as it stands.
_QUOTES = {"'": "'\n", '"': '"$`\\\n'}
# Whole lines, none of which starts a fence.
_LINES = r"((`{0,2}[^`\n][^\n]*)?\n)*"


def quoting_command(messages: Sequence[Message]) -> str | None:
    """Return a regular expression for one command, or None if the user's message is too long to build it."""
    user_texts = [message.text for message in messages if isinstance(message, UserMessage) and message.source == "user"]
    units = _UNIT.findall(user_texts[-1]) if user_texts else []
    task_words = _WORD.findall(user_texts[-1]) if user_texts else []
    if not task_words or len(units) > _MAX_UNITS:
        return None
    outputs = [message.text for message in messages if isinstance(message, ToolMessage)]
    words = list(dict.fromkeys([*task_words, *_WORD.findall(" ".join([*reversed(user_texts), *reversed(outputs)]))]))[
        :_MAX_WORDS
    ]
    quoted = []
    for quote, banned in _QUOTES.items():
        if spans := _spans(units, banned):
            quoted.append(f"{quote}({spans}){quote}")
    argument = "|".join([_any(words), *quoted, r"--?[A-Za-z][A-Za-z0-9-]*", r"'s/[^'\n]+'", r"\."])
    target = _any([word for word in task_words if _FILE_NAME.fullmatch(word)] or words)
    simple = rf"[a-z][a-z0-9]*( ({argument})){{0,6}}"
    return rf"{simple}( >>? ({target}))?"


def _spans(units: list[tuple[str, str]], banned: str) -> str:
    """Return a pattern for any run of consecutive words and marks.

    None starts with a file name, which needs no quotes.
    """
    runs = []
    rest = ""
    for space, unit in reversed(units):
        if any(char in banned for char in unit):
            rest = ""
            continue
        run = literal(unit) + rest
        if not _FILE_NAME.fullmatch(unit):
            runs.append(run)
        rest = "" if "\n" in space else f"({literal(space)}{run})?"
    return "|".join(runs)


def _any(words: Iterable[str]) -> str:
    return "|".join(map(literal, words))


def literal(text: str) -> str:
    # Not `re.escape`: the engine's dialect gives some escapes, such as that of a space, no meaning or another one.
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def show_file(file: ShownFile) -> str:
    if file.text is None:
        return f"There is no file {file.path} yet."
    return f"{file.path} holds:\n{fenced(file.text)}"


def rewrite(path: str, text: str) -> str:
    return f"Write {path}:\n{fenced(text)}"


def rewrite_pattern(paths: Iterable[str]) -> str:
    names = "|".join(map(literal, paths))
    if not names:
        return ""
    return rf"Write ({names}):\n```\n{_LINES}```"


def read_rewrite(text: str) -> ToolCall | None:
    found = re.fullmatch(r"Write (\S+):\n```\n(.*)```", text, re.DOTALL)
    return ToolCall("write", json.dumps({"path": found[1], "content": found[2]})) if found else None


def known_files(messages: Sequence[Message]) -> dict[str, str | None]:
    """Return the files that the model has seen whole, as it last saw or wrote them. None stands for an absent one."""
    files: dict[str, str | None] = {}
    calls: dict[str, ToolCall] = {}
    for message in messages:
        match message:
            case UserMessage():
                files |= {file.path: file.text for file in message.shown}
            case AssistantMessage():
                calls = {call.id: call for call in message.calls}
            case ToolMessage(failed=False) if message.call_id in calls:
                call = calls[message.call_id]
                match call.name, legal_arguments(call.arguments):
                    case "write", {"path": str(path), "content": str(content)}:
                        files[path] = content
    return files


def is_copy(write: ToolCall, messages: Sequence[Message]) -> bool:
    """Return whether the call writes another file's text. The model cannot see whether a last line has an ending."""
    arguments = legal_arguments(write.arguments)
    written = fenced(arguments["content"])
    others = (text for path, text in known_files(messages).items() if text and path != arguments["path"])
    return any(fenced(text) == written for text in others)
