"""From a command's flags to the agent that it runs: a project's, or with `--app` a Python program's."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import has_terminal
from tackroom.core.errors import TackroomError, UsageError
from tackroom.manifest import FILE_NAME

if TYPE_CHECKING:
    from tackroom.api.runnable import Runnable
    from tackroom.cli.desks.desk import RunRequest
    from tackroom.config.load import Flags
    from tackroom.config.overrides import Changes
    from tackroom.journal.storage.store import Store
    from tackroom.sessions.assembly.spec import AgentSpec


def spec_from(
    store: "Store", repo: Path | None, flags: "Flags", limits: "Changes", note: Callable[[str], None]
) -> "AgentSpec":
    from tackroom.config.load import configure
    from tackroom.config.model_names import NoModel
    from tackroom.sessions.assembly.spec import AgentSpec

    project = o.project_of(repo)
    if (here := (repo or Path()).resolve()) != project.root:
        note(f"The project is the whole repository, {project.root}. Commands and checks run there.")
        if flags.manifest is None and (here / FILE_NAME).exists():
            raise UsageError(f"{here / FILE_NAME} would be ignored. Name it with --manifest, or move it to the root.")
    try:
        config = configure(store.home, project, flags, note)
    except NoModel:
        if not has_terminal() or not _wants_local():
            raise
        config = configure(store.home, project, replace(flags, model="local"), note)
    return with_limits(AgentSpec(config, project), limits)


def for_one_run(store: "Store", spec: "AgentSpec", asked: "RunRequest", note: Callable[[str], None]) -> "AgentSpec":
    """With --read-only and --attempts. Each attempt's model and guest are what its flags would give a run alone."""
    from tackroom.config.attempts import with_attempts
    from tackroom.config.load import configure
    from tackroom.config.read_only import as_read_only
    from tackroom.core.attempts import Attempt

    assert spec.project
    config = as_read_only(spec.config) if asked.read_only else spec.config
    if asked.attempts:
        made = {asked.attempts[0]: Attempt(config.model, config.guest)}
        for model, guest in asked.attempts:
            if (model, guest) not in made:
                alone = configure(store.home, spec.project, replace(asked.flags, model=model, guest=guest), note)
                made[model, guest] = Attempt(alone.model, alone.guest)
        config = with_attempts(config, [made[pair] for pair in asked.attempts])
    return replace(spec, config=config)


def _wants_local() -> bool:
    from tackroom.models import LOCAL_MODELS

    size = LOCAL_MODELS["local"].size
    return typer.confirm(f"No model is chosen. Use the small embedded one, `local` (a download of {size})?", err=True)


def with_limits(spec: "AgentSpec", limits: "Changes") -> "AgentSpec":
    return replace(spec, config=replace(spec.config, limits=limits.limits(spec.config.limits)))


def changes_from(flags: "Flags", limits: "Changes", spec: "AgentSpec") -> "Changes":
    """Where a key names a session that has begun, the flags reach it as those of `resume` would."""
    return replace(
        limits,
        # Each of several attempts keeps its own model.
        model=None if spec.config.attempts else flags.model and spec.config.model,
        effort=flags.effort,
        checks=spec.config.contract.checks if flags.checks else (),
        protect=flags.protect,
        may_change=flags.may_change,
        rules=flags.rules,
    )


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
        raise UsageError(f"--app {name} cannot be loaded from this folder: {type(error).__name__}: {error}") from error
    agents = list(found) if isinstance(found, list | tuple) else [found]
    if not agents or not all(isinstance(agent, Runnable) for agent in agents):
        raise UsageError(f"--app {name} is a {type(found).__name__}. Name an Agent or a workflow, or a list of them.")
    return agents


def module_of(app: str) -> str:
    """People also write a module as its file's path."""
    return app.partition(":")[0].removesuffix(".py").replace("/", ".")
