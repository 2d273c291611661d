"""Keeping tackroom's files from the machine's other users: its home directory, and small JSON files written atomically.

Everything lies in a few directories right under TACKROOM_HOME, and only their owner may enter those. So the modes of
the files inside do not matter: a workspace keeps ordinary ones, and no umask can open anything. A TACKROOM_HOME that is
already there keeps its own mode, because it may be a directory that has other uses, such as a volume's root.
"""

import json
import os
import stat
import sys
import tempfile
from pathlib import Path
from typing import Any

from tackroom.core.errors import StoreError
from tackroom.core.util.durability import sync_descriptor

# Nothing may be written in TACKROOM_HOME outside these.
DIRECTORIES = (
    *("chat", "checkouts", "control", "journal", "knowledge", "logins", "memory", "notices", "prices", "projects"),
    *("trust", "work"),
)

_OWNER_ONLY = 0o700
_OTHERS = stat.S_IRWXG | stat.S_IRWXO

VERSION = 1


def make_private(home: Path) -> None:
    """Create the directories under `home`, for their owner alone. Call it before anything is written there."""
    try:
        home.mkdir(mode=_OWNER_ONLY, parents=True, exist_ok=True)
        if sys.platform == "win32" or not hasattr(os, "geteuid"):
            # Windows has no such owners or modes. There Python turns this mode into a list of who has access.
            for name in DIRECTORIES:
                (home / name).mkdir(mode=_OWNER_ONLY, exist_ok=True)
            return
        # The owner of the home could replace any directory in it, and so is trusted already.
        owners = {os.geteuid(), home.stat().st_uid}
        for name in DIRECTORIES:
            _restrict_to_owner(home / name, owners)
    except OSError as error:
        raise StoreError(
            f"Cannot keep state in {home}: {error.strerror} ({error.filename}). "
            "Give TACKROOM_HOME or store= a writable directory of your own."
        ) from error


def _restrict_to_owner(directory: Path, owners: set[int]) -> None:
    directory.mkdir(mode=_OWNER_ONLY, exist_ok=True)
    status = directory.stat()
    if not {status.st_uid, directory.lstat().st_uid} <= owners:
        raise StoreError(
            f"{directory} belongs to another user, who could read what tackroom keeps there. "
            "Give TACKROOM_HOME or store= a directory of your own."
        )
    if status.st_mode & _OTHERS:
        directory.chmod(_OWNER_ONLY)
        if directory.stat().st_mode & _OTHERS:
            raise StoreError(
                f"{directory} cannot be closed to other users: its file system ignores permissions. "
                "Give TACKROOM_HOME or store= a directory on another one."
            )


def read_private(path: Path, fix: str) -> dict[str, Any] | None:
    """Read a JSON file that `write_private` wrote. Returns None if there is no such file.

    A damaged file is an error, so that it cannot pass for a new start. `fix` is the advice in that error.
    """
    try:
        found = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}. Check TACKROOM_HOME.") from None
    except ValueError:
        found = None
    if not isinstance(found, dict) or found.get("version") != VERSION:
        raise StoreError(f"{path} is damaged, or from a newer tackroom. {fix}")
    return found


def write_private(home: Path, path: Path, content: dict[str, Any]) -> None:
    """Write a JSON file under `home` atomically, readable by its owner alone."""
    make_private(home)
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".new", delete=False) as file:
            json.dump({**content, "version": VERSION}, file)
            file.flush()
            sync_descriptor(file.fileno())
        os.replace(file.name, path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Check TACKROOM_HOME and its disk.") from None
