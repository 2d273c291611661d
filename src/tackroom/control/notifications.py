"""Sending served sessions' `notify` messages: signed as Standard Webhooks are, and tried until they are taken."""

import asyncio
import time
from dataclasses import replace
from datetime import UTC, datetime

from standardwebhooks.webhooks import Webhook

from tackroom.control.auth.directory import all_projects
from tackroom.control.plane import ControlPlane, log
from tackroom.control.policy.admission import served_of
from tackroom.control.projects.encryption import variables_of
from tackroom.control.projects.secrets import signing_key_of
from tackroom.core.config.notify import is_webhook_address
from tackroom.core.errors import TackroomError
from tackroom.journal.events import Notified
from tackroom.journal.log import Journal
from tackroom.sessions.notify import notice, post_once
from tackroom.sessions.queries import get_result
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
            sql = "SELECT session, seq, webhook, attempts FROM notices WHERE due <= ? ORDER BY due LIMIT ?"
            for session, seq, place, attempts in plane.query(sql, (time.time(), _AT_ONCE)):
                if (session, seq, place) not in sending and len(sending) < _AT_ONCE:
                    sending[session, seq, place] = group.create_task(_attempt(plane, session, seq, place, attempts))
            await asyncio.sleep(_TICK_SECONDS)


async def _attempt(plane: ControlPlane, session: str, seq: int, place: int, attempts: int) -> None:
    # Put off first, so that neither another replica nor an attempt which breaks repeats it at once.
    this = "session = ? AND seq = ? AND webhook = ?"
    is_last = attempts >= len(RETRY_SECONDS)
    due = time.time() + RETRY_SECONDS[min(attempts, len(RETRY_SECONDS) - 1)]
    claim = f"UPDATE notices SET attempts = attempts + 1, due = ? WHERE {this} AND attempts = ?"
    if not plane.execute(claim, (due, session, seq, place, attempts)):
        return
    try:
        notified = await _post(plane, session, seq, place)
        if notified.error is None or is_last:
            await (await Journal.open(plane.store, session)).append(notified)
    except TackroomError as error:
        notified = Notified("", str(error))
    if notified.error:
        log.warning("%s was not notified of session %s: %s", notified.target, session, notified.error)
    if notified.error is None or is_last:
        plane.execute(f"DELETE FROM notices WHERE {this}", (session, seq, place))


async def _post(plane: ControlPlane, session: str, seq: int, place: int) -> Notified:
    """It tells of the session as it stood at that stop."""
    state = Journal.of(plane.store, session, await plane.store.read(session, limit=seq)).state
    project = served_of(state.config).project
    webhook = state.config.notify[place]
    now = (await get_result(plane.store, session)).pending if state.status == "waiting" else []
    result = result_of(state, driven=False, below=[item for item in now if item.session != session])
    sent = notice(replace(result, project=project), webhook.format, f"{plane.url}/sessions/{session}")
    name = f"{session}-{seq}-{place}"
    at = datetime.now(UTC)
    signature = Webhook(signing_key_of(plane, project)).sign(name, at, sent.body)
    signed = {"webhook-id": name, "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}
    found = await all_projects(plane, project)
    if not found or not set(served_of(state.config).trusted) <= set(found[0].trusted):
        return Notified(webhook.target, "what the session's manifest grants is no longer trusted.")
    variables = await variables_of(plane, project)
    url = webhook.url or variables.get(webhook.url_env or "", "")
    if is_webhook_address(url) and not plane.organisation.allows_address(url):
        return Notified(webhook.target, f"its address is not allowed by {plane.organisation.label}.")
    failure = await post_once(webhook, replace(sent, headers=sent.headers | signed), variables, ANSWER_SECONDS)
    return Notified(webhook.target, failure.why if failure else None)
