"""Reviewing a served session's change: reading it, commenting, updating it, sending it back and rejecting it.

Given the `commit` that was seen, an action is refused if the change is another by now.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tackroom.control.auth.rights import Caller, Role
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Blocked, Conflict, NotFound
from tackroom.control.forge.overview import problem_of_change
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import open_budget_accounts, served_of
from tackroom.control.policy.steering import require_may_steer
from tackroom.control.projects.clones import ProjectClone
from tackroom.control.projects.registry import find_project
from tackroom.control.sessions.commands import authorised_root, publish_change, require_begun
from tackroom.control.sessions.locking import in_turn
from tackroom.control.sessions.reading import OpenChange, journal_with_a_change, open_change
from tackroom.control.sessions.results import find_session, result_for
from tackroom.control.sessions.statuses import record_outside_merge, with_statuses
from tackroom.control.sessions.updating import incoming, refreshed_clone
from tackroom.core.change_state import ChangeStatus, ReviewAction
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import ChangeMoved, SessionBusy, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import Image
from tackroom.core.util.line_anchors import anchor_of
from tackroom.core.util.text import plural
from tackroom.core.workspace import FileChange
from tackroom.journal.events import Commented, Event, Rechecked, Updated
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.sessions.inputs import user_message
from tackroom.sessions.result import Result, with_change
from tackroom.sessions.review import changes, rejecting
from tackroom.sessions.review.actions import require_allowed, require_seen
from tackroom.sessions.review.ci_files import unpushed_ci_edits
from tackroom.sessions.review.edited_tests import EditedTests, edited_tests, needs_review
from tackroom.sessions.review.images import AttachedImage, attached_images, image_read_by, subagents_of
from tackroom.sessions.review.reading.files import patch_of
from tackroom.sessions.review.reading.history import ReviewStep
from tackroom.sessions.review.reading.revision import revision_text
from tackroom.sessions.review.status import inspect

DIFF_BYTES = 4 * 2**20
OPEN_COMMENTS = 500
COMMENTERS: tuple[Role, ...] = ("operator", "approver", "merger")


@frozen
class ServedChange:
    """A session's change. A merge must name `commit`, which is there once the session has finished.

    `diff` is what a merge would do to the project's branch, or what is new since the round that was asked for. `base`
    is the commit of that branch which the session last took in. With `is_stale`, the project's source did not answer,
    so `status` and `diff` are as of an earlier fetch.

    `comments` await a revision. Where there are `edited_tests`, the change needs review, and a merge must accept them.
    `images` are those that the agent attached. The bytes of each are in the `call_ended` event of its call.

    A change that is merged `by_pull_request` is pushed by itself, unless it has `held_ci_files`: a person must allow
    that push. `forge_problem` is why its pull request is not up to date.

    `history` has the rounds, all comments and the decisions. The rules deny reading the files that are `withheld`, so
    `diff` has only the lines that the change adds to them.
    """

    session: Result[Any]
    commit: str | None
    files: tuple[FileChange, ...]
    diff: str
    diff_is_whole: bool
    comments: list[Commented]
    rechecked: Rechecked | None
    status: ChangeStatus
    base: str | None
    is_stale: bool
    edited_tests: EditedTests | None = None
    images: tuple[AttachedImage, ...] = ()
    by_pull_request: bool = False
    held_ci_files: tuple[str, ...] = ()
    forge_problem: str | None = None
    history: tuple[ReviewStep, ...] = ()
    withheld: tuple[str, ...] = ()


async def publish_review(plane: ControlPlane, row: SessionRow) -> Result[Any]:
    """As `publish_change`, with the change's status in the result."""
    (result,) = await with_statuses(plane, [await publish_change(plane, row)])
    return result


