"""Putting a snapshot on a branch in the user's repository.

Commits are made in the store, and only their objects and one ref reach the user's repository.
"""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tackroom.core.errors import GitError, Hint
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Branch, CommitText, Delivery, Snapshot
from tackroom.runtime.git import authorship, packs
from tackroom.runtime.git.branches import ChangeBranch
from tackroom.runtime.git.command import Git, quote_path
from tackroom.runtime.git.conversion import converter
from tackroom.runtime.git.filters import WITHOUT_LFS
from tackroom.runtime.git.fingerprints import change_digest, changes_by_file
from tackroom.runtime.git.identity import is_repository_of, repository_of
from tackroom.runtime.git.project import Preferences
from tackroom.runtime.git.snapshot_store import DURABLE, SnapshotStore
from tackroom.runtime.workspace.ignores import literal_pattern

if TYPE_CHECKING:
    from tackroom.runtime.git.commits.writer import CommitWriter

RECORDS = "refs/tackroom/records/"
RECORD_FILE = "record.jsonl"
_WITHOUT_CONTENT = "Its content is left out."


@frozen
class Publisher:
    """Turns a session's snapshots into commits, and delivers them to the user's repository."""

    store: SnapshotStore
    session: str
    base: Base
    # The user's `core.autocrlf`, set only where their checkout is on another machine. A placeholder in the store then
    # takes the place of that checkout.
    remote_autocrlf: str | None = None

    @property
    def user(self) -> Git:
        """Git in the user's checkout, once that is known to be the session's repository.

        Each use checks that anew, at the cost of two processes, so an operation asks once and passes the result on.
        """
        if self.remote_autocrlf is not None:
            return Git.users(self.store.placeholder_checkout()).configured(
                {"core.autocrlf": self.remote_autocrlf, **WITHOUT_LFS}
            )
        return repository_of(self.store, self.base)

    @property
    def writer(self) -> "CommitWriter":
        # The rules for commit messages take 10 ms to load, which a sandbox that delivers nothing need not pay.
        from tackroom.runtime.git.commits.writer import CommitWriter

        return CommitWriter(self.store, self.base, self.base.branch_for(self.session))

    def publish(
        self,
        snapshot: Snapshot,
        text: CommitText,
        previous: Branch | None,
        dropped: Collection[str] = (),
        normalised: tuple[str | None, str] | None = None,
    ) -> Branch | None:
        """Commit a snapshot on the session's branch, and return the branch, or None if there is nothing to publish."""
        is_first = previous is None and not dropped
        if self.base.kind == "folder" or (is_first and snapshot.tree == self.base.snapshot.tree):
            return None
        user = self.user
        branch = ChangeBranch(self.store, self.session, user, dropped=dropped)
        start, tree = normalised or self._normalised(user, snapshot)
        name = previous.name if previous else self.base.branch_for(self.session)
        tip = user.commit(f"refs/heads/{name}")
        if is_first and tip and not branch.is_ours(tip):
            raise GitError(
                f"The branch {name} has been created since the session began, and is not this change's.",
                Hint("Rename or delete it, then run", f"resume {self.session}"),
            )
        head = previous.commit if previous else None
        # A tip beyond `previous` is one that was published just before a crash.
        is_new = tip and tip != head and tip not in dropped and branch.is_ours(tip)
        if tip and is_new and (head is None or self.store.git.is_ancestor(head, tip)):
            head = tip
        writer = replace(self.writer, branch=name)
        parents = writer.parents_of(tree, head, start, snapshot, text)
        if head and writer.is_needless(tree, parents):
            commit = parents[0]
        else:
            commit = writer.commit_change(tree, parents, text, snapshot)
        self.store.git.run("update-ref", self.store.ref(self.session, f"published/{commit}"), commit)
        if commit != tip:
            self._deliver(user, commit)
        branch.advance(Branch(name, commit), tip)
        return Branch(name, commit)

    def normalised(self, snapshot: Snapshot) -> tuple[str | None, str]:
        """The commit that the agent's part goes on top of, and the tree that `git add` would make of the snapshot."""
        return self._normalised(self.user, snapshot)

    def _normalised(self, user: Git, snapshot: Snapshot) -> tuple[str | None, str]:
        base = self.base.snapshot
        start = self.base.commit
        with converter(self.store, user, Preferences.of_repository(user)) as convert:
            if self.base.kind == "dirty":
                tree = convert.add(self.base, start, f"{base.commit}^", base.commit)
                parents = [start] if start else []
                start = self.writer.commit(tree, parents, "Uncommitted work from before the session", base)
            if updated := self.base.updated:
                return start, convert.add(self.base, updated.commit, updated.snapshot.commit, snapshot.commit)
            return start, convert.add(self.base, start, base.commit, snapshot.commit)

    def user_for(self, snapshot: Snapshot, paths: Collection[bytes], scratch: Path) -> Git:
        """git in the user's checkout, which also knows the filters that the snapshot's attributes give these paths."""
        user = self.user
        preferences = Preferences.of_repository(user)
        with converter(self.store, user, preferences) as convert:
            named = convert.filters_in(snapshot.tree, paths)
        rules = (
            b"%s filter=%s\n" % (quote_path(literal_pattern(path)), os.fsencode(name)) for path, name in named.items()
        )
        (scratch / "attributes").write_bytes(preferences.attributes + b"".join(rules))
        return user.configured({"core.attributesFile": scratch / "attributes"})

    def delivery(
        self, snapshot: Snapshot, start: str | None, tree: str, previous: Branch | None, saved: Collection[str]
    ) -> Delivery:
        """Describe a delivered tree for the record: its line attribution and its digests.

        `start` and `tree` are what `normalised` gave.
        """
        parents = self.writer.parents_of(tree, previous.commit if previous else None, start, snapshot, CommitText())
        starts = dict.fromkeys((*parents[:1], start, self.base.commit))
        digests = tuple(change_digest(changes_by_file(self.store.git, each, tree) or {}) for each in starts)
        return Delivery(
            tree,
            authorship.origins(self.store, self.base.snapshot, snapshot, delivered=tree, journalled=saved),
            digests,
        )

    def put_record(self, record: bytes, *, has_content: bool) -> str:
        """Commit the session's record under `RECORDS`, and return the commit.

        Its only parent is the session's last record, so that pushing it can publish no file and no other commit.
        """
        git = self.store.git
        user = self.user
        own = self.store.ref(self.session, "record")
        blob = git.text("hash-object", "-w", "--stdin", data=record)
        tree = git.text("mktree", data=f"100644 blob {blob}\t{RECORD_FILE}\n".encode())
        earlier = git.commit(own)
        # What is now to be left out must not leave by way of the parent.
        parents: tuple[str, ...] = ()
        if earlier and (has_content or _WITHOUT_CONTENT in git.text("log", "-1", "--format=%b", earlier)):
            parents = ("-p", earlier)
        message = f"The record of session {self.session}\n"
        if not has_content:
            message += f"\n{_WITHOUT_CONTENT}\n"
        commit = git.text("commit-tree", *parents, tree, data=message.encode())
        git.run("update-ref", own, commit)
        user_has_earlier = earlier is not None and user.commit(RECORDS + self.session) == earlier
        self._deliver(user, commit, earlier if user_has_earlier else None)
        user.configured(DURABLE).run("update-ref", RECORDS + self.session, commit)
        return commit

    def deliver(self, commit: str) -> None:
        """Copy a commit into the user's repository, with its history if that has been pruned there."""
        self._deliver(self.user, commit)

    def _deliver(self, user: Git, commit: str, known: str | None = None) -> None:
        if self.remote_autocrlf is not None:
            return
        base = self.base.commit
        has_base = (
            bool(base) and user.maybe("rev-list", "--quiet", "--objects", str(base), "--not", "--all") is not None
        )
        had = []
        if base and has_base:
            had += [base, f"{base}^{{tree}}"]
        if known:
            had.append(known)
        with packs.pack_of(self.store, self.store.git, commit, had) as pack:
            packs.import_pack(user, pack, as_pack=not has_base)

    def fetch(self, branch: Branch | None, since_taken_in: Sequence[str], dropped: Collection[str]) -> None:
        """Bring in the branch and the record that another machine published.

        A branch that the user has added to, or is on, is left to them.
        """
        root = Path(self.base.root)
        base = self.base.commit
        if not is_repository_of(self.store, self.base, root) or (base and not Git.users(root).commit(base)):
            return
        user = self.user.configured(DURABLE)
        record = self.store.git.commit(self.store.ref(self.session, "record"))
        if branch and (tip := user.commit(f"refs/heads/{branch.name}")) != branch.commit:
            own = ChangeBranch(self.store, self.session, user, since_taken_in, dropped)
            self._deliver(user, branch.commit)
            if not own.was_moved(tip, branch.commit):
                own.advance(branch, tip)
        if record and user.commit(RECORDS + self.session) != record:
            self._deliver(user, record)
            user.run("update-ref", RECORDS + self.session, record)


def record_refspec(session: str, commit: str) -> str:
    """The refspec that pushes a session's record.

    It forces, because a record that now leaves out content does not descend from one that had it.
    """
    return f"+{commit}:{RECORDS}{session}"
