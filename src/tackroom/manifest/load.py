"""Reading a manifest into agents' settings."""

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
    """`label` is how messages name the file."""

    path: Path
    label: str
    keys: ManifestKeys
    document: Any

    def where(self, *place: str | int) -> str:
        return f"{self.label}:{line_of(self.document, place)}"

    @property
    def agents(self) -> dict[str, AgentKeys]:
        return self.keys.agents or {"default": AgentKeys()}

    @property
    def providers(self) -> dict[str, Provider]:
        return {name: _provider(keys) for name, keys in self.keys.providers.items()}

    def choose(self, name: str | None) -> str:
        name = name or self.keys.default_agent
        if name is None and len(self.agents) > 1:
            raise UsageError(
                f"{self.label} has several agents: {', '.join(self.agents)}. Use --agent, or set default_agent."
            )
        if name is not None and name not in self.agents:
            raise UsageError(f"{self.label} has no agent called '{name}'. {did_you_mean(name, self.agents)}")
        return name or next(iter(self.agents))

    def _like(self, name: str) -> str:
        """The agent whose keys a judge has, or none. Any other agent has its own."""
        rubric = self.agents[name.removesuffix(":judge")].contract.rubric
        return name if name in self.agents else (rubric and rubric.agent) or ""

    def instructions_path(self, name: str) -> Path | None:
        name = self._like(name)
        file = self.agents[name].harness.instructions_file if name else None
        return (self.path.parent / Path(file).expanduser()).resolve() if file else None

    def config(self, name: str) -> AgentConfig:
        """The model is empty where the manifest names none. The instructions file is not read: it may need trust."""
        team: dict[str, AgentConfig] = {}
        wanted = list(self.agents[name].harness.subagents)
        for member in wanted:
            if member not in team:
                team[member] = self._own_config(member)
                wanted += team[member].subagents
        for judged in (name, *team):
            if rubric := self.agents[judged].contract.rubric:
                like = self._written_config(rubric.agent) if rubric.agent else _PLAIN_JUDGE
                like = replace(like, model=rubric.model or like.model, providers=self.providers)
                team[_judge_of(judged)] = as_judge(like, _judge_of(judged))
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
                rules,
                permissions.default,
                default_source,
                permissions.on_unknown,
                permissions.approval_expiry,
                permissions.network,
                self.where("agents", name, "permissions", "network")
                if "network" in permissions.model_fields_set
                else "built-in",
            ),
            limits=Limits(agent.limits.budget, agent.limits.steps, agent.limits.time),
            contract=ContractConfig(
                tuple(contract.checks),
                tuple(contract.protect),
                contract.revisions,
                contract.check_timeout,
                contract.output,
                input=contract.input,
                rubric=RubricConfig(contract.rubric.criteria, _judge_of(name)) if contract.rubric else None,
                tests=tuple(contract.tests),
                may_change=tuple(contract.may_change),
            ),
        )
        return with_settings(config, agent.settings.settings())

    def read_instructions(self, name: str) -> str | None:
        if (path := self.instructions_path(name)) is None:
            return None
        where = self.where("agents", name, "harness", "instructions_file")
        try:
            return decode_text(read_bounded(path)).replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise UsageError(f"{where}: {path} is not UTF-8 text. Save it as UTF-8.") from None
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None


def _judge_of(agent: str) -> str:
    """No agent of a manifest can have this name."""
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
    """Each name of an agent, a secret or a connector must be one that the file declares."""
    keys = manifest.keys
    for name, trigger in keys.triggers.items():
        try:
            manifest.choose(trigger.agent)
        except UsageError:
            hint = did_you_mean(trigger.agent or "", manifest.agents)
            raise UsageError(f"{manifest.where('triggers', name)}: `agent` must name an agent. {hint}") from None
    if keys.default_agent is not None and keys.default_agent not in manifest.agents:
        hint = did_you_mean(keys.default_agent, keys.agents)
        raise UsageError(f"{manifest.where('default_agent')}: there is no agent called '{keys.default_agent}'. {hint}")
    for name, agent in keys.agents.items():
        if (rubric := agent.contract.rubric) and rubric.agent and rubric.agent not in keys.agents:
            where = manifest.where("agents", name, "contract", "rubric")
            hint = did_you_mean(rubric.agent, keys.agents)
            raise UsageError(f"{where}: there is no agent called '{rubric.agent}'. {hint}")
        for section, key, top in (
            ("runtime", "secrets", "secrets"),
            ("harness", "connectors", "connectors"),
            ("harness", "subagents", "agents"),
        ):
            known = getattr(keys, top)
            if missing := next((each for each in getattr(getattr(agent, section), key) if each not in known), None):
                where = manifest.where("agents", name, section, key)
                hint = did_you_mean(missing, known)
                raise UsageError(
                    f"{where}: there is no {top[:-1]} called '{missing}' under the top-level `{top}`. {hint}"
                )


def _check_extra_bodies(manifest: Manifest) -> None:
    for name, agent in manifest.keys.agents.items():
        if agent.settings.extra_body and not agent.model:
            where = manifest.where("agents", name, "settings", "extra_body")
            raise UsageError(f"{where}: `extra_body` is in one provider's words. Give the agent a `model`.")


def _provider(keys: ProviderKeys) -> Provider:
    price = Price(**keys.price.model_dump()) if keys.price else None
    headers = tuple(Header(name, given.value, given.env) for name, given in keys.headers.items())
    return Provider(**keys.model_dump(exclude={"price", "headers"}), price=price, headers=headers)
