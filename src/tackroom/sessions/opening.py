"""Opening the store: a directory's own, or the PostgreSQL database that machines share."""

import os
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.util.extras import require
from tackroom.journal.storage.store import Store
from tackroom.runtime.private_files import make_private

DATABASE_URL = "TACKROOM_DATABASE_URL"
TEMPORAL_ADDRESS = "TACKROOM_TEMPORAL_ADDRESS"


def database_url() -> str | None:
    return os.environ.get(DATABASE_URL, "").strip() or None


def temporal_address() -> str | None:
    if (address := os.environ.get(TEMPORAL_ADDRESS, "").strip() or None) and not database_url():
        raise UsageError(f"{TEMPORAL_ADDRESS} is set, and a fleet also needs PostgreSQL. Set {DATABASE_URL}.")
    return address


def checked_url(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise UsageError("A shared store is PostgreSQL, at an address like postgresql://user@db.example.com/tackroom.")
    return url


def require_fleet_extra(*modules: str) -> None:
    require("A store on PostgreSQL, or a fleet,", "fleet", *modules)


def open_store(home: Path, url: str | None, *, upgrade: bool = False) -> Store:
    """Open the store. With a database, `home` holds only what can be made again from it."""
    make_private(home)
    if url is None:
        return Store(home)
    require_fleet_extra("psycopg", "psycopg_pool")
    from tackroom.journal.storage.epochs import Epochs
    from tackroom.journal.storage.postgres import Postgres
    from tackroom.sessions.storage.snapshot_packs import DatabasePackStore

    database = Postgres(checked_url(url), upgrade=upgrade)
    store = Store(home, shared=(database, Epochs(database)))
    store.pack_store = DatabasePackStore(home, database)
    return store