async def get(plane: ControlPlane, caller: Caller, name: str, since: int | None = None) -> ServedChange:
    """The change as a merge would make it, or what is new `since` one of its rounds."""
    async with open_change(plane, caller, name, since) as change:
        patch = await off_loop(lambda: patch_of(change.comparison, change.files))
        summary = await summary_of(change)
    edits = None
    if has_edits_to_accept(change) and since is not None:
        # A merge accepts all of the edits, whichever round made them.
        edits = (await get(plane, caller, name)).edited_tests
    elif has_edits_to_accept(change):
        edits = await off_loop(lambda: edited_tests(change.journal.state, summary.files, patch))
    # They have a limit of their own, so that a large file before them cannot push them out of sight.
    if edits and len(encoded := edits.diff.encode()) > DIFF_BYTES:
        edits = replace(edits, diff=encoded[:DIFF_BYTES].decode(errors="replace"), diff_is_whole=False)
    if edits and set(edits.paths).intersection(summary.withheld):
        edits = replace(edits, diff_is_whole=False)
    if summary.withheld:
        cause = change.denials.unknown or "The rules deny reading some files"
        warning = f"{cause}, so only the added lines of {plural(len(summary.withheld), 'file')} are shown."
        summary = replace(summary, session=replace(summary.session, warnings=[*summary.session.warnings, warning]))
    is_whole = len(patch) <= DIFF_BYTES and not summary.withheld
    return replace(
        summary, diff=patch[:DIFF_BYTES].decode(errors="replace"), diff_is_whole=is_whole, edited_tests=edits
    )


def has_edits_to_accept(change: OpenChange) -> bool:
    state = change.journal.state
    return needs_review(state) and not changes.was_rejected(state) and change.comparison.status.state != "merged"


async def summary_of(change: OpenChange) -> ServedChange:
    """All but the `diff` and the `edited_tests`, which take reading every file."""
    plane = change.plane
    row = change.row
    clone = change.clone
    state = change.journal.state
    status = change.comparison.status
    withheld = tuple(file.path for file in change.files if file.is_withheld)

    def unquoted(comment: Commented) -> Commented:
        return replace(comment, anchor=None) if comment.path and change.denials.cover(comment.path) else comment

    result = await result_for(plane, row)
    by_pull_request = served_of(state.config).by_pull_request
    if by_pull_request and state.review.reviewed is None:
        forge_problem = await problem_of_change(plane, row.project, row.id)
    else:
        forge_problem = await plane.db.forges.problem_of(row.project, row.id)
    summary = ServedChange(
        session=with_change(result, status),
        commit=status.commit,
        files=tuple(file.change for file in change.files),
        diff="",
        diff_is_whole=False,
        comments=[unquoted(comment) for comment in state.review.comments],
        rechecked=state.review.rechecked,
        status=status,
        base=state.base.commit if state.base else None,
        is_stale=clone is None or clone.is_stale,
        images=attached_images(state, await subagents_of(plane.store, state)),
        by_pull_request=by_pull_request,
        held_ci_files=await off_loop(lambda: _held_ci_files(state, status, clone)),
        forge_problem=forge_problem,
        withheld=withheld,
    )
    if clone:
        await record_outside_merge(plane, change.journal, clone, status)
    steps = (replace(step, comment=step.comment and unquoted(step.comment)) for step in change.history.steps)
    return replace(summary, history=tuple(steps))


def _held_ci_files(state: State, status: ChangeStatus, clone: ProjectClone | None) -> tuple[str, ...]:
    is_unpushed = served_of(state.config).by_pull_request and not state.forge.is_pushed and not state.review.reviewed
    if not (is_unpushed and clone and state.base and status.commit and clone.git.commit(status.commit)):
        return ()
    return unpushed_ci_edits(clone.git, status.commit, base=state.base.commit, remote_tip=state.forge.remote_tip)


async def get_image(plane: ControlPlane, caller: Caller, name: str, call: str) -> Image:
    """The image that one of the session's calls read. It may be a subagent's."""
    _, session = await find_session(plane, caller, name)
    await require_begun(plane, session)
    image = image_read_by((await Journal.open(plane.store, session)).state, call)
    if image is None:
        raise NotFound("The change has no such image.")
    return image


