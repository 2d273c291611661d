"""A session's change request, and what a reviewer does with it: merge, apply, reject or revert."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tackroom.core.errors import Hint, StoreError, UsageError
from tackroom.core.util.home import current_user
from tackroom.core.workspace import Branch, Review
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import SnapshotStore as Snapshots
from tackroom.runtime.review.change_request import ChangeRequest
from tackroom.runtime.review.undo_log import UndoLog
from tackroom.sessions.review.edited_tests import ACCEPTED_EDITS, EditedTests, edited_tests, needs_review
from tackroom.sessions.review.merged import merged_among
from tackroom.sessions.review.recovery import record_review


async def fetch(store: Store, state: State, into: Path | None = None) -> None:
    """Bring a shared store's snapshots here, and its branch and record into the project, or the checkout `into`."""
    if store.pack_store and (base := state.started.base):
        await store.restore(state, into)
        base = replace(base, root=str(into or base.root))
        branch = None if state.review.reviewed else branch_of(state)
        if base.kind != "folder" and state.delivers:
            await off_loop(lambda: Publisher(Snapshots.existing(store.home, base), state.id, base).fetch(branch))


async def change_request(store: Store, state: State) -> ChangeRequest:
    base = state.started.base
    snapshot = state.workspace.snapshot
    if base is None or snapshot is None or (snapshot.tree == base.snapshot.tree and not state.delivery.published):
        raise UsageError(f"Session {state.id} has changed no files.", Hint("See what it did with", f"show {state.id}"))
    await fetch(store, state)
    return ChangeRequest(home=store.home, session=state.id, base=base, snapshot=snapshot, branch=branch_of(state))


async def edits_to_accept(store: Store, state: State) -> EditedTests | None:
    """What to show a person before they merge or push. None where a yes is not needed, or would not be enough."""
    if not needs_review(state) or was_rejected(state):
        return None
    request = await change_request(store, state)
    return edited_tests(state, await request.files(), await request.diff())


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


async def merge(
    store: Store, session: str, *, force: bool, run_hooks: bool | None = None, accepted: EditedTests | None = None
) -> str:
    """Merge a session's change into the user's branch, and return a confirmation.

    `run_hooks` is the user's choice about the git hooks that the change touches, if they have made one. A change that
    needs review takes `force`, or its edits to the tests as a person has `accepted` them.
    """
    async with _reviewing(store, session) as journal:
        _require_local(journal.state)
        request = await _mergeable_request(store, journal.state, force)
        if not force:
            require_accepted(journal.state, accepted, "merge")
        branch = branch_of(journal.state)
        name = branch.name if branch else ""
        if not force and await request.has_others_commits():
            raise UsageError(
                f"{name} has commits that were not checked.",
                Hint(
                    f"Take them too with `git merge {name}`, or only the agent's with",
                    f"changes merge {session} --force",
                ),
            )
        review = review_of(
            journal.state, "merged", current_user(), ACCEPTED_EDITS if needs_review(journal.state) else ""
        )
        merged = await request.merge(review, run_hooks=run_hooks)
        confirmation = f"Merged {name}. HEAD is now {merged.head[:8]}."
        if merged.skipped_hooks:
            confirmation += f" The change touches these hooks, so they did not run: {', '.join(merged.skipped_hooks)}."
        return await _record_and_confirm(journal, review, confirmation)


async def apply(store: Store, session: str) -> str:
    """Put the diff in the working tree, uncommitted. The user can judge it there, so any verdict will do."""
    async with _reviewing(store, session) as journal:
        _require_local(journal.state)
        request = await change_request(store, journal.state)
        if not journal.state.started.project:
            raise UsageError(
                f"Session {session} has no project.", Hint("Get its files with", f"changes checkout {session}")
            )
        review = review_of(journal.state, "applied", current_user())
        await request.apply(journal.state.review.taken, review)
        return await _record_and_confirm(journal, review, "Applied to your working tree.")


