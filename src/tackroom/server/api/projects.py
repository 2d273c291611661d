"""Projects, with their agents, trust, secrets and triggers."""

from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from tackroom.control.paging import Paged
from tackroom.control.projects import registry, secrets
from tackroom.control.scheduling import triggers
from tackroom.server.api.bodies import Before, Body, Limit, Remark, Word
from tackroom.server.context import CurrentCaller, Plane
from tackroom.sessions.result import Result

router = APIRouter(prefix="/projects")


class Source(Body):
    source: Word = Field(description="A git remote, or the absolute path of a repository on the server.")
    branch: Word | None = Field(default=None, description="By default, the source's own.")


class Trust(Body):
    grants: Annotated[list[Remark], Field(max_length=5000, description="Sentences from `trusted` and `untrusted`.")]


class SecretValue(Body):
    value: Remark


class TriggerRun(Body):
    input: Any = Field(default=None, description="In place of a webhook's body.")


@router.get("")
async def list_projects(
    plane: Plane, caller: CurrentCaller, limit: Limit = 50, before: Before = None
) -> Paged[registry.Project]:
    return await registry.listed(plane, caller, limit, before)


@router.get("/{project}")
async def get_project(plane: Plane, caller: CurrentCaller, project: str, fetch: bool = False) -> registry.Project:
    """With `fetch`, as its source is now."""
    return await registry.get(plane, caller, project, fetch=fetch, wait=True)


@router.put("/{project}")
async def put_project(plane: Plane, caller: CurrentCaller, project: str, body: Source) -> registry.Project:
    return await registry.put(plane, caller, project, body.source, body.branch)


@router.delete("/{project}", status_code=204)
async def remove_project(plane: Plane, caller: CurrentCaller, project: str) -> None:
    await registry.remove(plane, caller, project)


@router.get("/{project}/agents")
async def list_agents(
    plane: Plane, caller: CurrentCaller, project: str, limit: Limit = 50, before: Before = None
) -> Paged[registry.Agent]:
    return await registry.agents(plane, caller, project, limit, before, wait=True)


@router.put("/{project}/trust")
async def trust_project(plane: Plane, caller: CurrentCaller, project: str, body: Trust) -> registry.Project:
    """The list replaces what was trusted."""
    return await registry.trust(plane, caller, project, body.grants)


@router.post("/{project}/triggers/{trigger}/run", status_code=201)
async def run_trigger(
    plane: Plane, caller: CurrentCaller, project: str, trigger: str, body: TriggerRun | None = None
) -> Result[Any]:
    """Start a trigger's session now, as its service account. Its schedule stays as it is."""
    return await triggers.run_now(plane, caller, project, trigger, body.input if body else None)


@router.get("/{project}/secrets")
async def list_secrets(
    plane: Plane, caller: CurrentCaller, project: str, limit: Limit = 50, before: Before = None
) -> Paged[secrets.Secret]:
    """No route gives a value."""
    return await secrets.listed(plane, caller, project, limit, before)


@router.put("/{project}/secrets/{secret}")
async def put_secret(
    plane: Plane, caller: CurrentCaller, project: str, secret: str, body: SecretValue
) -> secrets.Secret:
    return await secrets.put(plane, caller, project, secret, body.value)


@router.delete("/{project}/secrets/{secret}", status_code=204)
async def delete_secret(plane: Plane, caller: CurrentCaller, project: str, secret: str) -> None:
    await secrets.delete(plane, caller, project, secret)


@router.get("/{project}/signing-key")
async def get_signing_key(plane: Plane, caller: CurrentCaller, project: str) -> dict[str, str]:
    """What a receiver checks the project's `notify` messages with."""
    return {"key": await secrets.signing_key(plane, caller, project)}
