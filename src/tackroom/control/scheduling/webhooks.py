"""Webhook triggers. A delivery is answered at once, with its session if that starts soon enough.

A start waits for the project's source, and a forge waits only a few seconds for an answer. So a delivery whose source
is slow or down goes into a queue in the store before it is answered, and is tried from there until the source is back.
It has one idempotency key, so that neither a repeat, a crash nor another replica starts a second session.
"""

import asyncio
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qs

from pydantic_core import from_json

from tackroom.control.db.deliveries import DeliveryRow
from tackroom.control.db.firings import FiringRow
from tackroom.control.db.projects import ProjectRow, no_such_project
from tackroom.control.errors import Blocked, Unauthenticated
from tackroom.control.plane import ControlPlane, log
from tackroom.control.projects.manifests import ProjectManifest, webhook_secrets
from tackroom.control.scheduling.signatures import verified_delivery
from tackroom.control.scheduling.triggers import BUG, start_trigger
from tackroom.core.errors import GitError, StoreError, TackroomError
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.core.util.text import decode_text

# How long an answer waits for the source, and how much longer for a busy server. Gitea waits 5 seconds for it, and
# GitHub and GitLab 10.
SOURCE_SECONDS = 2.0
_BUSY_SECONDS = 6.0
KEPT_DAYS = 3
_LONGEST_PAUSE = 30
# These share their fetches.
_AT_ONCE = 16
_TICK_SECONDS = 0.5
_EVENT_HEADERS = ("x-github-event", "x-gitea-event", "x-forgejo-event")


@frozen
class Delivery:
    """What a webhook started. There is no `session` for an event that the trigger does not want.

    Nor is there one yet if it is `queued`, which is given only when the project's source is slow or down.
    """

    session: str | None
    repeat: bool
    queued: bool = False


_UNWANTED = Delivery(None, repeat=False)
# Attempts that go on after their answer. To cancel one would also cancel a fetch that others wait for.
_attempts: set[asyncio.Task[Delivery]] = set()


async def deliver(plane: ControlPlane, project: str, name: str, headers: Mapping[str, str], body: bytes) -> Delivery:
    """Handle a webhook. A project or a trigger that does not exist answers as a wrong signature does."""
    found = await plane.db.projects.get(project)
    delivery = found and await _verified(plane, found, name, headers, body)
    if not found or not delivery:
        raise Unauthenticated(
            "The signature is wrong or too old, or no manifest that can be read has this webhook.",
            project if found else "",
        )
    manifest = plane.clones.of(found).manifest
    if "ping" in delivery.kinds or (manifest and not _is_wanted(manifest, delivery)):
        return _UNWANTED
    if not await plane.db.deliveries.has(delivery) and (answer := await _attempt_briefly(plane, found, delivery)):
        return answer
    if session := await _earlier_session(plane, manifest, delivery):
        return Delivery(session, repeat=True)
    is_new = await plane.db.deliveries.add(delivery)
    return Delivery(None, repeat=not is_new, queued=True)


async def _verified(
    plane: ControlPlane, project: ProjectRow, name: str, headers: Mapping[str, str], body: bytes
) -> DeliveryRow | None:
    manifest = plane.clones.of(project).manifest
    if manifest is None:
        # A server that has just started may not even have a clone, but the store has what an admin has trusted.
        secrets = webhook_secrets(project.trusted, name)
    elif (trigger := manifest.triggers.get(name)) and trigger.webhook:
        secrets = [trigger.webhook]
    else:
        secrets = []
    values = await plane.db.secrets.values(project.name) if secrets else {}
    for secret in secrets:
        if (identity := verified_delivery(values.get(secret, ""), headers, body)) is not None:
            payload = payload_of(headers, body)
            return DeliveryRow(
                project=project.name,
                key=f"webhook {name} {digest(identity)[:32]}",
                trigger=name,
                secret=secret,
                received=time.time(),
                kinds=_kinds(headers, payload),
                input=payload,
            )
    if secrets:
        await _note_wrong_signature(plane, project.name, name, secrets[0])
    return None


async def _note_wrong_signature(plane: ControlPlane, project: str, name: str, secret: str) -> None:
    """The sender may have another secret. All such deliveries share one key, so strangers cannot fill the history."""
    firing = FiringRow(
        project=project,
        trigger=name,
        key="unverified",
        fired=time.time(),
        cause="webhook",
        outcome="unverified",
        reason=f"A delivery's signature was missing, too old or not made with the secret {secret}.",
    )
    await plane.db.firings.record(firing)


def payload_of(headers: Mapping[str, str], body: bytes) -> Any:
    """The session's input: JSON, also as GitHub's form sends it. Anything else is text."""
    text = decode_text(body, errors="replace")
    if headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        text = parse_qs(text).get("payload", [text])[0]
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return text or None


