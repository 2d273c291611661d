"""Deleting a change's branch."""

from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.runtime.git.command import Git
from tackroom.runtime.review.git_processes import remove_stale_locks, wait_for_git
from tackroom.runtime.review.undo_log import Settled, UndoLog, locked


@frozen
class Reject:
    """git deletes a ref in one step. What a kill could part from that step is the journal's word of it."""

    root: str
    ref: str
    tip: str

    def settle(self, *, after_a_kill: bool) -> Settled:
        user = Git.users(Path(self.root))
        if after_a_kill:
            wait_for_git(self.tip)
            remove_stale_locks(Path(self.root), [user.path_of(f"{self.ref}.lock"), user.path_of("packed-refs.lock")])
        return Settled(user.commit(self.ref) is None)

    def clean_up(self) -> None:
        """It keeps nothing."""


def delete_branch(log: UndoLog, user: Git, name: str, tip: str) -> None:
    operation = Reject(str(user.folder), f"refs/heads/{name}", tip)
    with locked(log.home, user.folder), log.all_or_nothing(operation):
        user.run("update-ref", "-d", operation.ref, tip)
