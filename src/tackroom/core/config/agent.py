"""An agent's settings, wherever they were written. A session freezes them into its journal."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tackroom.core.attempts import Attempt
from tackroom.core.config.guest import GuestConfig
from tackroom.core.config.model_settings import DEFAULT_SETTINGS, ModelSettings
from tackroom.core.config.notify import Webhook
from tackroom.core.config.rules import Rule, Verdict
from tackroom.core.connectors import Connector
from tackroom.core.egress import SecretSource
from tackroom.core.errors import UsageError, require_types
from tackroom.core.frozen import frozen
from tackroom.core.grants import Grants
from tackroom.core.hooks import HookConfig
from tackroom.core.model import Provider
from tackroom.core.util.units import parse_duration

DEFAULT_TOOLS = ("shell", "read", "write", "edit", "search", "job")
# These need more than a sandbox or a proxy, so each comes with a capability. Beside each are its arguments.
CAPABILITY_TOOLS = {
    "delegate": ("agent", "task"),
    "skill": ("name",),
    "remember": ("text",),
    "recall": ("query",),
    "lookup": ("query",),
    "sql": ("query",),
}
BUILT_IN_TOOLS = (*DEFAULT_TOOLS, "ask_user", "fetch", "plan", *CAPABILITY_TOOLS)
SKILLS_FOLDER = ".agents/skills"
NO_SANDBOX = "none"
# What a pushed record holds: everything; its facts, with digests in place of its content; or it is never pushed.
RecordMode = Literal["full", "digests", "local"]


@dataclass(frozen=True)
class Limits:
    """`budget` is in USD, for the whole session. `steps` and `time` count per user message, without waiting."""

    budget: float | None = None
    steps: int = 200
    time: float | str = 3600.0

    def __new__(cls, *given: object, **named: object) -> "Limits":
        # Raising one limit of a session must leave its others alone, so a default differs from the same value stated.
        limits = super().__new__(cls)
        object.__setattr__(limits, "_stated", (*("budget", "steps", "time")[: len(given)], *named))
        return limits

    @property
    def stated(self) -> tuple[str, ...]:
        names: tuple[str, ...] = vars(self).get("_stated", ())
        return names

    def __post_init__(self) -> None:
        require_types(
            budget=(self.budget or 0, (float, int)), steps=(self.steps, int), time=(self.time, (float, int, str))
        )
        if self.budget is not None and not 0 <= self.budget < math.inf:
            raise UsageError(f"A budget of {self.budget} is not possible. Give it in USD, such as 2.50.")
        if self.steps < 1:
            raise UsageError(f"A limit of {self.steps} steps is not possible. Give 1 or more.")
        object.__setattr__(self, "time", parse_duration(self.time))

    @property
    def seconds(self) -> float:
        return float(self.time)


@frozen
class PolicyConfig:
    """Where no rule decides, `default` does for the sandbox's tools, and `network` for hosts.

    `above` is the policy of a higher level, such as a parent's. The stricter decision of the two holds. The level of
    an `organisation` is the last, and leaves to those below it all that it does not speak of.
    """

    rules: tuple[Rule, ...] = ()
    default: Verdict | None = None
    default_source: str = "built-in"
    on_unknown: Literal["wait", "continue"] = "wait"
    approval_expiry: float = 7 * 86400.0
    network: Verdict = "deny"
    network_source: str = "built-in"
    above: "PolicyConfig | None" = None
    organisation: bool = False

    @property
    def levels(self) -> "tuple[PolicyConfig, ...]":
        return (self, *self.above.levels) if self.above else (self,)

    @property
    def of_organisation(self) -> "PolicyConfig | None":
        return next((level for level in self.levels if level.organisation), None)

    @property
    def all_rules(self) -> tuple[Rule, ...]:
        return self.rules + self.above.all_rules if self.above else self.rules


@frozen
class RubricConfig:
    """`judge` is a name in the agent's `team`."""

    criteria: str
    judge: str


@frozen
class ContractConfig:
    """`input` and `output` are JSON Schemas. `functions` names the checks that a Python program supplies.

    `tests` are paths that count as tests beside the usual layouts. `may_change` are tests that the task is meant to
    change, so their originals do not count.
    """

    checks: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    revisions: int = 2
    check_timeout: float = 600.0
    output: dict[str, Any] | None = None
    functions: tuple[str, ...] = ()
    input: dict[str, Any] | None = None
    rubric: RubricConfig | None = None
    tests: tuple[str, ...] = ()
    may_change: tuple[str, ...] = ()