def _kinds(headers: Mapping[str, str], payload: Any) -> tuple[str, ...]:
    """The event's name, alone and with its action, each as its own forge spells them."""
    fields = _object(payload)
    if "x-gitlab-event" in headers:
        event = fields.get("object_kind") or fields.get("event_name")
        details = _object(fields.get("object_attributes"))
        # A pipeline, a job and a deployment have a status where the others have an action.
        actions = (details.get("action"), details.get("status"), *map(fields.get, ("action", "build_status", "status")))
        action = next(filter(None, actions), None)
    else:
        event = next(filter(None, map(headers.get, _EVENT_HEADERS)), None)
        action = fields.get("action")
    if not isinstance(event, str):
        return ()
    if not isinstance(action, str):
        return (event,)
    return event, f"{event}.{action}"


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _is_wanted(manifest: ProjectManifest, delivery: DeliveryRow) -> bool:
    trigger = manifest.triggers.get(delivery.trigger)
    if trigger is None or trigger.webhook != delivery.secret:
        raise Blocked(
            manifest.problem or f"The manifest no longer has this webhook, signed with {delivery.secret}.",
            delivery.project,
        )
    return not trigger.events or any(kind in trigger.events for kind in delivery.kinds)


async def _attempt(plane: ControlPlane, delivery: DeliveryRow) -> Delivery:
    """Start a delivery's session. Raises `GitError` if the source cannot be reached."""
    manifest = await plane.clones.of(await _project_of(plane, delivery)).fresh()
    if not _is_wanted(manifest, delivery):
        return _UNWANTED
    # The fetch may have taken long, and trust may have been withdrawn meanwhile.
    project = await _project_of(plane, delivery)
    name = delivery.trigger
    result, is_new = await start_trigger(plane, project, manifest, name, delivery.key, "webhook", delivery.input)
    return Delivery(result.session, repeat=not is_new)


async def _project_of(plane: ControlPlane, delivery: DeliveryRow) -> ProjectRow:
    project = await plane.db.projects.get(delivery.project)
    if project is None:
        raise no_such_project(delivery.project)
    return project


async def _attempt_briefly(plane: ControlPlane, project: ProjectRow, delivery: DeliveryRow) -> Delivery | None:
    """None: the source is slow or down."""
    clone = plane.clones.of(project)
    if clone.is_slow:
        return None
    attempt = asyncio.create_task(_attempt(plane, delivery))
    _attempts.add(attempt)
    attempt.add_done_callback(_forget)
    await asyncio.wait([attempt], timeout=SOURCE_SECONDS)
    deadline = time.monotonic() + _BUSY_SECONDS
    while not attempt.done() and not clone.is_fetching and time.monotonic() < deadline:
        await asyncio.wait([attempt], timeout=_TICK_SECONDS)
    if not attempt.done() or isinstance(attempt.exception(), GitError):
        return None
    return attempt.result()


def _forget(attempt: asyncio.Task[Delivery]) -> None:
    """An error that comes after the answer is dropped. The attempt from the queue meets it again, and reports it."""
    _attempts.discard(attempt)
    if not attempt.cancelled():
        attempt.exception()


async def _earlier_session(plane: ControlPlane, manifest: ProjectManifest | None, delivery: DeliveryRow) -> str | None:
    if manifest is None:
        return None
    agent = manifest.triggers[delivery.trigger].agent or manifest.default or ""
    earlier = await plane.db.sessions.with_key(delivery.project, agent, delivery.key)
    return earlier.id if earlier else None


async def keep_delivering(plane: ControlPlane) -> None:
    """Empty each project's queue. None waits for another's source."""
    emptying: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            emptying = {project: task for project, task in emptying.items() if not task.done()}
            for project in await plane.db.deliveries.projects():
                if project not in emptying:
                    emptying[project] = group.create_task(_empty_queue(plane, project))
            await asyncio.sleep(_TICK_SECONDS)


async def _empty_queue(plane: ControlPlane, project: str) -> None:
    pause = 1
    while deliveries := await plane.db.deliveries.oldest(project, _AT_ONCE):
        if any(await asyncio.gather(*(_settle(plane, delivery) for delivery in deliveries))):
            pause = 1
        else:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)


async def _settle(plane: ControlPlane, delivery: DeliveryRow) -> bool:
    """Try a delivery of the queue, and say whether it has left the queue."""
    try:
        await _attempt(plane, delivery)
    except StoreError:
        raise
    except GitError as error:
        if time.time() < delivery.received + KEPT_DAYS * 86_400:
            return False
        why = f"The source could not be reached for {KEPT_DAYS} days. {error}"
    except TackroomError as error:
        why = str(error)
    except Exception:
        # It must not hold up those behind it for good.
        log.exception("a delivery to the trigger %s of %s failed", delivery.trigger, delivery.project)
        why = BUG
    else:
        # Its session is on disk by now.
        await plane.db.deliveries.delete(delivery)
        return True
    log.warning("the trigger %s of %s started nothing: %s", delivery.trigger, delivery.project, why)
    await plane.db.deliveries.refuse(delivery, plane.without_own_paths(why))
    return True
