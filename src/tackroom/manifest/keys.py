"""The keys of tackroom.yaml. `schema.json` is generated from these classes."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tackroom.core.config.agent import (
    BUILT_IN_TOOLS,
    DEFAULT_TOOLS,
    SKILLS_DIRECTORIES,
    ContractConfig,
    Limits,
    PolicyConfig,
    RecordMode,
)
from tackroom.core.config.rules import Rule
from tackroom.core.errors import did_you_mean
from tackroom.core.model import WireFormat
from tackroom.manifest.connectors import ConnectorKeys
from tackroom.manifest.events import HooksKeys, Notify, TriggerKeys
from tackroom.manifest.forge import ForgeKeys
from tackroom.manifest.guests import GuestKeys
from tackroom.manifest.headers import ProviderHeaders
from tackroom.manifest.runtime import RuntimeKeys, SecretKeys, Variable
from tackroom.manifest.settings import SettingKeys
from tackroom.manifest.values import (
    ONE_OR_A_LIST,
    Count,
    Dollars,
    Duration,
    Globs,
    Name,
    NonBlank,
    Section,
    Strings,
    as_json,
    as_list,
    one_or_more,
    short_for,
    whole,
)


def _tool(name: str) -> str:
    if name not in BUILT_IN_TOOLS:
        raise ValueError(f"there is no tool called '{name}'. {did_you_mean(name.lower(), BUILT_IN_TOOLS)}")
    return name


def _skill_directories(value: Any) -> Any:
    if isinstance(value, bool):
        return list(SKILLS_DIRECTORIES) if value else []
    return as_list(value)


def _version(value: Any) -> int:
    if str(value) not in ("1", "1.0"):
        raise ValueError("this tackroom reads version 1. Write `version: 1`, or upgrade tackroom")
    return 1


Version = Annotated[Literal[1], BeforeValidator(_version)]


class PriceKeys(Section):
    """A model's price."""

    input: Dollars = Field(description="USD per million input tokens.")
    output: Dollars = Field(description="USD per million output tokens.")
    cached: Dollars | None = Field(default=None, description="USD per million tokens read from the provider's cache.")
    cache_write: Dollars | None = Field(default=None, description="USD per million tokens written to it.")


class ProviderKeys(Section):
    """A model server of your own."""

    api: WireFormat = Field(default="chat", description="The wire format that it speaks. `gemini` is for guests.")
    base_url: str = Field(pattern=r"^https?://\S+$", description="Such as https://models.example.com/v1")
    key_env: str | None = Field(
        default=None, pattern=r"^[A-Za-z_]\w*$", description="The environment variable that holds its key."
    )
    headers: ProviderHeaders = Field(default={}, description="Sent with each request. A secret is `{env: VARIABLE}`.")
    context_window: Count | None = Field(default=None, description="Tokens.")
    max_output: Count | None = Field(default=None, description="Tokens in one reply.")
    price: PriceKeys | None = Field(default=None, description="A budget needs it.")
    first_token_timeout: Duration | None = Field(default=None, description="How long a reply may take to begin.")
    idle_timeout: Duration | None = Field(default=None, description="How long a reply may stall.")


class HarnessKeys(Section):
    """What an agent's model is given: its instructions, its tools and its capabilities."""

    guest: Annotated[GuestKeys | None, BeforeValidator(lambda given: given, GuestKeys | str)] = Field(
        default=None, description="A third-party agent, to run in the sandbox in place of the built-in one."
    )
    instructions: str | None = Field(default=None, description="Added to the system prompt.")
    instructions_file: NonBlank | None = Field(default=None, description="The same, from a file. Relative to this one.")
    tools: Annotated[
        list[Annotated[str, AfterValidator(_tool), Field(json_schema_extra={"enum": list(BUILT_IN_TOOLS)})]],
        BeforeValidator(as_list),
    ] = Field(default=list(DEFAULT_TOOLS), description="The built-in tools that it has.")
    functions: Strings = Field(default=[], description="Tools that a Python program supplies, for rules to name.")
    connectors: Strings = Field(default=[], description="MCP servers, by their names under the top-level `connectors`.")
    subagents: Strings = Field(default=[], description="Other agents of this file that it may delegate to.")
    skills: Annotated[
        list[NonBlank], BeforeValidator(_skill_directories, json_schema_input_type=list[str] | str | bool)
    ] = Field(default=list(SKILLS_DIRECTORIES), description="Directories of the project that hold skills, or false.")
    memory: bool = Field(default=False, description="Whether it remembers from one session to the next.")
    knowledge: Strings = Field(
        default=[], description="Retrieval (RAG) collections that `tackroom knowledge add` has made."
    )
    hooks: HooksKeys = HooksKeys()
    notify: Notify = Field(default=[], description="Webhooks that are notified when a session waits or ends.")

    @model_validator(mode="after")
    def _one_source(self) -> "HarnessKeys":
        if self.instructions is not None and self.instructions_file is not None:
            raise ValueError("give `instructions` or `instructions_file`, not both")
        return self


def _principal(name: str) -> str:
    name = name.strip().lower()
    if not re.fullmatch(r"(person|group|service):\S+", name):
        raise ValueError(f"'{name}' must be written as person:NAME, group:NAME or service:NAME")
    return name


