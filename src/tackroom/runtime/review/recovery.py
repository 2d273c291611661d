"""Crash recovery for review commands: finishing or undoing those that a kill has cut off."""

from collections.abc import Callable
from pathlib import Path

from tackroom.core.errors import TackroomError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Review
from tackroom.runtime.review.apply import Apply
from tackroom.runtime.review.branch_move import BranchMove
from tackroom.runtime.review.checkout import Checkout
from tackroom.runtime.review.reject import Reject
from tackroom.runtime.review.undo_log import Operation, Settled, entries, lock_if_free, mark_done, read_entry

# An entry of the undo log names its operation by the class's name.
_KINDS: dict[str, Callable[..., Operation]] = {kind.__name__: kind for kind in (Apply, BranchMove, Checkout, Reject)}


@frozen
class Recovered:
    """What became of one interrupted command."""

    session: str
    note: str
    # Set if the command has completed, and the session's journal may not say so yet.
    review: Review | None = None


def recover(home: Path) -> list[Recovered]:
    results = (_recover(entry) for entry in entries(home))
    return [recovered for recovered in results if recovered]


def _recover(entry: Path) -> Recovered | None:
    content = read_entry(entry)
    if content is None:
        return None
    session = content["session"]
    operation = _KINDS[content["kind"]](**content["fields"])
    root = Path(operation.root)
    # The project may be on a disk that is not mounted now, so the entry stays.
    if not root.is_dir():
        return None
    opening = f"A command on the change of session {session} was cut off in {root}"
    with lock_if_free(root) as is_ours:
        if not is_ours or not entry.exists():
            return None
        try:
            settled = Settled(True) if entry.suffix == ".done" else operation.settle(after_a_kill=True)
            if settled.completed:
                entry = mark_done(entry)
            operation.clean_up()
        except (TackroomError, OSError) as error:
            return Recovered(session, f"{opening}, and cannot be undone yet: {error}")
        review = Review(**content["review"]) if settled.completed and content["review"] else None
        if review is None:
            entry.unlink()
    ending = settled.outcome if settled.completed or settled.abandoned else "It is now undone."
    return Recovered(session, " ".join([f"{opening}. {ending}", *settled.notes]), review)
