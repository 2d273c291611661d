"""Keeping the files that a command is about to replace, and putting them back.

A backup is a hard link in a directory at the top of the working tree. Both git and tackroom replace a file by making a
new one, so the link keeps the old bytes. Putting it back is a rename, which works on a full disk.

Beside the backups, under `staged`, lies what each file is meant to become. That tells the command's own writes, whole
or cut short, from what a person has written since, which is never thrown away.
"""

import hashlib
import json
import os
import secrets
import shutil
import stat
from collections.abc import Collection
from pathlib import Path
from typing import TypedDict

from tackroom.core.frozen import frozen
from tackroom.core.util.durability import sync_path
from tackroom.runtime import safe_files
from tackroom.runtime.git.command import format_paths

_CHUNK = 1 << 20
_MAX_TEXT_BYTES = 16 << 20


class _PlannedFile(TypedDict):
    """One file's entry in `plan.json`."""

    path: str
    existed: bool
    # Whether the command is meant to change it. git also rewrites uncommitted files while it gives up on a merge.
    changing: bool
    staged_digest: str | None


class _Plan(TypedDict):
    """The content of `plan.json`: what was backed up."""

    files: list[_PlannedFile]
    # Each directory on the way to those files, with its mode, or None if it did not exist.
    directories: dict[str, int | None]


def new_backup_directory(root: Path) -> str:
    return str(root / f".tackroom-undo-{secrets.token_hex(6)}")


