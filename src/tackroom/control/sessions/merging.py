"""Merging a served change into its project's branch: exactly the commit that was reviewed, and only checked files.

What a change's state allows is decided as for a local merge. The rules here are those that only a server has.
"""

from contextlib import suppress
from dataclasses import KW_ONLY
from typing import Any

from tackroom.control.auth.rights import Caller
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Blocked
from tackroom.control.plane import ControlPlane, log
from tackroom.control.projects.clones import BranchMoved, ProjectClone
from tackroom.control.projects.manifests import ProjectManifest, steering_among
from tackroom.control.projects.registry import find_project
from tackroom.control.sessions.checking import recheck_while_admitted, target_of
from tackroom.control.sessions.commands import authorised_root
from tackroom.control.sessions.locking import in_turn
from tackroom.control.sessions.merge_commits import MergeStyle, commit_merge, write_merged_tree
from tackroom.control.sessions.merge_notes import forget_merge, note_merge, record_found_merge
from tackroom.control.sessions.reading import journal_with_a_change
from tackroom.control.sessions.review import publish_review
from tackroom.core.errors import ChangeMoved, UsageError
from tackroom.core.frozen import frozen
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import display_text
from tackroom.runtime.review.undo_log import UndoLog
from tackroom.sessions.result import Result
from tackroom.sessions.review import changes
from tackroom.sessions.review.actions import require_allowed, require_seen
from tackroom.sessions.review.edited_tests import ACCEPTED_EDITS, needs_review
from tackroom.sessions.review.recovery import record_review, recover_reviews
from tackroom.sessions.review.status import Inspection

_HOW_TO_ACCEPT = (
    "A person must read its edits to the tests and accept them: on the change's page, with `changes merge`, or with "
    "`accept_test_edits` in the API."
)
# How often the branch may move under one merge. Each try may run the checks, and other merges wait meanwhile.
_TRIES = 3


async def merge(
    plane: ControlPlane, caller: Caller, name: str, commit: str, style: MergeStyle, *, accept_test_edits: bool = False
) -> Result[Any]:
    """Merge a change. One that needs review takes `accept_test_edits`, which counts for nothing from an agent."""
    row = await authorised_root(plane, caller, name, "merger")
    clone = plane.clones.of(await find_project(plane, caller, row.project))
    style.require_valid()
    if style.message is not None:
        # A model's words are disarmed before they enter a commit. A given message is not, so it could skip CI.
        caller.require_no_agent("write a merge's message", row.project, row.id)
    state = (await journal_with_a_change(plane, row)).state
    # Nobody can have accepted edits that have not yet been put to them.
    accepted = accept_test_edits and needs_review(state) and not caller.is_agent
    merging = _Merge(plane, caller, row, clone, seen=commit, style=style, accepted=accepted)
    await merging.require_not_stopped()
    try:
        async with clone.merging:
            await in_turn(plane, row.id, "merge", commit, merging.run)
    except ChangeMoved as refusal:
        # A guard has held, so the API says `blocked` and the audit log gets an entry.
        raise Blocked(refusal.message, row.project, row.id, hints=refusal.hints) from None
    return await publish_review(plane, row)


@frozen
class _Merge:
    """One request to merge."""

    plane: ControlPlane
    caller: Caller
    row: SessionRow
    clone: ProjectClone
    _: KW_ONLY
    seen: str
    style: MergeStyle
    # Whether a person has accepted the change's edits to the tests.
    accepted: bool

    async def run(self) -> None:
        async with changes.reviewing(self.plane.store, self.row.id) as journal:
            await recover_reviews(self.plane.store, log.warning)
            for _ in range(_TRIES):
                with suppress(BranchMoved):
                    return await self._attempt(journal)
        raise self._blocked(f"{self.clone.branch} kept moving while the change was checked. Try again.")

    async def require_not_stopped(self) -> None:
        if reason := await self.plane.db.settings.stop_reason():
            raise Blocked(reason, self.row.project, self.row.id)

    async def _attempt(self, journal: Journal) -> None:
        """Check and push. Raises `BranchMoved` if the branch moved in between."""
        state = journal.state
        home = self.plane.store.home
        clone = self.clone
        manifest = await clone.fresh()
        await changes.fetch(self.plane.store, state, clone.root)
        inspection = await self._inspect(journal)
        if inspection.status.state == "merged":
            # A merge is repeated, somebody merged with git, or a crash came between the push and the record.
            if not (state.review.reviewed and state.review.reviewed.action == "merged"):
                await record_found_merge(journal, clone, inspection.status)
            return
        target = target_of(self.row, clone, inspection.status)
        if target != manifest.commit:
            raise BranchMoved
        assert inspection.trial
        tree = inspection.trial.tree
        touched = await off_loop(lambda: write_merged_tree(home, state, clone, target, tree))
        if self.caller.is_agent:
            self._require_fit_for_an_agent(state, touched, manifest)
        if state.verdict.checked and state.verdict.checked.verdict == "needs_review" and not self.accepted:
            raise self._blocked(f"This change needs review. {NEEDS_REVIEW} {_HOW_TO_ACCEPT}")
        if not inspection.is_checked and (state.config.contract.checks or state.config.contract.protect):
            await recheck_while_admitted(self.plane, self.row, journal, clone, target)
            inspection = await self._inspect(journal)
            if inspection.status.target_commit != target or not inspection.is_checked:
                raise BranchMoved
        if needs_review(state) and not self.accepted:
            raise self._blocked(
                f"{clone.branch} has moved, and the change weakens the tests that it has now. {_HOW_TO_ACCEPT}"
            )

        # The checks may have taken minutes.
        await self.require_not_stopped()
        by = self.caller.id
        (await self.plane.db.principals.caller(by, self.caller.behind_id)).require("merger", self.row.scope)
        made = await off_loop(lambda: commit_merge(home, state, clone, self.style, target=target, tree=tree, by=by))
        review = changes.review_of(state, "merged", by, ACCEPTED_EDITS if self.accepted else "")
        note_merge(clone, state.id, made, review)
        await clone.push(UndoLog(home, state.id), made, onto=target, with_record=state.delivery.record != "local")
        await record_review(journal, review, made)
        forget_merge(clone, state.id)

    async def _inspect(self, journal: Journal) -> Inspection:
        """Where the change stands. Raises `ChangeMoved` unless the commit that was seen is merged, or may be."""
        # A message may have come, since that takes no lock.
        await journal.catch_up()
        state = journal.state
        inspection = await changes.inspection_of(self.plane.store, state, self.clone.root)
        try:
            if inspection.status.state == "merged":
                require_seen(state, inspection.status, self.seen)
            else:
                require_allowed(state, inspection.status, "merge", seen=self.seen)
        except UsageError as refusal:
            # An id that is too short is not the change's commit either.
            raise ChangeMoved(refusal.message, *refusal.hints) from None
        return inspection

    def _require_fit_for_an_agent(self, state: State, touched: list[bytes], manifest: ProjectManifest) -> None:
        if state.verdict.checked is None or state.verdict.checked.verdict != "accepted":
            raise self._blocked(
                "An agent may merge only a change that its contract accepted. A person must merge this one."
            )
        agents = [state.config, *manifest.agents.values()]
        if steering := sorted(steering_among(map(display_text, touched), agents, manifest)):
            raise self._blocked(f"The change touches {', '.join(steering)}, so a person must merge it.")

    def _blocked(self, why: str) -> Blocked:
        return Blocked(f"{why} Nothing was merged.", self.row.project, self.row.id)
