"""`changes push`."""

from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.commands.changes.deciding import confirm_test_edits, print_confirmation
from tackroom.cli.render.output import Printer, has_terminal, print_json
from tackroom.cli.services import locate, open_service

if TYPE_CHECKING:
    from tackroom.journal.state.session import State
    from tackroom.sessions.review.pushing import Push

_COMMITS_LISTED = 10


def push(
    session: o.Session,
    remote: Annotated[str | None, typer.Option(metavar="NAME", help="By default, where `git push` would go.")] = None,
    record: Annotated[bool, typer.Option(help="Send the record too, unless the manifest keeps it local.")] = True,
    pr: Annotated[bool, typer.Option(help="Open a pull request, or update the one that it has.")] = True,
    into: Annotated[
        str | None, typer.Option(metavar="OWNER/NAME", help="Open it in this repository. By default, a fork's parent.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Push a change that needs review, was rejected, or began --dirty.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask before sending a full record, unpushed commits or CI edits.")
    ] = False,
    commit: o.Commit = None,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Send the branch and its record to your remote, and open or update its pull request. Your own hooks apply."""
    from tackroom.journal.log import Journal
    from tackroom.sessions.forge import pushing
    from tackroom.sessions.review.pushing import plan_push

    service = open_service(server, repo, project)
    if service.is_remote:
        from tackroom.client.service import RemoteSessionService
        from tackroom.client.unsupported import require_servable_push

        assert isinstance(service, RemoteSessionService)
        require_servable_push(remote=remote, record=record, pr=pr, into=into, force=force)
        found = o.wait(service.find(session))
        print_confirmation(service, found, o.wait(service.allow_push(found, commit)), as_json=as_json)
        return
    (store, found) = locate(session, repo)
    printer = Printer(stderr=as_json)
    accepted = None if force else confirm_test_edits(service, found, "push")
    planned = o.wait(plan_push(store, found, remote, with_record=record, force=force, accepted=accepted, seen=commit))
    state = o.wait(Journal.open(store, found)).state
    _confirm(printer, state, planned, asks=has_terminal() and not yes)
    done = o.wait(pushing.push(store, planned, with_request=pr, into=into))
    _print_push(printer, state, done, wanted_record=record)
    for place, line in enumerate(pushing.outcome_lines(done)):
        printer.line((line, "yellow" if place or done.request_error else ""))
    if as_json:
        print_json(done)


def _confirm(printer: Printer, state: "State", planned: "Push", *, asks: bool) -> None:
    if planned.record and state.delivery.record == "full":
        warning = (
            "The record holds the session's prompts, calls and command output. All who can read "
            f"{planned.remote} will be able to read them. --no-record sends the branch alone."
        )
        printer.line((warning, "yellow"))
        if asks:
            typer.confirm("Push the record too?", abort=True, err=True)
    if planned.unpushed_base:
        printer.line(("The change is on top of commits that you have not pushed. They go with it:", "yellow"))
        _print_commits(printer, planned.unpushed_base)
        if asks:
            typer.confirm("Push them too?", abort=True, err=True)
    if planned.ci_files:
        warning = (
            f"The change edits what CI runs: {', '.join(planned.ci_files)}. A push may run that with the repository's "
            "secrets, before anybody has reviewed it."
        )
        printer.line((warning, "yellow"))
        if asks:
            typer.confirm("Have you read it, and want it pushed?", abort=True, err=True)


def _print_commits(printer: Printer, commits: tuple[str, ...]) -> None:
    for commit in commits[:_COMMITS_LISTED]:
        printer.line(f"  {commit}")
    if len(commits) > _COMMITS_LISTED:
        printer.line(f"  and {len(commits) - _COMMITS_LISTED} more commits")


def _print_push(printer: Printer, state: "State", done: "Push", *, wanted_record: bool) -> None:
    from tackroom.sessions.records.lookup import FETCH

    printer.line(f"Pushed {' and '.join(filter(None, (done.branch, done.record)))} to {done.remote}.")
    _print_commits(printer, done.commits)
    published = state.delivery.published.branch if state.delivery.published else None
    if published and not done.branch:
        printer.line("You have merged the change and rewritten it since, so push your own branch in its place.")
    elif published and done.commit != published.commit:
        printer.line(("You have changed the branch since the agent's commit was checked.", "yellow"))
    if wanted_record and not done.record:
        printer.line(("The session's record is local, so it stays here.", "dim"))
    if done.record:
        printer.line((f"A reviewer gets records with: {FETCH}", "dim"))