@frozen
class Backups:
    """One command's backups of the files under `root`, kept in `directory`."""

    root: Path
    directory: Path

    @property
    def staged(self) -> Path:
        return self.directory / "staged"

    def create(self) -> None:
        self.directory.mkdir(mode=0o700)
        # Hooks and editors must not take it for part of the project.
        (self.directory / ".gitignore").write_text("*\n")
        self.staged.mkdir()
        (self.directory / "old").mkdir()

    def take(self, changing: Collection[bytes], uncommitted: Collection[bytes] = ()) -> None:
        """Back up the files that are to change, and the `uncommitted` ones beside them.

        Call it once the new files are staged. Nothing in the working tree may change until it returns.
        """
        plan = _Plan(files=[], directories={})
        for number, path in enumerate(sorted({*changing, *uncommitted})):
            existed = safe_files.is_file(self.root, path)
            if existed and path in changing:
                link_or_copy(self.root / os.fsdecode(path), self._backup(number))
            elif existed:
                # A hook may write into this one, which would change a link's bytes too.
                shutil.copy2(self.root / os.fsdecode(path), self._backup(number), follow_symlinks=False)
            digest = _digest(self.staged, path)
            plan["files"].append(
                _PlannedFile(path=os.fsdecode(path), existed=existed, changing=path in changing, staged_digest=digest)
            )
            for place in (path, *safe_files.parents(path)):
                mode = safe_files.mode_of(self.root, place) or 0
                plan["directories"][os.fsdecode(place)] = stat.S_IMODE(mode) if stat.S_ISDIR(mode) else None
        draft = self.directory / "plan.new"
        draft.write_text(json.dumps(plan))
        sync_path(draft)
        sync_path(self.directory / "old")
        draft.rename(self.directory / "plan.json")
        sync_path(self.directory)

    @property
    def is_taken(self) -> bool:
        return (self.directory / "plan.json").exists()

    def changing(self) -> list[bytes]:
        return [os.fsencode(file["path"]) for file in self._plan()["files"] if file["changing"]]

    def restore(self, *, after_a_kill: bool) -> list[str]:
        """Put every file back, and return notes for the user. It may be cut off and run again.

        After a kill, a file that somebody else has written holds the user's later work, and stays. Before one, it is
        most likely a hook's doing, and is moved aside.
        """
        if not self.is_taken:
            return []
        plan = self._plan()
        left = set[bytes]()
        moved = set[bytes]()
        to_restore: list[tuple[Path, bytes]] = []
        for number, file in enumerate(plan["files"]):
            path = os.fsencode(file["path"])
            backup = self._backup(number)
            if file["existed"] and self._is_in_place(backup, path):
                continue
            if not safe_files.is_file(self.root, path):
                pass
            elif self._is_own_write(file, backup):
                (self.root / file["path"]).unlink()
            elif after_a_kill:
                left.add(path)
            else:
                self._keep(self.root / file["path"], path)
                moved.add(path)
            if file["existed"]:
                to_restore.append((backup, path))
        self._restore_directories(plan["directories"])
        for backup, path in to_restore:
            # Where something else now stands, the backup may be the only copy of an uncommitted edit.
            if safe_files.is_vacant(self.root, path):
                shutil.move(backup, self.root / os.fsdecode(path))
            else:
                self._keep(backup, path)
                moved.add(path)
        notes = []
        if left:
            notes.append(f"Written by something else meanwhile, and left as they are: {format_paths(left)}.")
        if moved:
            notes.append(
                f"Other versions of {format_paths(moved)} are in {self._kept}. Delete that when you have looked."
            )
        return notes

    def give_up(self) -> list[str]:
        """Keep the uncommitted files that differ from their backups, and return notes for the user."""
        kept = []
        for number, file in enumerate(self._plan()["files"]):
            path = os.fsencode(file["path"])
            if not file["changing"] and not self._is_in_place(self._backup(number), path):
                self._keep(self._backup(number), path)
                kept.append(path)
        return [f"Earlier versions of {format_paths(kept)} are in {self._kept}."] if kept else []

    def discard(self) -> None:
        """Delete the backups. Whatever was moved aside stays."""
        if not self._kept.exists():
            safe_files.remove(self.directory)
            return
        (self.directory / "plan.json").unlink(missing_ok=True)
        for entry in self.directory.iterdir():
            if entry.name not in (self._kept.name, ".gitignore"):
                safe_files.remove(entry)

    @property
    def _kept(self) -> Path:
        return self.directory / "kept"

    def _plan(self) -> _Plan:
        plan: _Plan = json.loads((self.directory / "plan.json").read_bytes())
        return plan

    def _backup(self, number: int) -> Path:
        return self.directory / "old" / str(number)

    def _is_in_place(self, backup: Path, path: bytes) -> bool:
        """Whether the file was never replaced, or an earlier attempt has put it back."""
        if not os.path.lexists(backup):
            return True
        if not safe_files.is_file(self.root, path):
            return False
        old = backup.lstat()
        now = (self.root / os.fsdecode(path)).lstat()
        if os.path.samestat(old, now):
            return True
        return old.st_mode == now.st_mode and _digest(self.root, path) == _digest(
            backup.parent, os.fsencode(backup.name)
        )

    def _is_own_write(self, file: _PlannedFile, backup: Path) -> bool:
        """Whether the file holds what the command wrote, whole or cut short."""
        path = os.fsencode(file["path"])
        digest = _digest(self.root, path)
        # A write that a full disk or a kill cut short has left the start of the new content, or of the old.
        size = (self.root / file["path"]).lstat().st_size
        starts = (_digest(self.staged, path, size), _digest(backup.parent, os.fsencode(backup.name), size))
        if digest in (file["staged_digest"], *starts):
            return True
        # When git puts an uncommitted edit back, it gives it the line endings of a checkout.
        old = _without_carriage_returns(backup)
        now = _without_carriage_returns(self.root / file["path"])
        return old is not None and now is not None and old.startswith(now)

    def _keep(self, source: Path, path: bytes) -> None:
        target = self._kept / os.fsdecode(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)

    def _restore_directories(self, directories: dict[str, int | None]) -> None:
        safe_files.remove_if_empty(self.root, (os.fsencode(name) for name, mode in directories.items() if mode is None))
        for name, mode in sorted(directories.items()):
            if mode is not None and safe_files.is_vacant(self.root, os.fsencode(name)):
                (self.root / name).mkdir()
                (self.root / name).chmod(mode)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        # The file is on another file system, or on one with no hard links.
        shutil.copy2(source, target, follow_symlinks=False)


def _without_carriage_returns(file: Path) -> bytes | None:
    """A file's content less its carriage returns. None for all but a regular file of a size that text has."""
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MAX_TEXT_BYTES:
        return None
    return file.read_bytes().replace(b"\r", b"")


def _digest(root: Path, path: bytes, size: int | None = None) -> str | None:
    """The digest of a file's content or a link's target, or of their first `size` bytes. None if there is neither."""
    entry = safe_files.open_entry(root, path)
    if entry is None:
        return None
    digest = hashlib.sha256()
    remaining = entry.size if size is None else size
    with entry.content:
        while chunk := entry.content.read(min(_CHUNK, remaining)):
            digest.update(chunk)
            remaining -= len(chunk)
    return digest.hexdigest()
