"""`run` and `resume`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli import overrides as flags
from tackroom.cli.render.output import Printer, has_terminal
from tackroom.cli.services import offering_local_model, open_service
from tackroom.core.errors import Hint, SessionQueued, UsageError

if TYPE_CHECKING:
    from tackroom.config.overrides import Overrides


@flags.with_flags(
    *flags.CONTRACT,
    *("attempts", "read_only", "models", "effort", "manifest", "agent", "guests", "guest_login", "budget"),
    *flags.TURN_LIMITS,
    *flags.RULES,
    *flags.SANDBOX,
    "trust",
)
def run(
    task: Annotated[str | None, typer.Argument(metavar="TASK", help="What to do. `-` reads it from stdin.")] = None,
    *,
    issue: Annotated[
        str | None, typer.Option(metavar="URL", help="Take this issue and its discussion as the task. TASK adds to it.")
    ] = None,
    given: Annotated[str | None, typer.Option("--input", metavar="JSON|@FILE", help="`@-` is stdin.")] = None,
    attach: o.Attach = None,
    overrides: "Overrides",
    repo: o.Repo = None,
    dirty: o.Dirty = False,
    base: o.Base = None,
    branch: o.Branch = None,
    key: Annotated[str | None, typer.Option(metavar="K", help="Names one session, so a repeat resumes it.")] = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Give an agent a task. It works on a private clone in a sandbox, and leaves a branch for review."""
    from tackroom.cli.render.live import LiveView
    from tackroom.config.merge import require_consistent
    from tackroom.core.workspace import BranchOptions
    from tackroom.journal.events import UserSaid
    from tackroom.sessions.attachments import attached
    from tackroom.sessions.inputs import DEFAULT_TASK
    from tackroom.sessions.service import StartRequest

    require_consistent(overrides)
    service = open_service(server, repo, project)
    if task is None and given is not None:
        task = DEFAULT_TASK
    if task is None and issue is not None and attach:
        task = "See what is attached."
    if task is None and issue is None and not has_terminal():
        raise UsageError("There is no task.", Hint("Give one in quotes, or `-` to read it from stdin", 'run "Fix it"'))
    view = LiveView(service, as_json=as_json, read_only=overrides.read_only)
    message = UserSaid("")
    if task is not None or issue is None:
        text = typer.prompt("Task", err=True) if task is None else o.message_of(task)
        message = attached(text, attach or (), view.timeline.note)
    branches = BranchOptions(base=base, branch=branch)
    value = None if given is None else o.input_of(given)

    def start(chosen: "Overrides") -> None:
        request = StartRequest(
            message, input=value, overrides=chosen, key=key, dirty=dirty, branches=branches, issue=issue
        )
        view.follow(partial(service.start, request))

    offering_local_model(overrides, start)


@flags.with_flags("model", "effort", "budget", *flags.TURN_LIMITS, "new_check", "may_change", *flags.RULES)
def resume(
    session: o.Session,
    message: Annotated[str | None, typer.Argument(help="A follow-up. `-` reads it from stdin.")] = None,
    *,
    attach: o.Attach = None,
    overrides: "Overrides",
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Go on after a crash, an answer or a raised limit, or with a follow-up."""
    from tackroom.cli.render.live import LiveView
    from tackroom.sessions.attachments import attached

    service = open_service(server, repo, project)
    if attach and message is None:
        raise UsageError(
            "--attach goes with a message.", Hint("Give one", f'resume {session} "Look at this" --attach ...')
        )
    try:
        found = o.wait(service.find(session))
    except SessionQueued as queued:
        from tackroom.config.overrides import NO_OVERRIDES
        from tackroom.sessions.queries import wait_for_start

        if message is not None or overrides != NO_OVERRIDES:
            raise
        found = queued.session
        o.wait(wait_for_start(o.open_store(), found, Printer(stderr=as_json).note))
    gives_work = message is not None or overrides.checks or overrides.may_change
    if overrides.effort and not gives_work and o.wait(service.get(found)).status == "finished":
        raise UsageError(f"Session {found} has finished, so --effort would change nothing. Give a follow-up with it.")
    view = LiveView(service, as_json=as_json, read_only=o.wait(service.is_read_only(found)))
    follow_up = None if message is None else attached(o.message_of(message), attach or (), view.timeline.note)
    view.follow(lambda callbacks: service.resume(found, callbacks, follow_up, overrides))
