"""What the review commands share: fetching a change, finding where it stands, and recording a decision.

Applying a change to the working tree, and taking it out again, are here too.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tackroom.core.change_state import ChangeStatus
from tackroom.core.errors import Hint, StoreError, UsageError
from tackroom.core.util.home import current_user
from tackroom.core.workspace import Review
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import SnapshotStore as Snapshots
from tackroom.runtime.review.change_request import ChangeRequest
from tackroom.runtime.review.undo_log import UndoLog
from tackroom.sessions.review.diff import ChangeDiff, diff_of_change
from tackroom.sessions.review.edited_tests import EditedTests, edited_tests, needs_review
from tackroom.sessions.review.recovery import record_review
from tackroom.sessions.review.status import Inspection, base_in, branch_of, has_change, inspect, statuses, view_of


async def fetch(store: Store, state: State, root: Path | None = None) -> None:
    """Bring a shared store's snapshots here, and its branch and record into the project, or the checkout at `root`."""
    if store.pack_store and state.base:
        await store.restore(state)
        base = base_in(state, root)
        delivery = state.delivery
        branch = None if state.review.reviewed or delivery.lacks_update else branch_of(state)
        if base.kind != "folder" and state.delivers:
            publisher = Publisher(Snapshots.existing(store.home, base), state.id, base)
            await off_loop(lambda: publisher.fetch(branch, delivery.since_taken_in, delivery.dropped))


def require_change(state: State) -> None:
    if not has_change(state) and not state.delivery.published:
        raise UsageError(f"Session {state.id} has changed no files.", Hint("See what it did with", f"show {state.id}"))


async def change_request(store: Store, state: State) -> ChangeRequest:
    require_change(state)
    await fetch(store, state)
    assert state.base and state.workspace.snapshot
    return ChangeRequest(store.home, state.id, state.base, state.workspace.snapshot, branch_of(state))


async def inspection_of(store: Store, state: State, root: Path | None = None) -> Inspection:
    """Where a fetched change stands now."""

    def look() -> Inspection:
        with view_of(store.home, base_in(state, root)) as view:
            return inspect(state, view)

    return await off_loop(look)


async def statuses_of(store: Store, states: Sequence[State], root: Path | None = None) -> dict[str, ChangeStatus]:
    """The status of each session's change, by its id."""
    for state in states:
        await store.restore(state)
    found = await off_loop(lambda: statuses(store.home, states, root))
    return {state.id: status for state, status in zip(states, found, strict=True)}


async def diff_of(
    store: Store, state: State, *, root: Path | None = None, since: int | None = None, binary: bool = False
) -> ChangeDiff:
    """The change's status and its diff: what a merge would do, or what is new `since` a round."""
    require_change(state)
    await fetch(store, state, root)
    return await off_loop(lambda: diff_of_change(store.home, state, root=root, since=since, binary=binary))


async def edits_to_accept(store: Store, state: State) -> EditedTests | None:
    """What to show a person before they merge or push. None where a yes is not needed, or would not be enough."""
    if not needs_review(state) or was_rejected(state):
        return None
    diff = await diff_of(store, state)
    return edited_tests(state, diff.files, diff.patch)


def require_accepted(state: State, accepted: EditedTests | None, command: str) -> None:
    """Refuse a change that needs review, unless a person has accepted its edits to the tests.

    `accepted` is what they were shown, and said yes to. `command` is "merge" or "push".
    """
    if not needs_review(state):
        return
    if accepted is None:
        raise UsageError(
            f"The change of session {state.id} needs review. {NEEDS_REVIEW}",
            Hint("Read it with", f"changes show {state.id}"),
            Hint("To accept its edits to the tests", f"changes {command} {state.id} --force"),
        )
    if state.workspace.snapshot is None or accepted.tree != state.workspace.snapshot.tree:
        raise UsageError(
            "The change was revised after you were shown its edits to the tests.",
            Hint("To see them as they are now", f"changes {command} {state.id}"),
        )


async def apply(store: Store, session: str) -> str:
    """Put the diff in the working tree, uncommitted. The user can judge it there, so any verdict will do."""
    async with reviewing(store, session) as journal:
        state = journal.state
        require_local(state)
        request = await change_request(store, state)
        if not state.started.project:
            raise UsageError(
                f"Session {session} has no project.", Hint("Get its files with", f"changes checkout {session}")
            )
        review = review_of(state, "applied", current_user())
        await request.apply(state.review.taken, review, state.review.taken_from)
        return await record_and_confirm(journal, review, "Applied to your working tree.")


def review_of(state: State, action: Literal["merged", "applied", "rejected"], by: str, text: str = "") -> Review:
    assert state.workspace.snapshot
    return Review(action, by, text, state.workspace.snapshot.tree)


async def record_and_confirm(journal: Journal, review: Review, confirmation: str) -> str:
    """Record a review. The project has changed by now, so a journal error must not pass for the command's failure."""
    try:
        await record_review(journal, review)
    except StoreError as error:
        if not UndoLog(journal.store.home, journal.state.id).has_completed:
            raise
        return f"{confirmation}\nThe journal could not be written, so the next command will record that. {error}"
    return confirmation


def was_rejected(state: State) -> bool:
    """Whether the change was rejected, by its contract or by a reviewer."""
    checked = state.verdict.checked
    reviewed = state.review.reviewed
    return bool((checked and checked.verdict == "rejected") or (reviewed and reviewed.action == "rejected"))


def require_local(state: State) -> None:
    if state.config.served:
        raise UsageError(f"Session {state.id} belongs to a server. Merge it there, or with --server URL.")


@asynccontextmanager
async def reviewing(store: Store, session: str) -> AsyncIterator[Journal]:
    """Open the journal under the session's lock, so that no driver moves the change while it is decided on."""
    async with store.locks.hold(session):
        yield await Journal.open(store, session)


def was_taken(state: State) -> bool:
    """Whether the user has merged or applied some change of this session's."""
    review = state.review
    return bool(review.taken and review.taken_from and review.taken.tree != review.taken_from.tree)


async def take_back(store: Store, session: str) -> None:
    """Apply the reverse of what was merged or applied: uncommitted, and all of it or none."""
    async with reviewing(store, session) as journal:
        state = journal.state
        before = state.review.taken_from
        assert state.base and before
        await fetch(store, state)
        base = replace(state.base, snapshot=before)
        await ChangeRequest(store.home, session, base, before, None).apply(state.review.taken)
        if not has_change(state):
            # The user's files now match the session's, which is where its next `apply` must start from.
            await record_review(journal, review_of(state, "applied", current_user()))
