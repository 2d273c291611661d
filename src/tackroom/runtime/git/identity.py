"""Recognising a session's repository: after it was moved, and when another stands at its path.

A checkout is known by the inode and the birth time of its `.git`, which move with it and outlast any rewriting of its
history, so nothing is written there. A copy or a fresh clone is taken for the same repository if it has the same first
commit and the same `origin`.
"""

import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.util.ids import digest
from tackroom.core.workspace import Base
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.project import settings
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.private_files import read_private, write_private


def checkout_id(root: Path) -> str:
    """An id of the checkout at `root`, from the inode and the birth time of its `.git`.

    It is empty where there is no .git, or the file system keeps no birth time, since an inode alone is soon used again.
    """
    if sys.platform != "linux":
        # Only Linux has this `stat`. Elsewhere a checkout is known by its first commit and its `origin`.
        return ""
    # Python's own `stat` has no birth time on Linux.
    command = ["stat", "--dereference", "--format=%i %.9W", "--", str(root / ".git")]
    facts = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout.decode().replace(",", ".")
    return digest(facts)[:32] if re.fullmatch(r"\d+ [1-9][\d.]*\n", facts) else ""


def last_known_location(home: Path, checkout: str) -> Path | None:
    """The path that `record_location` last stored for a checkout."""
    noted = read_private(home / "journal/checkouts" / checkout, "Delete it.") if checkout else None
    return Path(noted["root"]) if noted else None


def record_location(home: Path, checkout: str, root: Path) -> None:
    write_private(home, home / "journal/checkouts" / checkout, {"root": str(root)})


def origin_of(config: Mapping[str, str]) -> str:
    """A digest of the remote's address, less any credential in it, which may change."""
    address = re.sub("//[^/]*@", "//", config.get("remote.origin.url", ""))
    return digest(address.removesuffix("/").removesuffix(".git"))[:16]


def is_repository_of(store: SnapshotStore, base: Base, root: Path, *, any_origin: bool = False) -> bool:
    """Whether the checkout at `root` is the repository that a session began in, or a copy or clone of it."""
    if not root.is_dir():
        return False
    user = Git.users(root)
    # Were it no repository, git would find one in a directory above.
    if user.maybe("rev-parse", "--show-toplevel") != str(root):
        return False
    checkout = checkout_id(root)
    if checkout and checkout == base.checkout:
        return True
    if not any_origin and base.origin not in ("", origin_of(settings(user))):
        return False
    if base.commit is None:
        return any_origin or not base.checkout
    first = store.git.text("rev-list", "--first-parent", "--max-parents=0", base.commit)
    return any(user.objects(base.commit, first))


def repository_of(store: SnapshotStore, base: Base) -> Git:
    """Git in the user's checkout. Raises `UsageError` unless that is the session's repository."""
    root = Path(base.root)
    if not is_repository_of(store, base, root):
        problem = "is not the git repository that the session began in" if root.exists() else "is gone"
        raise UsageError(
            f"{root} {problem}. Nothing was changed. If the project has moved, run this command in its new place, or "
            "name that with --repo."
        )
    return Git.users(root)
