"""Small JSON files that only their owner may read, and that no reader ever finds half written."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from tackroom.core.errors import StoreError
from tackroom.runtime.private_home import make_private

VERSION = 1


def read_private(path: Path, fix: str) -> dict[str, Any] | None:
    """None if there is no such file. A damaged one is an error, so that it cannot pass for a new start."""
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
    make_private(home)
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".new", delete=False) as file:
            json.dump({**content, "version": VERSION}, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}. Check TACKROOM_HOME and its disk.") from None
