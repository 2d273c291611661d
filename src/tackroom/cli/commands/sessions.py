"""`sessions`, `show`, `events` and `cost`."""

import time
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, one_line, print_json
from tackroom.cli.services import open_service
from tackroom.core.util.cost import Cost
from tackroom.core.util.units import format_duration, format_share, format_usd, share_of

if TYPE_CHECKING:
    from tackroom.sessions.result import Result


class Grouping(StrEnum):
    """The values of `cost --by`."""

    session = "session"
    agent = "agent"
    model = "model"
    day = "day"
    project = "project"
    person = "person"


class Status(StrEnum):
    """The values of `sessions --status`."""

    active = "active"
    waiting = "waiting"
    paused = "paused"
    failed = "failed"
    cancelled = "cancelled"
    finished = "finished"


class Verdict(StrEnum):
    """The values of `sessions --verdict`."""

    accepted = "accepted"
    needs_review = "needs_review"
    rejected = "rejected"
    unchecked = "unchecked"


def sessions(
    search: Annotated[
        str, typer.Option(metavar="WORDS", help="Only those with these words in a message, an answer or an error.")
    ] = "",
    status: Annotated[Status | None, typer.Option(help="Only those with this status.")] = None,
    verdict: Annotated[Verdict | None, typer.Option(help="Only those that finished with this verdict.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    person: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only those that they started on a server.")
    ] = None,
    since: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Started on this UTC day or later.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Started on this UTC day or earlier.")
    ] = None,
    limit: o.Limit = 50,
    before: o.Before = None,
    repo: o.OnlyRepo = None,
    context: o.Context = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """List sessions, newest first."""
    from tackroom.journal.search import NO_FILTER, SessionFilter

    wanted = SessionFilter(
        text=search,
        status=status.value if status else None,
        verdict=verdict.value if verdict else None,
        agent=agent,
        person=person,
        since=since.date() if since else None,
        until=until.date() if until else None,
    )
    service = open_service(server, repo, project)
    in_context = o.context_filter(context)
    results = o.wait(service.list_sessions(limit, before, with_changes=False, context=in_context, wanted=wanted))
    if as_json:
        print_json(results)
    elif results:
        print_sessions(results)
    elif wanted != NO_FILTER:
        Printer().line("No session fits.")
    else:
        Printer().line("There are no sessions.")
        if not service.is_remote:
            Printer().suggest(("demo", "see one, with no key"))


def print_sessions(results: "Sequence[Result[Any]]") -> None:
    from tackroom.cli.render.review import styled_state
    from tackroom.cli.render.summary import styled_status

    def row(result: "Result[Any]") -> list[str | tuple[str, str]]:
        age = max(time.time() - datetime.fromisoformat(result.created).timestamp(), 0)
        labels = ""
        if result.sandbox == "none":
            labels += "[NO SANDBOX] "
        if result.model.startswith("scripted:"):
            labels += "[scripted] "
        owner = one_line(Path(result.project).name if result.project else result.agent, 20)
        return [
            result.session,
            styled_status(result),
            styled_state(result),
            format_duration(int(age)),
            result.usage.cost.brief,
            owner,
            labels + result.task,
        ]

    Printer().table(("ID", "STATUS", "CHANGE", "AGE", "COST", "PROJECT", "TASK"), [row(result) for result in results])


def show(
    session: o.Session,
    at: Annotated[
        int | None, typer.Argument(metavar="[STEP]", min=1, help="For --context. By default, the last.")
    ] = None,
    results: Annotated[
        bool, typer.Option("--results", help="Also print what each call returned, and all that a failed check printed.")
    ] = False,
    context: Annotated[bool, typer.Option("--context", help="Print a step's request, and its size by part.")] = False,
    step: Annotated[int | None, typer.Option(min=1, hidden=True)] = None,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Show a session's timeline and result."""
    from tackroom.cli.render.summary import print_summary
    from tackroom.cli.render.timeline import Timeline

    service = open_service(server, repo, project)
    printer = Printer()
    if context or at or step:
        from tackroom.cli.render.context import print_context
        from tackroom.record.requests import request_at

        print_context(request_at(o.wait(service.get_record(session)), at or step), as_json=as_json)
    elif as_json:
        print_json(o.wait(service.describe(session)))
    else:
        result, record = o.wait(service.describe_with_record(session))
        timeline = Timeline(printer, task=True, results=results)
        state = record.fold(timeline.on_entry, timeline.on_child) if record else None
        print_summary(printer, result, state, elsewhere=record is not None and not record.live)


def events(
    session: o.Session,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing until the session stops.")] = False,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: Annotated[bool, typer.Option("--json", help="It is JSON Lines either way.")] = False,
) -> None:
    """Print a session's journal, as JSON Lines."""
    from tackroom.journal.codec import readable
    from tackroom.journal.events import Entry

    def print_entry(entry: Entry, _: object) -> None:
        print_json(readable(entry), indent=None)

    service = open_service(server, repo, project)
    if follow:
        o.wait(service.follow_events(o.wait(service.find(session)), print_entry))
    else:
        o.wait(service.get_record(session)).fold(print_entry)


def cost(
    by: Annotated[
        Grouping, typer.Option(help="What to total by. Days are in UTC. The last two need a server.")
    ] = Grouping.session,
    since: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], help="From this day on.")] = None,
    limit: o.Limit = 50,
    repo: o.OnlyRepo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Show what was spent on models, and how long sandboxes ran."""
    from dataclasses import asdict

    spends = o.wait(open_service(server, repo, project).list_costs(by.value, since.date().isoformat() if since else ""))
    if as_json:
        rows = [
            asdict(spend) | {"cached_share": share_of(spend.cached_tokens, spend.input_tokens)}
            for spend in spends[:limit]
        ]
        print_json([{by.value: row.pop("group"), **row} for row in rows])
        return
    printer = Printer()
    printer.table(
        (by.value.upper(), "MODEL SPEND", "INPUT", "CACHED", "SHARE", "OUTPUT", "SANDBOX TIME"),
        [
            [
                spend.group,
                spend.cost.brief,
                f"{spend.input_tokens:,}",
                f"{spend.cached_tokens:,}",
                format_share(spend.cached_tokens, spend.input_tokens),
                f"{spend.output_tokens:,}",
                format_duration(spend.sandbox_seconds),
            ]
            for spend in spends[:limit]
        ],
    )
    total = sum((spend.cost for spend in spends), Cost())
    seconds = sum(spend.sandbox_seconds for spend in spends)
    printer.line((f"In all: {total}; {format_duration(seconds)} of sandbox time.", "bold"))
    if total.is_partial:
        printer.line("Some requests had no price, and are left out.")
    if total.is_estimate:
        estimated = format_usd(sum(spend.estimated_usd for spend in spends))
        printer.line(f"{estimated} of it is an estimate, for requests that are in flight, cut off or uncounted.")
    if inputs := sum(spend.input_tokens for spend in spends):
        cached = sum(spend.cached_tokens for spend in spends)
        printer.line(f"{format_share(cached, inputs)} of the input tokens were cached.")
