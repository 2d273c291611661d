"""Merging a change into the user's branch. Where that has moved, the merged tree is checked first."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from pathlib import Path

from tackroom.core.change_state import ChangeState, ChangeStatus
from tackroom.core.errors import ChangeMoved, GitError, Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.home import current_user
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.branches import worktrees_by_branch
from tackroom.runtime.git.command import Git
from tackroom.runtime.review.change_request import ChangeRequest
from tackroom.runtime.review.merge import MergePlan, TargetMoved
from tackroom.sessions.review import changes
from tackroom.sessions.review.actions import explain, next_steps, require_allowed, require_seen
from tackroom.sessions.review.branch_upkeep import catch_up
from tackroom.sessions.review.edited_tests import ACCEPTED_EDITS, EditedTests, needs_review
from tackroom.sessions.review.rechecking import recheck
from tackroom.sessions.review.recovery import record_review
from tackroom.sessions.review.squashing import squash_of
from tackroom.sessions.review.status import Inspection, branch_of, view_of

# How often the target may move under the checks before the merge gives up.
_TRIES = 10


@frozen
class MergeOptions:
    """What the user has said about a merge."""

    _: KW_ONLY
    # The commit that they reviewed.
    seen: str | None = None
    # Merge in spite of what is known against the change. It covers nothing that the merge's own checks then find.
    force: bool = False
    squash: bool = False
    message: str | None = None
    # Whether to run the git hooks that the change touches.
    run_hooks: bool | None = None
    # The edits to the tests that they were shown, and said yes to.
    accepted: EditedTests | None = None


async def merge(
    store: Store, session: str, options: MergeOptions, variables: Mapping[str, str], on_note: Callable[[str], None]
) -> str:
    """Merge a session's change into the user's branch, and return a confirmation."""
    if options.message is not None and not options.message.strip():
        raise UsageError("The message is empty. Say what the change does, or drop --message.")
    async with changes.reviewing(store, session) as journal:
        changes.require_local(journal.state)
        request = await changes.change_request(store, journal.state)
        request.require_mergeable()
        merging = _Merge(journal, request, options, variables, on_note)
        for _ in range(_TRIES - 1):
            with suppress(TargetMoved):
                return await merging.attempt()
        return await merging.attempt()


async def check(
    store: Store, session: str, seen: str | None, variables: Mapping[str, str], on_note: Callable[[str], None]
) -> None:
    """Run the checks on the tree that a merge would give, and record what they find. Nothing is merged."""
    async with changes.reviewing(store, session) as journal:
        state = journal.state
        changes.require_local(state)
        (await changes.change_request(store, state)).require_mergeable()
        inspection = await changes.inspection_of(store, state)
        status = inspection.status
        require_allowed(state, status, "check", seen=seen)
        # One that has failed runs again, since a check may be flaky.
        if status.target_commit and (not inspection.is_checked or status.failing):
            on_note(_checking(status) if _has_checks(state) else "The change has no checks, and merges cleanly.")
            await recheck(journal, status.target_commit, state.config, variables)


@frozen
class _Merge:
    """One merge, under the session's lock."""

    journal: Journal
    request: ChangeRequest
    options: MergeOptions
    variables: Mapping[str, str]
    on_note: Callable[[str], None]

    async def attempt(self) -> str:
        """Check and merge. Raises `TargetMoved` if the target moved in between."""
        store = self.journal.store
        state = self.journal.state
        options = self.options
        inspection = await changes.inspection_of(store, state)
        if inspection.status.state == "merged":
            return await self._already_merged(inspection.status)
        require_allowed(state, inspection.status, "merge", seen=options.seen, force=options.force)
        await off_loop(lambda: self._require_on_target(inspection.status))
        self._require_clean(inspection, force=options.force)
        if not options.force:
            changes.require_accepted(state, options.accepted, "merge")
        if self._needs_checking(inspection):
            await self._check(inspection.status)
        plan = await off_loop(lambda: self._plan(inspection.status))
        where = await off_loop(lambda: _where(state, inspection.status))
        review = changes.review_of(state, "merged", current_user(), ACCEPTED_EDITS if needs_review(state) else "")
        merged = await self.request.merge(review, plan)
        branch = branch_of(state)
        assert branch
        confirmation = f"{'Squashed' if options.squash else 'Merged'} {branch.name}. HEAD is now {merged.head[:8]}."
        confirmation += where
        if merged.skipped_hooks:
            confirmation += f" The change touches these hooks, so they did not run: {', '.join(merged.skipped_hooks)}."
        confirmation = await changes.record_and_confirm(self.journal, review, confirmation)
        # The merge is done, whatever becomes of the branch.
        with suppress(GitError):
            await catch_up(store.home, state)
        return confirmation

    async def _already_merged(self, status: ChangeStatus) -> str:
        state = self.journal.state
        require_seen(state, status, self.options.seen)
        if not (state.review.reviewed and state.review.reviewed.action == "merged"):
            await record_review(self.journal, changes.review_of(state, "merged", by=""))
        return f"The change of session {state.id} {explain(status)} Nothing was done."

    def _require_on_target(self, status: ChangeStatus) -> None:
        state = self.journal.state
        assert state.base
        if status.target_commit is None:
            return
        with view_of(self.journal.store.home, state.base) as view:
            head = view.head if view else None
        if head is None or head.name != status.target:
            where = f"on {head.name}" if head and head.name != "HEAD" else "on no branch"
            raise GitError(
                f"The change is for {status.target}, and you are {where}. Nothing was changed. "
                f"Run `git switch {status.target}`, then merge again.",
                Hint("To put it in the files that you have here", f"changes apply {state.id}"),
            )

    def _require_clean(self, inspection: Inspection, *, force: bool) -> None:
        """Refuse what stands in the way, which a state such as `applied` or `rejected` does not tell."""
        status = inspection.status
        obstacle: ChangeState | None = None
        if status.conflicts:
            obstacle = "conflicting"
        elif status.target_commit and inspection.trial is None:
            obstacle = "diverged"
        elif not force and (status.failing or changes.was_rejected(self.journal.state)):
            obstacle = "failing"
        if obstacle:
            raise _refusal(self.journal.state, replace(status, state=obstacle))

    def _needs_checking(self, inspection: Inspection) -> bool:
        state = self.journal.state
        fails_anyway = state.verdict.checked is not None and state.verdict.checked.verdict == "rejected"
        return not inspection.is_checked and _has_checks(state) and not fails_anyway

    async def _check(self, status: ChangeStatus) -> None:
        state = self.journal.state
        needed_review = needs_review(state)
        assert status.target_commit
        self.on_note(_checking(status))
        await recheck(self.journal, status.target_commit, state.config, self.variables)
        after = await changes.inspection_of(self.journal.store, state)
        if after.status.target_commit != status.target_commit:
            raise TargetMoved(f"{status.target} kept moving while the checks ran. Nothing was merged. Merge again.")
        if after.status.failing:
            raise _refusal(state, replace(after.status, state="failing"))
        if not needed_review:
            changes.require_accepted(state, None, "merge")

    def _plan(self, status: ChangeStatus) -> MergePlan:
        options = self.options
        plan = MergePlan(onto=status.target_commit, message=options.message, run_hooks=options.run_hooks)
        if not options.squash:
            return plan
        squash = squash_of(self.journal.store.home, self.journal.state, status.target_commit, options.message)
        return replace(plan, message=squash.message, squash_mark=squash.mark)


def _where(state: State, status: ChangeStatus) -> str:
    """A merge happens in the worktree that the session began in, and the user may be in another."""
    assert state.base
    if status.target is None or len(worktrees_by_branch(Git.users(Path(state.base.root)))) < 2:
        return ""
    return f" That is {status.target}, in {state.base.root}."


def _has_checks(state: State) -> bool:
    return bool(state.config.contract.checks or state.config.contract.protect)


def _checking(status: ChangeStatus) -> str:
    return f"{status.target} has moved, so the checks run on the merged tree."


def _refusal(state: State, status: ChangeStatus) -> ChangeMoved:
    problem = f"The change of session {state.id} {explain(status)} Nothing was merged."
    return ChangeMoved(problem, *next_steps(state, status, "merge"))
