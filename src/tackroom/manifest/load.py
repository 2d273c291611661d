"""Loading a manifest, and building agents' settings from it."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from tackroom.core.config.agent import (
    AgentConfig,
    ContractConfig,
    Limits,
    PolicyConfig,
    RubricConfig,
    as_judge,
    with_implied_tools,
    with_settings,
)
from tackroom.core.connectors import Connector
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.model import Header, Price, Provider
from tackroom.core.util.text import decode_text
from tackroom.core.util.yaml_reader import parse_yaml
from tackroom.manifest.keys import AgentKeys, ManifestKeys, ProviderKeys
from tackroom.manifest.problems import describe, line_of
from tackroom.manifest.values import Section

MAX_BYTES = 256 * 1024
# A contract's schemas are slow to check, so a manifest's aliases may stand for less than those of other files.
MAX_ALIASED = 20_000
_PROBLEMS_SHOWN = 10
_PLAIN_JUDGE = AgentConfig("", tools=("read", "search"), sandbox="bwrap")
Keys = TypeVar("Keys", bound=Section)


@frozen
class Manifest:
    """A parsed and validated tackroom.yaml."""

    path: Path
    # How messages name the file.
    label: str
    keys: ManifestKeys
    # The YAML as it was parsed, with its line numbers.
    document: Any

    def where(self, *key_path: str | int) -> str:
        """Return `FILE:LINE` for a path of keys."""
        return f"{self.label}:{line_of(self.document, key_path)}"

    @property
    def agents(self) -> dict[str, AgentKeys]:
        return self.keys.agents or {"default": AgentKeys()}

    @property
    def providers(self) -> dict[str, Provider]:
        return {name: _provider(keys) for name, keys in self.keys.providers.items()}

    def choose(self, name: str | None) -> str:
        """Return the name of the agent to run: this one, the default agent, or the only one."""
        name = name or self.keys.default_agent
        if name is None and len(self.agents) > 1:
            raise UsageError(
                f"{self.label} has several agents: {', '.join(self.agents)}. Use --agent, or set default_agent."
            )
        if name is not None and name not in self.agents:
            raise UsageError(f"{self.label} has no agent called '{name}'. {did_you_mean(name, self.agents)}")
        return name or next(iter(self.agents))

    def _keys_owner(self, name: str) -> str:
        """Return the agent whose keys a judge has, or "" if there is none. Any other agent has its own."""
        rubric = self.agents[name.removesuffix(":judge")].contract.rubric
        if name in self.agents:
            return name
        if rubric and rubric.agent:
            return rubric.agent
        return ""

    def instructions_path(self, name: str) -> Path | None:
        name = self._keys_owner(name)
        file = self.agents[name].harness.instructions_file if name else None
        return (self.path.parent / Path(file).expanduser()).resolve() if file else None

    def config(self, name: str) -> AgentConfig:
        """Build an agent's settings, with those of its subagents and judges.

        The model is empty where the manifest names none. The instructions file is not read: it may need trust.
        """
        team: dict[str, AgentConfig] = {}
        wanted = list(self.agents[name].harness.subagents)
        for member in wanted:
            if member not in team:
                team[member] = self._own_config(member)
                wanted += team[member].subagents
        for judged in (name, *team):
            if rubric := self.agents[judged].contract.rubric:
                judge_config = self._written_config(rubric.agent) if rubric.agent else _PLAIN_JUDGE
                judge_config = replace(judge_config, model=rubric.model or judge_config.model, providers=self.providers)
                team[_judge_of(judged)] = as_judge(judge_config, _judge_of(judged))
        return replace(self._own_config(name), team=team)

    def _own_config(self, name: str) -> AgentConfig:
        harness = self.agents[name].harness
        connectors = tuple(map(self._connector, dict.fromkeys(harness.connectors)))
        config = replace(self._written_config(name), connectors=connectors)
        try:
            return with_implied_tools(config, memory=harness.memory)
        except UsageError as error:
            raise UsageError(f"{self.where('agents', name, 'harness', 'tools')}: {error}") from None

    def _connector(self, name: str) -> Connector:
        try:
            return self.keys.connectors[name].connector(name, self.keys.secrets, self.path.parent)
        except UsageError as error:
            raise UsageError(f"{self.where('connectors', name)}: {error}") from None

    def _written_config(self, name: str) -> AgentConfig:
        agent = self.agents[name]
        permissions = agent.permissions
        contract = agent.contract
        harness = agent.harness
        rules = permissions.rules(partial(self.where, "agents", name, "permissions"))
        default_source = self.where("agents", name, "permissions", "default")
        network_source = "built-in"
        if "network" in permissions.model_fields_set:
            network_source = self.where("agents", name, "permissions", "network")
        config = AgentConfig(
            model=agent.model or "",
            name=name,
            record=agent.record,
            pool=agent.pool,
            guest=harness.guest.guest(self.path.parent) if harness.guest else None,
            description=agent.description.strip(),
            skills=tuple(harness.skills),
            knowledge=tuple(dict.fromkeys(harness.knowledge)),
            hooks=harness.hooks.hooks(),
            notify=tuple(keys.webhook() for keys in harness.notify),
            subagents=tuple(dict.fromkeys(harness.subagents)),
            fallback=tuple(agent.fallback),
            providers=self.providers,
            instructions=harness.instructions or "",
            tools=tuple(dict.fromkeys(harness.tools)),
            functions=tuple(harness.functions),
            sandbox=agent.runtime.kind,
            grants=agent.runtime.grants(self.path.parent),
            secrets=tuple(self.keys.secrets[each].source(each, self.path.parent) for each in agent.runtime.secrets),
            policy=PolicyConfig(
                rules=rules,
                default=permissions.default,
                default_source=default_source,
                on_unknown=permissions.on_unknown,
                approval_expiry=permissions.approval_expiry,
                network=permissions.network,
                network_source=network_source,
            ),
            limits=Limits(agent.limits.budget, agent.limits.steps, agent.limits.time),
            contract=ContractConfig(
                checks=tuple(contract.checks),
                protect=tuple(contract.protect),
                revisions=contract.revisions,
                check_timeout=contract.check_timeout,
                output=contract.output,
                input=contract.input,
                rubric=RubricConfig(contract.rubric.criteria, _judge_of(name)) if contract.rubric else None,
                tests=tuple(contract.tests),
                may_change=tuple(contract.may_change),
            ),
        )
        return with_settings(config, agent.settings.settings())

    def read_instructions(self, name: str) -> str | None:
        path = self.instructions_path(name)
        if path is None:
            return None
        where = self.where("agents", name, "harness", "instructions_file")
        try:
            return decode_text(read_bounded(path)).replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise UsageError(f"{where}: {path} is not UTF-8 text. Save it as UTF-8.") from None
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None


def _judge_of(agent: str) -> str:
    """Return the name of an agent's judge. No agent of a manifest can have such a name."""
    return f"{agent}:judge"


