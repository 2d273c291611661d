"""`pending`, the four ways to answer, `send` and `cancel`."""

from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, print_json
from tackroom.cli.services import open_service
from tackroom.core.errors import SessionQueued, UsageError
from tackroom.core.util.text import plural

if TYPE_CHECKING:
    from tackroom.journal.events import Standing
    from tackroom.sessions.answers import UserResponse
    from tackroom.sessions.result import Result
    from tackroom.sessions.service import SessionService

Resume = Annotated[bool, typer.Option("--resume", help="Then go on with the session.")]


class Settlement(StrEnum):
    """The values of `settle --as`."""

    done = "done"
    failed = "failed"
    retry = "retry"


def pending(
    limit: o.Limit = 50,
    before: o.Before = None,
    repo: o.OnlyRepo = None,
    context: o.Context = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """List the approvals and questions that wait for a person, newest session first."""
    from tackroom.cli.render.summary import answer_commands, print_pending

    items = o.wait(open_service(server, repo, project).list_pending(limit, before, o.context_filter(context)))
    if as_json:
        print_json([item for item, _ in items])
        return
    printer = Printer()
    for item, objection in items:
        print_pending(printer, item)
        if objection:
            printer.line((f"    {objection}", "yellow"))
        else:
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
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Approve a waiting call, so that it runs."""
    from tackroom.sessions.answers import UserResponse

    if always not in (None, "session", "project"):
        raise UsageError(f"--always cannot be '{always}'. Write --always, or --always=project.")
    changed = None if edit is None else o.json_object(edit, "--edit")
    standing: Standing | None = None
    if always:
        standing = "project" if always == "project" else "session"
    response = UserResponse("approved", edit=changed, standing=standing, by=by)
    _send_answer(service=open_service(server), item=item, response=response, resume=resume, as_json=as_json)


def deny(
    item: o.Item,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="The model reads it.")] = "",
    by: o.By = None,
    resume: Resume = False,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Deny a waiting call."""
    from tackroom.sessions.answers import UserResponse

    _send_answer(
        service=open_service(server),
        item=item,
        response=UserResponse("denied", reason, by=by),
        resume=resume,
        as_json=as_json,
    )


def answer(
    item: o.Item,
    text: Annotated[str, typer.Argument(help="`-` reads it from stdin.")],
    by: o.By = None,
    resume: Resume = False,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Answer the agent's question."""
    from tackroom.sessions.answers import UserResponse

    _send_answer(
        service=open_service(server),
        item=item,
        response=UserResponse("answered", o.message_of(text), by=by),
        resume=resume,
        as_json=as_json,
    )


def settle(
    item: o.Item,
    outcome: Annotated[Settlement, typer.Option("--as", help="It took effect, it did not, or run it again.")],
    note: Annotated[str, typer.Option(metavar="TEXT", help="The model reads it.")] = "",
    by: o.By = None,
    resume: Resume = False,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Say what became of a call that was cut off."""
    from tackroom.sessions.answers import UserResponse

    _send_answer(
        service=open_service(server),
        item=item,
        response=UserResponse(outcome.value, note, by=by),
        resume=resume,
        as_json=as_json,
    )


def send(
    session: o.Session,
    message: Annotated[str, typer.Argument(help="`-` reads it from stdin.")],
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Steer a session. The model reads the message before its next reply."""
    service = open_service(server, repo, project)
    result = o.wait(service.send(o.wait(service.find(session)), o.message_of(message)))
    _confirm(service, confirmation="Sent.", result=result, resume=False, as_json=as_json)


def cancel(
    session: o.Session,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Stop a session. Its files are kept, and it can be resumed."""
    service = open_service(server, repo, project)
    try:
        found = o.wait(service.find(session))
    except SessionQueued as waiting:
        from tackroom.core.util.home import current_user
        from tackroom.sessions.storage.queue import JobQueue

        store = o.open_store()
        found = waiting.session
        was_queued = o.wait(JobQueue(store.database).cancel_start(found, current_user()))
        o.wait(store.sync())
        # A worker may have begun it just now.
        if was_queued or not o.wait(store.index.sessions_named(found)):
            Printer(stderr=as_json).line(f"Session {found} was dropped before it began.")
            if as_json:
                print_json({"session": found, "status": "cancelled"})
            return
    result = o.wait(service.cancel(found))
    outcomes = {"cancelled": "is cancelled", "finished": "had already finished"}
    Printer(stderr=as_json).line(f"Session {result.session} {outcomes.get(result.status, 'has been told to stop')}.")
    if as_json:
        print_json(result)


def _send_answer(service: "SessionService", item: str, response: "UserResponse", resume: bool, as_json: bool) -> None:
    confirmation = f"Recorded: {response.answer}."
    if result := o.wait(service.answer(item, response)):
        _confirm(service, confirmation, result=result, resume=resume, as_json=as_json)
        return
    Printer(stderr=as_json).line(f"{confirmation} The server goes on with the session, which you have no role to view.")
    if as_json:
        print_json(None)


def _confirm(service: "SessionService", confirmation: str, result: "Result[Any]", resume: bool, as_json: bool) -> None:
    printer = Printer(stderr=as_json)
    session = result.session
    still = f" {plural(len(result.pending), 'item')} still waiting." if result.pending else ""
    printer.line(f"{confirmation} Session {session} is {result.status}.{still}")
    if result.status != "running" or service.is_remote:
        if elsewhere := o.wait(service.why_not_resumable(session)):
            printer.line(elsewhere)
        elif resume:
            from tackroom.cli.render.live import LiveView

            view = LiveView(service, as_json=as_json, read_only=result.read_only)
            view.follow(partial(service.resume_after_answer, session))
        elif result.pending:
            printer.suggest(("pending", "see what waits"))
        else:
            printer.suggest((f"resume {session}", "follow it" if service.is_remote else "go on"))
    if as_json:
        print_json(result)
