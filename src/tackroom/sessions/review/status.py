"""Finding a change's state. git is asked each time, since a person can merge, reset or commit without tackroom."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from tackroom.core.change_state import ACTIONS, ChangeState, ChangeStatus
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Branch
from tackroom.journal.state.change import Round
from tackroom.journal.state.session import State
from tackroom.runtime.git.branches import ChangeBranch
from tackroom.runtime.git.command import Git, display_text
from tackroom.runtime.git.identity import is_repository_of
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.git.trial_merge import TrialMerge
from tackroom.runtime.review.project_view import ProjectView
from tackroom.sessions.review.merged import is_in_any_branch, rounds_among


@frozen
class Inspection:
    """A change's status, and what git showed on the way to it."""

    status: ChangeStatus
    # The merge of the change into its target, where that was tried.
    trial: TrialMerge | None = None
    # The tip of the change's branch, if a person has moved it.
    moved_to: str | None = None
    # Whether the checks have judged the trial's tree.
    is_checked: bool = True


def branch_of(state: State) -> Branch | None:
    return state.delivery.published.branch if state.delivery.published else None


def change_branch(state: State, view: ProjectView) -> ChangeBranch:
    return ChangeBranch(view.store, state.id, view.user, state.delivery.since_taken_in, state.delivery.dropped)


def has_change(state: State) -> bool:
    base = state.base
    return bool(base and state.workspace.snapshot and state.workspace.snapshot.tree != base.snapshot.tree)


def is_mid_work(state: State) -> bool:
    """Whether calls or attempts are under way, whose files must not change under them."""
    return bool(state.calls or (state.config.attempts and state.status != "finished"))


def base_in(state: State, root: Path | None) -> Base:
    """The session's base, with its project at `root`. A server names its own clone, since a worker's is elsewhere."""
    base = state.base
    assert base
    if root is None or str(root) == base.root:
        return base
    return replace(base, root=str(root), first_root=base.stored_under, checkout="", origin="")


@contextmanager
def view_of(home: Path, base: Base) -> Iterator[ProjectView | None]:
    """Yield a view of the session's repository, or None if it has none here."""
    store = SnapshotStore.of_base(home, base)
    root = Path(base.root)
    if base.kind == "folder" or not store.directory.is_dir() or not is_repository_of(store, base, root):
        yield None
        return
    with ProjectView(store, Git.users(root)) as view:
        yield view


def statuses(home: Path, states: Sequence[State], root: Path | None = None) -> list[ChangeStatus]:
    """The status of each session's change. Each repository is read once."""
    found = []
    with ExitStack() as stack:
        views: dict[tuple[str, ...], ProjectView | None] = {}
        for state in states:
            base = base_in(state, root)
            key = (base.root, base.stored_under, base.family, base.checkout, base.origin)
            if key not in views:
                views[key] = stack.enter_context(view_of(home, base))
            found.append(inspect(state, views[key]).status)
    return found


def inspect(state: State, view: ProjectView | None) -> Inspection:
    """Find where a change stands. With no view, only the journal tells."""
    branch = branch_of(state)
    assert state.base
    moved_to = None
    if view and branch:
        tip = view.refs.get(f"refs/heads/{branch.name}")
        head = state.delivery.head or branch
        own = change_branch(state, view)
        if tip and own.was_moved(tip, head.commit) and not own.is_namesake(head, tip):
            moved_to = tip
    decision = _decision(state)
    if state.status != "finished" or not state.is_published:
        return Inspection(_status(state, decision or "unfinished"), moved_to=moved_to)
    target = view.merge_target(state.base, branch) if view and branch and state.base.kind == "commit" else None
    if view and branch and target:
        return _against(state, view, branch, target, moved_to)
    if moved_to and decision != "rejected":
        return Inspection(_status(state, "edited"), moved_to=moved_to)
    return Inspection(_status(state, decision or ("failing" if _was_rejected_by_checks(state) else "ready")))


def squashed_round(state: State, view: ProjectView, target: str) -> Round | None:
    """The latest round that the target has gained since the base as a squash or a rebase, by its trailers."""
    assert state.base
    if target == state.base.commit:
        return None
    since = [f"^{state.base.commit}"] if state.base.commit else []
    latest = next(reversed(rounds_among(state, view.space.user, target, *since)), None)
    return latest if latest and latest.commit and not view.holds(target, latest.commit) else None


def is_in(state: State, view: ProjectView, commit: str, target: str) -> bool:
    """Whether the target has all of the work in a commit of the change's branch, however it was merged."""
    assert state.base
    start = state.base.commit
    if target == start:
        return False
    if view.holds(target, commit) or view.holds(target, view.as_amended(commit)):
        return True
    squashed = squashed_round(state, view, target)
    if squashed and squashed.commit == commit:
        return True
    if start is None or not has_change(state) or not view.holds(target, start):
        return False
    trial = view.trial(target, commit)
    if trial.conflicts:
        return view.has_squash_of(start, commit, target)
    return trial.tree == view.tree_of(target)


