"""Putting a snapshot on a branch in the user's repository.

Commits are made in the store, and only their objects and one ref reach the user's repository. So no hook runs, nothing
is signed, and no identity is needed. They are dated by their snapshots, which makes publishing again give the same one.
"""

import itertools
import os
from collections.abc import Collection
from pathlib import Path

from tackroom.core.errors import GitError, Hint
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Branch, Delivery, Snapshot, branch_name
from tackroom.runtime.git import authorship, packs
from tackroom.runtime.git.command import Git, output_text, quote_path, split
from tackroom.runtime.git.conversion import converter
from tackroom.runtime.git.filters import WITHOUT_LFS
from tackroom.runtime.git.fingerprints import change_digest, changes_by_file
from tackroom.runtime.git.identity import is_repository_of, repository_of
from tackroom.runtime.git.project import Preferences
from tackroom.runtime.git.snapshot_store import DURABLE, SnapshotStore
from tackroom.runtime.workspace.ignores import literal_pattern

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

    def publish(
        self,
        snapshot: Snapshot,
        message: str,
        previous: Branch | None,
        normalised: tuple[str | None, str] | None = None,
    ) -> Branch | None:
        """Commit a snapshot on the session's branch, and return the branch, or None if there is nothing to publish."""
        if self.base.kind == "folder" or (previous is None and snapshot.tree == self.base.snapshot.tree):
            return None
        user = self.user
        start, tree = normalised or self._normalised(user, snapshot)
        name, tip = self._free_branch(user, previous, tree)
        # A tip beyond `previous` is one that was published just before a crash.
        if tip and (previous is None or self.store.git.is_ancestor(previous.commit, tip)):
            commit: str | None = tip
        elif previous:
            commit = previous.commit
        else:
            commit = start
        if commit in (None, start) or self.store.snapshot(str(commit)).tree != tree:
            commit = self._commit(tree, commit, message, snapshot)
        assert commit
        self.store.git.run("update-ref", self.store.ref(self.session, f"published/{commit}"), commit)
        if commit != tip:
            self._deliver(user, commit)
            update = ("update-ref", "-m", "tackroom: publish", f"refs/heads/{name}", commit, tip or "")
            done = user.configured(DURABLE).attempt(*update)
            if done.returncode:
                raise GitError(
                    f"The branch {name} cannot be written: {output_text(done.stderr)}",
                    Hint("Put that right, then run", f"resume {self.session}"),
                )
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
                start = self._commit(tree, start, "Uncommitted work from before the session", base)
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
        starts = dict.fromkeys((previous.commit if previous else start, start, self.base.commit))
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

    def fetch(self, branch: Branch | None) -> None:
        """Bring in the branch and the record that another machine published.

        A branch that the user has added to, or is on, is left to them.
        """
        root = Path(self.base.root)
        base = self.base.commit
        if not is_repository_of(self.store, self.base, root) or (base and not Git.users(root).commit(base)):
            return
        user = self.user.configured(DURABLE)
        record = self.store.git.commit(self.store.ref(self.session, "record"))
        if branch:
            self._fetch_branch(user, branch)
        if record and user.commit(RECORDS + self.session) != record:
            self._deliver(user, record)
            user.run("update-ref", RECORDS + self.session, record)

    def _fetch_branch(self, user: Git, branch: Branch) -> None:
        ref = f"refs/heads/{branch.name}"
        tip = user.commit(ref)
        if tip == branch.commit:
            return
        if not tip or (self.is_ours(tip) and branch.name not in worktrees_by_branch(user)):
            self._deliver(user, branch.commit)
            user.run("update-ref", "-m", "tackroom: fetch", ref, branch.commit, tip or "")

    def is_ours(self, commit: str) -> bool:
        """Whether this session published the commit."""
        return self.store.git.commit(self.store.ref(self.session, f"published/{commit}")) is not None

    def _free_branch(self, user: Git, previous: Branch | None, tree: str) -> tuple[str, str | None]:
        """A branch that may be written, and its tip. One that the user has added to or is on is left to the user."""
        in_use = worktrees_by_branch(user)
        first = branch_name(self.session)
        names = itertools.chain([previous.name if previous else first], (f"{first}-{n}" for n in itertools.count(2)))
        while True:
            name = next(names)
            tip = user.commit(f"refs/heads/{name}")
            if tip is None or (self.is_ours(tip) and (name not in in_use or self.store.snapshot(tip).tree == tree)):
                return name, tip

    def commit_on(self, parent: str | None, tree: str, message: str, snapshot: Snapshot) -> str:
        """A commit that is on no branch. Where the parent has this tree already, it is the parent."""
        if parent and self.store.snapshot(parent).tree == tree:
            return parent
        return self._commit(tree, parent, message, snapshot)

    def _commit(self, tree: str, parent: str | None, message: str, snapshot: Snapshot) -> str:
        date = self.store.git.text("log", "-1", "--format=%cd", "--date=raw", snapshot.commit)
        git = self.store.git.using(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        text = message.replace("\0", " ").strip().encode(errors="replace") + b"\n"
        parents = ("-p", parent) if parent else ()
        return git.text("commit-tree", tree, *parents, data=text)


def record_refspec(session: str, commit: str) -> str:
    """The refspec that pushes a session's record.

    It forces, because a record that now leaves out content does not descend from one that had it.
    """
    return f"+{commit}:{RECORDS}{session}"


def worktrees_by_branch(user: Git) -> dict[str, Path]:
    """The branches that any worktree of the repository is on."""
    worktrees = {}
    for line in map(os.fsdecode, split(user.run("worktree", "list", "--porcelain", "-z"))):
        if line.startswith("worktree "):
            root = Path(line.removeprefix("worktree "))
        elif line.startswith("branch refs/heads/"):
            worktrees[line.removeprefix("branch refs/heads/")] = root
    return worktrees
