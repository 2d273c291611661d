"""The flags that override an agent's settings. They are declared once, and reach a command as one `Overrides`."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.core.util.units import parse_usd

if TYPE_CHECKING:
    from tackroom.config.overrides import Overrides

_Command = Callable[..., None]

# By the name of the parameter that typer fills. `_overrides_from` says what each becomes.
_FLAGS: dict[str, Any] = {
    "check": Annotated[
        list[str] | None, typer.Option(metavar="CMD", help="Must pass for the change to be accepted. Repeatable.")
    ],
    "new_check": Annotated[
        list[str] | None, typer.Option("--check", metavar="CMD", help="Replaces the session's checks. Repeatable.")
    ],
    "protect": Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="A change to these paths is rejected. Repeatable.")
    ],
    "may_change": Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Tests that the task is meant to change. Repeatable.")
    ],
    "attempts": Annotated[
        int | None, typer.Option(metavar="N", help="Try N times side by side, under one budget, and keep the best.")
    ],
    "read_only": Annotated[bool, typer.Option("--read-only", help="Ask a question. No file is changed.")],
    "model": o.ModelName,
    "models": Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            metavar="PROVIDER:NAME",
            help="Such as anthropic:NAME, openai:NAME or local. Repeat it for --attempts.",
        ),
    ],
    "effort": o.Effort,
    "manifest": o.ManifestFile,
    "agent": o.AgentName,
    "guest": Annotated[
        str | None, typer.Option("--guest", metavar="NAME", help="Run another agent, such as codex, in the sandbox.")
    ],
    "guests": Annotated[
        list[str] | None,
        typer.Option(
            "--guest",
            metavar="NAME",
            help="Run another agent, such as codex, in the sandbox. Repeat it for --attempts.",
        ),
    ],
    "guest_login": Annotated[
        Path | None, typer.Option(metavar="FILE", help="Let that guest sign in with your plan's login.")
    ],
    "budget": Annotated[str | None, typer.Option(metavar="USD", help="The most that the session may cost.")],
    "budget_each": Annotated[str | None, typer.Option(metavar="USD", help="For each row.")],
    "max_steps": Annotated[int | None, typer.Option(metavar="N", help="Model replies per message (200).")],
    "timeout": Annotated[str | None, typer.Option(metavar="30m", help="Working time per message (1h).")],
    "allow": Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="Allow, as in 'net(example.com)'. Repeatable.")
    ],
    "ask": Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="Ask first, as in 'shell(git reset *)'. Repeatable.")
    ],
    "deny": Annotated[list[str] | None, typer.Option(metavar="RULE", help="Deny, as in 'edit(docs/**)'. Repeatable.")],
    "sandbox": o.SandboxKind,
    "image": o.Image,
    "trust": Annotated[bool, typer.Option("--trust", help="First trust what the manifest grants.")],
}
_SWITCHES = ("read_only", "trust")

CONTRACT = ("check", "protect", "may_change")
AGENT = ("model", "effort", "manifest", "agent", "guest", "guest_login")
TURN_LIMITS = ("max_steps", "timeout")
RULES = ("allow", "ask", "deny")
SANDBOX = ("sandbox", "image")


def with_flags(*names: str) -> Callable[[_Command], _Command]:
    """Give a command these flags, in the place of its keyword-only parameter `overrides`."""

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def with_overrides(**given: Any) -> None:
            flags = {name: given.pop(name) for name in names}
            command(overrides=_overrides_from(flags), **given)

        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(command).parameters.values():
            if parameter.name == "overrides":
                parameters += map(_parameter_for, names)
            else:
                parameters.append(parameter)
        # typer reads a command's flags from both of these.
        with_overrides.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_overrides.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_overrides

    return decorate


def _parameter_for(name: str) -> inspect.Parameter:
    default = False if name in _SWITCHES else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=_FLAGS[name])


def _overrides_from(given: dict[str, Any]) -> "Overrides":
    from tackroom.config.overrides import Overrides
    from tackroom.core.config.model_settings import parse_effort
    from tackroom.core.config.rules import Rule

    def each(name: str) -> tuple[str, ...]:
        return tuple(given.get(name) or ())

    model, models = _one_or_several(given.get("model"), each("models"))
    guest, guests = _one_or_several(given.get("guest"), each("guests"))
    budget = given.get("budget", given.get("budget_each"))
    effort = given.get("effort")
    rules = [Rule(kind, text.strip(), f"--{kind}") for kind in ("deny", "ask", "allow") for text in each(kind)]
    return Overrides(
        manifest=given.get("manifest"),
        agent=given.get("agent"),
        trust=given.get("trust", False),
        sandbox=given.get("sandbox"),
        image=given.get("image"),
        guest=guest,
        guests=guests,
        guest_login=given.get("guest_login"),
        read_only=given.get("read_only", False),
        attempts=given.get("attempts"),
        model=model,
        models=models,
        effort=None if effort is None else parse_effort(effort),
        budget=None if budget is None else parse_usd(budget),
        steps=given.get("max_steps"),
        time=given.get("timeout"),
        checks=each("check") + each("new_check"),
        protect=each("protect"),
        may_change=each("may_change"),
        rules=tuple(rules),
    )


def _one_or_several(single: str | None, repeated: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """A flag's single value or its several. One that can be repeated, and is given once, is the plain flag."""
    if len(repeated) == 1:
        return repeated[0], ()
    return single, repeated
