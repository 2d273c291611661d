"""A server's triggers, as its API gives them."""

from dataclasses import field
from typing import Any
from urllib.parse import quote

from tackroom.client.http import HttpClient
from tackroom.client.projects import ProjectListing, choose_project
from tackroom.core.frozen import frozen
from tackroom.sessions.result import Result


@frozen
class Firing:
    """One time that a trigger was due."""

    at: str
    cause: str
    outcome: str
    session: str | None
    reason: str | None


@frozen
class Missing:
    """Something without which a trigger cannot start its session."""

    kind: str
    message: str


@frozen
class Trigger:
    """A trigger. `problem` is set while it is failing."""

    name: str
    agent: str | None
    service: str
    cron: str | None
    timezone: str
    url: str | None
    problem: str | None
    missing: list[Missing]
    last_firing: Firing | None
    last_failure: Firing | None
    next_firing: str | None
    firings: list[Firing]


@frozen
class ProjectTriggers:
    """A project's triggers. With a `problem`, it may have others that cannot be read."""

    name: str
    problem: str | None
    triggers: list[Trigger] = field(default_factory=list)


async def list_triggers(client: HttpClient, project: str | None) -> list[ProjectTriggers]:
    """Those of one project, or with None of all that the caller can see."""
    listed = await client.listed("/projects", {})
    if project is not None:
        choose_project(client.parsed(list[ProjectListing], listed), project, None)
    return [each for each in client.parsed(list[ProjectTriggers], listed) if project in (None, each.name)]


async def run_trigger(client: HttpClient, project: str | None, name: str, input: Any) -> Result[Any]:
    projects = client.parsed(list[ProjectListing], await client.listed("/projects", {}))
    path = f"/projects/{choose_project(projects, project, None).name}/triggers/{quote(name, safe='')}/run"
    return client.parsed(Result[Any], await client.post(path, {"input": input}))
