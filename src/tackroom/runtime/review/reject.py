"""Deleting a change's branch."""

from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.runtime.git.command import Git
from tackroom.runtime.review.undo_log import Settled, UndoLog, locked, remove_stale_locks, wait_for_git


@frozen
class Reject:
    """The undo log's entry for deleting a branch.

    git deletes a ref in one step. But a kill could come between that step and the journal's event.
    """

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
        """Do nothing, since nothing was kept."""


def delete_branch(log: UndoLog, user: Git, name: str, tip: str) -> None:
    operation = Reject(str(user.directory), f"refs/heads/{name}", tip)
    with locked(log.home, user.directory), log.all_or_nothing(operation):
        user.run("update-ref", "-d", operation.ref, tip)