def read_bounded(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise UsageError(f"There is no file {path}. Check the path.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB. Shorten it.")
    return data


def keys_of(document: Any, top: type[Keys], label: str) -> Keys:
    """Validate a document as `top`, or raise a `UsageError` with a line for each problem."""
    try:
        return top.model_validate(document)
    except ValidationError as error:
        problems = sorted((line_of(document, each["loc"]), describe(each, top)) for each in error.errors())
        raise UsageError("\n".join(f"{label}:{line}: {text}" for line, text in problems[:_PROBLEMS_SHOWN])) from None


def parse_manifest(data: bytes, path: Path, label: str) -> Manifest:
    document = parse_yaml(data, label, max_aliased=MAX_ALIASED)
    manifest = Manifest(path, label, keys_of(document, ManifestKeys, label), document)
    _check_references(manifest)
    _check_extra_bodies(manifest)
    return manifest


def _check_references(manifest: Manifest) -> None:
    """Raise `UsageError` unless each name of an agent, a secret or a connector is one that the file declares."""
    keys = manifest.keys
    started = [(manifest.where("triggers", name), trigger.agent) for name, trigger in keys.triggers.items()]
    if keys.forge and keys.forge.service:
        started.append((manifest.where("forge"), keys.forge.agent))
    for place, chosen in started:
        try:
            manifest.choose(chosen)
        except UsageError:
            hint = did_you_mean(chosen or "", manifest.agents)
            raise UsageError(f"{place}: `agent` must name an agent. {hint}") from None
    if keys.default_agent is not None and keys.default_agent not in manifest.agents:
        hint = did_you_mean(keys.default_agent, keys.agents)
        raise UsageError(f"{manifest.where('default_agent')}: there is no agent called '{keys.default_agent}'. {hint}")
    for name, agent in keys.agents.items():
        rubric = agent.contract.rubric
        if rubric and rubric.agent and rubric.agent not in keys.agents:
            where = manifest.where("agents", name, "contract", "rubric")
            hint = did_you_mean(rubric.agent, keys.agents)
            raise UsageError(f"{where}: there is no agent called '{rubric.agent}'. {hint}")
        for section, key, top in (
            ("runtime", "secrets", "secrets"),
            ("harness", "connectors", "connectors"),
            ("harness", "subagents", "agents"),
        ):
            known = getattr(keys, top)
            names = getattr(getattr(agent, section), key)
            missing = next((each for each in names if each not in known), None)
            if missing:
                where = manifest.where("agents", name, section, key)
                hint = did_you_mean(missing, known)
                raise UsageError(
                    f"{where}: there is no {top[:-1]} called '{missing}' under the top-level `{top}`. {hint}"
                )


def _check_extra_bodies(manifest: Manifest) -> None:
    for name, agent in manifest.keys.agents.items():
        if agent.settings.extra_body and not agent.model:
            where = manifest.where("agents", name, "settings", "extra_body")
            raise UsageError(f"{where}: `extra_body` is specific to one provider. Give the agent a `model`.")


def _provider(keys: ProviderKeys) -> Provider:
    price = Price(**keys.price.model_dump()) if keys.price else None
    headers = tuple(Header(name, given.value, given.env) for name, given in keys.headers.items())
    return Provider(**keys.model_dump(exclude={"price", "headers"}), price=price, headers=headers)
