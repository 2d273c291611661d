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
SKILLS_DIRECTORIES = (".agents/skills", ".claude/skills")
CLAUDE_SETTINGS = ".claude/settings.json"
NO_SANDBOX = "none"
# What a pushed record holds: everything; its facts, with digests in place of its content; or it is never pushed.
RecordMode = Literal["full", "digests", "local"]
_JUDGEMENT = {
    "type": "object",
    "properties": {"reasons": {"type": "string"}, "met": {"type": "boolean"}},
    "required": ["reasons", "met"],
}


@dataclass(frozen=True)
class Limits:
    """A session's limits on cost, steps and time.

    `budget` is in USD, for the whole session. `steps` and `time` count per user message, without waiting.
    """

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
    """A permission policy: its rules, and the defaults for what no rule decides."""

    rules: tuple[Rule, ...] = ()
    # The default for the sandbox's tools.
    default: Verdict | None = None
    default_source: str = "built-in"
    on_unknown: Literal["wait", "continue"] = "wait"
    approval_expiry: float = 7 * 86400.0
    # The default for hosts.
    network: Verdict = "deny"
    network_source: str = "built-in"
    # The policy of a higher level, such as a parent's. The stricter decision of the two holds.
    above: "PolicyConfig | None" = None
    # This is an organisation's level. It is the last, and leaves all that it does not mention to those below.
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
    """An LLM-as-judge check. `judge` is a name in the agent's `team`."""

    criteria: str
    judge: str


@frozen
class ContractConfig:
    """An agent's contract: the schemas and the checks that its input and its result must pass."""

    checks: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    revisions: int = 2
    check_timeout: float = 600.0
    # The JSON Schema of the structured output.
    output: dict[str, Any] | None = None
    # The names of the checks that a Python program supplies.
    functions: tuple[str, ...] = ()
    # The JSON Schema of the input.
    input: dict[str, Any] | None = None
    rubric: RubricConfig | None = None
    # Paths that count as tests beside the usual layouts.
    tests: tuple[str, ...] = ()
    # Tests that the task is meant to change, so their originals do not count.
    may_change: tuple[str, ...] = ()


@frozen
class Served:
    """The settings that a session has only when it belongs to a server."""

    project: str
    # The principal with whose rights it runs.
    starter: str
    # The grants that an admin had to trust.
    trusted: tuple[str, ...] = ()
    # Its change is reviewed and merged as a pull request, and never by the server.
    by_pull_request: bool = False


def project_key(project: str, identity: str, served: Served | None = None) -> str:
    """The storage key of a project's memories and standing approvals."""
    if served:
        return f"project:{served.project}"
    return f"{project}#{identity}" if identity else project


@frozen
class AgentConfig:
    """All of an agent's settings that can be stored."""

    model: str
    name: str = "default"
    fallback: tuple[str, ...] = ()
    providers: dict[str, Provider] = field(default_factory=dict)
    instructions: str = ""
    # The names of its built-in tools.
    tools: tuple[str, ...] = ()
    # The names of the tools that a Python program supplies.
    functions: tuple[str, ...] = ()
    sandbox: str | None = None
    policy: PolicyConfig = PolicyConfig()
    limits: Limits = Limits()
    contract: ContractConfig = ContractConfig()
    # Only a process with that program's `Agent` can drive the session.
    needs_program: bool = False
    grants: Grants = field(default_factory=Grants)
    secrets: tuple[SecretSource, ...] = ()
    description: str = ""
    # The name of a program's own harness.
    harness: str | None = None
    connectors: tuple[Connector, ...] = ()
    skills: tuple[str, ...] = ()
    knowledge: tuple[str, ...] = ()
    hooks: tuple[HookConfig, ...] = ()
    notify: tuple[Webhook, ...] = ()
    # Names in `team`.
    subagents: tuple[str, ...] = ()
    # Every agent that this one can reach by delegating.
    team: "dict[str, AgentConfig]" = field(default_factory=dict)
    record: RecordMode = "digests"
    # Code picks its steps, and it has no model.
    workflow: bool = False
    guest: GuestConfig | None = None
    # It runs an acceptance case, so it delivers nothing, and only the `eval` that has its mocks may drive it.
    trial: bool = False
    served: Served | None = None
    pool: str = "default"
    # With any, each is a child session that does the task, and this session delivers the best of them.
    attempts: tuple[Attempt, ...] = ()
    # It answers a question, and nothing that it writes is kept.
    read_only: bool = False
    settings: ModelSettings = DEFAULT_SETTINGS
    # The provider that `settings.extra_body` is written for. No other gets it, whichever model is chosen later.
    extra_body_for: str = ""
    # A person talks to it, in the chat or in an editor.
    interactive: bool = False
    # Plan mode: until the person leaves it, nothing that the agent writes is kept.
    planning: bool = False
    # Where the user started it, from the project's root. Empty for the root itself.
    directory: str = ""

    @property
    def keeps_no_writes(self) -> bool:
        return self.read_only or self.planning

    @property
    def workers(self) -> str:
        """The fleet workers that can drive it: those that have its program, if it needs one. None has a trial's."""
        if self.trial:
            return ""
        return f"agent/{self.name}" if self.needs_program else self.pool


def attempt_config(root: AgentConfig, attempt: Attempt) -> AgentConfig:
    """The agent as it would run alone, with this attempt's model and guest."""
    return replace(root, model=attempt.model, guest=attempt.guest, attempts=())


def with_settings(config: AgentConfig, settings: ModelSettings) -> AgentConfig:
    """Set the model settings, and note that their `extra_body` is for the agent's present provider."""
    provider = config.model.partition(":")[0] if settings.extra_body else ""
    return replace(config, settings=settings, extra_body_for=provider)


def with_implied_tools(config: AgentConfig, *, memory: bool) -> AgentConfig:
    """Add the tools of each feature that is turned on, so that nobody has to list them too."""
    implied = {"remember": memory, "recall": memory, "lookup": config.knowledge, "delegate": config.subagents}
    for tool, key in (("lookup", "knowledge"), ("delegate", "subagents")):
        if tool in config.tools and not implied[tool]:
            raise UsageError(f"The tool '{tool}' has nothing to work with. Give the agent `{key}`.")
    return replace(config, tools=tuple(dict.fromkeys((*config.tools, *(name for name in implied if implied[name])))))


def as_judge(config: AgentConfig, name: str) -> AgentConfig:
    """An agent that can only read, and answers with a judgement."""
    tools = tuple(tool for tool in config.tools if tool in ("read", "search", "lookup", "fetch"))
    contract = ContractConfig(output=_JUDGEMENT)
    config = replace(config, subagents=(), team={}, connectors=(), skills=(), guest=None)
    return replace(config, name=name, tools=tools, contract=contract)
