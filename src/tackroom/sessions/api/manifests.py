"""An agent from tackroom.yaml, with what a program adds to it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tackroom.core.config import Limits
from tackroom.core.settings import GivenSettings
from tackroom.manifest import FILE_NAME
from tackroom.sessions.api.binding import Binding
from tackroom.sessions.api.hooks import Hooks, with_hooks
from tackroom.sessions.api.recipes import AnyCheck, AnyModel, AnyTool, own_tools, project_at, with_models, with_program
from tackroom.sessions.assembly import Recipe
from tackroom.sessions.configure import Flags, configure
from tackroom.sessions.home import tackroom_home
from tackroom.sessions.model_settings import as_journalled, with_added_settings


def binding_from_manifest(
    name: str | None,
    *,
    repo: str | os.PathLike[str] = ".",
    manifest: str | os.PathLike[str] | None = None,
    trust: bool = False,
    model: AnyModel | None = None,
    settings: GivenSettings = None,
    limits: Limits | None = None,
    tools: Sequence[AnyTool] = (),
    deps: object = None,
    output: Any = None,
    checks: Sequence[AnyCheck] = (),
    hooks: Hooks | None = None,
    store: str | os.PathLike[str] | None = None,
) -> Binding[Any]:
    project = project_at(repo)
    path = Path(manifest) if manifest else project.root / FILE_NAME
    flags = Flags(path, name, model=None if model is None else "", trust=trust, functions=own_tools(tools, deps))
    # Trust is the user's own, so it is kept with the command's state wherever the sessions are.
    config = configure(tackroom_home(), project, flags, lambda _: None)
    stated = {name: getattr(limits, name) for name in limits.stated} if limits else {}
    recipe = Recipe(replace(config, limits=replace(config.limits, **stated)), project)
    if model is not None:
        recipe = with_models(recipe, [model, *config.fallback])
    recipe = replace(recipe, config=with_added_settings(recipe.config, as_journalled(settings)))
    return Binding(with_hooks(with_program(recipe, tools, deps, output, checks), hooks), store)
