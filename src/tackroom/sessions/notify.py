"""Webhook notifications that a session waits or has ended. None of them can change the result.

Text from a model or a user goes only where the receiver shows it as plain text.
"""

import asyncio
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, assert_never

import aiohttp

from tackroom.core.config.notify import Webhook, WebhookFormat, is_webhook_address, occasion_of
from tackroom.core.errors import StoreError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import without_attachments
from tackroom.core.model import head_of, text_bytes
from tackroom.journal.events import Notified
from tackroom.journal.log import Journal
from tackroom.models.wire.connection import HttpConnection
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.sessions.phrases import status_text
from tackroom.sessions.result import Pending, Result

VERSION = 1
# Slack takes 3,000 characters in a block, and ntfy turns a message of over 4,096 bytes into a file.
_ITEMS_SHOWN = 3
_QUOTED_BYTES = 500
ANSWER_SECONDS = 3.0
# The pauses between attempts. They are short, since a command does not exit until its webhooks are done with.
RETRY_SECONDS = (1, 4)


@frozen
class Notice:
    """The body and the headers of one notification."""

    body: bytes
    headers: dict[str, str]


def notice(result: Result[Any], format: WebhookFormat, link: str | None = None) -> Notice:
    """A session's notification in a webhook's format. A `link` to it in a console takes the place of the commands."""
    title = f"tackroom session {result.session}: {status_text(result)}"
    summary = _summary(result)
    commands = [] if link else _commands(result)
    occasion = occasion_of(result.status)
    actions = [link] if link else commands
    match format:
        case "json":
            text = "\n".join([title, summary, *actions])
            fields = {"version": VERSION, "event": occasion, "summary": text, "commands": commands}
            if link:
                fields["url"] = link
            return _as_json(fields | {"result": result.to_json()})
        case "slack":
            # Slack reads no markup and no mention in `plain_text`. The other two texts are wholly tackroom's own.
            texts = [{"type": "mrkdwn", "text": f"*{title}*"}, {"type": "plain_text", "text": summary, "emoji": False}]
            texts.append(
                {"type": "mrkdwn", "text": f"<{link}|Open it>" if link else "```" + "\n".join(actions) + "```"}
            )
            blocks = [{"type": "section", "text": text} for text in texts]
            return _as_json({"text": title, "blocks": blocks, "unfurl_links": False, "unfurl_media": False})
        case "ntfy":
            priority = "high" if occasion == "waits" else "default"
            headers = {"Content-Type": "text/plain; charset=utf-8", "Title": title, "Priority": priority}
            if link:
                headers["Click"] = link
            return Notice("\n".join([summary, "", *actions]).encode(), headers)
        case _:
            assert_never(format)


def _as_json(fields: dict[str, Any]) -> Notice:
    return Notice(json.dumps(fields).encode(), {"Content-Type": "application/json"})


def _summary(result: Result[Any]) -> str:
    lines = [f"Task: {_quoted(without_attachments(result.task))}"]
    lines += [_pending_line(item) for item in result.pending[:_ITEMS_SHOWN]]
    if len(result.pending) > _ITEMS_SHOWN:
        lines.append(f"{len(result.pending) - _ITEMS_SHOWN} more wait.")
    if result.error:
        lines.append(f"Error: {_quoted(result.error)}")
    elif result.answer:
        lines.append(f"Answer: {_quoted(result.answer)}")
    if result.verdict == "needs_review":
        lines.append(NEEDS_REVIEW)
    facts = f"Agent: {_quoted(result.agent)[:80]}. Steps: {result.steps}. Files changed: {len(result.changed_files)}."
    return "\n".join([*lines, f"{facts} Cost: {result.usage.cost.brief}."])


def _pending_line(item: Pending) -> str:
    if item.kind == "timer":
        return f"{item.id} sleeps until {item.expires}"
    if item.kind == "question":
        return f"{item.id} asks: {_quoted(item.detail)}"
    call = _quoted(f"{item.tool} {json.dumps(item.arguments, ensure_ascii=False)}")
    return f"{item.id} {'waits for approval' if item.kind == 'approval' else 'may or may not have run'}: {call}"


