"""The checks of `doctor`: whether this machine can run a session, found by trying each part."""

import os
import platform
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from tackroom.config.lint import warnings
from tackroom.config.load import configure, declared_config, find_manifest
from tackroom.config.model_names import NoModel
from tackroom.config.model_settings import effective_settings, require_supported_settings
from tackroom.config.overrides import Overrides
from tackroom.core import VERSION
from tackroom.core.backend import Finding
from tackroom.core.errors import TackroomError
from tackroom.core.model import Model
from tackroom.models import open_model
from tackroom.runtime.backends import backend_named
from tackroom.runtime.egress.ca_bundle import company_certificates
from tackroom.runtime.egress.vault import Vault
from tackroom.runtime.git.project import find_project
from tackroom.runtime.host import GET_ONE_ON_WINDOWS, NO_SANDBOX_ON_WINDOWS, is_posix
from tackroom.runtime.sandbox.limits import amount
from tackroom.scaffold.model_check import check_model
from tackroom.sessions.assembly.models import converse_for
from tackroom.sessions.opening import database_url, open_store


async def diagnose(home: Path, directory: Path, overrides: Overrides) -> list[Finding]:
    """Run every check. With `overrides.model`, that model gets two or three requests. Else only connectors connect."""

    async def store() -> str:
        url = database_url()
        open_store(home, url).close()
        location = f"{home}, in directories that are closed to other users" if is_posix() else str(home)
        return f"PostgreSQL, with working files in {location}" if url else location

    async def project() -> str:
        found = find_project(directory)
        return f"{found.root}, {'a git repository' if found.is_repository else 'a plain directory'}"

    async def manifest() -> str:
        found = find_manifest(find_project(directory), overrides.manifest)
        return f"{found.label} is valid" if found else "none, which is fine"

    async def grants() -> str:
        config = configure(home, find_project(directory), replace(overrides, model=""), lambda _: None)
        await Vault(config.secrets).load()
        company_certificates()
        return " ".join(["The manifest is trusted, and each secret can be read.", *warnings(config)])

    findings = [Finding("tackroom", True, f"{VERSION} on Python {platform.python_version()}")]
    findings += [await _run_check("store", store), *await _sandbox_findings(directory, overrides)]
    for name, check in (("project", project), ("manifest", manifest), ("grants", grants)):
        findings.append(await _run_check(name, check))
        if not findings[-1].ok:
            return findings
    findings += await _model(home, directory, overrides)
    if not all(finding.ok for finding in findings if finding.name.startswith("model")):
        return findings
    return findings + _own_limits(directory, overrides) + await _connectors(home, directory, overrides)


async def _sandbox_findings(directory: Path, overrides: Overrides) -> tuple[Finding, ...]:
    if not is_posix():
        return (Finding("sandbox", False, NO_SANDBOX_ON_WINDOWS, GET_ONE_ON_WINDOWS),)
    return await backend_named(_sandbox(directory, overrides)).diagnose()


def _own_limits(directory: Path, overrides: Overrides) -> list[Finding]:
    """The agent's own resource limits, since the backend has reported only its defaults."""
    project = find_project(directory)
    resources = declared_config(project, find_manifest(project, overrides.manifest), overrides).grants.resources
    own = []
    for limit in ("memory", "processes", "cpus", "disk"):
        if limit in resources.lifted:
            own.append(f"{limit}: unlimited")
        elif (value := getattr(resources, limit)) is not None:
            own.append(f"{limit}: {amount(limit, value)}")
    if not own:
        return []
    return [Finding("agent's limits", True, f"The manifest goes over the defaults with {', '.join(own)}.")]


async def _connectors(home: Path, directory: Path, overrides: Overrides) -> list[Finding]:
    project = find_project(directory)
    config = declared_config(project, find_manifest(project, overrides.manifest), overrides)
    if not config.connectors:
        return []
    from tackroom.sessions.connectors.commands import inspect_servers

    findings = []
    for each in await inspect_servers(
        home, project, [(connector, config) for connector in config.connectors], lambda _: None
    ):
        detail = each.error or " ".join([f"{len(each.tools)} tools, over MCP {each.revision}.", *each.notes])
        findings.append(Finding(f"connector {each.name}", each.error is None, detail))
    return findings


def _sandbox(directory: Path, overrides: Overrides) -> str:
    """The sandbox that `run` would use. What is wrong with the project or its manifest is a finding of its own."""
    try:
        project = find_project(directory)
        return declared_config(project, find_manifest(project, overrides.manifest), overrides).sandbox or "bwrap"
    except TackroomError:
        return overrides.sandbox or "bwrap"


async def _run_check(name: str, check: Callable[[], Awaitable[str]]) -> Finding:
    try:
        return Finding(name, True, await check())
    except TackroomError as error:
        return Finding(name, False, str(error))


async def _model(home: Path, directory: Path, overrides: Overrides) -> list[Finding]:
    """Open the model with the agent's settings, as a session would, and check it."""
    try:
        config = configure(home, find_project(directory), overrides, lambda _: None)
        require_supported_settings(config, None)
        settings = effective_settings(config, Model(config.model), None)
        backend = open_model(
            Model(config.model, settings=settings),
            config.providers,
            os.environ,
            progress=True,
            converse=converse_for(config.model),
        )
    except NoModel:
        return [Finding("model", True, "none is chosen, so `run` will need --model")]
    except TackroomError as error:
        return [Finding("model", False, str(error))]
    try:
        if overrides.model is None:
            return [
                Finding("model", True, f"{config.model} is set up. To try it: tackroom doctor --model {config.model}")
            ]
        return await check_model(backend, settings)
    finally:
        await backend.close()
