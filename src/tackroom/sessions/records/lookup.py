"""Finding a record in the journal, in the repository's refs or in a file, and verifying or exporting it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tackroom.core.errors import SessionQueued, UsageError
from tackroom.journal.bundle import lines_of
from tackroom.journal.log import Journal
from tackroom.journal.storage.store import Store
from tackroom.record.reading import from_file, from_repository, sessions_in
from tackroom.record.record import Record, from_store
from tackroom.record.verify import Verified, require_prefix, verify
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.project import find_project
from tackroom.runtime.git.publish import RECORDS
from tackroom.sessions.moves import follow_checkout
from tackroom.sessions.queries import Ambiguous, find_session, only_one, result_to_show
from tackroom.sessions.result import Result, result_of

FETCH = f"git fetch origin '{RECORDS}*:{RECORDS}*'"


def repository_at(directory: Path) -> Git | None:
    git = Git.users(directory)
    return git if directory.is_dir() and git.maybe("rev-parse", "--git-dir") else None


async def find_record(store: Store, name: str, directory: Path) -> Record:
    if _is_file(name):
        return from_file(Path(name), repository_at(directory))
    try:
        return await from_store(store, await find_session(store, name, await _project(store, name, directory)))
    except UsageError as error:
        if isinstance(error, SessionQueued | Ambiguous) or not (git := repository_at(directory)):
            raise
        prefix = name.strip().lower().removeprefix("tackroom/")
        known = sessions_in(git)
        found = known[:1] if name == "last" else [session for session in known if prefix and session.startswith(prefix)]
        if not found:
            raise UsageError(f"{error}\nIf it ran on another machine, get its record with: {FETCH}") from None
        return from_repository(git, only_one(found, f"session '{name}'", "sessions"))


def _is_file(name: str) -> bool:
    """Whether a name is a file's path. No id has a dot, and the only slash in one follows `tackroom`."""
    return Path(name).is_file() or "." in name or "/" in name.removeprefix("tackroom/")


async def _project(store: Store, name: str, directory: Path) -> str:
    if name != "last":
        return ""
    root = find_project(directory).root
    await follow_checkout(store, root)
    return str(root)


async def result_in(store: Store, record: Record) -> Result[Any]:
    if record.live:
        return await result_to_show(Journal.of(store, record.session, record.chains[record.session]))
    return result_of(record.fold(), driven=False)


async def verify_named(store: Store, name: str, directory: Path) -> Verified:
    """Verify a record. Every copy of it that is at hand must agree."""
    record = await find_record(store, name, directory)
    session = record.session
    git = repository_at(directory)
    journal = record if record.live else None
    if not journal and session in await store.index.sessions_named(session):
        require_prefix(record, await from_store(store, session), name)
    if journal and journal.started.base and not (git and git.commit(RECORDS + session)):
        git = repository_at(Path(await store.index.project_of(session) or ""))
    if journal and git and git.commit(RECORDS + session):
        copy = from_repository(git, session)
        require_prefix(copy, journal, RECORDS + session)
        verify(copy, git, with_snapshots=True)
    return verify(record, git, with_snapshots=not _is_file(name))


async def exported(store: Store, record: Record, form: str) -> Iterable[bytes]:
    if form == "jsonl":
        return lines_of(record.chains)
    if form == "atif":
        from tackroom.record.atif import trajectory

        return [json.dumps(trajectory(record), indent=2).encode() + b"\n"]
    from tackroom.record.page.overview import page_of
    from tackroom.record.page.rendering import render

    # Only this machine can tell a session that is running from one whose driver has died.
    return [render(page_of(record, (await result_in(store, record)).status)).encode()]