async def reject(store: Store, session: str, reason: str, by: str | None = None) -> str:
    async with _reviewing(store, session) as journal:
        request = await change_request(store, journal.state)
        merged = journal.state.review.reviewed and journal.state.review.reviewed.commit
        if merged or await request.is_merged() or session in await off_loop(lambda: merged_among([journal.state])):
            raise UsageError(f"The change of session {session} is already merged. Undo it with git revert.")
        review = review_of(journal.state, "rejected", by or current_user(), reason)
        kept = " What you applied or merged of it stays in your files." if journal.state.review.taken else ""
        confirmation = f"Rejected the change of session {session}.{kept}"
        # A server's clone is nobody's checkout, and may be on another machine.
        if journal.state.config.served:
            await record_review(journal, review)
            return confirmation
        await request.reject(review)
        return await _record_and_confirm(journal, review, confirmation)


def review_of(state: State, action: Literal["merged", "applied", "rejected"], by: str, text: str = "") -> Review:
    assert state.workspace.snapshot
    return Review(action, by, text, state.workspace.snapshot.tree)


async def _record_and_confirm(journal: Journal, review: Review, confirmation: str) -> str:
    """Record a review. The project has changed by now, so a journal error must not pass for the command's failure."""
    try:
        await record_review(journal, review)
    except StoreError as error:
        if not UndoLog(journal.store.home, journal.state.id).has_completed:
            raise
        return f"{confirmation}\nThe journal could not be written, so the next command will record that. {error}"
    return confirmation


def branch_of(state: State) -> Branch | None:
    return state.delivery.published.branch if state.delivery.published else None


def was_rejected(state: State) -> bool:
    """Whether the change was rejected, by its contract or by a reviewer."""
    checked = state.verdict.checked
    reviewed = state.review.reviewed
    return bool((checked and checked.verdict == "rejected") or (reviewed and reviewed.action == "rejected"))


def _require_local(state: State) -> None:
    if state.config.served:
        raise UsageError(f"Session {state.id} belongs to a server. Merge it there, or with --server URL.")


async def _mergeable_request(store: Store, state: State, force: bool) -> ChangeRequest:
    request = await change_request(store, state)
    session = state.id
    if state.status != "finished":
        raise UsageError(
            f"Session {session} has not finished, so its change has not been checked.",
            Hint("Go on with", f"resume {session}"),
            Hint("Or take the files as they are with", f"changes apply {session}"),
        )
    if not force and was_rejected(state):
        raise UsageError(
            f"The change of session {session} was rejected.",
            Hint("To take it all the same", f"changes merge {session} --force"),
        )
    return request


@asynccontextmanager
async def _reviewing(store: Store, session: str) -> AsyncIterator[Journal]:
    """Open the journal under the session's lock, so that no driver moves the change while it is decided on."""
    async with store.locks.hold(session):
        yield await Journal.open(store, session)


def has_change(state: State) -> bool:
    base = state.started.base
    return bool(base and state.workspace.snapshot and state.workspace.snapshot.tree != base.snapshot.tree)


def was_taken(state: State) -> bool:
    """Whether the user has merged or applied some change of this session's."""
    base = state.started.base
    return bool(base and state.review.taken and state.review.taken.tree != base.snapshot.tree)


async def take_back(store: Store, session: str) -> None:
    """Apply the reverse of what was merged or applied: uncommitted, and all of it or none."""
    async with store.locks.hold(session):
        journal = await Journal.open(store, session)
        state = journal.state
        base = state.started.base
        assert base
        await fetch(store, state)
        await ChangeRequest(home=store.home, session=session, base=base, snapshot=base.snapshot, branch=None).apply(
            state.review.taken
        )
        if not has_change(state):
            # The user's files now match the session's, which is where its next `apply` must start from.
            await record_review(journal, review_of(state, "applied", current_user()))
