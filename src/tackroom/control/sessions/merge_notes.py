"""Naming who merged a change when the push succeeded and the journal never heard of it.

The server may be killed in between, or lose the source's answer. Anybody who can push can write a trailer, so the name
comes from a note in the server's own clone.
"""

import json
from pathlib import Path

from tackroom.control.projects.clones import ProjectClone
from tackroom.core.change_state import ChangeStatus
from tackroom.core.workspace import Review
from tackroom.journal.log import Journal
from tackroom.runtime.blocking import off_loop
from tackroom.sessions.review import changes
from tackroom.sessions.review.recovery import record_review


def note_merge(clone: ProjectClone, session: str, made: str, review: Review) -> None:
    """Note the commit that is about to be pushed, and the review that it stands for."""
    path = _path_of(clone, session)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"made": made, "by": review.by, "text": review.text, "tree": review.tree}))


def forget_merge(clone: ProjectClone, session: str) -> None:
    _path_of(clone, session).unlink(missing_ok=True)


async def record_found_merge(journal: Journal, clone: ProjectClone, status: ChangeStatus) -> None:
    """Journal that the branch has the change. It names nobody, unless this server pushed it. Hold the lock."""
    state = journal.state
    unnamed = changes.review_of(state, "merged", by="")

    def review_and_commit() -> tuple[Review, str | None]:
        try:
            note = json.loads(_path_of(clone, state.id).read_text())
        # A note that was cut off is of a push that never began.
        except (FileNotFoundError, ValueError):
            return unnamed, None
        tip = status.target_commit
        if note["tree"] == unnamed.tree and tip and clone.git.is_ancestor(note["made"], tip):
            return changes.review_of(state, "merged", note["by"], note["text"]), note["made"]
        return unnamed, None

    await record_review(journal, *await off_loop(review_and_commit))
    forget_merge(clone, state.id)


def _path_of(clone: ProjectClone, session: str) -> Path:
    return clone.root / ".git/tackroom-merges" / session
