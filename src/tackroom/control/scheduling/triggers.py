"""Sessions that a schedule or a webhook starts. Each firing has a key, so none starts twice."""

import asyncio
import hmac
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs
from zoneinfo import ZoneInfo

from cronsim import CronSim
from pydantic_core import from_json
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from tackroom.control.auth.directory import ServedProject, all_projects, caller_named, checkout_of
from tackroom.control.auth.rights import scope_of
from tackroom.control.errors import Blocked, Unauthenticated
from tackroom.control.plane import ControlPlane, log
from tackroom.control.projects.encryption import variables_of
from tackroom.control.projects.manifests import ProjectManifest, trigger_grant
from tackroom.control.sessions import starting
from tackroom.core.errors import GitError, TackroomError
from tackroom.core.util.ids import digest
from tackroom.core.util.text import decode_text
from tackroom.manifest.events import TriggerKeys
from tackroom.sessions.result import Result, timestamp

FETCH_SECONDS = 60
_TICK_SECONDS = 1


async def keep_fetching(plane: ControlPlane) -> None:
    """So that a new schedule is seen although nobody starts a session. One slow source holds up no other."""
    fetching: dict[str, asyncio.Task[None]] = {}

    async def fetch(project: ServedProject) -> None:
        with suppress(GitError):
            await checkout_of(plane, project).fresh()

    async with asyncio.TaskGroup() as group:
        while True:
            for project in await all_projects(plane):
                if project.name not in fetching or fetching[project.name].done():
                    fetching[project.name] = group.create_task(fetch(project))
            await asyncio.sleep(FETCH_SECONDS)


async def keep_time(plane: ControlPlane) -> None:
    while True:
        await fire_due(plane, time.time())
        await asyncio.sleep(_TICK_SECONDS)


async def fire_due(plane: ControlPlane, now: float) -> None:
    """A schedule counts from when it was first seen. Of the times that were missed, only the last fires."""
    for project in await all_projects(plane):
        checkout = checkout_of(plane, project)
        if (offer := checkout.offer) is None or offer.problem or checkout.problem:
            continue
        fired = dict(plane.query("SELECT name, fired FROM schedules WHERE project = ?", (project.name,)))
        for name in fired.keys() - offer.triggers.keys():
            plane.execute("DELETE FROM schedules WHERE project = ? AND name = ?", (project.name, name))
        for name, trigger in offer.triggers.items():
            if trigger.cron is None or (name in fired and (due := last_due(trigger, now)) <= fired[name]):
                continue
            if name in fired and not await _fired(plane, project, offer, name, f"cron {name} {timestamp(due)}"):
                continue
            sql = "INSERT INTO schedules VALUES (?, ?, ?) ON CONFLICT (project, name) DO UPDATE SET fired = ?"
            plane.execute(sql, (project.name, name, now, now))


def last_due(trigger: TriggerKeys, now: float) -> float:
    assert trigger.cron
    # It gives times before the one that it is given, which it reads in whole seconds.
    after = datetime.fromtimestamp(int(now) + 1, ZoneInfo(trigger.timezone))
    return next((moment.timestamp() for moment in CronSim(trigger.cron, after, reverse=True)), 0.0)


async def _fired(plane: ControlPlane, project: ServedProject, offer: ProjectManifest, name: str, key: str) -> bool:
    """False: the source cannot be reached, so it is tried again once it can."""
    try:
        await _start(plane, project, offer, name, key, None)
    except GitError:
        return False
    except TackroomError as error:
        log.warning("the trigger %s of %s started nothing: %s", name, project.name, error)
        await plane.note("tackroom", "refused.trigger", project.name, trigger=name, why=str(error))
    return True


async def _start(
    plane: ControlPlane, project: ServedProject, offer: ProjectManifest, name: str, key: str, input: Any
) -> tuple[Result[Any], bool]:
    trigger = offer.triggers[name]
    if (grant := trigger_grant(name, trigger, offer.default)) not in project.trusted:
        raise Blocked(f"An admin of {project.name} must first trust its manifest to:\n  {grant}", project.name)
    service = await caller_named(plane, f"service:{trigger.service.lower()}")
    agent = trigger.agent or offer.default
    service.require("operator", scope_of(project.name, "agent", agent or ""))
    return await starting.start(
        plane, service, project.name, agent, trigger.task, input=input, key=key, by_trigger=True
    )


async def deliver(
    plane: ControlPlane, project: str, name: str, headers: Mapping[str, str], body: bytes
) -> tuple[Result[Any] | None, bool]:
    """The session, if the event is one that the trigger wants, and whether it is new.

    A project or a trigger that does not exist answers as a wrong signature does.
    """
    found = await all_projects(plane, project)
    offer = ProjectManifest("")
    # Why the project cannot be read is for its admins, who see it in the console, and not for a stranger.
    with suppress(GitError):
        offer = await checkout_of(plane, found[0]).known() if found else offer
    trigger = offer.triggers.get(name)
    secret = (await variables_of(plane, project)).get(trigger.webhook or "") if trigger else None
    if not trigger or not secret or (delivery := _delivery_id(secret, headers, body)) is None:
        raise Unauthenticated(
            "The signature is wrong or too old, or no manifest that can be read has this webhook.",
            project if found else "",
        )
    payload = _payload(headers, body)
    event = headers.get("x-github-event")
    kinds = {event, f"{event}.{payload.get('action')}" if isinstance(payload, dict) else event}
    if event == "ping" or (trigger.events and kinds.isdisjoint(trigger.events)):
        return None, False
    return await _start(plane, found[0], offer, name, f"webhook {name} {digest(delivery)[:32]}", payload)


def _delivery_id(secret: str, headers: Mapping[str, str], body: bytes) -> str | None:
    """What tells a repeat, if the signature holds. GitHub signs the body alone, so there only the body can."""
    if given := headers.get("x-hub-signature-256"):
        expected = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
        return digest(body) if hmac.compare_digest(given.encode(), expected.encode()) else None
    try:
        Webhook(secret if secret.startswith("whsec_") else secret.encode()).verify(
            body, dict(headers), json_parse=False
        )
    except (WebhookVerificationError, ValueError):
        return None
    return headers["webhook-id"]


def _payload(headers: Mapping[str, str], body: bytes) -> Any:
    """JSON, also as GitHub's form sends it. Anything else is text."""
    text = decode_text(body, errors="replace")
    if headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        text = parse_qs(text).get("payload", [text])[0]
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return text or None
