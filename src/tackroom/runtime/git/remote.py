"""The user's remote, reached as the user would: with their credentials, their hooks, and their `gh` or `glab`."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tackroom.core.errors import GitError, Hint, UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Branch
from tackroom.runtime.git.command import Git, output_text
from tackroom.runtime.git.outgoing import OutgoingPush, PublishedCommit, outgoing
from tackroom.runtime.git.publish import RECORDS, Publisher, record_refspec
from tackroom.runtime.git.snapshot_store import SnapshotStore

_REQUEST_SECONDS = 120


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

    def outgoing(self, commits: Sequence[PublishedCommit], *, even_if_deleted: bool) -> OutgoingPush | None:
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
        return outgoing(user, self.publisher.base, branch, published=commits, remote=self.name)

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
            raise GitError(
                f"git did not push to {self.name}, and nothing was sent:\n{output_text(done.stdout + done.stderr)}"
            )

    def _first_commit(self, branch: Branch) -> str:
        """The commit that says what the change is for. Later ones revise it, or bring it up to date."""
        base = self.publisher.base
        since = [f"^{base.commit}"] if base.commit else []
        naming = ("--fixed-strings", f"--grep=Tackroom-Session: {self.publisher.session}")
        own = self.publisher.user.text("rev-list", "--no-merges", "--reverse", *naming, branch.commit, *since, "--")
        return own.partition("\n")[0] or branch.commit

    def open_request(self, branch: Branch, description: str) -> tuple[str | None, str | None]:
        """Open a pull request with `gh` or `glab`, and return its URL and None, or None and why there is none.

        Both are None where the user has neither program.
        """
        base = self.publisher.base
        # The title says no more than the branch does.
        title = self.publisher.user.subject_of(self._first_commit(branch))
        commands = {
            "gh": ["pr", "create", f"--head={branch.name}", f"--title={title}", f"--body={description}"],
            "glab": [
                "mr",
                "create",
                "--yes",
                f"--source-branch={branch.name}",
                f"--title={title}",
                f"--description={description}",
            ],
        }
        address = self.publisher.user.text("remote", "get-url", "--push", self.name)
        if "gitlab" in address:
            candidates = ["glab"]
        elif "github" in address:
            candidates = ["gh"]
        else:
            candidates = list(commands)
        program = next(filter(shutil.which, candidates), None)
        if not program:
            return None, None
        target_option = "--base" if program == "gh" else "--target-branch"
        into = [f"{target_option}={base.branch}"] if base.branch else []
        argv = [word.replace("\0", " ") for word in (program, *commands[program], *into)]
        try:
            done = subprocess.run(argv, cwd=base.root, input=b"", capture_output=True, timeout=_REQUEST_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            return None, f"{program} did not finish ({type(error).__name__})."
        output = output_text(done.stdout + done.stderr)
        found = re.search(r"https?://\S+/(?:pull|merge_requests)/\d+", output)
        if found and (done.returncode == 0 or "already exists" in output):
            return found[0], None
        if done.returncode or output:
            return None, f"{program} says: {output}"
        return None, None