class AskKeys(Section):
    """A rule for calls that need human approval, and who may give it."""

    rule: NonBlank = Field(description="The calls that wait for approval.")
    by: Annotated[list[Annotated[str, AfterValidator(_principal)]], ONE_OR_A_LIST] = Field(
        default=[], description="On a server, only one of these may approve, such as group:release."
    )


Ask = Annotated[
    AskKeys, BeforeValidator(lambda given: given if isinstance(given, dict) else {"rule": given}, AskKeys | str)
]


class RuleKeys(Section):
    """Permission rules."""

    allow: Strings = Field(default=[], description="Rules such as net(api.example.com). `deny` and `ask` come first.")
    ask: Annotated[list[Ask], BeforeValidator(one_or_more, json_schema_input_type=list[Ask] | Ask)] = Field(
        default=[], description="Rules for calls that wait for approval."
    )
    deny: Strings = Field(default=[], description="Rules for calls that never run.")
    default: Literal["allow", "ask", "deny"] | None = Field(default=None, description="For the sandbox's tools.")

    def rules(self, where: Callable[[str, int], str]) -> tuple[Rule, ...]:
        return (
            *(Rule("deny", text.strip(), where("deny", at)) for at, text in enumerate(self.deny)),
            *(Rule("ask", ask.rule.strip(), where("ask", at), tuple(ask.by)) for at, ask in enumerate(self.ask)),
            *(Rule("allow", text.strip(), where("allow", at)) for at, text in enumerate(self.allow)),
        )


class PermissionKeys(RuleKeys):
    """An agent's permission rules, and what happens where none applies."""

    network: Literal["deny", "ask"] = Field(default="deny", description="For hosts that no rule names.")
    on_unknown: Literal["wait", "continue"] = Field(
        default="wait", description="For a call that was cut off mid-effect."
    )
    approval_expiry: Duration = Field(
        default=PolicyConfig().approval_expiry, description="How long a request waits for its answer."
    )


class LimitKeys(Section):
    """The limits on an agent's cost, steps and time."""

    budget: Dollars | None = Field(default=None, description="USD, for the whole session.")
    steps: Count = Field(default=Limits().steps, description="Model replies per user message.")
    time: Duration = Field(default=Limits().seconds, description="Per user message, without waiting. Such as 30m.")


Schema = Annotated[dict[str, Any], BeforeValidator(as_json)]


class RubricKeys(Section):
    """An LLM-as-judge check of the result."""

    criteria: NonBlank = Field(description="What the work must meet, in plain language.")
    agent: str | None = Field(default=None, description="Another agent of this file, whose settings the judge gets.")
    model: NonBlank | None = Field(
        default=None, description="The judge's. By default, that agent's, or else this one's."
    )


class ContractKeys(Section):
    """The guardrails on an agent's input and result: schemas, checks and protected paths."""

    input: Schema | None = Field(default=None, description="A JSON Schema. An input that does not fit starts nothing.")
    output: Schema | None = Field(
        default=None, description="Structured output: a JSON Schema that the answer must fit."
    )
    rubric: Annotated[RubricKeys | None, BeforeValidator(short_for("criteria"), RubricKeys | str)] = Field(
        default=None, description="LLM-as-judge, for what no command can check."
    )
    checks: Strings = Field(default=[], description="Commands that must pass, in a fresh clone of the change.")
    protect: Globs = Field(default=[], description="Paths that must not change, written as in .gitignore.")
    may_change: Globs = Field(default=[], description="Tests that the task is meant to change.")
    tests: Globs = Field(default=[], description="Paths that count as tests beside the usual layouts.")
    revisions: Annotated[int, Field(ge=0), BeforeValidator(whole)] = Field(
        default=ContractConfig().revisions, description="How often a rejected result goes back to the model."
    )
    check_timeout: Duration = Field(default=ContractConfig().check_timeout, description="For each check.")


class AgentKeys(Section):
    """One agent."""

    description: str = Field(default="", description="What it is for. An agent that may delegate to it reads this.")
    model: NonBlank | None = Field(default=None, description="PROVIDER:NAME")
    fallback: Strings = Field(default=[], description="Models to use, in order, when the one before fails.")
    settings: SettingKeys = SettingKeys()
    harness: HarnessKeys = HarnessKeys()
    runtime: RuntimeKeys = RuntimeKeys()
    permissions: PermissionKeys = PermissionKeys()
    limits: LimitKeys = LimitKeys()
    contract: ContractKeys = ContractKeys()
    pool: Name = Field(default="default", description="In a fleet: the workers that run it, by their --pool.")
    record: RecordMode = Field(default="digests", description="`full` has content too. `local` is never pushed.")


class ManifestKeys(Section):
    """tackroom.yaml"""

    version: Version
    default_agent: str | None = Field(default=None, description="The one that runs when none is named.")
    providers: dict[Name, ProviderKeys] = Field(default={}, description="Model servers of your own, for NAME:MODEL.")
    secrets: dict[Variable, SecretKeys] = Field(
        default={}, description="Values that the proxy puts in, unseen by the agent."
    )
    connectors: dict[Name, ConnectorKeys] = Field(default={}, description="MCP servers.")
    agents: dict[Name, AgentKeys] = {}
    triggers: dict[Name, TriggerKeys] = Field(default={}, description="Cron and webhooks, for `tackroom serve`.")
    forge: ForgeKeys | None = Field(default=None, description="Where the issues and the pull requests are.")
