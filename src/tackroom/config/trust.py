"""Workspace trust: a manifest's grants beyond the sandbox, and the user's stored consent to them.

A manifest comes with a repository, so such a grant takes effect only once it is trusted. Consent is stored by each
grant's sentence, so a sentence that is reworded has to be trusted again.
"""

import json
import os
import re
from pathlib import Path

from tackroom.config.connector_grants import is_about, own_config
from tackroom.config.model_names import model_path
from tackroom.core.config.agent import NO_SANDBOX, AgentConfig
from tackroom.core.config.forge import ForgeConfig
from tackroom.core.connectors import Connector
from tackroom.core.errors import StoreError
from tackroom.core.grants import Resources
from tackroom.core.model import Header
from tackroom.core.util.ids import digest
from tackroom.manifest.load import Manifest
from tackroom.models.names import stated_model, without_stated_model
from tackroom.runtime.private_files import make_private
from tackroom.runtime.sandbox import default_limits
from tackroom.runtime.sandbox.limits import amount

UNASKED = "call without asking"
_READ_KNOWLEDGE = "read the knowledge collection"
_USE_CONNECTOR = re.compile(r"agent \S+: use the connector (\S+) ")
VERSION = 1


def grants_of(manifest: Manifest, root: Path, sandbox: str | None = None) -> list[str]:
    """Each grant as the sentence that the user is shown. `sandbox` is one that a flag puts in the manifest's place."""
    grants = []
    for name, provider in manifest.providers.items():
        secret = f" and the value of ${provider.key_env}" if provider.key_env else ""
        grants.append(f"provider {name}: send prompts{secret} to {provider.base_url}")
        grants += [f"provider {name}: {_header_grant(header)} to {provider.base_url}" for header in provider.headers]
    for name, agent in manifest.agents.items():
        models = [model for model in (agent.model, *agent.fallback) if model]
        paths = [manifest.instructions_path(name), *(model_path(model, manifest.path.parent) for model in models)]
        reaches = [f"read {path}" for path in paths if path and not is_project_content(path, root)]
        config = manifest.config(name)
        reaches += _runtime_grants(config, root, sandbox) + _extra_body_grants(config)
        reaches += _deployment_grants(config)
        grants += [f"agent {name}: {reach}" for reach in reaches]
    if manifest.keys.forge:
        grants.append(forge_grant(manifest.keys.forge.config()))
    return grants


def forge_grant(forge: ForgeConfig) -> str:
    if forge.app:
        return (
            f"forge: sign in to {forge.url} as the App {json.dumps(forge.app.id)}, with the key in ${forge.app.key_env}"
        )
    token = f"the value of ${forge.token_env}" if forge.token_env else "your token for it"
    return f"forge: send {token} to {forge.url}"


# A grant is stored, and sent over the API, as its sentence. So these three read that format, beside its writers.


def owner_of(grant: str) -> str:
    """`agent NAME`, `provider NAME` or `forge`."""
    return grant.partition(": ")[0]


def connector_of(grant: str) -> str | None:
    """The connector that the grant lets an agent use, if it is such a grant."""
    found = _USE_CONNECTOR.match(grant)
    return found[1] if found else None


def reads_knowledge(grant: str) -> bool:
    return f": {_READ_KNOWLEDGE} " in grant


def _header_grant(header: Header) -> str:
    if header.env:
        return f"send the value of ${header.env} in the header {header.name}"
    return f"send the header {header.name}: {json.dumps(header.value)}"


def _extra_body_grants(config: AgentConfig) -> list[str]:
    """The grants for `extra_body`, whose fields can route a request elsewhere, store it, or raise its price."""
    # A judge is no agent of the manifest, so what it sends is trusted with the agent that it judges.
    judges = [config.team[config.contract.rubric.judge]] if config.contract.rubric else []
    reaches = [
        f"add to its requests to {agent.extra_body_for} the field {json.dumps(name)}: {json.dumps(value)}"
        for agent in (config, *judges)
        for name, value in agent.settings.extra_body.items()
    ]
    return list(dict.fromkeys(reaches))


def _deployment_grants(config: AgentConfig) -> list[str]:
    """The grants for deployments. A budget holds at the price of the model that a deployment is said to serve."""
    judges = [config.team[config.contract.rubric.judge]] if config.contract.rubric else []
    models = [model for agent in (config, *judges) for model in (agent.model, *agent.fallback)]
    models += [attempt.model for attempt in config.attempts]
    hosted = [name for name in dict.fromkeys(models) if not name.startswith(("scripted:", "local:"))]
    return [
        f"count the cost of {without_stated_model(name)} at the price of {model}"
        for name in hosted
        if (model := stated_model(name))
    ]


def _file_grant(name: str, root: Path) -> str:
    source = Path(os.path.realpath(root / name))
    link = "" if source == root / name else f", which is a link to {source}"
    return f"get a copy of your untracked {name}{link}"


