"""`eval`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.recipes import load_app, module_of, recipe_from, with_limits
from tackroom.core.errors import UsageError

if TYPE_CHECKING:
    from tackroom.evals.cases.contenders import Contender
    from tackroom.journal.store import Store
    from tackroom.sessions.amendments import Changes
    from tackroom.sessions.configure import Flags

_Axes = Mapping[str, Sequence[Any] | None]
_COMPARE = "Repeat it to compare."


def evaluate(
    cases: Annotated[list[Path] | None, typer.Argument(metavar="CASES", help="YAML files, or folders of them.")] = None,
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
    max_steps: o.MaxSteps = None,
    timeout: o.Timeout = None,
    allow: o.Allow = None,
    ask: o.Ask = None,
    deny: o.Deny = None,
    sandbox: o.SandboxKind = None,
    image: o.Image = None,
    dirty: o.Dirty = False,
    trust: o.Trust = False,
    as_json: o.Json = False,
) -> None:
    """Try acceptance cases, and compare models, manifests, agents or guests on them."""
    from tackroom.cli.evaluate_view import EvalView
    from tackroom.core.config import Limits
    from tackroom.evals.cases.load import load_cases
    from tackroom.evals.cases.running import Evaluation
    from tackroom.sessions.amendments import Changes
    from tackroom.sessions.configure import Flags

    if bool(cases) == bool(from_session):
        raise UsageError("Name a file of cases, or else make one: tackroom eval --from-session last > cases.yaml")
    if from_session:
        _print_case(from_session, repo)
        return
    store, view, loaded = o.open_store(), EvalView(junit, html, as_json=as_json), load_cases(cases or (), only or ())
    flags = Flags(sandbox=sandbox, rules=o.rules_of(allow, ask, deny), trust=trust, image=image)
    # Where every case has its script, no model need be chosen.
    flags = replace(flags, model="scripted:cases") if all(case.scripts for case in loaded) else flags
    axes: _Axes = {"app": app, "manifest": manifest, "agent": agent, "guest": guest, "model": model}
    axes = {**axes, "effort": [o.effort_of(word) for word in effort or ()]}
    changes = Changes(None, None, max_steps, timeout)
    contenders = [_contender(store, repo, flags, changes, *choice, view.note) for choice in _choices(axes)]
    # The embedded model answers one request at a time, and waiting for it would count against a trial's time.
    embedded = any((each.model or each.recipe.config.model).partition(":")[0] == "local" for each in contenders)
    at_once, total = concurrency or (1 if embedded else 4), Limits(o.dollars(budget)).budget
    view.follow(Evaluation(store, loaded, contenders, repeat, at_once, total, dirty, view.note), pass_rate)


def _choices(axes: _Axes) -> list[tuple[str, dict[str, Any]]]:
    """Every combination of the flags' values, labelled by those that differ. An axis is `app`, or one of `Flags`."""
    given = {axis: list(dict.fromkeys(values)) for axis, values in axes.items() if values}
    telling = [axis for axis, values in given.items() if len(values) > 1] or list(given)
    chosen = (dict(zip(given, values, strict=True)) for values in product(*given.values()))
    return [(", ".join(_label(axis, each[axis]) for axis in telling), each) for each in chosen]


def _label(axis: str, value: object) -> str:
    return "tackroom" if (axis, value) == ("guest", "none") else str(value)


def _contender(
    store: "Store",
    repo: Path | None,
    flags: "Flags",
    changes: "Changes",
    label: str,
    chosen: dict[str, Any],
    note: Callable[[str], None],
) -> "Contender":
    from tackroom.evals.cases.contenders import Contender
    from tackroom.sessions.configure import Flags
    from tackroom.sessions.model_names import model_name

    if "app" not in chosen:
        recipe = recipe_from(store, repo, replace(flags, **chosen), changes, note)
        return Contender(label or recipe.config.name, recipe, recipe.config.model if "model" in chosen else None)
    others = chosen.keys() - {"app", "model"} or repo or replace(flags, model=None) != Flags()
    if others or len(found := load_app(chosen["app"])) != 1:
        raise UsageError("--app names one agent or workflow, which brings its own project, sandbox, effort and rules.")
    recipe = with_limits(found[0]._binding.recipe, changes)
    module = sys.modules[module_of(chosen["app"])]
    model = model_name(chosen["model"], recipe.config) if "model" in chosen else None
    return Contender(label, recipe, model, vars(module))


def _print_case(name: str, repo: Path | None) -> None:
    from tackroom.cli.output import Printer
    from tackroom.evals.cases.recording import case_from

    text, notes = o.wait(case_from(*o.locate(name, repo)))
    for note in notes:
        Printer(stderr=True).note(note)
    sys.stdout.buffer.write(text.encode())
