"""`changes push`."""

from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.commands.changes.deciding import confirm_test_edits
from tackroom.cli.render.output import Printer, has_terminal, print_json
from tackroom.cli.services import locate, open_service

_COMMITS_LISTED = 10


def push(
    session: o.Session,
    remote: Annotated[str | None, typer.Option(metavar="NAME", help="By default, where `git push` would go.")] = None,
    record: Annotated[bool, typer.Option(help="Send the record too, unless the manifest keeps it local.")] = True,
    pr: Annotated[bool, typer.Option(help="Open a pull request, if you have gh or glab.")] = True,
    force: Annotated[
        bool, typer.Option("--force", help="Push a change that needs review, was rejected, or began --dirty.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before sending a full record.")] = False,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Send the branch and its record to your remote, and open a pull request. Your own hooks apply."""
    from tackroom.journal.log import Journal
    from tackroom.sessions.records.lookup import FETCH
    from tackroom.sessions.review import pushing

    (store, found) = locate(session, repo)
    printer = Printer(stderr=as_json)
    accepted = None if force else confirm_test_edits(open_service(None, repo), found, "push")
    planned = o.wait(pushing.plan_push(store, found, remote, with_record=record, force=force, accepted=accepted))
    state = o.wait(Journal.open(store, found)).state
    if planned.record and state.delivery.record == "full":
        warning = (
            "The record holds the session's prompts, calls and command output. All who can read "
            f"{planned.remote} will be able to read them. --no-record sends the branch alone."
        )
        printer.line((warning, "yellow"))
        if has_terminal() and not yes:
            typer.confirm("Push the record too?", abort=True, err=True)
    done = o.wait(pushing.push(store, planned, with_request=pr))
    printer.line(f"Pushed {' and '.join(filter(None, (done.branch, done.record)))} to {done.remote}.")
    for commit in done.commits[:_COMMITS_LISTED]:
        printer.line(f"  {commit}")
    if len(done.commits) > _COMMITS_LISTED:
        printer.line(f"  and {len(done.commits) - _COMMITS_LISTED} more commits")
    published = state.delivery.published.branch if state.delivery.published else None
    if published and not done.branch:
        printer.line("You have merged the change and rewritten it since, so push your own branch in its place.")
    elif published and done.commit != published.commit:
        printer.line(("You have changed the branch since the agent's commit was checked.", "yellow"))
    if record and not done.record:
        printer.line(("The session's record is local, so it stays here.", "dim"))
    if done.record:
        printer.line((f"A reviewer gets records with: {FETCH}", "dim"))
    if done.request_url or done.request_error:
        printer.line(done.request_url or (f"No pull request was opened. {done.request_error}", "yellow"))
    if as_json:
        print_json(done)
