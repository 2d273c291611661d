"""Trying merges with the user's own git, so that their merge drivers and settings apply, and writing nothing there.

New objects go into a scratch directory, which also sees the repository's objects and the store's.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.errors import GitError
from tackroom.core.frozen import frozen
from tackroom.runtime.git import packs
from tackroom.runtime.git.command import EMAIL, NAME, Git, display_text, output_text, split
from tackroom.runtime.git.snapshot_store import SnapshotStore, init_repository


@frozen
class TrialMerge:
    """The tree that a merge gives. Where files conflict, it has them with markers."""

    tree: str
    # By path: git's account of the conflict.
    conflicts: dict[bytes, str]


@frozen
class MergeSpace:
    """A place to try merges in. Made by `merge_space`."""

    store: SnapshotStore
    # Both write to the scratch directory. The first has the user's refs and settings, and the second has none.
    user: Git
    private: Git

    def merge(self, ours: str, theirs: str) -> TrialMerge:
        """Merge two commits as `git merge` would."""
        git = self.user.configured({"merge.conflictStyle": "diff3"})
        done = git.attempt("merge-tree", "--write-tree", "--name-only", "-z", ours, theirs)
        if done.returncode not in (0, 1) or not done.stdout:
            raise GitError(f"git cannot try the merge, which takes git 2.38 or later: {output_text(done.stderr)}")
        tree, *rest = split(done.stdout)
        if done.returncode == 0:
            return TrialMerge(tree.decode(), {})
        # The conflicting files come first. After an empty record, each message has its paths, its type and its text.
        end = rest.index(b"")
        conflicts = dict.fromkeys(rest[:end], "")
        records = iter(rest[end + 1 :])
        for count in records:
            paths = [next(records) for _ in range(int(count))]
            kind = next(records)
            message = display_text(next(records)).strip()
            for commit, side in ((ours, "your change"), (theirs, "the incoming")):
                # After a tilde, the id is part of the name of a file that git has moved aside.
                message = re.sub(f"(?<!~){commit}", side, message)
            if kind.startswith(b"CONFLICT"):
                for path in [path for path in paths if path in conflicts] or paths[:1]:
                    conflicts[path] = f"{conflicts.get(path, '')} {message}".strip()
        return TrialMerge(tree.decode(), conflicts)

    def merge_trees(self, *, origin: str, ours: str, theirs: str) -> TrialMerge:
        """Merge the trees of two revisions that both began as `origin`, whatever their history says."""
        # git finds the common ancestor itself, so both sides are given that one parent.
        ancestor = self.commit(origin, None, "origin")
        return self.merge(self.commit(ours, ancestor, "ours"), self.commit(theirs, ancestor, "theirs"))

    def commit(self, revision: str, parent: str | None, subject: str) -> str:
        """A commit of a revision's tree, on no branch."""
        parents = ("-p", parent) if parent else ()
        return self.private.text("commit-tree", *parents, "-m", subject, f"{revision}^{{tree}}")

    def keep(self, tree: str, parent: str | None) -> str:
        """Copy a tree into the store, as a commit whose parent the store has. The caller gives that a ref."""
        commit = self.commit(tree, parent, "Merged files")
        had = [parent, f"{parent}^{{tree}}"] if parent else []
        with packs.pack_of(self.store, self.user, commit, had) as pack:
            packs.import_pack(self.store.git, pack, as_pack=False)
        return commit


@contextlib.contextmanager
def merge_space(store: SnapshotStore, user: Git | None) -> Iterator[MergeSpace]:
    """Yield a `MergeSpace` that lasts as long as the block. With no repository, git has no settings."""
    with store.scratch() as scratch:
        directory = scratch / "git"
        init_repository(directory, store.algorithm, "[core]\nbare = true\n")
        sources: list[Path] = [store.snapshots / "objects"]
        if user:
            sources.append(user.path_of("objects").resolve())
        (directory / "objects/info/alternates").write_bytes(b"".join(os.fsencode(each) + b"\n" for each in sources))
        private = Git.private(directory)
        # git writes commits of its own where two branches have several common ancestors.
        identity = {"user.name": NAME, "user.email": EMAIL}
        own = user.using(GIT_OBJECT_DIRECTORY=directory / "objects").configured(identity) if user else private
        yield MergeSpace(store, own, private)
