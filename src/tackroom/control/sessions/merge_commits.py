"""Making the commit by which a server merges a change, in its clone of the project."""

import re
from dataclasses import KW_ONLY
from pathlib import Path

from tackroom.control.projects.clones import ProjectClone
from tackroom.core.errors import GitError, UsageError
from tackroom.core.frozen import frozen
from tackroom.journal.state.session import State
from tackroom.runtime.git.command import split
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.sessions.review.squashing import squash_of
from tackroom.sessions.review.status import base_in, branch_of

# git reads a trailer's name in any case, and lets spaces stand around it.
_OWN_TRAILER = re.compile(r"^\s*(tackroom-[\w-]*)\s*:", re.IGNORECASE | re.MULTILINE)
# `git log` prints a message as it is, so it may hold nothing that a terminal would obey.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@frozen
class MergeStyle:
    """How a change is to appear in the branch's history."""

    _: KW_ONLY
    # One commit, in place of the change's own commits and a merge commit.
    squash: bool = False
    # The message of that commit, or of the merge commit.
    message: str | None = None

    def require_valid(self) -> None:
        if self.message is None:
            return
        if not self.message.strip():
            raise UsageError("The message is empty. Say what the change does, or leave the message out.")
        if _UNPRINTABLE.search(self.message.replace("\r\n", "\n")):
            raise UsageError("The message has a control character. Take that out.")
        if trailer := _OWN_TRAILER.search(self.message):
            raise UsageError(f"The message has a `{trailer[1]}` trailer. Only the server writes those, so take it out.")


def write_merged_tree(home: Path, state: State, clone: ProjectClone, target: str, expected: str) -> list[bytes]:
    """Put the tree that a trial merge gave into the clone, and return the paths where it differs from `target`."""
    base = base_in(state, clone.root)
    branch = branch_of(state)
    assert branch
    # A clone that was made anew, as after a restore, has neither the change's commits nor its record.
    publisher = Publisher(SnapshotStore.existing(home, base), state.id, base)
    publisher.fetch(branch, state.delivery.since_taken_in, state.delivery.dropped)
    git = clone.git
    if git.maybe("merge-tree", "--write-tree", "--no-messages", target, branch.commit) != expected:
        raise GitError("git merges other files than those that were shown and checked. Nothing was merged. Try again.")
    return split(git.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", target, expected))


def commit_merge(
    home: Path, state: State, clone: ProjectClone, style: MergeStyle, *, target: str, tree: str, by: str
) -> str:
    """Commit the merged tree on top of `target`, on no branch, and return the commit."""
    branch = branch_of(state)
    assert branch
    given = style.message.replace("\r\n", "\n").strip() if style.message else None
    described = squash_of(home, state, target, given, clone.root).message
    parents = ["-p", target]
    if style.squash:
        # It ends in the session's trailers, and git reads only the last paragraph as trailers.
        start = described.rstrip("\n") + "\n"
    else:
        parents += ["-p", branch.commit]
        # The subject of the change's last commit may only say that it was updated.
        subject = "".join(filter(str.isprintable, described.partition("\n")[0]))
        start = f"{given or f'Merge: {subject}'}\n\n"
    return clone.git.text("commit-tree", tree, *parents, data=f"{start}Tackroom-Merged-By: {by}\n".encode())
