"""What a webhook is sent. Words from a model or a user go only where the receiver shows them as plain text."""

import json
from typing import Any, assert_never

from tackroom.core.frozen import frozen
from tackroom.core.messages import own_words
from tackroom.core.notify import WebhookFormat, occasion_of
from tackroom.core.sizes import head_of, text_bytes
from tackroom.core.units import format_usd
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.sessions.phrases import standing_text
from tackroom.sessions.result import Pending, Result

VERSION = 1
# Slack takes 3,000 characters in a block, and ntfy turns a message of over 4,096 bytes into a file.
_ITEMS_SHOWN, _QUOTED_BYTES = 3, 500


@frozen
class Notice:
    body: bytes
    headers: dict[str, str]


def notice(result: Result[Any], format: WebhookFormat, link: str | None = None) -> Notice:
    """A `link` to the session in a console takes the place of the commands."""
    title = f"tackroom session {result.session}: {standing_text(result)}"
    story, commands = _story(result), [] if link else _commands(result)
    occasion, ways = occasion_of(result.status), [link] if link else commands
    match format:
        case "json":
            text = "\n".join([title, story, *ways])
            fields = {"version": VERSION, "event": occasion, "summary": text, "commands": commands}
            return _as_json(fields | ({"url": link} if link else {}) | {"result": result.to_json()})
        case "slack":
            # Slack reads no markup and no mention in `plain_text`. The other two texts are wholly tackroom's own.
            texts = [{"type": "mrkdwn", "text": f"*{title}*"}, {"type": "plain_text", "text": story, "emoji": False}]
            texts.append({"type": "mrkdwn", "text": f"<{link}|Open it>" if link else "```" + "\n".join(ways) + "```"})
            blocks = [{"type": "section", "text": text} for text in texts]
            return _as_json({"text": title, "blocks": blocks, "unfurl_links": False, "unfurl_media": False})
        case "ntfy":
            priority = "high" if occasion == "waits" else "default"
            headers = {"Content-Type": "text/plain; charset=utf-8", "Title": title, "Priority": priority}
            return Notice("\n".join([story, "", *ways]).encode(), headers | ({"Click": link} if link else {}))
        case _:
            assert_never(format)


def _as_json(fields: dict[str, Any]) -> Notice:
    return Notice(json.dumps(fields).encode(), {"Content-Type": "application/json"})


def _story(result: Result[Any]) -> str:
    lines = [f"Task: {_quoted(own_words(result.task))}"]
    lines += [_waiting(item) for item in result.pending[:_ITEMS_SHOWN]]
    if len(result.pending) > _ITEMS_SHOWN:
        lines.append(f"{len(result.pending) - _ITEMS_SHOWN} more wait.")
    if result.error or result.answer:
        lines.append(f"Error: {_quoted(result.error)}" if result.error else f"Answer: {_quoted(result.answer or '')}")
    if result.verdict == "needs_review":
        lines.append(NEEDS_REVIEW)
    facts = f"Agent: {_quoted(result.agent)[:80]}. Steps: {result.steps}. Files changed: {len(result.changed_files)}."
    return "\n".join([*lines, f"{facts} Cost: {format_usd(result.usage.cost_usd)}."])


def _waiting(item: Pending) -> str:
    if item.kind == "timer":
        return f"{item.id} sleeps until {item.expires}"
    if item.kind == "question":
        return f"{item.id} asks: {_quoted(item.detail)}"
    call = _quoted(f"{item.tool} {json.dumps(item.arguments, ensure_ascii=False)}")
    return f"{item.id} {'waits for approval' if item.kind == 'approval' else 'may or may not have run'}: {call}"


def _commands(result: Result[Any]) -> list[str]:
    ways = {
        "approval": ("approve {} --resume", "deny {} --resume"),
        "question": ('answer {} "your answer" --resume',),
        "timer": (),
        "unknown": ("settle {} --as done --resume", "settle {} --as failed --resume", "settle {} --as retry --resume"),
    }
    commands = [way.format(item.id) for item in result.pending[:_ITEMS_SHOWN] for way in ways[item.kind]]
    if result.pending:
        commands.insert(0, "pending")
    else:
        is_open = result.status == "finished" and result.review == "open"
        commands.append(f"{'changes show' if is_open else 'show'} {result.session}")
        raised = {"budget": " --budget USD", "steps": " --max-steps N", "time": " --timeout 2h"}
        if result.status != "finished":
            commands.append(f"resume {result.session}{raised.get(result.reason or '', '')}")
    return [f"tackroom {command}" for command in commands]


def _quoted(text: str) -> str:
    """One line, so that it cannot pose as a line of ours. A person must see that it was cut before they approve."""
    flat = "".join(char if char.isprintable() else "\ufffd" for char in " ".join(text.split())[: _QUOTED_BYTES + 1])
    return flat if text_bytes(flat) <= _QUOTED_BYTES else f"{head_of(flat, _QUOTED_BYTES)} [cut short]"
