"""The organisation's policy file: rules above every manifest's, allowed models and sandboxes, and budgets."""

from dataclasses import field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from tackroom.config.lint import lint_rules
from tackroom.core.config.agent import NO_SANDBOX, AgentConfig, PolicyConfig
from tackroom.core.config.guest import GuestConfig
from tackroom.core.connectors import Connector
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.yaml_reader import parse_yaml
from tackroom.journal.storage.ledger import Renewal
from tackroom.manifest.keys import RuleKeys, Version
from tackroom.manifest.load import keys_of, read_bounded
from tackroom.manifest.problems import line_of
from tackroom.manifest.values import Dollars, NonBlank, Section, as_list
from tackroom.models import LOCAL_MODELS
from tackroom.models.names import without_stated_model
from tackroom.policy.net import NetPolicy
from tackroom.runtime.backends import require_known

_EACH = "*"


def _confining(sandbox: str) -> str:
    if sandbox == NO_SANDBOX:
        raise ValueError("a server runs no agent without a sandbox. Take `none` out")
    try:
        require_known(sandbox)
    except UsageError as error:
        raise ValueError(str(error)) from None
    return sandbox


def _model(pattern: str) -> str:
    if ":" not in pattern and not any(fnmatchcase(name, pattern) for name in LOCAL_MODELS):
        raise ValueError(f"'{pattern}' names no provider, so it matches no model. Write it like anthropic:{pattern}")
    return pattern


def _payer(name: str) -> str:
    name = name.strip().lower()
    if name.startswith(("group:", "agent:")):
        raise ValueError("a budget is for a project, a person or a service account. Name each, or use '*'")
    return name


class _Permissions(RuleKeys):
    network: Literal["allow", "ask", "deny"] = "allow"


class _Allowance(Section):
    day: Dollars | None = None
    month: Dollars | None = None


class _Budgets(Section):
    projects: dict[Annotated[str, AfterValidator(_payer)], _Allowance] = Field(default={})
    people: dict[Annotated[str, AfterValidator(_payer)], _Allowance] = Field(default={})


class _Keys(Section):
    version: Version
    permissions: _Permissions = _Permissions()
    models: Annotated[list[Annotated[NonBlank, AfterValidator(_model)]], BeforeValidator(as_list)] = Field(
        default=["*"]
    )
    sandboxes: Annotated[list[Annotated[NonBlank, AfterValidator(_confining)]], BeforeValidator(as_list)] = Field(
        default=["bwrap", "docker", "kubernetes"]
    )
    budgets: _Budgets = _Budgets()


@frozen
class Budget:
    """A budget of `project:NAME` or of a principal. Spending counts with no `usd` too, for the day that one is set."""

    payer: str
    renews: Renewal
    usd: float | None

    @property
    def account(self) -> str:
        return f"{self.payer} {self.renews}"


@frozen
class Organisation:
    """The organisation's policy. With no file, it allows what manifests and roles allow. `source` is its bytes."""

    label: str = "the organisation's policy"
    source: bytes = b"version: 1"
    keys: _Keys = field(default_factory=lambda: _Keys(version=1))
    policy: PolicyConfig = field(default_factory=lambda: PolicyConfig(network="allow", organisation=True))

    def budgets(self, payer: str) -> list[Budget]:
        """The payer's daily and monthly budgets. A named entry replaces only the periods that it gives."""
        listed = self.keys.budgets.projects if payer.startswith("project:") else self.keys.budgets.people
        names = (payer, payer.removeprefix("project:").removeprefix("person:"), _EACH)
        entries = [listed[name] for name in names if name in listed]

        def amount(renews: Renewal) -> float | None:
            return next((usd for entry in entries if (usd := getattr(entry, renews)) is not None), None)

        return [Budget(payer, "day", amount("day")), Budget(payer, "month", amount("month"))]

    def governing(self, config: AgentConfig) -> AgentConfig:
        """The agent, with these rules above its own."""
        return replace(config, policy=replace(config.policy, above=self.policy))

    def allows_model(self, name: str) -> bool:
        """Whether the model is allowed. In `PROVIDER:NAME=MODEL`, MODEL counts only for a pattern that has both."""
        served = without_stated_model(name)
        return any(fnmatchcase(name if "=" in pattern else served, pattern) for pattern in self.keys.models)

    def allows_address(self, url: str) -> bool:
        """Whether the server itself may call this address on a manifest's word, where nobody can be asked."""
        from tackroom.runtime.mcp.remote import net_request

        return NetPolicy(self.policy).decide(net_request(url)).decision == "allow"

    def decides_as(self, other: PolicyConfig | None) -> bool:
        """Whether this has the same effect as `other`. A rule that has only moved to another line does."""

        def meaning(policy: PolicyConfig) -> object:
            return {replace(rule, source="") for rule in policy.rules}, policy.default, policy.network

        return other is not None and meaning(other) == meaning(self.policy)


def read_organisation(path: Path) -> Organisation:
    return parse_organisation(read_bounded(path), path.name)


def parse_organisation(source: bytes, label: str) -> Organisation:
    document = parse_yaml(source, label)
    keys = keys_of(document, _Keys, label)
    for *above, key in (("models",), ("sandboxes",), ("permissions", "network")):
        if ((document.get(above[0]) if above else document) or {}).get(key, "") is None:
            # Elsewhere an empty key has its default, which here would allow everything.
            raise UsageError(
                f"{label}:{line_of(document, (*above, key))}: {key} is empty. Give it a value, or remove it."
            )

    def where(*place: str | int) -> str:
        return f"{label}:{line_of(document, ('permissions', *place))}"

    given = keys.permissions
    rules = keys.permissions.rules(where)
    # Which connectors the projects have is not known here, so any name with a dot passes for one's tool.
    connectors = tuple(Connector(rule.tool.partition(".")[0]) for rule in rules if "." in rule.tool)
    lint_rules(rules, (), "", AgentConfig("", connectors=connectors, guest=GuestConfig("any", ())))
    policy = PolicyConfig(rules, given.default, where("default"), network=given.network, organisation=True)
    return Organisation(label, source, keys, replace(policy, network_source=where("network")))
