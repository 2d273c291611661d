"""Candidates: the agents and models under evaluation, and how one is set up for a case."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tackroom.config.merge import merge_for_start
from tackroom.config.overrides import Overrides
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import UsageError
from tackroom.core.util.ids import digest
from tackroom.evals.cases.load import ANY_AGENT, Case
from tackroom.models.scripted import ScriptedModel
from tackroom.runtime.git.project import Project
from tackroom.sessions.assembly.spec import AgentSpec


@dataclass(frozen=True)
class Candidate:
    """An agent, with a model, that is run on every case."""

    label: str
    spec: AgentSpec
    # A model that the user named. It replaces the cases' scripts, and the models of a workflow's agents.
    model: str | None = None
    # The globals of the module that a Python agent came from.
    names: Mapping[str, Any] = field(default_factory=dict)

    def plays_script(self, case: Case) -> bool:
        return bool(case.scripts) and self.model is None

    def is_scripted(self, case: Case) -> bool:
        return self.plays_script(case) or (self.model or self.spec.config.model).startswith("scripted:")

    def spec_for(self, case: Case, home: Path) -> AgentSpec:
        """Return the agent's spec with the case's files, checks, limits and script, or raise `UsageError`."""
        keys = case.keys
        spec = self.spec
        config = spec.config
        project = _project_of(case, home) or spec.project
        if config.sandbox is None and (keys.checks or keys.protect or project != spec.project):
            raise UsageError(f"{case.where}: the case has files or checks, and {self.label} has no sandbox for them.")
        if config.guest and self.plays_script(case):
            raise UsageError(f"{case.where}: a guest cannot play the case's script. Name a model with --model.")
        if config.guest and (keys.tools or keys.expect.not_called):
            raise UsageError(
                f"{case.where}: a guest runs its own tools, so neither stand-ins nor `not_called` would hold for it. "
                "Leave this case out with --case."
            )
        if keys.outcome and not callable(self.names.get(keys.outcome)):
            raise UsageError(
                f"{case.where}: outcome names '{keys.outcome}', which is no function of an --app's module."
            )
        overrides = Overrides(
            budget=keys.limits.budget,
            steps=keys.limits.steps,
            time=keys.limits.time,
            checks=tuple(keys.checks),
            protect=tuple(keys.protect),
            may_change=tuple(keys.may_change),
        )
        try:
            config = merge_for_start(config, overrides, str(project.root) if project else "")
        except UsageError as error:
            raise UsageError(f"{case.where}: {error}") from None
        return self.as_trial(replace(spec, config=config, project=project), case)

    def as_trial(self, spec: AgentSpec, case: Case) -> AgentSpec:
        """Return an agent of the tree with the case's script or the chosen model in place of its own."""
        config = replace(spec.config, trial=True, notify=())
        members = {member.name for member in config.team.values()} - {self.spec.config.name}
        if not self.plays_script(case):
            # As with `run`, a subagent or a judge keeps a model of its own.
            model = None if config.name in members else self.model
            return replace(spec, config=_with_model(config, model) if model else config)
        # Every agent gets a script, if only an empty one, so that a scripted case can reach no real model.
        scripts = {config.name: case.scripts.get(ANY_AGENT, ())} | dict.fromkeys(members, ()) | {**case.scripts}
        models = {_script_name(name): ScriptedModel(scripts[name], name=_script_name(name)) for name in scripts}
        team = {key: _with_model(member, _script_name(member.name)) for key, member in config.team.items()}
        return replace(
            spec,
            config=replace(_with_model(config, _script_name(config.name)), team=team),
            models=models,
            team={key: replace(member, models=models) for key, member in spec.team.items()},
        )


def _script_name(agent: str) -> str:
    return f"scripted:{agent}"


def _with_model(config: AgentConfig, model: str) -> AgentConfig:
    """Return the settings with this model, and with no fallback, whose answers would be counted as this model's."""
    return config if config.workflow else replace(config, model=model, fallback=())


def _project_of(case: Case, home: Path) -> Project | None:
    """Return the project that a case's `files` or `directory` make, if it has either.

    The same files are always the same directory, so that trials share their snapshots and their cache of setup.
    """
    if case.keys.files is None:
        return Project(case.folder, is_repository=False) if case.folder else None
    directory = home.resolve() / "work/cases" / digest(json.dumps(case.keys.files, sort_keys=True))[:16]
    if not directory.is_dir():
        directory.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=directory.parent))
        for name, text in case.keys.files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(text.encode())
            (draft / name).chmod(0o755 if text.startswith("#!") else 0o644)
        # Another process may have got there first.
        with suppress(OSError):
            draft.rename(directory)
        shutil.rmtree(draft, ignore_errors=True)
    return Project(directory, is_repository=False)