async def comment(
    plane: ControlPlane, caller: Caller, name: str, made: Commented, since: int | None, seen: str | None
) -> Commented:
    """Add a comment. Its line counts in the diff `since` that round, of the commit that was `seen`."""
    await authorised_root(plane, caller, name, *COMMENTERS)
    async with open_change(plane, caller, name, since) as change:
        require_seen(change.journal.state, change.comparison.status, seen)
        return await add_comment(change, made)


async def add_comment(change: OpenChange, made: Commented) -> Commented:
    await authorised_root(change.plane, change.caller, change.row.id, *COMMENTERS)
    state = change.journal.state
    if not made.text.strip():
        raise UsageError("The comment is empty. Say what should change.")
    # Where the branch has renamed a file since, the diff shows it under a name that the session has not seen.
    file = change.find(made.path)
    if (made.path or made.line) and file is None and made.path not in state.workspace.changed:
        raise UsageError("A comment's `path` must be one of the changed files, and a `line` needs a `path`.")
    if len(state.review.comments) >= OPEN_COMMENTS:
        raise Conflict(f"This change has {OPEN_COMMENTS} open comments, which is the limit. Send them back first.")
    made = replace(made, by=change.caller.id, text=made.text.strip())
    lines = await change.lines(file) if file and made.line else None
    if lines and made.line and lines.position_of(made.side, made.line) is not None:
        made = replace(made, anchor=anchor_of(lines.sides[made.side], made.line))
    await change.journal.append(made, sync=True)
    change.plane.events.notify_watchers(change.row.id)
    return made


async def revise(plane: ControlPlane, caller: Caller, name: str, text: str, commit: str | None) -> Result[Any]:
    """Send the open comments to the agent, with `text` and with what the project's branch has gained."""
    row = await _steered(plane, caller, name)

    async def send_back() -> None:
        try:
            async with changes.reviewing(plane.store, row.id) as journal:
                await _update_and_send_back(plane, row, journal, text, caller.id, commit)
        except SessionBusy:
            if not await _send_back_while_running(plane, row, text, caller.id, commit):
                raise

    await in_turn(plane, row.id, "revise", commit, send_back)
    return await publish_review(plane, row)


async def update(plane: ControlPlane, caller: Caller, name: str, commit: str | None) -> tuple[Result[Any], bool]:
    """Take in the project's branch. Gives the session, and whether there was anything to take in.

    The session then goes on. Its checks run again, and its agent gets any conflicts and new failures.
    """
    row = await _steered(plane, caller, name)
    clone = plane.clones.of(await find_project(plane, caller, row.project))

    async def take_in() -> bool:
        async with changes.reviewing(plane.store, row.id) as journal:
            await clone.fresh()
            await _require_allowed(journal, clone, "update", commit)
            await _require_budget(plane, row, journal.state.config)
            events = await incoming(journal, clone, "update", caller.id)
            if events:
                await plane.db.jobs.release(row.id)
                await journal.append(*events, sync=True)
            return bool(events)

    has_moved = await in_turn(plane, row.id, "update", commit, take_in)
    return await publish_review(plane, row), has_moved


async def reject(plane: ControlPlane, caller: Caller, name: str, reason: str, commit: str | None) -> Result[Any]:
    row = await authorised_root(plane, caller, name, "merger")
    await journal_with_a_change(plane, row)
    clone = await refreshed_clone(plane, row)
    root = clone.root if clone else None

    async def record() -> None:
        await rejecting.reject(plane.store, row.id, reason, by=caller.id, seen=commit, root=root)

    try:
        await in_turn(plane, row.id, "reject", commit, record)
    except ChangeMoved as refusal:
        if commit is not None:
            raise
        # Programs that name no commit rely on these two answers: a repeat succeeds, and a merged change is `invalid`.
        if (await publish_review(plane, row)).review != "rejected":
            raise UsageError(refusal.message, *refusal.hints) from None
    return await publish_review(plane, row)


