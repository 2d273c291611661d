"""The states of a change, and the review actions that each allows. The CLI, the server and the console all ask here."""

from dataclasses import KW_ONLY
from typing import Literal

from tackroom.core.frozen import frozen

ChangeState = Literal[
    # The session has not finished, or has work that is not yet checked and committed.
    "unfinished",
    # Merging gives files that the checks have judged.
    "ready",
    # The target has moved. It merges cleanly, and the result is not checked yet.
    "behind",
    # A person has put commits on its branch, which the session has not taken in.
    "edited",
    "conflicting",
    # The target's history was rewritten under it, so git would not merge just the change.
    "diverged",
    # Its checks fail, on its own files or on the merged tree.
    "failing",
    "merged",
    "applied",
    "rejected",
]
ReviewAction = Literal["merge", "check", "update", "revise", "reject", "reopen"]

ACTIONS: dict[ChangeState, tuple[ReviewAction, ...]] = {
    "unfinished": ("update", "revise", "reject"),
    "ready": ("merge", "check", "update", "revise", "reject"),
    "behind": ("merge", "check", "update", "revise", "reject"),
    "edited": ("update", "revise", "reject"),
    "conflicting": ("update", "revise", "reject"),
    "diverged": ("update", "revise", "reject"),
    "failing": ("update", "check", "revise", "reject"),
    "merged": (),
    "applied": ("merge", "update", "revise", "reject"),
    "rejected": ("reopen", "revise"),
}
# The states from which the owner of a local repository may force a merge. A server forces none.
FORCED_MERGES: tuple[ChangeState, ...] = ("edited", "failing", "rejected")


@frozen
class ChangeStatus:
    """A change's state, as git and the journal have it now."""

    state: ChangeState
    _: KW_ONLY
    # What a reviewer sees, and what an action names. None until the session has committed its files.
    commit: str | None = None
    # The number of that commit's round, from 1.
    round: int = 0
    # The branch that a merge would go into, and its tip.
    target: str | None = None
    target_commit: str | None = None
    # The paths that conflict with the target.
    conflicts: tuple[str, ...] = ()
    # The checks that fail on the merged tree.
    failing: tuple[str, ...] = ()
    # Who merged, applied or rejected it. None for a merge with git itself.
    by: str | None = None
    actions: tuple[ReviewAction, ...] = ()
