"""A read-only view of the user's repository, for finding out where changes stand. Several sessions share one."""

import os
from contextlib import ExitStack
from functools import cached_property
from itertools import pairwise

from tackroom.core.workspace import Base, Branch
from tackroom.runtime.git import diffs
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.git.trial_merge import MergeSpace, TrialMerge, merge_space

# The bounds of the search for a squash that has lost its trailers.
_COMMITS_SEARCHED = 200
_PATHS_SEARCHED = 200
_MERGES_TRIED = 20


class ProjectView(ExitStack):
    """The repository's branches as they were when the view was made, and a place to try merges in."""

    def __init__(self, store: SnapshotStore, user: Git) -> None:
        super().__init__()
        self.store = store
        self.user = user
        self.refs: dict[str, str] = {}
        self._upstreams: dict[str, str] = {}
        listing = user.text(
            "for-each-ref", "--format=%(objectname) %(refname) %(upstream)", "refs/heads", "refs/remotes"
        )
        for line in filter(None, listing.split("\n")):
            commit, ref, upstream = line.split(" ")
            self.refs[ref] = commit
            self._upstreams[ref] = upstream
        self._head_ref = user.maybe("symbolic-ref", "--quiet", "HEAD")
        self._ancestry: dict[tuple[str, str], bool] = {}
        self._trials: dict[tuple[str, str], TrialMerge] = {}
        self._trees: dict[str, str] = {}

    @cached_property
    def space(self) -> MergeSpace:
        return self.enter_context(merge_space(self.store, self.user))

    @cached_property
    def head(self) -> Branch | None:
        """The branch that the user is on. A detached one is named HEAD."""
        if self._head_ref:
            return self._branch(self._head_ref)
        commit = self.user.commit("HEAD")
        return Branch("HEAD", commit) if commit else None

    def holds(self, newer: str, older: str) -> bool:
        if (newer, older) not in self._ancestry:
            self._ancestry[newer, older] = newer == older or self.space.user.is_ancestor(older, newer)
        return self._ancestry[newer, older]

    def trial(self, target: str, commit: str) -> TrialMerge:
        """What `git merge` of the commit would give on the target."""
        if (target, commit) not in self._trials:
            self._trials[target, commit] = self.space.merge(target, commit)
        return self._trials[target, commit]

    def tree_of(self, commit: str) -> str:
        if commit not in self._trees:
            self._trees[commit] = self.space.private.text("rev-parse", f"{commit}^{{tree}}")
        return self._trees[commit]

    def own_target(self, base: Base) -> Branch | None:
        """The branch that the session began on, or that the user chose for it."""
        return self._branch(_ref_of(base))

    def upstream(self, base: Base) -> Branch | None:
        """The remote branch that the session's own target follows. A pull request is merged there first."""
        return self._branch(self._upstreams.get(_ref_of(base), ""))

    def merge_target(self, base: Base, change: Branch) -> Branch | None:
        """The branch that `changes merge` goes into: the one that the user is on, if it can take the change.

        Being on a change's branch, or detached at its commit, is only trying it.
        """
        own = self.own_target(base)
        head = self.head
        if head is None or head == own or (own and base.target.startswith("refs/heads/")):
            return own
        if head.name == change.name or head.name.startswith("tackroom/"):
            return own
        if own is None:
            return head
        if self._head_ref is None and self.holds(head.commit, change.commit):
            return own
        return head if base.commit is None or self.holds(head.commit, base.commit) else own

    def has_squash_of(self, start: str, commit: str, target: str) -> bool:
        """Whether one of the target's commits since `start` adds and removes the same lines as `commit` does."""
        git = self.space.user.using(GIT_LITERAL_PATHSPECS="1")
        paths = list(map(os.fsdecode, diffs.differing(git, start, commit)[:_PATHS_SEARCHED]))
        later = git.run("rev-list", f"-{_COMMITS_SEARCHED}", "--no-merges", target, f"^{start}", "--", *paths)
        options = ("-r", "-p", "-U0", "--full-index", "--no-renames", "--no-textconv", "--no-ext-diff")
        # Two commits on a line are compared with each other, and one alone with its parent.
        patches = git.run("diff-tree", "--stdin", *options, "--", *paths, data=f"{commit} {start}\n".encode() + later)
        own, *others = git.text("patch-id", "--stable", data=patches).split()[::2] or [""]
        return own in others

    def as_amended(self, commit: str) -> str:
        """What the user has made of a commit with `git commit --amend`, or else the commit itself."""
        for old, new in self._amendments:
            if old == commit:
                commit = new
        return commit

    @cached_property
    def _amendments(self) -> list[tuple[str, str]]:
        """Each recent amendment's old and new commit, oldest first. Only the reflog knows of them."""
        listing = self.user.maybe("log", "-g", f"-{_COMMITS_SEARCHED}", "--no-show-signature", "--format=%H %gs") or ""
        entries = [line.partition(" ") for line in reversed(listing.split("\n"))]
        return [(old, new) for (old, _, _), (new, _, why) in pairwise(entries) if why.startswith("commit (amend)")]

    def once_had(self, start: str, commit: str, target: str) -> bool:
        """Whether the target, or one of its first commits to touch the same files, has all that `commit` changes."""
        git = self.space.user.using(GIT_LITERAL_PATHSPECS="1")
        paths = map(os.fsdecode, diffs.differing(git, start, commit)[:_PATHS_SEARCHED])
        later = git.text("rev-list", "--reverse", target, f"^{start}", "--", *paths).split()
        return any(
            self.space.merge_trees(origin=start, ours=each, theirs=commit).tree == self.tree_of(each)
            for each in dict.fromkeys((target, *later[:_MERGES_TRIED]))
        )

    def _branch(self, ref: str) -> Branch | None:
        name = ref.removeprefix("refs/heads/").removeprefix("refs/remotes/")
        return Branch(name, self.refs[ref]) if ref in self.refs else None


def _ref_of(base: Base) -> str:
    return base.target or (f"refs/heads/{base.branch}" if base.branch else "")