def _commands(result: Result[Any]) -> list[str]:
    templates = {
        "approval": ("approve {} --resume", "deny {} --resume"),
        "question": ('answer {} "your answer" --resume',),
        "timer": (),
        "unknown": ("settle {} --as done --resume", "settle {} --as failed --resume", "settle {} --as retry --resume"),
    }
    commands = [template.format(item.id) for item in result.pending[:_ITEMS_SHOWN] for template in templates[item.kind]]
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
    """The text on one line, so that it cannot pose as a line of ours. An approver must see a cut, so it is marked."""
    flat = "".join(char if char.isprintable() else "\ufffd" for char in " ".join(text.split())[: _QUOTED_BYTES + 1])
    return flat if text_bytes(flat) <= _QUOTED_BYTES else f"{head_of(flat, _QUOTED_BYTES)} [cut short]"


@frozen
class Failure:
    """A delivery that failed. `why` never quotes an error or a reply, either of which may hold the address."""

    why: str
    is_transient: bool = False


async def notify(journal: Journal, result: Result[Any]) -> None:
    stop = f"{result.session}-{journal.head.seq}"
    posts = [
        _deliver(webhook, notice(result, webhook.format), f"{stop}-{place}")
        for place, webhook in enumerate(journal.state.config.notify)
        if occasion_of(result.status) in webhook.when
    ]
    if outcomes := await asyncio.gather(*posts):
        with suppress(StoreError):
            await journal.append(*outcomes)


async def _deliver(webhook: Webhook, payload: Notice, message_id: str) -> Notified:
    # An attempt that got no answer may have arrived. The id lets the receiver tell a repeat.
    payload = replace(payload, headers=payload.headers | {"webhook-id": message_id})
    failure = await post_once(webhook, payload, os.environ, ANSWER_SECONDS)
    for pause in RETRY_SECONDS:
        if failure is None or not failure.is_transient:
            break
        await asyncio.sleep(pause)
        failure = await post_once(webhook, payload, os.environ, ANSWER_SECONDS)
    return Notified(webhook.target, failure.why if failure else None)


async def post_once(webhook: Webhook, payload: Notice, variables: Mapping[str, str], seconds: float) -> Failure | None:
    try:
        async with asyncio.timeout(seconds):
            status = await _post(webhook, payload, variables)
    except UsageError as error:
        return Failure(str(error))
    except TimeoutError:
        return Failure(f"it did not answer in {seconds:g} s.", is_transient=True)
    except aiohttp.ClientConnectorCertificateError:
        return Failure("its certificate is not trusted. If it is your company's, set TACKROOM_CA_BUNDLE.")
    except Exception as error:
        return Failure(f"it cannot be reached ({type(error).__name__}). Check the address.", is_transient=True)
    if 200 <= status < 300:
        return None
    is_transient = status in (408, 429) or status >= 500
    return Failure(f"it answered HTTP {status}. Check the address and `format`.", is_transient)


async def _post(webhook: Webhook, payload: Notice, variables: Mapping[str, str]) -> int:
    url = webhook.url or _value_of(webhook.url_env or "", variables)
    if not is_webhook_address(url):
        raise UsageError(f"{webhook.url_env} holds no HTTP address. Set it to the webhook's whole URL.")
    token = {"Authorization": f"Bearer {_value_of(webhook.token_env, variables)}"} if webhook.token_env else {}
    headers = {"User-Agent": "tackroom", **payload.headers, **token}
    # The caller holds the deadline.
    async with HttpConnection(url, os.environ).request(
        "POST", url, headers=headers, timeout=aiohttp.ClientTimeout(), body=payload.body
    ) as response:
        return response.status


def _value_of(variable: str, variables: Mapping[str, str]) -> str:
    value = variables.get(variable, "").strip()
    if not value:
        raise UsageError(f"{variable} is not set. Set it where tackroom runs.")
    return value
