"""Building a contract from a program's input and output types, check functions and rubric."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter

from tackroom.api.threads import in_order
from tackroom.config.lint import lint_schemas
from tackroom.contract.answer import CheckFunction
from tackroom.core.checks import Evidence
from tackroom.core.config.agent import AgentConfig, RubricConfig, as_judge
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.harness.callables import Callee, name_of
from tackroom.harness.signature import LeanSchema
from tackroom.sessions.assembly.spec import AgentSpec

if TYPE_CHECKING:
    from tackroom.api.agent import Agent


@frozen
class Rubric:
    """The criteria by which a model judges a result (LLM-as-judge).

    The `judge` lends its model and instructions, and can only read. By default the judged agent's model judges.
    """

    criteria: str
    judge: "Agent[Any] | None" = None


def adapter_and_schema(given: Any, what: str) -> tuple[TypeAdapter[Any] | None, dict[str, Any] | None]:
    """The validator and the JSON Schema of a type. For a JSON Schema there is no validator."""
    if given is None or (given is str and what == "output"):
        return None, None
    if isinstance(given, Mapping):
        return None, dict(given)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(given)
        return adapter, adapter.json_schema(schema_generator=LeanSchema)
    except (PydanticUserError, KeyError, TypeError) as error:
        raise UsageError(
            f"The {what} type {given!r} has no JSON Schema. Use a pydantic model, a dataclass or a plain type."
        ) from error


def named_checks(checks: Sequence[Any]) -> dict[str, CheckFunction]:
    named: dict[str, CheckFunction] = {}
    for number, check in enumerate(checks, start=1):
        if not callable(check):
            raise UsageError(f"{check!r} cannot be a check. Give a command, or a function of the output.")
        name = name_of(check)
        named[name if name.isidentifier() and name not in named else f"check {number}"] = _as_check(check)
    return named


def _as_check(function: Any) -> CheckFunction:
    try:
        parameters = Callee(function).parameters
    except ValueError:
        parameters = []
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    takes_evidence = sum(each.default is each.empty for each in named) > 1
    call = in_order(function)

    async def check(value: Any, evidence: Evidence) -> Any:
        verdict = await (call(value, evidence) if takes_evidence else call(value))
        if getattr(verdict, "shape", ()):
            raise TypeError("it returned an array, which is neither true nor false. Return its .all(), or a reason.")
        return verdict

    return check


def with_input_and_rubric(spec: AgentSpec, input: Any, rubric: str | Rubric | None) -> AgentSpec:
    config = spec.config
    team = dict(spec.team)
    adapter, schema = adapter_and_schema(input, "input")
    contract = config.contract if schema is None else replace(config.contract, input=schema)
    lint_schemas(contract)
    if rubric is not None:
        rubric = Rubric(rubric) if isinstance(rubric, str) else rubric
        name = f"{config.name}:judge"
        if not isinstance(rubric, Rubric) or not rubric.criteria.strip():
            raise UsageError("A rubric says in words what the work must meet. Give text, or a Rubric.")
        if config.workflow and rubric.judge is None:
            raise UsageError("A workflow has no model to judge with. Give Rubric(criteria, judge=Agent(...)).")
        plain = AgentSpec(AgentConfig("", tools=("read", "search") if config.sandbox else (), sandbox=config.sandbox))
        template = rubric.judge._binding.spec if rubric.judge else plain
        judge = as_judge(replace(template.config, functions=(), hooks=()), name)
        if config.sandbox and not judge.sandbox:
            judge = replace(judge, tools=(*plain.config.tools, *judge.tools), sandbox=config.sandbox)
        team[name] = AgentSpec(judge, template.project, models=template.models, instructions=template.instructions)
        contract = replace(contract, rubric=RubricConfig(rubric.criteria, name))
        config = replace(
            config,
            team={**config.team, name: judge},
            needs_program=config.needs_program or bool(template.models or template.instructions),
        )
    answers = replace(spec.answer_contract, input=adapter)
    return replace(spec, config=replace(config, contract=contract), answer_contract=answers, team=team)
