"""What the files of memory and of knowledge have in common: a version, and errors in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from tackroom.core.errors import StoreError


def require_version(connection: apsw.Connection, path: Path, version: int, *, oldest: int | None = None) -> None:
    if not (oldest or version) <= (found := connection.pragma("user_version")) <= version:
        advice = "Upgrade tackroom to open it" if found > version else "Move it away"
        raise StoreError(f"{path} has format {found}, and this tackroom reads {version}. {advice}. It is unchanged.")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise StoreError(f"{path} is damaged ({error}). Restore it from a backup, or delete it.") from error
    except (apsw.Error, OSError) as error:
        raise StoreError(f"Cannot use {path}: {error}. Check that its disk has room and that it is yours.") from error
