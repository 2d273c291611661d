"""Making a change's commits in the snapshot store.

No hook runs, and nothing is signed. A commit is dated by its snapshot, so making it again gives the same one.
"""

from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, CommitText, Snapshot
from tackroom.runtime.git.command import display_text, split
from tackroom.runtime.git.commits.messages import change_message, update_message
from tackroom.runtime.git.diffs import file_changes
from tackroom.runtime.git.snapshot_store import SnapshotStore

_SUBJECTS_READ = 50


@frozen
class CommitWriter:
    """Writes the commits of one session's branch."""

    store: SnapshotStore
    base: Base
    branch: str

    def commit_change(self, tree: str, parents: list[str], text: CommitText, snapshot: Snapshot) -> str:
        """Commit a tree, with a message that describes it."""
        if len(parents) > 1 and (text.is_update or not text.answers):
            message = update_message(text, self.base.target_name, self.branch)
        else:
            # A merge's own work is how it differs from the target.
            below = parents[-1] if parents else self.store.git.text("mktree")
            files = file_changes(self.store.git, below, tree, renames=True)
            message = change_message(text, files, self._recent_subjects())
        return self.commit(tree, parents, message, snapshot, text.author)

    def parents_of(
        self, tree: str, head: str | None, start: str | None, snapshot: Snapshot, text: CommitText
    ) -> list[str]:
        """The parents of the branch's next commit. `head` is its last one, and `start` is the base's.

        Where an update has moved the base, the branch gains it by a merge, and is never rebased. If the agent has done
        more than resolve conflicts, the merge is a commit of its own, since `git pull --rebase` drops every merge
        together with whatever only that holds.
        """
        if head is None:
            return [start] if start else []
        git = self.store.git
        if start is None or self.base.updated is None or self.base.kind != "commit" or git.is_ancestor(start, head):
            return [head]
        if git.is_ancestor(head, start):
            return [start]
        merged = self._merge_alone(tree, head, start, is_update=text.is_update)
        if merged == tree:
            return [head, start]
        message = update_message(CommitText(), self.base.target_name, self.branch)
        return [self.commit(merged, [head, start], message, snapshot, text.author)]

    def _merge_alone(self, tree: str, head: str, start: str, *, is_update: bool) -> str:
        """The tree of the merge without the agent's further work, which is `tree` if there is none.

        A file that conflicts is then the target's, so that its resolution is in the commit that has the trailers.
        """
        store = self.store
        done = store.git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", head, start)
        if done.returncode not in (0, 1) or not done.stdout:
            return tree
        first, *conflicts = split(done.stdout)
        merged = first.decode()
        if not conflicts:
            return merged
        if is_update and set(store.differing(merged, tree)) <= set(conflicts):
            return tree
        return store.with_blobs(merged, {**dict.fromkeys(conflicts), **store.blobs(start, conflicts)})

    def is_needless(self, tree: str, parents: list[str]) -> bool:
        """Whether a commit would only repeat its parent."""
        return len(parents) == 1 and self.store.snapshot(parents[0]).tree == tree

    def commit(self, tree: str, parents: list[str], message: str, snapshot: Snapshot, author: str = "") -> str:
        date = self.store.git.text("log", "-1", "--format=%cd", "--date=raw", snapshot.commit)
        git = self.store.git.using(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        if author:
            name, _, email = author.removesuffix(">").rpartition(" <")
            git = git.using(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email)
        data = message.replace("\0", " ").strip().encode(errors="replace") + b"\n"
        return git.text("commit-tree", tree, *(word for parent in parents for word in ("-p", parent)), data=data)

    def _recent_subjects(self) -> list[str]:
        if self.base.commit is None:
            return []
        options = (f"-{_SUBJECTS_READ}", "--no-merges", "--no-commit-header", "--format=%s")
        return display_text(self.store.git.run("rev-list", *options, self.base.commit)).splitlines()
