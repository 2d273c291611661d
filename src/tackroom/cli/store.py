"""`store`."""

import tempfile
from contextlib import closing
from pathlib import Path

import typer

from tackroom.cli import options as o
from tackroom.cli.output import Printer, print_json
from tackroom.core.errors import UsageError
from tackroom.core.words import plural
from tackroom.sessions.home import tackroom_home

app = typer.Typer(help="The PostgreSQL database that TACKROOM_DATABASE_URL names.", no_args_is_help=True)


@app.command()
def copy(as_json: o.Json = False) -> None:
    """Copy all of TACKROOM_HOME's store into the database, which must be empty, and check the copy."""
    from tackroom.fleet.copying import copy_store
    from tackroom.sessions.opening import open_store

    url, home = _url(), tackroom_home()
    if not (home / "journal/journal.sqlite").exists():
        raise UsageError(f"There is no store in {home}. Set TACKROOM_HOME to the folder that has it.")
    with tempfile.TemporaryDirectory() as empty, closing(open_store(Path(empty), url)) as witness:
        copied = o.wait(copy_store(open_store(home, None), open_store(home, url), witness))
    printer, rows = Printer(stderr=as_json), copied.rows
    memories = f"{copied.memories:,} {'memory' if copied.memories == 1 else 'memories'}"
    printer.line(
        f"Copied and checked {plural(rows['sessions'], 'session')} with {plural(rows['events'], 'event')} and their "
        f"files, {memories} and {plural(copied.collections, 'collection')}."
    )
    if rows["secrets"] and (key := home / "control/key.json").exists():
        printer.line(f"Give every server and worker the `key` in {key} as TACKROOM_SECRET_KEY, or no secret opens.")
    if as_json:
        print_json(copied)


@app.command()
def upgrade(as_json: o.Json = False) -> None:
    """Bring the database to this version's format. First stop all that uses it, and back it up."""
    from tackroom.sessions.opening import open_store

    store = open_store(tackroom_home(), _url(), upgrade=True)
    ((version,),) = store.database.query("SELECT MAX(version) FROM migrations")
    Printer(stderr=as_json).line(f"The database has format {version}.")
    if as_json:
        print_json({"format": version})


def _url() -> str:
    from tackroom.sessions.opening import DATABASE_URL, database_url

    if (url := database_url()) is None:
        raise UsageError(f"Set {DATABASE_URL} to the database, such as postgresql://user@db.example.com/tackroom.")
    return url
