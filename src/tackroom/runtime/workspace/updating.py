"""Merging work from outside into a session's files: a person's commits on its branch first, and then its target.

The merges are git's own, on files as git stores them, with the user's merge drivers. Nothing here touches the user's
repository or the session's live files. The result is a few commits in the store, which one event then names.
"""

import os
from collections.abc import Collection
from dataclasses import KW_ONLY, replace

from tackroom.core.errors import GitError
from tackroom.core.frozen import frozen
from tackroom.core.updates import FileConflict, Incoming, UpdateSource, count_markers
from tackroom.core.workspace import Base, Branch, Snapshot
from tackroom.runtime.git import diffs
from tackroom.runtime.git.command import display_text, format_paths, split
from tackroom.runtime.git.filters import filters_of, has_one_form
from tackroom.runtime.git.project import settings
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import blobs_of
from tackroom.runtime.git.trial_merge import MergeSpace, TrialMerge
from tackroom.runtime.workspace.denials import Denials
from tackroom.runtime.workspace.rebasing import Rebaser

_COMMITS_NAMED = 10
_PATHS_SEARCHED = 200
_LINE_CHARACTERS = 200


@frozen
class UpdatedFiles:
    """The result of an update."""

    _: KW_ONLY
    base: Base
    snapshot: Snapshot
    incoming: tuple[Incoming, ...]
    # The commit that the next one goes on top of. None: the branch begins again from the base.
    head: str | None
    # The paths that only a person has changed.
    by_hand: tuple[str, ...]


