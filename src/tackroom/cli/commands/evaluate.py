"""`eval`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.agent_specs import load_app, module_of, spec_from, with_limits
from tackroom.core.errors import UsageError

if TYPE_CHECKING:
    from tackroom.config.load import Flags
    from tackroom.config.overrides import Changes
    from tackroom.evals.cases.contenders import Candidate
    from tackroom.journal.storage.store import Store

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
    from tackroom.cli.render.evaluate import EvalView
    from tackroom.config.load import Flags
    from tackroom.config.overrides import Changes
    from tackroom.core.config.agent import Limits
    from tackroom.evals.cases.load import load_cases
    from tackroom.evals.cases.running import Evaluation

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
    embedded = any((each.model or each.spec.config.model).partition(":")[0] == "local" for each in contenders)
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
) -> "Candidate":
    from tackroom.config.load import Flags
    from tackroom.config.model_names import model_name
    from tackroom.evals.cases.contenders import Candidate

    if "app" not in chosen:
        spec = spec_from(store, repo, replace(flags, **chosen), changes, note)
        return Candidate(label or spec.config.name, spec, spec.config.model if "model" in chosen else None)
    others = chosen.keys() - {"app", "model"} or repo or replace(flags, model=None) != Flags()
    if others or len(found := load_app(chosen["app"])) != 1:
        raise UsageError("--app names one agent or workflow, which brings its own project, sandbox, effort and rules.")
    spec = with_limits(found[0]._binding.spec, changes)
    module = sys.modules[module_of(chosen["app"])]
    model = model_name(chosen["model"], spec.config) if "model" in chosen else None
    return Candidate(label, spec, model, vars(module))


def _print_case(name: str, repo: Path | None) -> None:
    from tackroom.cli.render.output import Printer
    from tackroom.evals.cases.recording import case_from

    text, notes = o.wait(case_from(*o.locate(name, repo)))
    for note in notes:
        Printer(stderr=True).note(note)
    sys.stdout.buffer.write(text.encode())
