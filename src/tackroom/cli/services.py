"""Opening the session service that a command talks to, and loading the agent that it runs."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import has_terminal
from tackroom.cli.server_url import chosen_server, take_flag
from tackroom.core.errors import TackroomError, UsageError

if TYPE_CHECKING:
    from tackroom.api.runnable import Runnable
    from tackroom.config.overrides import Overrides
    from tackroom.journal.storage.store import Store
    from tackroom.sessions.assembly.spec import AgentSpec
    from tackroom.sessions.local_service import LocalSessionService
    from tackroom.sessions.service import SessionService

T = TypeVar("T")


def open_service(server: str | None, repo: Path | None = None, project: str | None = None) -> "SessionService":
    """The server's session service, if the command is meant for one. Otherwise that of this machine's store."""
    take_flag(server)
    if url := chosen_server():
        from tackroom.client.http import HttpClient
        from tackroom.client.service import RemoteSessionService

        return RemoteSessionService(HttpClient(url), repo, project)
    if project is not None:
        raise UsageError("--project names a project on a server. Add --server URL, or name a directory with --repo.")
    return open_local_service(repo)


def open_local_service(repo: Path | None, *, inline: bool = False) -> "LocalSessionService":
    """This machine's session service. In a fleet it queues sessions for workers, unless they must run `inline`."""
    from tackroom.sessions.local_service import LocalSessionService
    from tackroom.sessions.opening import temporal_address
    from tackroom.sessions.scope import DirectoryScope

    service = LocalSessionService(o.open_store(), scope=DirectoryScope(repo))
    if temporal_address() and not inline:
        from tackroom.fleet.connection import WorkerProbe
        from tackroom.fleet.submit import QueuedDispatcher

        service.dispatcher = QueuedDispatcher(service.store, WorkerProbe())
    return service


def locate(name: str, repo: Path | None) -> tuple["Store", str]:
    """This machine's store, and the full id of a session in it."""
    service = open_local_service(repo, inline=True)
    return service.store, o.wait(service.find(name))


def load_agent(service: "LocalSessionService", overrides: "Overrides", on_note: Callable[[str], None]) -> "AgentSpec":
    return offering_local_model(overrides, lambda chosen: service.load_agent(chosen, on_note))


def offering_local_model(overrides: "Overrides", work: Callable[["Overrides"], T]) -> T:
    """If the work finds no model, and a person at the terminal accepts the embedded one, do it again with that."""
    from tackroom.config.model_names import NoModel
    from tackroom.models import LOCAL_MODELS

    try:
        return work(overrides)
    except NoModel:
        size = LOCAL_MODELS["local"].size
        question = f"No model is chosen. Use the small embedded one, `local` (a download of {size})?"
        if not has_terminal() or not typer.confirm(question, err=True):
            raise
    return work(replace(overrides, model="local"))


def only_limits(overrides: "Overrides") -> "Overrides":
    """All that flags may change of an agent that `--app` names."""
    from tackroom.config.overrides import Overrides

    return Overrides(**overrides.given_limits)


def load_app(name: str) -> "list[Runnable[Any]]":
    from tackroom.api.runnable import Runnable

    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise UsageError(f"--app '{name}' must be MODULE:ATTR, such as service:agent for `agent` in service.py.")
    sys.path.insert(0, os.getcwd())
    try:
        found = getattr(import_module(module_of(name)), attribute)
    except TackroomError:
        raise
    except Exception as error:
        raise UsageError(
            f"--app {name} cannot be loaded from this directory: {type(error).__name__}: {error}"
        ) from error
    agents = list(found) if isinstance(found, list | tuple) else [found]
    if not agents or not all(isinstance(agent, Runnable) for agent in agents):
        raise UsageError(f"--app {name} is a {type(found).__name__}. Name an Agent or a workflow, or a list of them.")
    return agents


def module_of(app: str) -> str:
    """The module that `--app` names. People also write it as its file's path."""
    return app.partition(":")[0].removesuffix(".py").replace("/", ".")
