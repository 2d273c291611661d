"""From a project's manifest and a person's flags to one agent's settings."""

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
from tackroom.config.model_names import anchored, default_model
from tackroom.config.model_settings import require_no_guest
from tackroom.core.config.agent import DEFAULT_TOOLS, SKILLS_FOLDER, AgentConfig
from tackroom.core.config.model_settings import ChosenEffort, with_effort
from tackroom.core.config.rules import Rule
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.model import Provider
from tackroom.core.tool import Tool
from tackroom.manifest import FILE_NAME
from tackroom.models import check_model_name
from tackroom.runtime.git.project import Project

if TYPE_CHECKING:
    from tackroom.manifest.load import Manifest

# `--guest none` is the built-in harness, whatever the manifest says.
NO_GUEST = "none"


@frozen
class Flags:
    """Rules, checks, protected paths and `may_change` add to the manifest's. The rest replace its own."""

    manifest: Path | None = None
    agent: str | None = None
    model: str | None = None
    sandbox: str | None = None
    checks: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    trust: bool = False
    image: str | None = None
    # The tools that a program adds, which the manifest's rules may name.
    functions: Sequence[Tool] = ()
    guest: str | None = None
    guest_login: Path | None = None
    may_change: tuple[str, ...] = ()
    effort: ChosenEffort | None = None


def find_manifest(project: Project, chosen: Path | None, functions: Sequence[Tool] = ()) -> "Manifest | None":
    """The manifest, with every agent in it checked."""
    usual = project.root / FILE_NAME
    path = chosen or usual
    if chosen is None and not os.path.lexists(path):
        if path.with_suffix(".yml").exists():
            raise UsageError(f"{path.with_suffix('.yml')} would be ignored. Rename it to {FILE_NAME}.")
        return None
    from tackroom.manifest.load import parse_manifest, read_bounded

    manifest = parse_manifest(read_bounded(path), path.absolute(), FILE_NAME if path == usual else str(path))
    for name, agent in manifest.agents.items():
        config, root = manifest.config(name), str(project.root)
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


def declared(project: Project, manifest: "Manifest | None", flags: Flags) -> AgentConfig:
    """The settings as written. Nothing that needs trust has been read or used."""
    if manifest:
        config = manifest.config(manifest.choose(flags.agent))
    elif flags.agent in (None, "default"):
        config = AgentConfig("", tools=DEFAULT_TOOLS, sandbox="bwrap", skills=(SKILLS_FOLDER,))
    else:
        raise UsageError(f"There is no {FILE_NAME}, so no agent called '{flags.agent}'. Make one with: tackroom init")
    config = _with_guest(config, flags)
    sandbox = flags.sandbox or ("docker" if flags.image and config.sandbox == "bwrap" else config.sandbox)
    lint_rules(flags.rules, (), str(project.root), config)
    lint_contract(flags.checks, flags.protect, str(project.root))
    lint_test_paths(flags.may_change, str(project.root))
    contract = config.contract
    return replace(
        config,
        sandbox=sandbox,
        settings=with_effort(config.settings, flags.effort),
        grants=replace(config.grants, image=flags.image or config.grants.image),
        policy=replace(config.policy, rules=config.policy.rules + flags.rules),
        contract=replace(
            contract,
            checks=tuple(dict.fromkeys(contract.checks + flags.checks)),
            protect=tuple(dict.fromkeys(contract.protect + flags.protect)),
            may_change=tuple(dict.fromkeys(contract.may_change + flags.may_change)),
        ),
    )


def _with_guest(config: AgentConfig, flags: Flags) -> AgentConfig:
    if flags.guest_login and not flags.guest:
        raise UsageError("A login is granted to one guest by name. Give --guest too, such as --guest codex.")
    if flags.guest is None or flags.guest == NO_GUEST:
        return replace(config, guest=None) if flags.guest else config
    from tackroom.manifest.guests import guest_given

    given = {"preset": flags.guest, "login": flags.guest_login and str(flags.guest_login)}
    return replace(config, guest=guest_given(given, "--guest"))


def configure(home: Path, project: Project, flags: Flags, on_note: Callable[[str], None]) -> AgentConfig:
    manifest = find_manifest(project, flags.manifest, flags.functions)
    config = declared(project, manifest, flags)
    if flags.model != "" and (missing := [*{*config.functions} - {tool.spec.name for tool in flags.functions}]):
        raise UsageError(
            f"The agent '{config.name}' has tools that a Python program supplies: {', '.join(sorted(missing))}. "
            f"There, use Agent.from_manifest('{config.name}', tools=[...])."
        )
    lint_runtime(config)
    if manifest:
        _require_trust(home, project, manifest, flags, on_note)
        config = with_files(config, manifest)
    if flags.model is not None:
        return replace(config, model=anchored(flags.model, Path.cwd()))
    return config if config.model else replace(config, model=default_model(on_note, config.guest))


def with_files(config: AgentConfig, manifest: "Manifest") -> AgentConfig:
    folder = manifest.path.parent
    return replace(
        config,
        model=anchored(config.model, folder),
        fallback=tuple(anchored(model, folder) for model in config.fallback),
        instructions=manifest.read_instructions(config.name) or config.instructions,
        team={name: with_files(member, manifest) for name, member in config.team.items()},
    )


def _require_trust(
    home: Path, project: Project, manifest: "Manifest", flags: Flags, on_note: Callable[[str], None]
) -> None:
    from tackroom.config.trust import grants_of, trust, untrusted

    grants = grants_of(manifest, project.root, flags.sandbox)
    listed = "".join(f"\n  {grant}" for grant in untrusted(home, manifest, grants))
    if listed and flags.trust:
        trust(home, manifest, grants)
        on_note(f"Trusted {manifest.label} to:{listed}")
    elif listed:
        command = ["tackroom", "trust"]
        command += [] if Path.cwd().is_relative_to(project.root) else ["--repo", str(project.root)]
        command += ["--manifest", str(flags.manifest)] if flags.manifest else []
        command += ["--sandbox", flags.sandbox] if flags.sandbox else []
        raise UsageError(
            f"{manifest.label} reaches beyond the sandbox, and you have not trusted it to:{listed}\n"
            f"If that is what you want, run: {shlex.join([*command, '--yes'])}"
        )


def current_providers(home: Path, project: Project) -> dict[str, Provider]:
    """For a person who names a model when a session resumes, and means its provider as the manifest now has it."""
    if (manifest := find_manifest(project, None)) is None:
        return {}
    _require_trust(home, project, manifest, Flags(), lambda _: None)
    return manifest.providers
