"""Sending served sessions' `notify` messages: signed as Standard Webhooks are, and tried until they are taken."""

import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime

from standardwebhooks.webhooks import Webhook

from tackroom.control.db.sessions import UnsentNotice
from tackroom.control.plane import ControlPlane, log
from tackroom.control.policy.admission import served_of
from tackroom.control.projects.secrets import signing_key_of
from tackroom.core.config.notify import is_webhook_address
from tackroom.core.errors import TackroomError
from tackroom.journal.events import Notified
from tackroom.journal.log import Journal
from tackroom.sessions.notify import notice, post_once
from tackroom.sessions.result import result_of

# The pauses between attempts, which end after about a day.
RETRY_SECONDS = (1, 5, 30, 120, 600, 3600, 3 * 3600, 6 * 3600, 12 * 3600)
ANSWER_SECONDS = 15
_AT_ONCE = 32
_TICK_SECONDS = 0.5


async def keep_sending(plane: ControlPlane) -> None:
    sending: dict[tuple[str, int, int], asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            sending = {key: task for key, task in sending.items() if not task.done()}
            for unsent in await plane.db.notices.due(_AT_ONCE):
                if unsent.key not in sending and len(sending) < _AT_ONCE:
                    sending[unsent.key] = group.create_task(_attempt(plane, unsent))
            await asyncio.sleep(_TICK_SECONDS)


async def _attempt(plane: ControlPlane, unsent: UnsentNotice) -> None:
    is_last = unsent.attempts >= len(RETRY_SECONDS)
    pause = RETRY_SECONDS[min(unsent.attempts, len(RETRY_SECONDS) - 1)]
    # Put off first, so that neither another replica nor an attempt which breaks repeats it at once.
    if not await plane.db.notices.claim(unsent, time.time() + pause):
        return
    try:
        notified = await _post(plane, unsent)
        if notified.error is None or is_last:
            journal = await Journal.open(plane.store, unsent.session)
            await journal.append(notified)
    except TackroomError as error:
        notified = Notified("", str(error))
    if notified.error:
        log.warning("%s was not notified of session %s: %s", notified.target, unsent.session, notified.error)
    if notified.error is None or is_last:
        await plane.db.notices.delete(unsent)


async def _post(plane: ControlPlane, unsent: UnsentNotice) -> Notified:
    """Send one notification. It tells of the session as it stood at that stop."""
    session = unsent.session
    state = Journal.of(plane.store, session, await plane.store.read(session, limit=unsent.seq)).state
    served = served_of(state.config)
    webhook = state.config.notify[unsent.webhook]
    pending = (await plane.sessions.get(session)).pending if state.status == "waiting" else []
    result = result_of(state, driven=False, below=[item for item in pending if item.session != session])
    sent = notice(replace(result, project=served.project), webhook.format, f"{plane.url}/sessions/{session}")
    message_id = f"{session}-{unsent.seq}-{unsent.webhook}"
    at = datetime.now(UTC)
    signed = {
        "webhook-id": message_id,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": Webhook(signing_key_of(plane, served.project)).sign(message_id, at, sent.body),
    }
    project = await plane.db.projects.get(served.project)
    if not project or not set(served.trusted) <= set(project.trusted):
        return Notified(webhook.target, "what the session's manifest grants is no longer trusted.")
    variables = await plane.db.secrets.values(served.project)
    url = webhook.url or variables.get(webhook.url_env or "", "")
    if is_webhook_address(url) and not plane.organisation.allows_address(url):
        return Notified(webhook.target, f"its address is not allowed by {plane.organisation.label}.")
    failure = await post_once(webhook, replace(sent, headers=sent.headers | signed), variables, ANSWER_SECONDS)
    return Notified(webhook.target, failure.why if failure else None)
