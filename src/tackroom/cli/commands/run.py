"""`run` and `resume`."""

from dataclasses import replace
from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.desks import open_desk
from tackroom.cli.render.output import has_terminal
from tackroom.core.errors import UsageError


def run(
    task: Annotated[str | None, typer.Argument(metavar="TASK", help="What to do. `-` reads it from stdin.")] = None,
    given: Annotated[str | None, typer.Option("--input", metavar="JSON|@FILE", help="`@-` is stdin.")] = None,
    check: o.Check = None,
    protect: o.Protect = None,
    may_change: o.MayChange = None,
    attach: o.Attach = None,
    attempts: Annotated[
        int | None, typer.Option(metavar="N", help="Try N times side by side, under one budget, and keep the best.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Ask a question. No file is changed.")] = False,
    models: o.ModelNames = None,
    effort: o.Effort = None,
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    agent: o.AgentName = None,
    guests: o.Guests = None,
    guest_login: o.GuestLogin = None,
    budget: o.Budget = None,
    max_steps: o.MaxSteps = None,
    timeout: o.Timeout = None,
    allow: o.Allow = None,
    ask: o.Ask = None,
    deny: o.Deny = None,
    sandbox: o.SandboxKind = None,
    image: o.Image = None,
    dirty: o.Dirty = False,
    key: Annotated[str | None, typer.Option(metavar="K", help="Names one session, so a repeat resumes it.")] = None,
    trust: o.Trust = False,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Give an agent a task. It works on a private clone in a sandbox, and leaves a branch for review."""
    from tackroom.cli.desks.desk import RunRequest
    from tackroom.cli.render.live import LiveView
    from tackroom.config import overrides
    from tackroom.config.attempts import paired
    from tackroom.config.load import Flags
    from tackroom.config.read_only import require_no_file_checks
    from tackroom.sessions.attachments import attached
    from tackroom.sessions.inputs import DEFAULT_TASK

    pairs = paired(attempts, models or (), guests or ())
    model, guest = pairs[0]
    if guest_login and len(set(guests or ())) > 1:
        raise UsageError("--guest-login is one guest's login, and there are several guests. Give each a model's key.")
    if read_only:
        require_no_file_checks(check, protect, may_change)
    desk = open_desk(server, repo, project)
    if task is None and given is not None:
        task = DEFAULT_TASK
    if task is None and not has_terminal():
        raise UsageError('There is no task. Give one in quotes, or `-` to read it from stdin: tackroom run "Fix it"')
    text = typer.prompt("Task", err=True) if task is None else o.message_of(task)
    changes = overrides.Changes(None, o.dollars(budget), max_steps, timeout)
    rules = o.rules_of(allow, ask, deny)
    flags = Flags(manifest, agent, model, sandbox, tuple(check or ()), tuple(protect or ()), rules, trust, image)
    flags = replace(flags, guest=guest, guest_login=guest_login, may_change=tuple(may_change or ()))
    flags = replace(flags, effort=o.effort_of(effort))
    view = LiveView(desk, as_json=as_json, read_only=read_only)
    said = attached(text, attach or (), view.timeline.note)
    asked = RunRequest(said, None if given is None else o.input_of(given), flags, changes, key, dirty)
    asked = replace(asked, attempts=tuple(pairs) if len(pairs) > 1 else (), read_only=read_only)
    view.follow(desk.start(asked, view.timeline.note))


def resume(
    session: o.Session,
    message: Annotated[str | None, typer.Argument(help="A follow-up. `-` reads it from stdin.")] = None,
    attach: o.Attach = None,
    model: o.ModelName = None,
    effort: o.Effort = None,
    budget: o.Budget = None,
    max_steps: o.MaxSteps = None,
    timeout: o.Timeout = None,
    check: Annotated[
        list[str] | None, typer.Option(metavar="CMD", help="Replaces the session's checks. Repeatable.")
    ] = None,
    may_change: o.MayChange = None,
    allow: o.Allow = None,
    ask: o.Ask = None,
    deny: o.Deny = None,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Go on after a crash, an answer or a raised limit, or with a follow-up."""
    from tackroom.cli.render.live import LiveView
    from tackroom.config.overrides import Changes
    from tackroom.sessions.attachments import attached

    desk = open_desk(server, repo, project)
    if attach and message is None:
        raise UsageError(
            f'--attach goes with a message. Give one: tackroom resume {session} "Look at this" --attach ...'
        )
    changes = Changes(model, o.dollars(budget), max_steps, timeout, tuple(check or ()), o.rules_of(allow, ask, deny))
    changes = replace(changes, may_change=tuple(may_change or ()), effort=o.effort_of(effort))
    found = o.wait(desk.find(session))
    if effort and message is None and not (check or may_change) and o.wait(desk.result(found)).status == "finished":
        raise UsageError(f"Session {found} has finished, so --effort would change nothing. Give a follow-up with it.")
    view = LiveView(desk, as_json=as_json, read_only=o.wait(desk.is_read_only(found)))
    said = None if message is None else attached(o.message_of(message), attach or (), view.timeline.note)
    view.follow(desk.resume(found, said, changes))
