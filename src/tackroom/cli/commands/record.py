"""`verify`, `why`, `export`, `fork` and `replay`."""

import gc
import os
import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, print_json
from tackroom.cli.server_url import chosen_server
from tackroom.cli.services import locate, open_service
from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.text import plural, visible

if TYPE_CHECKING:
    from tackroom.record.record import Record

Named = Annotated[str, typer.Argument(metavar="ID|FILE", help="A session's id, `last`, or an exported file.")]


class ExportFormat(StrEnum):
    """The values of `export --format`."""

    jsonl = "jsonl"
    html = "html"
    atif = "atif"


def _collect_rarely() -> None:
    """Collect garbage less often. A record's many objects all stay, and searching them is a sixth of the work."""
    gc.set_threshold(200_000)


def verify(name: Named, repo: o.Repo = None, as_json: o.Json = False) -> None:
    """Check that a record is unchanged, and is the one that its commits name."""
    from dataclasses import asdict

    from tackroom.journal.codec import DamagedEvent
    from tackroom.record.record import BadRecord
    from tackroom.sessions.records.lookup import verify_named

    if chosen_server() and not Path(name).is_file():
        raise UsageError(
            "A server's record is verified as a file.", Hint("Save it with", f"export {name} > record.jsonl")
        )
    _collect_rarely()
    printer = Printer(stderr=as_json)
    try:
        found = o.wait(verify_named(o.open_store(), name, repo or Path()))
    except (BadRecord, DamagedEvent) as error:
        printer.line(("not verified: ", "bold red"), str(error))
        if as_json:
            print_json({"verified": False, "session": error.session, "event": error.seq, "error": visible(str(error))})
        raise typer.Exit(1) from None
    counts = {"event": found.events, "blob": found.blobs, "snapshot": found.snapshots, "subagent": found.children}
    facts = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
    printer.line(("verified: ", "bold green"), f"session {found.session}, {facts}")
    for commit in found.commits:
        how = "was rebased or squashed, and changes the same lines" if commit in found.moved else "has the sealed tree"
        printer.line(f"Commit {commit[:8]} names it, and {how}.")
    if not found.commits:
        printer.line(("No commit here names it, so this shows only that it agrees with itself.", "yellow"))
    elif later := found.later_steps:
        printer.line((f"No commit names its last {plural(later, 'step')}, after event {found.vouched}.", "yellow"))
    if not found.content:
        printer.line("Its content is left out.")
    if as_json:
        print_json({"verified": True, **asdict(found)})


def why(
    place: Annotated[str, typer.Argument(metavar="PATH:LINE", help="Such as src/app.py:42")],
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Show who wrote a line, with which call, who allowed it, and what it cost."""
    from tackroom.cli.render.why import print_why, why_json
    from tackroom.record import why as tracing
    from tackroom.runtime.git.command import Git
    from tackroom.sessions.records.lookup import find_record

    _collect_rarely()
    # Compilers and editors add a column.
    parts = re.fullmatch(r"(.+?)(?::|#L)0*([1-9]\d{0,8})(?::\d+)?:?", place.strip(), re.DOTALL)
    if not parts:
        raise UsageError(f"'{place}' names no line. Give a path and a line from 1 on, such as src/app.py:42")
    project = o.project_of(repo)
    store = o.open_store()
    if not project.is_repository:
        raise UsageError(f"{project.root} is not a git repository, so its lines have no history. Name one with --repo.")
    file = ((repo or Path()) / parts[1]).resolve()
    if not file.is_file() or not file.is_relative_to(project.root):
        raise UsageError(f"There is no file {parts[1]} in {project.root}. Paths start at the current directory.")

    async def open_record(session: str) -> "Record":
        return await find_record(store, session, project.root)

    found = o.wait(
        tracing.why(Git.users(project.root), os.path.relpath(file, project.root), int(parts[2]), open_record)
    )
    if as_json:
        print_json(why_json(found))
    else:
        print_why(Printer(), found)


def export(
    name: Named,
    form: Annotated[
        ExportFormat, typer.Option("--format", help="`jsonl` is the record itself, which `verify` reads.")
    ] = ExportFormat.jsonl,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
) -> None:
    """Write a session to stdout: as its record, as a page for a reviewer, or as an ATIF trajectory."""
    _collect_rarely()
    pieces = o.wait(open_service(server, repo, project).export(name, form.value))
    if sys.stdout.isatty():
        for piece in pieces:
            Printer().line(piece.decode().removesuffix("\n"))
    else:
        sys.stdout.buffer.writelines(pieces)


def fork(
    session: o.Session,
    at: Annotated[int | None, typer.Option(metavar="STEP", help="Counted from 1. By default, the last.")] = None,
    model: o.ModelName = None,
    effort: o.Effort = None,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Make a new session with the history and the files as a step left them."""
    from tackroom.config.model_names import with_absolute_path
    from tackroom.core.config.model_settings import parse_effort
    from tackroom.sessions.queries import current_result
    from tackroom.sessions.records import forking

    store, found = locate(session, repo)
    journal = o.wait(
        forking.fork(
            store,
            found,
            step=at,
            model=with_absolute_path(model, Path.cwd()) if model else None,
            effort=None if effort is None else parse_effort(effort),
        )
    )
    result = o.wait(current_result(journal))
    printer = Printer(stderr=as_json)
    printer.line(
        (f"session {result.session}", "bold"), f", forked from {found} at step {result.steps}, model {result.model}"
    )
    printer.suggest((f"resume {result.session}", "go on from there; add a message to steer it"))
    if as_json:
        print_json(result)


def replay(name: Named, manifest: o.ManifestFile = None, repo: o.Repo = None, as_json: o.Json = False) -> None:
    """Run today's harness and policy over a session's replies, with no model and no effect."""
    from tackroom.cli.render.summary import print_diff
    from tackroom.sessions.records.replaying import replay_named

    found = o.wait(replay_named(o.open_store(), name, repo or Path(), manifest))
    printer = Printer(stderr=as_json)
    for skipped in found.not_compared:
        printer.note(skipped)
    if difference := found.difference:
        printer.line(("differs: ", "bold red"), difference.place)
        print_diff(printer, difference.diff)
    else:
        printer.line(("the same: ", "bold green"), f"{plural(found.steps, 'step')}, {plural(found.calls, 'call')}")
    if as_json:
        print_json(found)
    raise typer.Exit(1 if difference else 0)