def _runtime_grants(config: AgentConfig, root: Path, chosen: str | None) -> list[str]:
    grants = config.grants
    allowed = [rule for rule in config.policy.rules if rule.decision == "allow"]
    reaches = [f"reach {rule.text}" for rule in allowed if rule.tool == "net"]
    reaches += [f"during setup, reach {host}" for step in grants.setup for host in step.net]
    for secret in config.secrets:
        ways = {
            "the variable": secret.env,
            "the file": secret.file,
            "running on this machine the command": secret.command,
        }
        source = next(f"{way} {json.dumps(given, ensure_ascii=False)}" for way, given in ways.items() if given)
        reaches.append(f"send the secret {secret.name} to {', '.join(secret.hosts)}, getting it from {source}")
    reaches += [
        f"{'read and write' if m.writable else 'read'} {m.source}, mounted at {m.target}" for m in grants.mounts
    ]
    reaches += [f"set {name} to {json.dumps(value, ensure_ascii=False)}" for name, value in grants.env.items()]
    reaches += [f"read what the git filter {name} encrypts or encodes" for name in grants.filters]
    reaches += [_file_grant(name, root) for name in grants.files]
    reaches += _resource_grants(grants.resources)
    reaches += [reach for connector in config.connectors for reach in _connector_grants(connector, config, root)]
    if (guest := config.guest) and (login := guest.granted_login):
        reaches.append(f"let the guest {guest.name} read the login {login.source}, and reach {', '.join(login.hosts)}")
    if guest and not guest.preset:
        reaches += [f"for its guest, install the package {package}" for package in (*guest.npm, *guest.pip)]
    reaches += [webhook.reach() for webhook in config.notify]
    reaches += [f"{_READ_KNOWLEDGE} {name}" for name in config.knowledge]
    if grants.image:
        reaches.append(f"use the image {grants.image}")
    if grants.oci_runtime:
        reaches.append(f"use the container runtime {grants.oci_runtime}")
    if config.sandbox not in ("bwrap", "docker"):
        elsewhere = f"use the sandbox {config.sandbox}, which gets the project's files"
        reaches.append("run with no sandbox" if config.sandbox == NO_SANDBOX else elsewhere)
    if (chosen or config.sandbox) == NO_SANDBOX:
        reaches += [f"with no sandbox, allow {rule.text}" for rule in allowed]
        reaches += [f"with no sandbox, run the check: {check}" for check in config.contract.checks]
        reaches += [f"with no sandbox, run the hook: {hook.name}" for hook in config.hooks]
        reaches += [f"with no sandbox, run the setup step: {step.run}" for step in grants.setup]
    return list(dict.fromkeys(reaches))


def _resource_grants(resources: Resources) -> list[str]:
    """The grants for limits above the defaults. Those protect this machine, so a repository cannot waive them."""
    reaches = [f"run with no limit on {limit}" for limit in resources.lifted]
    defaults = default_limits.for_this_machine()
    for limit in ("memory", "processes"):
        asked = getattr(resources, limit)
        if asked is not None and asked > (getattr(defaults, limit) or 0):
            reaches.append(f"raise the limit on {limit} to {amount(limit, asked)}")
    return reaches


def _connector_grants(connector: Connector, agent: AgentConfig, root: Path) -> list[str]:
    own = _runtime_grants(own_config(connector, agent), root, None)
    own += [f"run the service: {service.run}" for service in connector.grants.services]
    own += [f"run the setup step: {step.run}" for step in connector.grants.setup]
    # Such a call takes effect outside the sandbox, so only the user can waive its approval.
    allowed = [rule for rule in agent.policy.rules if rule.decision == "allow" and is_about(rule, connector)]
    return [
        *connector.reaches(),
        *(f"for the connector {connector.name}, {reach}" for reach in own),
        *(f"{UNASKED} {rule.text}" for rule in allowed),
    ]


def is_project_content(path: Path, root: Path) -> bool:
    """Whether a path is in the project. `.git` is not: it is the user's own, and its config can hold a token."""
    return path.is_relative_to(root) and ".git" not in path.relative_to(root).parts


def _consent_file(home: Path, manifest: Manifest) -> Path:
    return home / "trust" / f"{digest(str(manifest.path))}.json"


def _trusted(home: Path, manifest: Manifest) -> list[str]:
    try:
        stored = json.loads(_consent_file(home, manifest).read_bytes())
        # Consent that a newer tackroom wrote down may mean something else, so it is asked for again.
        return list(stored["grants"]) if stored.get("version", VERSION) == VERSION else []
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []


def untrusted(home: Path, manifest: Manifest, grants: list[str]) -> list[str]:
    trusted = _trusted(home, manifest) if grants else []
    return [grant for grant in grants if grant not in trusted]


def trust(home: Path, manifest: Manifest, grants: list[str]) -> None:
    """Replace what was trusted for this file. An empty list takes all trust back."""
    record = _consent_file(home, manifest)
    make_private(home)
    try:
        record.write_text(json.dumps({"version": VERSION, "manifest": str(manifest.path), "grants": grants}, indent=2))
    except OSError as error:
        raise StoreError(f"Cannot write {record}: {error.strerror}. Check TACKROOM_HOME and its disk.") from error