def _against(state: State, view: ProjectView, branch: Branch, target: Branch, moved_to: str | None) -> Inspection:
    assert state.base
    decision = _decision(state)
    start = state.base.commit

    def found(name: ChangeState, trial: TrialMerge | None = None, into: Branch = target) -> Inspection:
        status = replace(_status(state, name), target=into.name, target_commit=into.commit)
        if trial is None or trial.conflicts:
            conflicts = tuple(map(display_text, trial.conflicts)) if trial else ()
            return Inspection(replace(status, conflicts=conflicts), trial, moved_to)
        failing = _failing_on(state, target, trial)
        is_checked = failing is not None or trial.tree == view.tree_of(branch.commit)
        return Inspection(replace(status, failing=failing or ()), trial, moved_to, is_checked)

    for each in dict.fromkeys((target, view.own_target(state.base), view.upstream(state.base))):
        if each and is_in(state, view, moved_to or branch.commit, each.commit):
            return found("merged", into=each)
    trial = None
    if target.commit == start:
        trial = TrialMerge(view.tree_of(branch.commit), {})
    elif start and view.holds(target.commit, start):
        trial = view.trial(target.commit, branch.commit)
    if decision == "merged" and not moved_to:
        if not _merge_was_undone(state, view, branch, target, trial):
            return found("merged")
    elif decision == "rejected":
        return found("rejected", trial)
    if moved_to:
        return found("edited", trial)
    if decision == "applied":
        return found("applied", trial)
    if trial is None or _misses_a_squash(state, view, branch, target, trial):
        return found("diverged")
    if trial.conflicts:
        return found("conflicting", trial)
    ready = found("ready", trial)
    if _was_rejected_by_checks(state) or ready.status.failing:
        return found("failing", trial)
    return ready if ready.is_checked else found("behind", trial)


def _failing_on(state: State, target: Branch, trial: TrialMerge) -> tuple[str, ...] | None:
    """The checks that fail on this very merge, or None if they have not run on it."""
    rechecked = state.review.rechecked
    if rechecked is None or (rechecked.base, rechecked.tree) != (target.commit, trial.tree):
        return None
    # Weakened tests are for a person to accept, and do not make the change fail.
    failed = (each for each in rechecked.results if each.outcome != "passed")
    return tuple(each.name for each in failed if (each.kind, each.outcome) != ("original_tests", "failed"))


def _merge_was_undone(
    state: State, view: ProjectView, branch: Branch, target: Branch, trial: TrialMerge | None
) -> bool:
    """Whether the user has reset a merge away. After one on a server or a forge, the clone may only be late."""
    assert state.base
    start = state.base.commit
    was_merged_elsewhere = state.config.served or state.forge.merged_tips
    if was_merged_elsewhere or not has_change(state) or start is None or is_in_any_branch(state, view.user):
        return False
    if trial and not trial.conflicts:
        return True
    # They may only have rewritten the history, which lost the trailers, and edited the same lines since.
    return not view.once_had(start, branch.commit, target.commit)


def _misses_a_squash(state: State, view: ProjectView, branch: Branch, target: Branch, trial: TrialMerge) -> bool:
    """Whether git, which does not know that an earlier round was squashed in, would merge the rest wrongly."""
    squashed = squashed_round(state, view, target.commit) if len(state.delivery.rounds) > 1 else None
    if squashed is None or squashed.commit is None:
        return False
    return trial.tree != view.space.merge_trees(origin=squashed.commit, ours=target.commit, theirs=branch.commit).tree


def _decision(state: State) -> ChangeState | None:
    """A reviewer's decision, if it was on the files that the session has now."""
    reviewed = state.review.reviewed
    snapshot = state.workspace.snapshot
    if reviewed and snapshot and (state.is_published or state.review.reviewed_tree == snapshot.tree):
        return reviewed.action
    return None


def _was_rejected_by_checks(state: State) -> bool:
    return state.verdict.checked is not None and state.verdict.checked.verdict == "rejected"


def _status(state: State, name: ChangeState) -> ChangeStatus:
    assert state.base
    branch = branch_of(state)
    reviewed = state.review.reviewed
    actions = ACTIONS[name]
    if is_mid_work(state) or (state.config.served and state.status == "running"):
        actions = tuple(action for action in actions if action != "update")
    if state.base.kind != "commit":
        # Uncommitted work and a plain directory have no history to merge into. Their change is applied.
        actions = tuple(action for action in actions if action not in ("merge", "check"))
    elif state.config.served and state.config.served.by_pull_request:
        actions = tuple(action for action in actions if action != "merge")
    return ChangeStatus(
        name,
        commit=branch.commit if branch and state.is_published and state.status == "finished" else None,
        round=len(state.delivery.rounds),
        target=state.base.target_name,
        by=reviewed.by or None if reviewed and reviewed.action == name else None,
        actions=actions,
    )
