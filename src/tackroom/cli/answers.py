"""`pending`, the four ways to answer, `send` and `cancel`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.output import Printer, pasteable, print_json
from tackroom.cli.running import go_on
from tackroom.core.errors import UsageError
from tackroom.core.words import plural

if TYPE_CHECKING:
    from tackroom.journal.store import Store
    from tackroom.sessions.commands import Reply
    from tackroom.sessions.result import Result

Resume = Annotated[bool, typer.Option("--resume", help="Then go on with the session.")]


class Settlement(StrEnum):
    done = "done"
    failed = "failed"
    retry = "retry"


def pending(limit: o.Limit = 50, before: o.Before = None, repo: o.OnlyRepo = None, as_json: o.Json = False) -> None:
    """All that waits for a person, newest session first."""
    from tackroom.cli.summary import answer_commands, print_pending
    from tackroom.sessions.queries import list_pending

    project = str(o.project_of(repo).root) if repo else None
    items = o.wait(list_pending(o.open_store(), project=project, limit=limit, before=before))
    if as_json:
        print_json(items)
        return
    printer = Printer()
    for item in items:
        print_pending(printer, item)
        printer.suggest(*answer_commands(item))
        printer.line()
    if not items:
        printer.line("Nothing waits for you.")


def approve(
    item: o.Item,
    edit: Annotated[str | None, typer.Option(metavar="JSON", help="Arguments to change first.")] = None,
    always: Annotated[
        str | None,
        typer.Option(
            metavar="[=project]",
            help="Also approve later calls that the same rule asks about: in this session, or in the whole project.",
        ),
    ] = None,
    by: o.By = None,
    resume: Resume = False,
    as_json: o.Json = False,
) -> None:
    """Let a waiting call run."""
    from tackroom.sessions.commands import Reply

    if always not in (None, "session", "project"):
        raise UsageError(f"--always cannot be '{always}'. Write --always, or --always=project.")
    changed = None if edit is None else o.json_object(edit, "--edit")
    reply = Reply("approved", "", changed, "project" if always == "project" else "session" if always else None, by)
    _record(item, reply, resume, as_json)


def deny(
    item: o.Item,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="The model reads it.")] = "",
    by: o.By = None,
    resume: Resume = False,
    as_json: o.Json = False,
) -> None:
    """Refuse a waiting call."""
    from tackroom.sessions.commands import Reply

    _record(item, Reply("denied", reason, by=by), resume, as_json)


def answer(
    item: o.Item,
    text: Annotated[str, typer.Argument(help="`-` reads it from stdin.")],
    by: o.By = None,
    resume: Resume = False,
    as_json: o.Json = False,
) -> None:
    """Answer the agent's question."""
    from tackroom.sessions.commands import Reply

    _record(item, Reply("answered", o.message_of(text), by=by), resume, as_json)


def settle(
    item: o.Item,
    outcome: Annotated[Settlement, typer.Option("--as", help="It took effect, it did not, or run it again.")],
    note: Annotated[str, typer.Option(metavar="TEXT", help="The model reads it.")] = "",
    by: o.By = None,
    resume: Resume = False,
    as_json: o.Json = False,
) -> None:
    """Say what became of a call that was cut off."""
    from tackroom.sessions.commands import Reply

    _record(item, Reply(outcome.value, note, by=by), resume, as_json)


def send(
    session: o.Session,
    message: Annotated[str, typer.Argument(help="`-` reads it from stdin.")],
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Steer a session. The model reads the message before its next reply."""
    from tackroom.sessions import commands

    store, found = o.locate(session, repo)
    _confirm(store, "Sent.", o.wait(commands.send(store, found, o.message_of(message))), False, as_json)


def cancel(session: o.Session, repo: o.Repo = None, as_json: o.Json = False) -> None:
    """Stop a session. Its files are kept, and it can be resumed."""
    from tackroom.sessions import commands

    result = o.wait(commands.cancel(*o.locate(session, repo)))
    said = {"cancelled": "is cancelled", "finished": "had already finished"}
    Printer(stderr=as_json).line(f"Session {result.session} {said.get(result.status, 'has been told to stop')}.")
    if as_json:
        print_json(result)


def _record(item: str, reply: "Reply", resume: bool, as_json: bool) -> None:
    from tackroom.sessions import commands

    store = o.open_store()
    _confirm(store, f"Recorded: {reply.answer}.", o.wait(commands.answer(store, item, reply)), resume, as_json)


def _confirm(store: "Store", said: str, result: "Result[Any]", resume: bool, as_json: bool) -> None:
    from tackroom.journal.log import Journal
    from tackroom.sessions.driving import cannot_drive

    printer = Printer(stderr=as_json)
    elsewhere = cannot_drive(o.wait(Journal.open(store, result.session)).state, None)
    still = f" {plural(len(result.pending), 'item')} still waiting." if result.pending else ""
    printer.line(f"{said} Session {result.session} is {result.status}.{still}")
    if result.status != "running":
        if elsewhere:
            printer.line(pasteable(elsewhere))
        elif resume:
            go_on(store, result.session, None, None, as_json=as_json)
        else:
            printer.suggest(("pending", "see what waits") if result.pending else (f"resume {result.session}", "go on"))
    if as_json:
        print_json(result)