class Update:
    """One update, built step by step: `take_commits`, then `take_base`, then `result`. Either step may be left out."""

    def __init__(
        self, rebaser: Rebaser, space: MergeSpace, session: str, snapshot: Snapshot, head: Branch | None
    ) -> None:
        self._rebaser = rebaser
        self._space = space
        self._session = session
        self._snapshot = snapshot
        self._denials = Denials.of(rebaser.grants)
        self._branch = head.name if head else rebaser.base.branch_for(session)
        self._head = head.commit if head else None
        self._base = rebaser.base
        # As git stores them: the base's files, the session's own, and the merge so far.
        self._start, self._ours = self._stored(rebaser.base, snapshot)
        self._tree = self._ours
        self._incoming: list[Incoming] = []
        self._by_hand: tuple[str, ...] = ()

    @property
    def start(self) -> str:
        """The revision that the change is on top of."""
        return self._start

    def take_commits(self, tip: str, *, origin: str, target: str | None) -> None:
        """Take in what a person made of the branch. They began at `origin`, and it is now at `tip`."""
        git = self._space.user
        self._rebaser.import_commit(tip)
        agents_own = diffs.differing(self._space.private, self._start, self._ours)
        theirs = diffs.differing(self._space.private, origin, tip)
        self._by_hand = tuple(display_text(path) for path in sorted(set(theirs).difference(agents_own)))
        revisions = [tip, f"^{origin}", *([f"^{target}"] if target else [])]
        self._merge("branch", self._branch, origin=origin, theirs=tip, revisions=revisions)
        self._head = tip
        # They may have merged the target in, or rebased onto it.
        shared = git.maybe("merge-base", tip, target) if target else None
        if shared is None or shared == self._start:
            return
        if git.is_ancestor(self._start, shared) or not git.is_ancestor(self._start, tip):
            self._base = self._rebaser.base_at(shared)
            self._start = shared

    def is_on(self, base: Base) -> bool:
        """Whether the change is on top of these very files already."""
        return (base.commit, base.snapshot.tree) == (self._base.commit, self._base.snapshot.tree)

    def must_restart_for(self, commit: str | None, *, dirty: bool) -> bool:
        """Whether the branch would keep commits that such a base has dropped, or commits of uncommitted work."""
        if self._base.kind == "folder":
            return False
        return dirty or commit is None or not self._space.user.is_ancestor(self._start, commit)

    def take_base(self, base: Base, name: str, *, merged: str | None, taken: Snapshot | None) -> None:
        """Put the change on top of a new base.

        `merged` is a commit of the session's that the base holds as a squash or a rebase, and `taken` is what the user
        last applied. git knows of neither, so it would bring back whatever the agent has since removed of them.
        """
        git = self._space.user
        theirs, _ = self._stored(base, base.snapshot)
        origin = self._start
        shared = git.maybe("merge-base", self._head, base.commit) if self._head and base.commit else None
        if merged:
            origin = merged
        elif shared and git.is_ancestor(self._start, shared):
            origin = shared
        if taken and not merged:
            # The user may have thrown it away again. Then their files are nearer to the old base.
            _, applied = self._stored(self._rebaser.base, taken)
            origin = min((origin, applied), key=lambda each: self._distance(each, theirs))
        revisions = [base.commit, f"^{self._base.commit}"] if base.commit and self._base.commit else []
        source: UpdateSource = "target" if base.kind == "commit" else "working_tree"
        self._merge(source, name, origin=origin, theirs=theirs, revisions=revisions)
        if self.must_restart_for(base.commit, dirty=base.kind == "dirty"):
            self.begin_again()
        self._base = base
        self._start = theirs

    def begin_again(self) -> None:
        """Have the branch's next commit go straight on top of the base."""
        self._head = None

    def result(self) -> UpdatedFiles | None:
        """The merged files, or None if nothing was taken in."""
        if not self._incoming:
            return None
        changed = diffs.differing(self._space.private, self._ours, self._tree)
        merged = self._rebaser.merged_files(
            self._space, self._base, self._tree, below=self._start, ours=self._snapshot, changed=changed
        )
        return UpdatedFiles(
            base=replace(self._base, updated=merged),
            snapshot=merged.snapshot,
            incoming=tuple(self._incoming),
            head=self._head,
            by_hand=self._by_hand,
        )

    def _stored(self, base: Base, snapshot: Snapshot) -> tuple[str, str]:
        """The base's revision and the snapshot's tree, both as git stores them."""
        if base.kind == "folder":
            return base.snapshot.tree, snapshot.tree
        start, tree = Publisher(self._rebaser.store, self._session, base).normalised(snapshot)
        return start or self._rebaser.store.git.text("mktree"), tree

    def _distance(self, old: str, new: str) -> int:
        files = diffs.file_changes(self._space.private, old, new, renames=False)
        return sum((file.added or 0) + (file.removed or 0) or 1 for file in files)

    def _merge(self, source: UpdateSource, name: str, *, origin: str, theirs: str, revisions: list[str]) -> None:
        trial = self._space.merge_trees(origin=origin, ours=self._tree, theirs=theirs)
        incoming = Incoming(source, name)
        if revisions:
            count = int(self._space.user.text("rev-list", "--count", "--no-merges", *revisions, "--"))
            incoming = replace(incoming, count=count, commits=self._commits(revisions, ()))
        if trial.conflicts:
            self._require_resolvable(trial, name)
            causes = self._commits(revisions, list(trial.conflicts)[:_PATHS_SEARCHED]) if revisions else ()
            incoming = replace(incoming, conflicts=self._conflicts(trial, theirs), causes=causes)
        self._tree = trial.tree
        self._incoming.append(incoming)

    def _require_resolvable(self, trial: TrialMerge, name: str) -> None:
        """Refuse conflicts that no agent could resolve: in a denied file, an encoded one or a submodule."""
        paths = set(filter(self._denials.frozen.match, trial.conflicts))
        if user := self._rebaser.user:
            config = settings(user)
            paths |= {
                path for path, each in filters_of(user, trial.conflicts).items() if not has_one_form(config, each)
            }
        merged = blobs_of(self._space.private, trial.tree, trial.conflicts)
        paths |= {path for path, blob in merged.items() if not blob.is_file}
        if paths:
            raise GitError(
                f"The change conflicts with {name} in {format_paths(paths)}, which the agent cannot edit. Nothing was "
                f"changed. Resolve that on {self._branch} yourself, commit it, and update again."
            )

    def _conflicts(self, trial: TrialMerge, theirs: str) -> tuple[FileConflict, ...]:
        git = self._space.private
        lookalikes = dict.fromkeys(trial.conflicts, 0)
        for side in (self._tree, theirs):
            for path, blob in blobs_of(git, side, trial.conflicts).items():
                if blob.is_file:
                    lookalikes[path] += count_markers(git.run("cat-file", "blob", blob.id.decode()))
        return tuple(FileConflict(display_text(path), text, lookalikes[path]) for path, text in trial.conflicts.items())

    def _commits(self, revisions: list[str], paths: Collection[bytes]) -> tuple[str, ...]:
        """A line for each of the latest commits, of all or of those that touch `paths`."""
        git = self._space.user.using(GIT_LITERAL_PATHSPECS="1")
        options = (f"-{_COMMITS_NAMED}", "--no-merges", "--no-commit-header", "--format=%H %s (%an)")
        listed = git.run("rev-list", *options, *revisions, "--", *map(os.fsdecode, paths))
        lines = []
        for line in filter(None, display_text(listed).split("\n")):
            commit, _, words = line.partition(" ")
            lines.append(f"{commit[:8]} {'' if self._is_hidden(commit) else words[:_LINE_CHARACTERS]}".rstrip())
        return tuple(lines)

    def _is_hidden(self, commit: str) -> bool:
        """Whether a commit touches a file that the agent may not read, which its subject may tell about."""
        hidden = self._denials.hidden
        options = ("-r", "-z", "--root", "--no-commit-id", "--name-only")
        return bool(hidden) and any(map(hidden.match, split(self._space.user.run("diff-tree", *options, commit))))
