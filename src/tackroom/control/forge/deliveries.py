"""A forge's deliveries. One is answered as soon as what it is about is on the queue, and nothing else in it is read."""

from collections.abc import Mapping

from tackroom.control.db.forges import POLL, issue_subject
from tackroom.control.errors import Unauthenticated
from tackroom.control.plane import ControlPlane
from tackroom.control.scheduling.signatures import verified_delivery
from tackroom.control.scheduling.webhooks import payload_of
from tackroom.core.config.forge import ForgeKind
from tackroom.forges.gitea import webhooks as gitea
from tackroom.forges.github import webhooks as github
from tackroom.forges.gitlab import webhooks as gitlab
from tackroom.forges.types import Activity


async def deliver(plane: ControlPlane, name: str, headers: Mapping[str, str], body: bytes) -> None:
    """A project that does not exist, or has no such webhook, answers as a wrong signature does."""
    project = await plane.db.projects.get(name)
    manifest = await plane.clones.of(project).last_seen() if project else None
    keys = manifest.forge if manifest else None
    secret = (await plane.db.secrets.values(name)).get(keys.webhook or "") if keys else None
    if not project or not keys or not secret or verified_delivery(secret, headers, body) is None:
        why = "The signature is wrong, or no manifest that can be read has a `webhook` under `forge`."
        raise Unauthenticated(why, name if project else "")
    activity = _activity(keys.config().kind, headers, body)
    subjects = [issue_subject(number) for number in activity.issues]
    if project.branch in activity.branches:
        subjects.append(POLL)
    await plane.db.forges.wake(name, subjects, pull_requests=activity.pull_requests, commits=activity.commits)


def _activity(kind: ForgeKind, headers: Mapping[str, str], body: bytes) -> Activity:
    reader = {"github": github, "gitlab": gitlab, "gitea": gitea}[kind]
    found: Activity = reader.activity_in(headers.get(f"x-{kind}-event", ""), payload_of(headers, body))
    return found
