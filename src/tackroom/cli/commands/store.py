"""`store` and `prune`: maintaining the store."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, print_json
from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.home import tackroom_home
from tackroom.core.util.text import plural
from tackroom.core.util.units import parse_duration, parse_size

app = typer.Typer(help="The PostgreSQL database that TACKROOM_DATABASE_URL names.", no_args_is_help=True)
_LISTED = 20


@app.command()
def copy(as_json: o.Json = False) -> None:
    """Copy all of TACKROOM_HOME's store into the database, which must be empty, and check the copy."""
    from tackroom.sessions.opening import open_store
    from tackroom.sessions.storage.copying import copy_store

    url = _url()
    home = tackroom_home()
    if not (home / "journal/journal.sqlite").exists():
        raise UsageError(f"There is no store in {home}. Set TACKROOM_HOME to the directory that has it.")
    with tempfile.TemporaryDirectory() as empty, closing(open_store(Path(empty), url)) as verifier:
        copied = o.wait(copy_store(open_store(home, None), open_store(home, url), verifier))
    printer = Printer(stderr=as_json)
    rows = copied.rows
    memories = f"{copied.memories:,} {'memory' if copied.memories == 1 else 'memories'}"
    printer.line(
        f"Copied and checked {plural(rows['sessions'], 'session')} with {plural(rows['events'], 'event')} and their "
        f"files, {memories} and {plural(copied.collections, 'collection')}."
    )
    key = home / "control/key.json"
    if rows["secrets"] and key.exists():
        printer.line(f"Give every server and worker the `key` in {key} as TACKROOM_SECRET_KEY, or no secret opens.")
    if as_json:
        print_json(copied)


@app.command()
def upgrade(as_json: o.Json = False) -> None:
    """Bring the database to this version's format. First stop all that uses it, and back it up."""
    from tackroom.sessions.opening import open_store

    store = open_store(tackroom_home(), _url(), upgrade=True)
    version = o.wait(store.format())
    Printer(stderr=as_json).line(f"The database has format {version}.")
    if as_json:
        print_json({"format": version})


def _url() -> str:
    from tackroom.sessions.opening import DATABASE_URL, database_url

    if (url := database_url()) is None:
        raise UsageError(f"Set {DATABASE_URL} to the database, such as postgresql://user@db.example.com/tackroom.")
    return url


def prune(
    older_than: Annotated[
        str | None, typer.Option(metavar="30d", help="Sessions that were last used before then.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="5GiB", help="The oldest, until the rest fit in this.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: o.Json = False,
) -> None:
    """Delete old sessions from this machine. Unmerged work and sessions that can go on are kept."""
    from pydantic import ByteSize

    from tackroom.sessions import pruning

    if older_than is None and max_size is None:
        raise UsageError(
            "Say which sessions. --dry-run only lists them.",
            Hint("By age", "prune --older-than 30d"),
            Hint("By size", "prune --max-size 5GiB"),
        )
    try:
        size = None if max_size is None else parse_size(max_size)
    except ValueError as error:
        raise UsageError(f"--max-size {error}.") from None
    age = None
    if older_than is not None:
        age = 0 if older_than.strip().rstrip("smhd") == "0" else parse_duration(older_than)
    if age and older_than and older_than.strip().isdigit():
        raise UsageError(f"--older-than {older_than} has no unit. Write it like {older_than.strip()}d or 12h.")
    done = o.wait(pruning.prune(o.open_store(), older_than=age, max_size=size, dry_run=dry_run))
    if as_json:
        print_json(done)
        return
    printer = Printer()
    lines = [f"{'would remove' if dry_run else 'removed'} {session}" for session in done.removed[:_LISTED]]
    lines += [f"kept {session}: {why}" for session, why in list(done.kept.items())[:_LISTED]]
    if done.guests:
        guests = f"{plural(done.guests, 'installed guest')}, {ByteSize(done.guests_size).human_readable()}"
        lines.append(f"{'would remove' if dry_run else 'removed'} {guests}")
    for line in lines:
        printer.line(f"  {line}")
    before = ByteSize(done.size_before).human_readable()
    after = ByteSize(done.size_after).human_readable()
    if dry_run:
        verb = "Would remove"
        sizes = f"{before} would be about {after}"
    else:
        verb = "Removed"
        sizes = f"{before} is now {after}"
    printer.line(
        (f"{verb} {plural(len(done.removed), 'session')}, and kept {len(done.kept)} that were due. {sizes}.", "bold")
    )
