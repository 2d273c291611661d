"""`eval`: running acceptance cases, and comparing candidates on them."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli import overrides as flags
from tackroom.cli.services import load_agent, load_app, locate, module_of, only_limits, open_local_service
from tackroom.core.errors import Hint, UsageError

if TYPE_CHECKING:
    from tackroom.config.overrides import Overrides
    from tackroom.evals.cases.candidates import Candidate
    from tackroom.sessions.local_service import LocalSessionService

_Axes = Mapping[str, Sequence[Any] | None]
_COMPARE = "Repeat it to compare."


@flags.with_flags(*flags.TURN_LIMITS, *flags.RULES, *flags.SANDBOX, "trust")
def evaluate(
    cases: Annotated[
        list[Path] | None, typer.Argument(metavar="CASES", help="YAML files, or directories of them.")
    ] = None,
    *,
    only: Annotated[list[str] | None, typer.Option("--case", metavar="NAME", help="Only this one. Takes *.")] = None,
    repeat: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Trials of each case.")] = 1,
    model: Annotated[list[str] | None, typer.Option(metavar="PROVIDER:NAME", help=_COMPARE)] = None,
    effort: Annotated[list[str] | None, typer.Option(metavar="LEVEL", help=_COMPARE)] = None,
    manifest: Annotated[list[Path] | None, typer.Option(metavar="FILE", help=_COMPARE)] = None,
    agent: Annotated[list[str] | None, typer.Option(metavar="NAME", help=_COMPARE)] = None,
    guest: Annotated[list[str] | None, typer.Option(metavar="NAME", help=f"`none` is our harness. {_COMPARE}")] = None,
    app: Annotated[
        list[str] | None, typer.Option(metavar="MODULE:ATTR", help=f"A Python agent or workflow. {_COMPARE}")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit report.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a report as one page.")] = None,
    pass_rate: Annotated[float, typer.Option(min=0, max=1, metavar="0.9", help="The least that gives exit 0.")] = 1,
    concurrency: Annotated[int | None, typer.Option(min=1, max=1000, metavar="N", help="Trials at once (4).")] = None,
    budget: Annotated[str | None, typer.Option(metavar="USD", help="For all trials.")] = None,
    from_session: Annotated[str | None, typer.Option(metavar="ID", help="Print a case made from a session.")] = None,
    repo: o.Repo = None,
    overrides: "Overrides",
    dirty: o.Dirty = False,
    as_json: o.Json = False,
) -> None:
    """Try acceptance cases, and compare models, manifests, agents or guests on them."""
    from tackroom.cli.render.evaluate import EvalView
    from tackroom.core.config.model_settings import parse_effort
    from tackroom.evals.cases.load import load_cases
    from tackroom.evals.cases.running import Evaluation
    from tackroom.models.local.catalog import is_embedded

    if bool(cases) == bool(from_session):
        raise UsageError("Name a file of cases.", Hint("Or else make one", "eval --from-session last > cases.yaml"))
    if from_session:
        _print_case(from_session, repo)
        return
    service = open_local_service(repo, inline=True)
    view = EvalView(junit, html, as_json=as_json)
    loaded = load_cases(cases or (), only or ())
    if all(case.scripts for case in loaded):
        # Where every case has its script, no model need be chosen.
        overrides = replace(overrides, model="scripted:cases")
    efforts = [parse_effort(word) for word in effort or ()]
    axes: _Axes = {"app": app, "manifest": manifest, "agent": agent, "guest": guest, "model": model, "effort": efforts}
    candidates = [
        _candidate(service, overrides, label=label, chosen=chosen, note=view.note) for label, chosen in _choices(axes)
    ]
    # The embedded model answers one request at a time, and waiting for it would count against a trial's time.
    embedded = any(is_embedded(each.model or each.spec.config.model) for each in candidates)
    at_once = concurrency or (1 if embedded else 4)
    total = o.total_budget(budget)
    view.follow(
        Evaluation(
            store=service.store,
            cases=loaded,
            candidates=candidates,
            repeat=repeat,
            concurrency=at_once,
            budget=total,
            dirty=dirty,
            on_note=view.note,
        ),
        pass_rate,
    )


def _choices(axes: _Axes) -> list[tuple[str, dict[str, Any]]]:
    """Every combination of the flags' values, labelled by those that differ. An axis is `app` or an override."""
    given = {axis: list(dict.fromkeys(values)) for axis, values in axes.items() if values}
    differing = [axis for axis, values in given.items() if len(values) > 1] or list(given)
    chosen = (dict(zip(given, values, strict=True)) for values in product(*given.values()))
    return [(", ".join(_label(axis, each[axis]) for axis in differing), each) for each in chosen]


def _label(axis: str, value: object) -> str:
    return "tackroom" if (axis, value) == ("guest", "none") else str(value)


def _candidate(
    service: "LocalSessionService",
    overrides: "Overrides",
    label: str,
    chosen: dict[str, Any],
    note: Callable[[str], None],
) -> "Candidate":
    from tackroom.config.model_names import model_name
    from tackroom.evals.cases.candidates import Candidate

    if "app" not in chosen:
        spec = load_agent(service, replace(overrides, **chosen), note)
        return Candidate(label or spec.config.name, spec, spec.config.model if "model" in chosen else None)
    limits = only_limits(overrides)
    others = chosen.keys() - {"app", "model"} or service.scope.directory or replace(overrides, model=None) != limits
    found = [] if others else load_app(chosen["app"])
    if len(found) != 1:
        raise UsageError("--app names one agent or workflow, which brings its own project, sandbox, effort and rules.")
    spec = service.for_agent(found[0]._binding.spec).load_agent(limits, note)
    module = sys.modules[module_of(chosen["app"])]
    model = model_name(chosen["model"], spec.config) if "model" in chosen else None
    return Candidate(label, spec, model, vars(module))


def _print_case(name: str, repo: Path | None) -> None:
    from tackroom.cli.render.output import Printer
    from tackroom.evals.cases.recording import case_from

    text, notes = o.wait(case_from(*locate(name, repo)))
    for note in notes:
        Printer(stderr=True).note(note)
    sys.stdout.buffer.write(text.encode())