async def reopen(plane: ControlPlane, caller: Caller, name: str, commit: str | None) -> Result[Any]:
    """Take a rejection back. An agent may not, since it could then merge the very files that a person refused."""
    row = await authorised_root(plane, caller, name, "merger")
    caller.require_no_agent("take a rejection back", row.project, row.id)
    await journal_with_a_change(plane, row)
    clone = await refreshed_clone(plane, row)
    root = clone.root if clone else None

    async def record() -> None:
        await rejecting.reopen(plane.store, row.id, by=caller.id, seen=commit, root=root)

    await in_turn(plane, row.id, "reopen", commit, record)
    return await publish_review(plane, row)


async def _steered(plane: ControlPlane, caller: Caller, name: str) -> SessionRow:
    """The session of a change, if the caller may set it going again, which can spend."""
    row = await authorised_root(plane, caller, name, "operator", "merger")
    journal = await journal_with_a_change(plane, row)
    await require_may_steer(plane, caller, row, journal.state.config, "operator", "merger")
    return row


async def _require_budget(plane: ControlPlane, row: SessionRow, config: AgentConfig) -> None:
    """Refuse an update whose session would pause at once, which leaves a change that nobody can merge."""
    if await plane.store.ledger.left_in(await open_budget_accounts(plane, served_of(config))) <= 0:
        raise Blocked(
            f"The budget of {row.starter} or of {row.project} is used up, so nothing was updated. Checking and merging "
            "need no budget.",
            row.project,
            row.id,
        )


async def _require_allowed(
    journal: Journal, clone: ProjectClone | None, action: ReviewAction, seen: str | None
) -> None:
    await journal.store.restore(journal.state)
    inspection = await changes.inspection_of(journal.store, journal.state, clone.root if clone else None)
    require_allowed(journal.state, inspection.status, action, seen=seen)


async def _update_and_send_back(
    plane: ControlPlane, row: SessionRow, journal: Journal, text: str, by: str, seen: str | None
) -> None:
    """Append the update and the message together, so that the agent never begins on one without the other."""
    clone = await refreshed_clone(plane, row)
    await _require_allowed(journal, clone, "revise", seen)
    _require_something_to_say(text, journal.state)
    events = await incoming(journal, clone, "revision", by)

    await plane.db.jobs.release(row.id)
    # A comment takes no lock, and the message closes all that are open. So one that came meanwhile goes along.
    while not await _append_revision(journal, text, by, events):
        pass


async def _send_back_while_running(plane: ControlPlane, row: SessionRow, text: str, by: str, seen: str | None) -> bool:
    """Leave the comments for an agent that is at work, whose files cannot change now. False: it is not at work."""
    journal = await Journal.open(plane.store, row.id)
    state = journal.state
    while state.status == "running":
        require_allowed(state, inspect(state, None).status, "revise", seen=seen)
        _require_something_to_say(text, state)
        if await _append_revision(journal, text, by):
            return True
    return False


def _require_something_to_say(text: str, state: State) -> None:
    if not state.review.comments and not text.strip():
        raise UsageError("There is nothing to send back. Add a comment, or say what should change.")


async def _append_revision(journal: Journal, text: str, by: str, update: Sequence[Event] = ()) -> bool:
    """Append the message after the update's events. False: the journal has grown meanwhile, so nothing was appended."""
    state = journal.state
    head = journal.head
    comments = list(state.review.comments)
    snapshots = [state.workspace.snapshot, *(event.snapshot for event in update if isinstance(event, Updated))]
    snapshot = snapshots[-1]
    assert state.base and snapshot
    await journal.store.restore(state)
    git = SnapshotStore.existing(journal.store.home, state.base).git
    said = await off_loop(lambda: revision_text(text, comments, git, snapshot.tree))
    message = replace(user_message(said), by=by, revises=True)
    return bool(await journal.append(*update, message, sync=True, only_after=head))
