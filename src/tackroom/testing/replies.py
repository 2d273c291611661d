"""Helpers that build a scripted model's replies, and write them to a script file."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from tackroom.core.messages import ToolCall
from tackroom.core.model import Price, Stop, Usage
from tackroom.models.scripted import ScriptedReply


def say(text: str) -> ScriptedReply:
    """Return a reply of text alone, which ends the model's turn."""
    return ScriptedReply(text)


def call(name: str, /, **arguments: object) -> ScriptedReply:
    """Return a reply that calls one tool."""
    return raw_call(name, json.dumps(arguments))


def raw_call(name: str, arguments: str) -> ScriptedReply:
    """Return a reply that calls a tool with exactly this text for arguments, which may be cut off or not JSON."""
    return ScriptedReply(calls=(ToolCall(name, arguments),))


def shell(command: str, **arguments: object) -> ScriptedReply:
    """Return a reply that runs one command."""
    return call("shell", command=command, **arguments)


def reply(
    *pieces: ScriptedReply,
    text: str = "",
    stop: Stop = "end",
    reasoning: str | None = None,
    usage: Usage | None = None,
    delay: float = 0,
    pace: float = 0,
) -> ScriptedReply:
    """Return one reply with the text and the calls of all these pieces. With nothing, it is an empty reply."""
    calls = tuple(made for piece in pieces for made in piece.calls)
    return ScriptedReply(
        text=text + "".join(piece.text for piece in pieces),
        calls=calls,
        stop=stop,
        reasoning=reasoning,
        usage=usage,
        delay=delay,
        pace=pace,
    )


def write_script(path: str | os.PathLike[str], replies: Iterable[ScriptedReply], *, price: Price | None = None) -> str:
    """Write a script file, and return the model name that plays it from any directory."""
    script: dict[str, object] = {"replies": [_entry(item) for item in replies]}
    if price:
        script["price"] = {name: rate for name, rate in asdict(price).items() if rate is not None}
    file = Path(path).absolute()
    file.write_text(json.dumps(script, indent=2) + "\n", encoding="utf-8")
    return f"scripted:{file}"


def _entry(item: ScriptedReply) -> dict[str, object]:
    usage = None
    if item.usage:
        usage = {name: count for name, count in asdict(item.usage).items() if name != "estimated"}
    entry = {
        "say": item.text or None,
        "calls": [{"call": made.name, "arguments": made.arguments} for made in item.calls] or None,
        "stop": None if item.stop == "end" else item.stop,
        "reasoning": item.reasoning,
        "usage": usage,
        "delay": item.delay or None,
        "pace": item.pace or None,
    }
    return {key: value for key, value in entry.items() if value is not None}
