"""`changes`: reviewing what a session made."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.looking import newest, print_sessions
from tackroom.cli.output import Printer, print_json
from tackroom.cli.running import go_on

if TYPE_CHECKING:
    from tackroom.journal.store import Store

app = typer.Typer(help="Review change requests. Each has its session's id.", no_args_is_help=True)


@app.command("list")
def list_changes(
    limit: o.Limit = 50, before: o.Before = None, repo: o.OnlyRepo = None, as_json: o.Json = False
) -> None:
    """List the sessions that changed files, newest first."""
    results = newest(limit, before, repo, with_changes=True)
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
    as_json: o.Json = False,
) -> None:
    """The verdict, the checks and the diff."""
    from tackroom.cli.summary import print_diff, print_summary
    from tackroom.cli.timeline import Timeline, describe_setting
    from tackroom.journal.log import Journal
    from tackroom.sessions.changes import change_request
    from tackroom.sessions.queries import result_to_show

    store, found = o.locate(session, repo)
    journal = o.wait(Journal.open(store, found))
    result, request = o.wait(result_to_show(journal)), change_request(store, journal.state)
    diff, printer = o.wait(request.diff(binary=patch)), Printer()
    if as_json:
        print_json(result.to_json() | {"files": o.wait(request.files()), "diff": diff.decode(errors="replace")})
    elif patch and not sys.stdout.isatty():
        sys.stdout.buffer.write(diff)
    elif patch:
        print_diff(printer, diff.decode(errors="replace"))
    else:
        printer.line(*describe_setting(journal.state))
        printer.line(("> " + result.task.replace("\n", "\n> "), "bold"))
        printer.line(f"{result.answer or ''}\n")
        print_diff(printer, diff.decode(errors="replace"))
        printer.line()
        for check in result.checks:
            Timeline(printer).check(check)
        print_summary(printer, result, journal.state)


@app.command()
def checkout(
    session: o.Session,
    folder: Annotated[Path | None, typer.Argument(help="A new folder outside the project.")] = None,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Make a worktree to try the change in, and print its path."""
    from tackroom.journal.log import Journal
    from tackroom.sessions.changes import change_request

    store, found = o.locate(session, repo)
    path = o.wait(change_request(store, o.wait(Journal.open(store, found)).state).checkout(folder))
    Printer(stderr=True).line(("What you run there is the agent's code, outside any sandbox.", "dim"))
    if as_json:
        print_json({"session": found, "path": str(path)})
    else:
        Printer().line(str(path))


@app.command()
def merge(
    session: o.Session,
    force: Annotated[
        bool, typer.Option("--force", help="Merge it although it was rejected, or its branch has moved.")
    ] = False,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Merge the branch into the one that you are on. Your own hooks and signing apply."""
    from tackroom.sessions import changes

    store, found = o.locate(session, repo)
    _done(store, found, o.wait(changes.merge(store, found, force=force)), as_json)


@app.command()
def apply(session: o.Session, repo: o.Repo = None, as_json: o.Json = False) -> None:
    """Put the diff in your working tree, uncommitted."""
    from tackroom.sessions import changes

    store, found = o.locate(session, repo)
    o.wait(changes.apply(store, found))
    _done(store, found, "Applied to your working tree.", as_json)


@app.command()
def push(
    session: o.Session,
    remote: Annotated[str | None, typer.Option(metavar="NAME", help="By default, where `git push` would go.")] = None,
    record: Annotated[bool, typer.Option(help="Send the record too, unless the manifest keeps it local.")] = True,
    pr: Annotated[bool, typer.Option(help="Open a pull request, if you have gh or glab.")] = True,
    force: Annotated[bool, typer.Option("--force", help="Push a change that was rejected, or began --dirty.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before sending the record.")] = False,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Send the branch and its record to your remote, and open a pull request. Your own hooks apply."""
    from tackroom.cli.live import has_terminal
    from tackroom.journal.log import Journal
    from tackroom.sessions import pushing
    from tackroom.sessions.records import FETCH

    (store, found), printer = o.locate(session, repo), Printer(stderr=as_json)
    planned = o.wait(pushing.plan_push(store, found, remote, with_record=record, force=force))
    if planned.record and o.wait(Journal.open(store, found)).state.record == "full":
        warning = (
            "The record holds the session's prompts, command output and every version of its files. All who can read "
            f"{planned.remote} will be able to read them. --no-record sends the branch alone."
        )
        printer.line((warning, "yellow"))
        if has_terminal() and not yes:
            typer.confirm("Push the record too?", abort=True, err=True)
    done = o.wait(pushing.push(store, planned, with_request=pr))
    printer.line(f"Pushed {' and '.join(filter(None, (done.branch, done.record)))} to {done.remote}.")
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
    as_json: o.Json = False,
) -> None:
    """Send the change back with a comment. The agent goes on, and the checks run again."""
    go_on(*o.locate(session, repo), o.message_of(message), None, as_json=as_json)


@app.command()
def reject(
    session: o.Session,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For the record.")] = "",
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Delete the branch. The session and its files stay in the journal."""
    from tackroom.sessions import changes

    store, found = o.locate(session, repo)
    _done(store, found, o.wait(changes.reject(store, found, reason)), as_json)


def _done(store: "Store", session: str, said: str, as_json: bool) -> None:
    from tackroom.sessions.queries import get_result

    Printer(stderr=as_json).line(said)
    if as_json:
        print_json(o.wait(get_result(store, session)))
