"""An agent from tackroom.yaml, with what a program adds to it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tackroom.api.arguments import AnyCheck, AnyModel, AnyTool, own_tools, project_at, with_models, with_program
from tackroom.api.binding import Binding
from tackroom.api.deps import DepsFactory, with_deps
from tackroom.api.hooks import Hooks, with_hooks
from tackroom.config.load import configure
from tackroom.config.model_settings import as_journalled, with_added_settings
from tackroom.config.overrides import Overrides
from tackroom.core.config.agent import Limits
from tackroom.core.config.model_settings import GivenSettings
from tackroom.core.util.home import tackroom_home
from tackroom.manifest import FILE_NAME
from tackroom.sessions.assembly.spec import AgentSpec, ignore_note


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
    deps_from: DepsFactory | None = None,
    shared_deps: bool = False,
    output: Any = None,
    checks: Sequence[AnyCheck] = (),
    hooks: Hooks | None = None,
    store: str | os.PathLike[str] | None = None,
) -> Binding[Any]:
    project = project_at(repo)
    path = Path(manifest) if manifest else project.root / FILE_NAME
    # The program's own model may be an object, so none is chosen by name here.
    overrides = Overrides(manifest=path, agent=name, model=None if model is None else "", trust=trust)
    # Trust is the user's own, so it is kept with the command's state wherever the sessions are.
    config = configure(
        home=tackroom_home(),
        project=project,
        overrides=overrides.with_limits(limits),
        on_note=ignore_note,
        functions=own_tools(tools),
    )
    spec = AgentSpec(config, project)
    if model is not None:
        spec = with_models(spec, [model, *config.fallback])
    spec = replace(spec, config=with_added_settings(spec.config, as_journalled(settings)))
    spec = with_hooks(with_program(spec, tools, output=output, checks=checks), hooks)
    return Binding(with_deps(spec, tools, deps=deps, deps_from=deps_from, shared_deps=shared_deps), store)
