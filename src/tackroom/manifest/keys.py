"""The keys of tackroom.yaml. `schema.json` is generated from these classes."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tackroom.core.config import BUILT_IN_TOOLS, DEFAULT_TOOLS, ContractConfig, Limits, PolicyConfig
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.globs import glob_problem
from tackroom.core.units import parse_duration

# Keys that are set aside for features which this version lacks. Ignoring one could leave a user unprotected.
RESERVED = {
    *("connectors", "cpus", "env", "guest", "hooks", "image", "input", "knowledge", "memory", "mounts", "network"),
    *("notify", "output", "processes", "rubric", "secrets", "setup", "skills", "subagents", "triggers"),
}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _seconds(value: Any) -> float:
    try:
        return parse_duration(str(value))
    except UsageError as error:
        raise ValueError(str(error)) from None


def _dollars(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give an amount in USD, such as 2.50")
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _whole(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a whole number")
    return value


def _tool(name: str) -> str:
    if name not in BUILT_IN_TOOLS:
        raise ValueError(f"there is no tool called '{name}'. {did_you_mean(name.lower(), BUILT_IN_TOOLS)}")
    return name


def _glob(pattern: str) -> str:
    if problem := glob_problem(pattern):
        raise ValueError(problem)
    return pattern


def _version(value: Any) -> int:
    if str(value) not in ("1", "1.0"):
        raise ValueError("this tackroom reads version 1. Write `version: 1`, or upgrade tackroom")
    return 1


Line = Annotated[str, Field(pattern=r"\S")]
Lines = Annotated[list[Line], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
Duration = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=str | float)]
Dollars = Annotated[float, Field(ge=0), BeforeValidator(_dollars, json_schema_input_type=float | str)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, value: Any) -> Any:
        """A key with nothing after it, such as one whose lines are all commented out, has its default."""
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}
        return {} if value is None else value


class PriceKeys(Section):
    input: Dollars = Field(description="USD per million input tokens.")
    output: Dollars = Field(description="USD per million output tokens.")
    cached: Dollars | None = Field(default=None, description="USD per million tokens read from the provider's cache.")
    cache_write: Dollars | None = Field(default=None, description="USD per million tokens written to it.")


class ProviderKeys(Section):
    api: Literal["chat", "responses", "anthropic"] = Field(
        default="chat", description="The wire format that it speaks."
    )
    base_url: str = Field(pattern=r"^https?://\S+$", description="Such as https://models.example.com/v1")
    key_env: str | None = Field(default=None, pattern=r"^[A-Za-z_]\w*$", description="The variable that holds its key.")
    context_window: Count | None = Field(default=None, description="Tokens.")
    max_output: Count | None = Field(default=None, description="Tokens in one reply.")
    price: PriceKeys | None = Field(default=None, description="A budget needs it.")
    first_token_timeout: Duration | None = Field(default=None, description="How long a reply may take to begin.")
    idle_timeout: Duration | None = Field(default=None, description="How long a reply may stall.")


class HarnessKeys(Section):
    instructions: str | None = Field(default=None, description="Added to the system prompt.")
    instructions_file: Line | None = Field(default=None, description="The same, from a file. Relative to this one.")
    tools: Annotated[
        list[Annotated[str, AfterValidator(_tool), Field(json_schema_extra={"enum": list(BUILT_IN_TOOLS)})]],
        BeforeValidator(_as_list),
    ] = list(DEFAULT_TOOLS)

    @model_validator(mode="after")
    def _one_source(self) -> "HarnessKeys":
        if self.instructions is not None and self.instructions_file is not None:
            raise ValueError("give `instructions` or `instructions_file`, not both")
        return self


class RuntimeKeys(Section):
    sandbox: Literal["bwrap", "none"] = Field(default="bwrap", description="`none` runs commands on the host.")


class PermissionKeys(Section):
    allow: Lines = []
    ask: Lines = []
    deny: Lines = []
    default: Literal["allow", "ask", "deny"] | None = Field(default=None, description="For the sandbox's tools.")
    on_unknown: Literal["wait", "continue"] = Field(
        default="wait", description="For a call that was cut off mid-effect."
    )
    approval_expiry: Duration = PolicyConfig().approval_expiry


class LimitKeys(Section):
    budget: Dollars | None = Field(default=None, description="USD, for the whole session.")
    steps: Count = Field(default=Limits().steps, description="Model replies per user message.")
    time: Duration = Field(default=Limits().seconds, description="Per user message, without waiting. Such as 30m.")


class ContractKeys(Section):
    checks: Lines = Field(default=[], description="Commands that must pass, in a fresh sandbox.")
    protect: Annotated[
        list[Annotated[str, AfterValidator(_glob)]], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)
    ] = Field(default=[], description="Paths that must not change, written as in .gitignore.")
    revisions: Annotated[int, Field(ge=0), BeforeValidator(_whole)] = ContractConfig().revisions
    check_timeout: Duration = ContractConfig().check_timeout


class AgentKeys(Section):
    model: Line | None = Field(default=None, description="PROVIDER:NAME")
    fallback: Lines = Field(default=[], description="Models to use, in order, when the one before fails.")
    harness: HarnessKeys = HarnessKeys()
    runtime: RuntimeKeys = RuntimeKeys()
    permissions: PermissionKeys = PermissionKeys()
    limits: LimitKeys = LimitKeys()
    contract: ContractKeys = ContractKeys()


class ManifestKeys(Section):
    """tackroom.yaml"""

    version: Annotated[Literal[1], BeforeValidator(_version)]
    default_agent: str | None = None
    providers: dict[Name, ProviderKeys] = {}
    agents: dict[Name, AgentKeys] = {}
