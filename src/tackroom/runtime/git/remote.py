"""The user's remote, reached as the user would: with their credentials and their hooks."""

from collections.abc import Sequence
from pathlib import Path

from tackroom.core.errors import GitError, Hint, UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Branch
from tackroom.runtime.git.command import Git, output_text
from tackroom.runtime.git.outgoing import OutgoingPush, PublishedCommit, outgoing, push_address
from tackroom.runtime.git.publish import RECORDS, Publisher, record_refspec
from tackroom.runtime.git.push_errors import explain_push_failure
from tackroom.runtime.git.snapshot_store import SnapshotStore

_NO_SUCH_REF = 2


@frozen
class GitRemote:
    """One of the user's remotes, to which a session's branch and record are pushed."""

    name: str
    publisher: Publisher

    @classmethod
    def chosen(cls, home: Path, session: str, base: Base, name: str | None) -> "GitRemote":
        """The remote of this name, or by default the one that `git push` would use from the session's base branch."""
        publisher = Publisher(SnapshotStore.existing(home, base), session, base)
        user = publisher.user
        known = user.text("remote").split()
        settings = (f"branch.{base.branch}.pushRemote", "remote.pushDefault", f"branch.{base.branch}.remote")
        usual = [*(user.maybe("config", key) for key in settings), "origin", *(known if len(known) == 1 else ())]
        name = name or next((each for each in usual if each in known), None)
        if not known:
            raise UsageError(f"{base.root} has no remote. Add one with: git remote add origin ADDRESS")
        if name is None or name not in known:
            raise UsageError(f"Name a remote of {base.root} with --remote. {did_you_mean(name or '', known)}")
        return cls(name, publisher)

    @property
    def record_ref(self) -> str:
        return RECORDS + self.publisher.session

    @property
    def is_elsewhere(self) -> bool:
        """Whether it is on another machine, and so may be on a forge."""
        address = self.publisher.user.text("remote", "get-url", "--push", self.name)
        return ":" in address.partition("/")[0] and not address.startswith("file:")

    def outgoing(
        self, commits: Sequence[PublishedCommit], *, even_if_deleted: bool, merged_tips: Sequence[str]
    ) -> OutgoingPush | None:
        """What a push would send: the session's latest branch as the user has it, with any commits of their own."""
        published = commits[-1].branch
        user = self.publisher.user
        tip = user.commit(f"refs/heads/{published.name}")
        if tip is None and not even_if_deleted:
            raise UsageError(
                f"You have deleted {published.name}.",
                Hint("To push it as the agent left it", f"changes push {self.publisher.session} --force"),
            )
        if tip is None:
            self.publisher.deliver(published.commit)
        branch = Branch(published.name, tip or published.commit)
        return outgoing(user, self.publisher.base, branch, published=commits, remote=self.name, kept=merged_tips)

    def push(self, branch: Branch | None, *, with_record: bool) -> None:
        """Push the branch and the record atomically: both arrive, or neither."""
        publisher = self.publisher
        store = self.publisher.store
        wanted = [f"{branch.commit}:refs/heads/{branch.name}"] if branch else []
        if with_record and (record := store.git.commit(store.ref(publisher.session, "record"))):
            if not publisher.user.commit(record):
                publisher.deliver(record)
            wanted.append(record_refspec(publisher.session, record))
        options = ("--atomic", "--no-follow-tags", "--recurse-submodules=no")
        done = Git.as_user(publisher.user.directory).attempt("push", *options, "--", self.name, *wanted)
        if done.returncode:
            raise GitError(explain_push_failure(self.name, output_text(done.stdout + done.stderr)))


def fetch_branch(root: Path, remote: str, branch: str, *, pushed_to: bool = False) -> str | None:
    """Fetch one branch of a remote as the user would, and return its tip. None: the remote has no such branch.

    With `pushed_to`, it is asked at the address that a push goes to.
    """
    user = Git.users(root)
    source = push_address(user, remote) if pushed_to else remote
    ref = f"refs/heads/{branch}"
    tracking = f"refs/remotes/{remote}/{branch}"
    options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
    git = Git.as_user(root)
    done = git.attempt("fetch", *options, "--", source, f"+{ref}:{tracking}")
    if not done.returncode:
        return user.commit(tracking)
    if lacks_branch(root, source, branch):
        return None
    raise GitError(f"git cannot fetch {branch} from {remote}:\n{output_text(done.stderr)}")


def lacks_branch(root: Path, remote: str, branch: str) -> bool:
    """Whether the remote says that it has no such branch. One that cannot be reached does not."""
    asked = Git.as_user(root).attempt("ls-remote", "--exit-code", "--", remote, f"refs/heads/{branch}")
    return asked.returncode == _NO_SUCH_REF
