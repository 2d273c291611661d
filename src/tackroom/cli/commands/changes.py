"""`changes`: reviewing what a session made."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.commands.sessions import print_sessions
from tackroom.cli.render.output import Printer, has_terminal, print_json
from tackroom.cli.services import locate, open_local_service, open_service
from tackroom.core.errors import Hint, UsageError

if TYPE_CHECKING:
    from tackroom.sessions.review.edited_tests import EditedTests
    from tackroom.sessions.service import Change, SessionService

app = typer.Typer(help="Review change requests. Each has its session's id.", no_args_is_help=True)
_COMMITS_LISTED = 10


@app.command("list")
def list_changes(
    limit: o.Limit = 50,
    before: o.Before = None,
    repo: o.OnlyRepo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """List the sessions that changed files, newest first."""
    results = o.wait(open_service(server, repo, project).list_sessions(limit, before, with_changes=True))
    if as_json:
        print_json(results)
    elif results:
        print_sessions(results)
    else:
        Printer().line("There are no change requests.")


@app.command()
def show(
    session: o.Session,
    patch: Annotated[bool, typer.Option("--patch", help="Only the diff, as `git apply` takes it.")] = False,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Show a change's verdict, checks and diff."""
    from tackroom.cli.render.summary import print_diff

    service = open_service(server, repo, project)
    change = o.wait(service.get_change(o.wait(service.find(session)), as_patch=patch))
    if as_json:
        served = {"commit": change.commit, "diff_is_whole": change.whole} if service.is_remote else {}
        diff = change.diff.decode(errors="replace")
        print_json(change.result.to_json() | {"files": change.files, "diff": diff} | served)
    elif patch and not sys.stdout.isatty():
        sys.stdout.buffer.write(change.diff)
    elif patch:
        print_diff(Printer(), change.diff.decode(errors="replace"))
    else:
        _print_change(Printer(), change)


def _print_change(printer: Printer, change: "Change", *, suggest: bool = True) -> None:
    from tackroom.cli.render.summary import print_diff, print_summary
    from tackroom.cli.render.timeline import Timeline, describe_setting

    result = change.result
    printer.line(*describe_setting(change.state))
    printer.line(("> " + result.task.replace("\n", "\n> "), "bold"))
    printer.line(f"{result.answer or ''}\n")
    print_diff(printer, change.diff.decode(errors="replace"))
    if not change.whole:
        printer.line(("The server has cut the diff off here. The change goes on.", "bold yellow"))
    printer.line()
    for check in result.checks:
        Timeline(printer).check(check)
    print_summary(printer, result, change.state, elsewhere=not suggest, commit=change.commit)


@app.command()
def checkout(
    session: o.Session,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="A new directory outside the project.")] = None,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Make a worktree to try the change in, and print its path."""
    from tackroom.cli.review import run_with_signal_guard

    service = open_local_service(repo, inline=True)
    found = o.wait(service.find(session))
    path = run_with_signal_guard(service.checkout(found, folder))
    Printer(stderr=True).line(("What you run there is the agent's code, outside any sandbox.", "dim"))
    if as_json:
        print_json({"session": found, "path": str(path)})
    else:
        Printer().line(str(path))


@app.command()
def merge(
    session: o.Session,
    commit: Annotated[
        str | None, typer.Option(metavar="SHA", help="On a server, the commit that you reviewed in `changes show`.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Merge it although it needs review, was rejected, or its branch has moved.")
    ] = False,
    hooks: Annotated[
        bool | None,
        typer.Option("--hooks/--no-hooks", help="Run, or skip, those of your git hooks that the change touches."),
    ] = None,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Merge the branch into the one that you are on, with your own hooks and signing. A server merges into its own."""
    from tackroom.cli.review import run_with_signal_guard

    service = open_service(server, repo, project)
    found = o.wait(service.find(session))
    if service.is_remote and commit is None and not force:
        commit = _confirm_commit(service, found)
    accepted = None if force else _confirm_test_edits(service, found, "merge")
    wait = o.wait if service.is_remote else run_with_signal_guard
    _print_confirmation(
        service,
        found,
        wait(service.merge(found, commit=commit, force=force, run_hooks=hooks, accepted=accepted)),
        as_json,
    )


def _confirm_test_edits(service: "SessionService", session: str, action: str) -> "EditedTests | None":
    """Ask about a change that needs review. With no terminal nobody is asked, and the command then refuses it."""
    from tackroom.cli.review import confirm_edited_tests

    edits = o.wait(service.edits_to_accept(session)) if has_terminal() else None
    if edits:
        confirm_edited_tests(o.wait(service.describe(session)), edits, action)
    return edits


def _confirm_commit(service: "SessionService", session: str) -> str:
    """Show the change and ask for its commit. Somebody may have revised it, so only what the user saw is merged."""

    change = o.wait(service.get_change(session, as_patch=False))
    if change.commit is None:
        raise UsageError(f"Session {session} has not finished, so its change has not been checked.")
    if "rejected" in (change.result.verdict, change.result.review):
        raise UsageError(
            "This change was rejected.", Hint("Send it back with", f'changes revise {session} "what to do"')
        )
    if not has_terminal():
        accepting = " --force  # accepts its edits to the tests" if change.result.verdict == "needs_review" else ""
        raise UsageError(
            "A server merges only the commit that you name.",
            Hint("Read it with", f"changes show {session}"),
            Hint("Then merge it with", f"changes merge {session} --commit {change.commit}{accepting}"),
        )
    _print_change(Printer(stderr=True), change, suggest=False)
    # One that needs review gets its own question next.
    if (change.result.verdict, change.result.review) != ("needs_review", "open"):
        typer.confirm(f"Merge commit {change.commit[:8]} into {change.result.project}?", abort=True, err=True)
    return change.commit


@app.command()
def apply(session: o.Session, repo: o.Repo = None, as_json: o.Json = False) -> None:
    """Put the diff in your working tree, uncommitted."""
    from tackroom.cli.review import run_with_signal_guard

    service = open_local_service(repo, inline=True)
    found = o.wait(service.find(session))
    _print_confirmation(service, found, run_with_signal_guard(service.apply(found)), as_json)


@app.command()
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
    accepted = None if force else _confirm_test_edits(open_service(None, repo), found, "push")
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


@app.command()
def revise(
    session: o.Session,
    message: Annotated[str, typer.Argument(help="What to change. `-` reads it from stdin.")],
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Send the change back with a comment. The agent goes on, and the checks run again."""
    from tackroom.cli.render.live import LiveView

    service = open_service(server, repo, project)
    found = o.wait(service.find(session))
    text = o.message_of(message)
    LiveView(service, as_json=as_json).follow(lambda callbacks: service.revise(found, callbacks, text))


@app.command()
def reject(
    session: o.Session,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For the record.")] = "",
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Delete the branch. The session and its files stay in the journal."""
    from tackroom.cli.review import run_with_signal_guard

    service = open_service(server, repo, project)
    found = o.wait(service.find(session))
    wait = o.wait if service.is_remote else run_with_signal_guard
    _print_confirmation(service, found, wait(service.reject(found, reason)), as_json)


def _print_confirmation(service: "SessionService", session: str, confirmation: str, as_json: bool) -> None:
    Printer(stderr=as_json).line(confirmation)
    if as_json:
        print_json(o.wait(service.get(session)))
