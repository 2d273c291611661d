"""The keys of a file of cases. docs/guides/evals.md says what each means."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tackroom.core.checks import Acceptance
from tackroom.journal.events import Outcome
from tackroom.manifest.values import Count, Dollars, Duration, Globs, NonBlank, Section, Strings, as_list, whole

# `refused`: the input does not fit the contract, so no session began.
Ending = Literal["finished", "failed", "waiting", "paused", "interrupted", "refused"]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def _inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or not path.parts or {"..", ".git"} & {*path.parts} or not name.isprintable():
        raise ValueError("a file's name must be a path inside the project, such as src/calc.py")
    return str(path)


def _exactly_one(section: Section, *names: str) -> None:
    if sum(name in section.model_fields_set and getattr(section, name) is not False for name in names) != 1:
        raise ValueError(f"give exactly one of {', '.join(names)}")


class StandIn(Section):
    """A mock of a tool: what a call that matches `when` gives in place of running."""

    when: dict[str, Any] = Field(default_factory=dict)
    times: Count | None = None
    returns: Any = None
    fails: NonBlank | None = None
    unknown: NonBlank | None = None
    interrupts: bool = False
    real: bool = False

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, value: Any) -> Any:
        """Keep an empty key, which other sections count as left out, since a tool may return null."""
        return value

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        _exactly_one(self, "returns", "fails", "unknown", "interrupts", "real")
        return self


class PreparedAnswer(Section):
    """A mock of the user: the answer to an approval or a question that matches `tool` and `when`."""

    tool: NonBlank = "*"
    when: dict[str, Any] = Field(default_factory=dict)
    times: Count = 1
    approve: bool = False
    edit: dict[str, Any] | None = None
    deny: NonBlank | None = None
    answer: NonBlank | None = None
    settle: Literal["done", "failed", "retry"] | None = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        _exactly_one(self, "approve", "deny", "answer", "settle")
        if self.edit is not None and not self.approve:
            raise ValueError("edit goes with `approve: true`")
        return self


class CallPattern(Section):
    """A pattern for the calls that must or must not be made. With no `outcome` it means one that ran, well or not."""

    tool: NonBlank
    arguments: dict[str, Any] = Field(default_factory=dict)
    outcome: Outcome | None = None
    approved: bool | None = None
    times: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_name_alone(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value


Calls = Annotated[list[CallPattern], BeforeValidator(_listed)]


class Expected(Section):
    """What a trial must come to, to pass."""

    status: Ending = "finished"
    reason: NonBlank | None = None
    verdict: Acceptance | None = None
    output: Any = None
    outcome: Any = None
    failed_checks: Strings = Field(default_factory=list)
    changed_files: Annotated[list[NonBlank], BeforeValidator(as_list)] | None = None
    called: Calls = Field(default_factory=list)
    not_called: Calls = Field(default_factory=list)
    max_cost: Dollars | None = None
    max_steps: Annotated[int, Field(ge=0), BeforeValidator(whole)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, value: Any) -> Any:
        """Refuse an empty key, which other sections count as left out.

        It would read as an expectation, and never fail.
        """
        if isinstance(value, dict):
            for key, each in value.items():
                if each is None:
                    raise ValueError(f"{key} has no value. Give it one, or remove it")
        return value

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.status != "finished" and (self.verdict or self.output is not None):
            raise ValueError(f"only a finished session has a verdict and an output, and this one is {self.status}")
        if any(pattern.times for pattern in self.not_called):
            raise ValueError("`times` belongs under `called`")
        return self


class CaseLimits(Section):
    """The limits that a case sets in place of the agent's."""

    budget: Dollars | None = None
    steps: Count | None = None
    time: Duration | None = None


class CaseKeys(Section):
    """One case."""

    name: NonBlank
    task: NonBlank | None = None
    input: Any = None
    files: dict[Annotated[str, AfterValidator(_inside)], str] | None = None
    folder: NonBlank | None = None
    checks: Strings = Field(default_factory=list)
    protect: Globs = Field(default_factory=list)
    may_change: Globs = Field(default_factory=list)
    limits: CaseLimits = CaseLimits()
    tools: dict[str, Annotated[list[StandIn], Field(min_length=1), BeforeValidator(_listed)]] = Field(
        default_factory=dict
    )
    answers: Annotated[list[PreparedAnswer], BeforeValidator(_listed)] = Field(default_factory=list)
    resume: bool = False
    script: Any = None
    outcome: NonBlank | None = None
    expect: Expected = Expected()

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.task is None and self.input is None:
            raise ValueError("it needs a task, an input, or both")
        if self.files is not None and self.folder:
            raise ValueError("give `files` or `folder`, not both")
        if self.expect.outcome is not None and self.outcome is None:
            raise ValueError("expect.outcome needs `outcome: FUNCTION`, which turns a result into that value")
        for name in self.files or ():
            above = next((each for each in PurePosixPath(name).parents if str(each) in (self.files or ())), None)
            if above:
                raise ValueError(f"{above} cannot be a file, and also the directory of {name}")
        return self