@frozen
class Served:
    """A server's project, the principal with whose rights a session runs there, and what an admin had to trust."""

    project: str
    starter: str
    trusted: tuple[str, ...] = ()


def kept_under(project: str, identity: str, served: Served | None = None) -> str:
    """What a project's memories and standing approvals are filed under."""
    return f"project:{served.project}" if served else f"{project}#{identity}" if identity else project


@frozen
class AgentConfig:
    """`tools` are built in. `functions` are the tools that a Python program supplies.

    `needs_program` marks a session that only a process with that program's `Agent` can drive. `harness` names a
    program's own. `subagents` are names in `team`, which holds every agent that this one can reach by delegating.
    """

    model: str
    name: str = "default"
    fallback: tuple[str, ...] = ()
    providers: dict[str, Provider] = field(default_factory=dict)
    instructions: str = ""
    tools: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    sandbox: str | None = None
    policy: PolicyConfig = PolicyConfig()
    limits: Limits = Limits()
    contract: ContractConfig = ContractConfig()
    needs_program: bool = False
    grants: Grants = field(default_factory=Grants)
    secrets: tuple[SecretSource, ...] = ()
    description: str = ""
    harness: str | None = None
    connectors: tuple[Connector, ...] = ()
    skills: tuple[str, ...] = ()
    knowledge: tuple[str, ...] = ()
    hooks: tuple[HookConfig, ...] = ()
    notify: tuple[Webhook, ...] = ()
    subagents: tuple[str, ...] = ()
    team: "dict[str, AgentConfig]" = field(default_factory=dict)
    record: RecordMode = "digests"
    # Code picks its steps, and it has no model.
    workflow: bool = False
    guest: GuestConfig | None = None
    # It tries an acceptance case, so it delivers nothing, and only the `eval` that has its stand-ins may drive it.
    trial: bool = False
    served: Served | None = None
    pool: str = "default"
    # With any, each is a child session that does the task, and this session delivers the best of them.
    attempts: tuple[Attempt, ...] = ()
    # It answers a question, and nothing that it writes is kept.
    read_only: bool = False
    settings: ModelSettings = DEFAULT_SETTINGS
    # The provider in whose words `settings.extra_body` is written. No other gets it, whichever model is chosen later.
    extra_body_for: str = ""

    @property
    def workers(self) -> str:
        """Which of a fleet's workers can drive it: those that have its program, if it needs one. None has a trial's."""
        return "" if self.trial else f"agent/{self.name}" if self.needs_program else self.pool


def attempt_config(root: AgentConfig, attempt: Attempt) -> AgentConfig:
    """The agent as it would run alone, with this attempt's model and guest."""
    return replace(root, model=attempt.model, guest=attempt.guest, attempts=())


def with_settings(config: AgentConfig, settings: ModelSettings) -> AgentConfig:
    """The settings as they were written for the agent's present model."""
    provider = config.model.partition(":")[0] if settings.extra_body else ""
    return replace(config, settings=settings, extra_body_for=provider)


def with_implied_tools(config: AgentConfig, *, memory: bool) -> AgentConfig:
    """Turning a feature on brings its tools, so that nobody has to list them too."""
    implied = {"remember": memory, "recall": memory, "lookup": config.knowledge, "delegate": config.subagents}
    for tool, key in (("lookup", "knowledge"), ("delegate", "subagents")):
        if tool in config.tools and not implied[tool]:
            raise UsageError(f"The tool '{tool}' has nothing to work with. Give the agent `{key}`.")
    return replace(config, tools=tuple(dict.fromkeys((*config.tools, *(name for name in implied if implied[name])))))


_JUDGEMENT = {
    "type": "object",
    "properties": {"reasons": {"type": "string"}, "met": {"type": "boolean"}},
    "required": ["reasons", "met"],
}


def as_judge(config: AgentConfig, name: str) -> AgentConfig:
    """An agent that can only read, and answers with a judgement."""
    tools = tuple(tool for tool in config.tools if tool in ("read", "search", "lookup", "fetch"))
    contract = ContractConfig(output=_JUDGEMENT)
    config = replace(config, subagents=(), team={}, connectors=(), skills=(), guest=None)
    return replace(config, name=name, tools=tools, contract=contract)
