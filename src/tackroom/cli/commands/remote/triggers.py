"""`triggers`: the health of a server's triggers, and firing one by hand."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.commands.remote import open_client
from tackroom.cli.render.output import Printer, print_json

if TYPE_CHECKING:
    from tackroom.client.triggers import Firing, ProjectTriggers, Trigger

app = typer.Typer(help="A server's cron and webhook triggers.", no_args_is_help=True)


@app.command("list")
def list_(project: o.ProjectName = None, server: o.Server = None, as_json: o.Json = False) -> None:
    """Show each trigger's last and next firing, its last failure, and what it lacks."""
    from tackroom.client.triggers import list_triggers

    projects = o.wait(list_triggers(open_client(server, "triggers list"), project))
    if as_json:
        print_json(projects)
        return
    printer = Printer()
    for each in projects:
        _print_project(printer, each)
    if not any(each.triggers or each.problem for each in projects):
        printer.line("There is no trigger that you may view. They go under `triggers` in a project's manifest.")


@app.command()
def run(
    name: Annotated[str, typer.Argument(metavar="TRIGGER", help="Its name in the manifest.")],
    project: o.ProjectName = None,
    input: Annotated[
        str | None, typer.Option(metavar="JSON", help="In place of a webhook's body. @FILE reads it from a file.")
    ] = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Start a trigger's session now, as its service account. Its schedule stays as it is."""
    from tackroom.client.triggers import run_trigger

    given: Any = None if input is None else o.input_of(input)
    result = o.wait(run_trigger(open_client(server, "triggers run"), project, name, given))
    if as_json:
        print_json(result)
        return
    printer = Printer()
    printer.line("Started session ", (result.session, "bold"), f" as {result.started_by}.")
    printer.suggest((f"resume {result.session}", "follow it"))


def _print_project(printer: Printer, project: "ProjectTriggers") -> None:
    if project.problem and not project.triggers:
        printer.line((project.name, "bold"), "  ", ("cannot be read", "red"))
        _print_fact(printer, "cause", project.problem)
        printer.line()
    for trigger in project.triggers:
        printer.line((f"{project.name}/{trigger.name}", "bold"), "  ", _standing(trigger))
        _print_fact(
            printer, "fires", f"at {trigger.cron} ({trigger.timezone})" if trigger.cron else f"on {trigger.url}"
        )
        _print_fact(printer, "last firing", _described(trigger.last_firing) if trigger.last_firing else "none yet")
        if trigger.next_firing:
            _print_fact(printer, "next firing", _moment(trigger.next_firing))
        if failure := trigger.last_failure:
            _print_fact(printer, "last failure", f"{_described(failure)}\n{failure.reason}")
        for firing in trigger.firings:
            if firing.outcome == "unverified":
                _print_fact(printer, "turned away", f"{_moment(firing.at)}\n{firing.reason}")
        for missing in trigger.missing:
            _print_fact(printer, "missing", missing.message)
        printer.line()


def _standing(trigger: "Trigger") -> tuple[str, str]:
    if trigger.problem:
        return "failing", "red"
    return ("working", "green") if trigger.last_firing else ("ready", "dim")


def _print_fact(printer: Printer, label: str, text: str) -> None:
    for line in text.splitlines():
        printer.line((f"  {label:<14}", "dim"), line)
        label = ""


def _described(firing: "Firing") -> str:
    return f"{_moment(firing.at)}  {firing.outcome} {firing.session or ''}".rstrip()


def _moment(at: str) -> str:
    return f"{at[:16].replace('T', ' ')} UTC"
