"""Bringing the target branch, and a person's commits, into a session.

It happens between two runs of the driver, where the repository is, and is one event. A kill before that event changes
nothing. After it, a resume checks the merged files and hands any conflicts to the agent.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Literal

from tackroom.core.config.rules import Rule
from tackroom.core.errors import GitError, Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Branch
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.policy.grants import grants_for
from tackroom.runtime.git import packs
from tackroom.runtime.git.branches import worktrees_by_branch
from tackroom.runtime.git.command import Git, format_paths
from tackroom.runtime.git.identity import repository_of
from tackroom.runtime.git.project import local_branch, resolve_base, uncommitted
from tackroom.runtime.git.snapshot_store import SnapshotStore, with_objects_lock
from tackroom.runtime.git.trial_merge import merge_space
from tackroom.runtime.review.checkout import without_filters
from tackroom.runtime.review.project_view import ProjectView
from tackroom.runtime.workspace.rebasing import Rebaser
from tackroom.runtime.workspace.updating import Update, UpdatedFiles
from tackroom.sessions.assembly.resume_checks import with_denials_of_updates
from tackroom.sessions.review.new_denials import new_denials
from tackroom.sessions.review.status import (
    Inspection,
    base_in,
    branch_of,
    change_branch,
    inspect,
    is_in,
    is_mid_work,
    squashed_round,
)
from tackroom.sessions.storage.snapshot_packs import held_by_update

# Why work is taken in. A person's commits always are. The target always is for an `update`. For a `revision` it is
# unless the branch would have to begin again, and for a `follow_up` only if the agent could not do right without it.
# After a `run`, it is not.
Occasion = Literal["update", "revision", "follow_up", "run"]


@frozen
class UpdateRequest:
    """What to take in, and for whom."""

    occasion: Occasion
    by: str
    _: KW_ONLY
    # A new target for the change.
    base: str | None = None
    # Take the user's uncommitted work too. A session that began with some always does.
    dirty: bool = False
    # Where the project is on this machine, if that is not where the session has it.
    root: Path | None = None
    # With false, only a person's commits are taken in.
    takes_target: bool = True
    # A message follows, whatever the occasion.
    before_message: bool = False


async def plan_update(
    journal: Journal, request: UpdateRequest, on_note: Callable[[str], None] = lambda _: None
) -> list[e.Event]:
    """Merge what there is to take in, and return the events that say so, if any. The caller appends them.

    The caller holds the session's lock, and has fetched its snapshots.
    """
    state = journal.state
    is_explicit = request.occasion == "update"
    if state.base is None or is_mid_work(state):
        if is_explicit:
            raise UsageError(
                f"Session {state.id} is in the middle of its work, so its files cannot change now.",
                Hint("Let it finish first, with", f"resume {state.id}"),
            )
        return []
    if not is_explicit and (state.base.kind == "folder" or branch_of(state) is None):
        return []
    planner = _Planner(journal.store.home, state, request)
    events = await with_objects_lock(journal.store.home, planner.events)
    for note in planner.notes:
        on_note(note)
    return events


@dataclass
class _Planner:
    """Works out one update, off the event loop."""

    home: Path
    state: State
    request: UpdateRequest
    notes: list[str] = field(default_factory=list)
    _events: list[e.Event] = field(default_factory=list)
    _dropped: list[str] = field(default_factory=list)
    _denials: tuple[Rule, ...] = ()
    # A new target's full ref.
    _retargeted: str | None = None

    def events(self) -> list[e.Event]:
        state = self.state
        base = base_in(state, self.request.root)
        store = SnapshotStore.existing(self.home, base)
        user = None if base.kind == "folder" else repository_of(store, base)
        assert state.workspace.snapshot
        with ExitStack() as stack:
            view = stack.enter_context(ProjectView(store, user)) if user else None
            inspection = inspect(state, view)
            takes_target = self._takes_target(inspection)
            if not takes_target and inspection.moved_to is None:
                return []
            space = view.space if view else stack.enter_context(merge_space(store, None))
            target = self._target(view, base, inspection)
            incoming = [*filter(None, (inspection.moved_to, target.commit if target else None))]
            config = with_denials_of_updates(state.config, state)
            self._denials = new_denials(config, Path(base.root), user, incoming)
            grants = grants_for(with_denials_of_updates(config, state, *self._denials))
            rebaser = Rebaser(self.home.resolve(), store, base, user, grants)
            update = Update(rebaser, space, state.id, state.workspace.snapshot, state.delivery.head)
            if view and inspection.moved_to:
                self._take_commits(update, view, inspection.moved_to, target)
            if takes_target:
                self._take_target(update, rebaser, view, target, inspection)
            files = update.result()
        return [*self._events, self._event(store, files)] if files else []

    def _takes_target(self, inspection: Inspection) -> bool:
        status = inspection.status
        if not self.request.takes_target:
            return False
        # A pull request takes its target from the forge. The user's own branch may have commits that are not for it.
        is_under_review = self.state.forge.open_request is not None and not self.state.config.served
        if self.request.occasion == "follow_up" or (self.request.occasion == "revision" and is_under_review):
            return status.state in ("merged", "conflicting", "diverged") or bool(status.failing)
        return self.request.occasion != "run"

    def _target(self, view: ProjectView | None, base: Base, inspection: Inspection) -> Branch | None:
        name = self.request.base
        if name is not None:
            if view is None or self.request.dirty:
                raise UsageError("--base names a branch of a git repository, and does not go with --dirty.")
            commit, self._retargeted = resolve_base(view.user, name)
            return Branch(name.removeprefix("refs/remotes/"), commit)
        if view is None:
            return None
        if ref := self._merged_on_forge(view, base):
            self._retargeted = ref
            return Branch(ref.removeprefix("refs/remotes/"), view.refs[ref])
        status = inspection.status
        # The user may have merged it into the branch that they are on, and not into the one that it began on.
        if status.state == "merged" and view.head and status.target == view.head.name:
            return view.head
        branch = branch_of(self.state) or Branch(base.branch_for(self.state.id), base.snapshot.commit)
        return view.own_target(base) or view.merge_target(base, branch)

    def _merged_on_forge(self, view: ProjectView, base: Base) -> str | None:
        """The remote branch that has the merged pull request, while the user has yet to pull it."""
        own = view.own_target(base)
        upstream = view.upstream(base)
        if self.state.config.served or not self.state.forge.merged_tips:
            return None
        if own is None or upstream is None or own.commit == upstream.commit:
            return None
        ref = f"refs/remotes/{upstream.name}"
        return ref if ref in view.refs and view.holds(upstream.commit, own.commit) else None

    def _take_commits(self, update: Update, view: ProjectView, tip: str, target: Branch | None) -> None:
        state = self.state
        head = state.delivery.head or branch_of(state)
        assert head
        origin = head.commit
        if not view.holds(tip, origin):
            # They have rewritten the branch, or added to it while the session's later commits waited in the store.
            origin = change_branch(state, view).last_seen or origin
            later = (each for each in self._commits() if each != origin and view.holds(each, origin))
            self._dropped += [commit for commit in later if not view.holds(tip, commit)]
        update.take_commits(tip, origin=origin, target=target.commit if target else None)

    def _take_target(
        self, update: Update, rebaser: Rebaser, view: ProjectView | None, target: Branch | None, inspection: Inspection
    ) -> None:
        state = self.state
        is_explicit = self.request.occasion == "update"
        follows_files = self.request.dirty or (rebaser.base.kind != "commit" and self.request.base is None)
        if view is None or (follows_files and is_explicit):
            base, notes = rebaser.base_from_working_tree(state.id)
            self.notes += notes
        elif follows_files:
            return
        elif target is None:
            if is_explicit:
                raise UsageError(
                    f"The branch that session {state.id} began on is gone.",
                    Hint("Name its new target", f"changes update {state.id} --base BRANCH"),
                )
            return
        else:
            if is_explicit and not state.config.served and not state.forge.open_request:
                self._note_what_is_left_out(view)
            if target.commit == update.start and self._retargeted is None:
                return
            base = rebaser.base_at(target.commit)
        if update.is_on(base) and self._retargeted in (None, base.target):
            return
        name = (target.name if target and not follows_files else None) or "your files"
        if view and update.must_restart_for(base.commit, dirty=base.kind == "dirty"):
            if not is_explicit or not self._may_restart(update, view, name, inspection):
                return
            self._dropped += self._commits()
        merged = self._merged_commit(view, base.commit, inspection.moved_to) if view and base.commit else None
        update.take_base(base, name, merged=merged, taken=state.review.taken)
        if view and base.commit and self._is_superseded(view, base.commit, inspection):
            update.begin_again()
            self._dropped += self._commits()

    def _is_superseded(self, view: ProjectView, target: str, inspection: Inspection) -> bool:
        """Whether the branch was merged as other commits, and nobody has it.

        The user may have amended a secret out of them. Built on, the originals would reach the target after all.
        """
        branch = branch_of(self.state)
        if branch is None or inspection.status.state != "merged" or self.state.config.served:
            return False
        return not view.holds(target, branch.commit) and self._in_whose_hands(view, branch, inspection) is None

    def _in_whose_hands(self, view: ProjectView, branch: Branch, inspection: Inspection) -> str | None:
        """Why somebody may have built on the branch, if so."""
        if inspection.moved_to or self.state.delivery.since_taken_in:
            return "has a person's commits"
        if branch.name in worktrees_by_branch(view.user):
            return "is checked out"
        return "was pushed" if _remote_copies(view, branch) else None

    def _merged_commit(self, view: ProjectView, target: str, moved_to: str | None) -> str | None:
        """The latest of the branch's commits whose work the target has. A merge with git itself is journalled now."""
        state = self.state
        branch = branch_of(state)
        if branch is None:
            return None
        reviewed = state.review.reviewed
        latest = moved_to or branch.commit
        if is_in(state, view, latest, target):
            if state.is_published and not (reviewed and reviewed.action == "merged"):
                self._events.append(e.Reviewed("merged", by=""))
            return latest
        squashed = squashed_round(state, view, target)
        return squashed.commit if squashed else None

    def _may_restart(self, update: Update, view: ProjectView, name: str, inspection: Inspection) -> bool:
        """Whether the branch may begin again from a new base. It may only if nobody else can have built on it."""
        branch = branch_of(self.state)
        why = self._in_whose_hands(view, branch, inspection) if branch else None
        if branch is None or why is None:
            return True
        problem = f"{branch.name} would have to be rewritten to go on top of {name}, and it {why}."
        if name != "your files":
            problem += (
                f" Do that yourself, with `git rebase --onto {name} {update.start[:12]} {branch.name}`, then update."
            )
        else:
            problem += " Commit your edits on that branch instead, then update."
        if inspection.moved_to is None:
            raise GitError(f"{problem} Nothing was changed.")
        self.notes.append(problem)
        return False

    def _note_what_is_left_out(self, view: ProjectView) -> None:
        if paths := uncommitted(view.user, untracked="no"):
            self.notes.append(f"Uncommitted work is left out: {format_paths(paths)}. --dirty takes it in.")
        branch = branch_of(self.state)
        if branch is None:
            return
        self._note_pushed_commits(view, branch)
        worktree = worktrees_by_branch(view.user).get(branch.name)
        if worktree is None or worktree == view.user.directory:
            return
        if paths := uncommitted(without_filters(Git.users(worktree)), untracked="no"):
            self.notes.append(f"Edits in {worktree} are left out until you commit them: {format_paths(paths)}.")

    def _note_pushed_commits(self, view: ProjectView, branch: Branch) -> None:
        """Others add to a pull request on the remote, and only the local branch is taken in."""
        own = change_branch(self.state, view)
        local = view.refs.get(f"refs/heads/{branch.name}", branch.commit)
        for name, tip in _remote_copies(view, branch).items():
            if not view.holds(local, tip) and not own.is_ours(tip):
                self.notes.append(
                    f"{name} has commits that {branch.name} lacks, which are left out. To take them in, run "
                    f"`git merge {name}` in the worktree of `tackroom changes checkout {self.state.id}`, then update."
                )

    def _commits(self) -> list[str]:
        """The commits of the session's rounds that its branch is meant to hold."""
        delivery = self.state.delivery
        return [each.commit for each in delivery.rounds if each.commit and each.commit not in delivery.dropped]

    def _event(self, store: SnapshotStore, files: UpdatedFiles) -> e.Updated:
        own = self.state.base
        assert own
        # The project stays where the session has it, wherever this machine does.
        base = replace(files.base, root=own.root, first_root=own.first_root, checkout=own.checkout, origin=own.origin)
        if self._retargeted is not None:
            base = replace(base, target=self._retargeted, branch=local_branch(self._retargeted))
        event = e.Updated(
            by=self.request.by,
            base=base,
            snapshot=files.snapshot,
            files=store.changes(base.snapshot, files.snapshot, renames=True),
            incoming=files.incoming,
            head=files.head,
            dropped=tuple(dict.fromkeys(self._dropped)),
            by_hand=files.by_hand,
            rules=self._denials,
            before_message=self.request.before_message or self.request.occasion in ("revision", "follow_up"),
        )
        held = held_by_update(event)
        packs.update_refs(store.git, {store.ref(self.state.id, name): commit for name, commit in held.items()})
        return event


def _remote_copies(view: ProjectView, branch: Branch) -> dict[str, str]:
    """The tip of the branch on each remote, by its short name, as it was last fetched or pushed."""
    return {
        ref.removeprefix("refs/remotes/"): tip
        for ref, tip in view.refs.items()
        if ref.startswith("refs/remotes/") and ref.endswith(f"/{branch.name}")
    }
