"""Merging into a project whose source is a checkout on the server's own disk.

There a push also changes somebody's files, and runs their hooks. So it is held to the rules of a merge of their own.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tackroom.core.errors import GitError
from tackroom.runtime.git import Git
from tackroom.runtime.publish import worktrees_by_branch
from tackroom.runtime.review import hooks
from tackroom.runtime.review.branch_move import (
    change_from_head,
    moving_branch,
    require_nothing_lost,
    require_nothing_under_way,
)
from tackroom.runtime.review.undo_log import UndoLog, locked

# Those that run once the pushed files are in place.
_HOOKS = (
    "push-to-checkout",
    "reference-transaction",
    "post-index-change",
    "post-receive",
    "post-update",
    "pre-auto-gc",
)


def directory_of(source: str) -> Path | None:
    if source.startswith("file://"):
        return Path(unquote(urlsplit(source).path))
    return Path(source) if source.startswith("/") else None


@contextlib.contextmanager
def guarding_files(log: UndoLog, source: str, branch: str, clone: Path, commit: str) -> Iterator[None]:
    """The block pushes `commit` from the `clone`. A source that does not have the branch checked out needs no guard."""
    directory = directory_of(source)
    root = worktrees_by_branch(Git.users(directory)).get(branch) if directory else None
    if root is None:
        yield
        return
    user = Git.users(root)
    with locked(log.home, root):
        require_nothing_under_way(user)
        fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        user.configured({"protocol.file.allow": "always", "protocol.version": "2"}).run(*fetch, str(clone), commit)
        change = change_from_head(user, commit)
        require_nothing_lost(user, change)
        if touched := [*hooks.touched_hooks(user, _HOOKS, change.paths), *hooks.touched_settings(user, change.paths)]:
            raise GitError(
                f"The change touches what {touched[0]} runs in {root}, so merging it would run the agent's code on the "
                "server. Nothing was changed. Merge it with git, once you have read it."
            )
        with moving_branch(log, user, commit, change):
            yield
