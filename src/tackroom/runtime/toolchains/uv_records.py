"""Keeping uv from building the project again in each new sandbox.

uv notes, in the record of a package that it built from a directory, when that directory's pyproject.toml was last
changed and when its `src` was made. A clone has other dates than the files that it was copied from. So `uv run` would
build again, which needs the index. The record is given the clone's dates, in the sandbox's own layer. If uv changes the
format, the record no longer matches, and uv builds as it otherwise would.
"""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tackroom.runtime import safe_files
from tackroom.runtime.workspace.overlay.upper import copy_up

_DATED_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def redate_editable_installs(environment: Path, layer: Path, project: Path, files: Path, lower: Path | None) -> None:
    """Write into `layer`, which must be new, the records of `environment` for the clone at `files`.

    `lower` is the checkout under those, if they are an overlay's upper directory.
    """
    if b"\nuv =" not in (safe_files.read_small(environment, b"pyvenv.cfg") or b""):
        return
    for origin in environment.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        record = origin.with_name("uv_cache.json").relative_to(environment)
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            source = _json(environment, origin.relative_to(environment))
            place = Path(os.path.normpath(unquote(source["url"].removeprefix("file://")))).relative_to(project)
            if lower:
                # A copy-up gives a file another date, so it is done before the dates are taken.
                for name in (*_DATED_FILES, "src"):
                    copy_up(files, lower, bytes(place / name))
            manifest = safe_files.read_small(files, bytes(place / "pyproject.toml"))
            # A project that names its own keys is built from more than those files.
            if source["dir_info"].get("editable") and manifest and b"cache-keys" not in manifest:
                text = json.dumps(_redated(_json(environment, record), files / place, (lower or files) / place))
                (layer / record).parent.mkdir(parents=True, exist_ok=True)
                (layer / record).write_text(text)


def holds_only_dates(layer: Path) -> bool:
    """Whether a layer has nothing but such records and uv's lock, so that a new one can take its place."""
    records = [record.relative_to(layer) for record in layer.glob("lib/*/site-packages/*.dist-info/uv_cache.json")]
    known = {Path(".lock"), *records, *(parent for record in records for parent in record.parents)}
    return bool(records) and all(entry.relative_to(layer) in known for entry in layer.rglob("*"))


def is_dated(path: bytes) -> bool:
    """Whether uv builds a package again when this file changes."""
    return os.fsdecode(os.path.basename(path)) in _DATED_FILES


def _json(root: Path, path: Path) -> Any:
    return json.loads(safe_files.read_small(root, bytes(path)) or b"")


def _redated(record: dict[str, Any], source: Path, below: Path) -> dict[str, Any]:
    changed = max(os.lstat(source / name).st_ctime_ns for name in _DATED_FILES if os.path.lexists(source / name))
    record["timestamp"] = _timestamp(changed)
    directories = record.get("directories", {})
    if isinstance(directories.get("src"), int):
        # A merged directory has the lower one's number.
        directories["src"] = os.lstat((below if (below / "src").is_dir() else source) / "src").st_ino
    elif directories.get("src"):
        # Python has no call for a file's time of birth on Linux.
        born = subprocess.run(["stat", "--format=%.9W", source / "src"], capture_output=True, env={}).stdout
        directories["src"] = _timestamp(int(born.replace(b".", b"")))
    return record


def _timestamp(nanoseconds: int) -> dict[str, int]:
    seconds, rest = divmod(nanoseconds, 10**9)
    return {"secs_since_epoch": seconds, "nanos_since_epoch": rest}
