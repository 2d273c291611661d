"""Loading one agent's settings from a project's manifest and a user's overrides."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tackroom.config.lint import (
    lint_contract,
    lint_guest,
    lint_hooks,
    lint_rules,
    lint_runtime,
    lint_schemas,
    lint_test_paths,
)
from tackroom.config.merge import merge_for_start, merge_models
from tackroom.config.model_names import default_model, with_absolute_path
from tackroom.config.model_settings import require_no_guest
from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.core.config.agent import DEFAULT_TOOLS, SKILLS_DIRECTORIES, AgentConfig
from tackroom.core.config.forge import ForgeConfig
from tackroom.core.errors import Hint, UsageError
from tackroom.core.model import Provider
from tackroom.core.tool import Tool
from tackroom.manifest import FILE_NAME
from tackroom.models import check_model_name
from tackroom.runtime.git.project import Project, find_project

if TYPE_CHECKING:
    from tackroom.manifest.load import Manifest


def find_manifest(project: Project, chosen: Path | None, functions: Sequence[Tool] = ()) -> "Manifest | None":
    """Load the manifest, if there is one, and lint every agent in it."""
    usual = project.root / FILE_NAME
    path = chosen or usual
    if chosen is None and not os.path.lexists(path):
        if path.with_suffix(".yml").exists():
            raise UsageError(f"{path.with_suffix('.yml')} would be ignored. Rename it to {FILE_NAME}.")
        return None
    from tackroom.manifest.load import parse_manifest, read_bounded

    manifest = parse_manifest(read_bounded(path), path.absolute(), FILE_NAME if path == usual else str(path))
    for name, agent in manifest.agents.items():
        config = manifest.config(name)
        root = str(project.root)
        lint_rules(config.policy.rules, functions, root, config)
        for section, lint in (
            ("runtime", partial(lint_runtime, config)),
            ("settings", partial(require_no_guest, config, config.settings)),
            ("harness", partial(lint_guest, config, "")),
            ("contract", partial(lint_schemas, config.contract)),
            ("harness", partial(lint_hooks, config, functions)),
            ("contract", partial(lint_contract, (), config.contract.protect, root)),
            ("contract", partial(lint_test_paths, config.contract.tests + config.contract.may_change, root)),
        ):
            try:
                lint()
            except UsageError as error:
                raise UsageError(f"{manifest.where('agents', name, section)}: {error}") from None
        for key, model in (("model", agent.model), *(("fallback", model) for model in agent.fallback)):
            try:
                if model:
                    check_model_name(model, manifest.providers)
                    lint_guest(config, model)
            except UsageError as error:
                raise UsageError(f"{manifest.where('agents', name, key)}: {error}") from None
    return manifest


def declared_config(project: Project, manifest: "Manifest | None", overrides: Overrides) -> AgentConfig:
    """The settings as written, with the overrides. Nothing that needs trust has been read or used."""
    if manifest:
        config = manifest.config(manifest.choose(overrides.agent))
    elif overrides.agent in (None, "default"):
        config = AgentConfig("", tools=DEFAULT_TOOLS, sandbox="bwrap", skills=SKILLS_DIRECTORIES)
    else:
        raise UsageError(
            f"There is no {FILE_NAME}, so no agent called '{overrides.agent}'.", Hint("Make one with", "init")
        )
    return merge_for_start(config, overrides, str(project.root))


def configure(
    home: Path, project: Project, overrides: Overrides, on_note: Callable[[str], None], functions: Sequence[Tool] = ()
) -> AgentConfig:
    """The settings of a new session. `functions` are the tools that a program adds, which the manifest may name."""
    manifest = find_manifest(project, overrides.manifest, functions)
    config = declared_config(project, manifest, overrides)
    missing = {*config.functions} - {tool.spec.name for tool in functions}
    if missing and overrides.model != "":
        raise UsageError(
            f"The agent '{config.name}' has tools that a Python program supplies: {', '.join(sorted(missing))}. "
            f"There, use Agent.from_manifest('{config.name}', tools=[...])."
        )
    lint_runtime(config)
    if manifest:
        _require_trust(home, project, manifest=manifest, overrides=overrides, on_note=on_note)
        config = with_files(config, manifest)

    def resolve_model(agent: AgentConfig, name: str | None) -> str:
        if name is not None:
            return with_absolute_path(name, Path.cwd())
        return agent.model or default_model(on_note, agent.guest)

    return merge_models(config, overrides, resolve_model)


def with_files(config: AgentConfig, manifest: "Manifest") -> AgentConfig:
    """The settings with their instruction files read, and their models' paths made absolute."""
    directory = manifest.path.parent
    return replace(
        config,
        model=with_absolute_path(config.model, directory),
        fallback=tuple(with_absolute_path(model, directory) for model in config.fallback),
        instructions=manifest.read_instructions(config.name) or config.instructions,
        team={name: with_files(member, manifest) for name, member in config.team.items()},
    )


def _require_trust(
    home: Path, project: Project, manifest: "Manifest", overrides: Overrides, on_note: Callable[[str], None]
) -> None:
    from tackroom.config.trust import grants_of, trust, untrusted

    grants = grants_of(manifest, project.root, overrides.sandbox)
    listed = "".join(f"\n  {grant}" for grant in untrusted(home, manifest, grants))
    if listed and overrides.trust:
        trust(home, manifest, grants)
        on_note(f"Trusted {manifest.label} to:{listed}")
    elif listed:
        command = ["trust"]
        if not Path.cwd().is_relative_to(project.root):
            command += ["--repo", str(project.root)]
        if overrides.manifest:
            command += ["--manifest", str(overrides.manifest)]
        if overrides.sandbox:
            command += ["--sandbox", overrides.sandbox]
        raise UsageError(
            f"{manifest.label} reaches beyond the sandbox, and you have not trusted it to:{listed}",
            Hint("If that is what you want, run", shlex.join([*command, "--yes"])),
        )


def trusted_forge(
    home: Path, project: Project, overrides: Overrides, on_note: Callable[[str], None]
) -> ForgeConfig | None:
    """The forge that the project's manifest declares now, if any. Raises `UsageError` unless that is trusted."""
    manifest = find_manifest(project, overrides.manifest)
    if manifest is None or manifest.keys.forge is None:
        return None
    from tackroom.config.trust import forge_grant, untrusted

    forge = manifest.keys.forge.config()
    if untrusted(home, manifest, [forge_grant(forge)]):
        _require_trust(home, project, manifest=manifest, overrides=overrides, on_note=on_note)
    return forge


def with_current_providers(overrides: Overrides, home: Path, root: str | None) -> Overrides:
    """Add the manifest's present providers, which is what a person means who names a model on a resume."""
    assert overrides.model is not None
    providers: dict[str, Provider] = {}
    if root and Path(root).is_dir():
        project = find_project(Path(root))
        if manifest := find_manifest(project, None):
            _require_trust(home, project, manifest=manifest, overrides=NO_OVERRIDES, on_note=lambda _: None)
            providers = manifest.providers
    return replace(overrides, model=with_absolute_path(overrides.model, Path.cwd()), providers=providers)
