"""Sending a change and its record to a remote."""

from dataclasses import replace

from tackroom.core.errors import Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.home import current_user
from tackroom.core.workspace import Base, Branch
from tackroom.journal.events import Entry, Forked, Published, Pushed, Reviewed
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.policy.grants import grants_for
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import format_paths
from tackroom.runtime.git.outgoing import PublishedCommit, RemoteIsAhead
from tackroom.runtime.git.remote import GitRemote
from tackroom.runtime.git.snapshot_store import SnapshotStore as Snapshots
from tackroom.runtime.workspace.denials import Denials
from tackroom.sessions.review.actions import require_seen
from tackroom.sessions.review.branch_upkeep import catch_up
from tackroom.sessions.review.changes import fetch, require_accepted, was_rejected
from tackroom.sessions.review.ci_files import unpushed_ci_edits
from tackroom.sessions.review.edited_tests import EditedTests
from tackroom.sessions.review.merged import is_in_any_branch
from tackroom.sessions.review.status import branch_of, inspect


@frozen
class Push:
    """A push that is planned or done."""

    session: str
    remote: str
    branch: str | None
    record: str | None
    request_url: str | None = None
    # Why the pull request was not opened or updated, where that was tried.
    request_error: str | None = None
    # The branch's tip.
    commit: str | None = None
    # All that the remote lacks, each with its subject.
    commits: tuple[str, ...] = ()
    # Those of them that are the user's own, below the change, and on no remote yet.
    unpushed_base: tuple[str, ...] = ()
    # The files that say what CI runs, as far as this push brings new content for them.
    ci_files: tuple[str, ...] = ()
    request_is_new: bool = False
    # The branch that the pull request is to be merged into.
    request_base: str | None = None
    is_draft: bool = False
    # How many points of feedback got their reply.
    replies: int = 0
    # What else the forge refused, such as the commit's status.
    problems: tuple[str, ...] = ()


async def plan_push(
    store: Store,
    session: str,
    remote: str | None,
    *,
    with_record: bool,
    force: bool,
    accepted: EditedTests | None = None,
    seen: str | None = None,
) -> Push:
    """Work out what a push would send.

    A change that needs review takes `force`, or its edits to the tests as a person has `accepted` them. Once it has
    a pull request, any verdict may follow, since that then turns into a draft.
    """
    state, published = await _published_commits(store, session)
    base = state.base
    branch = branch_of(state)
    if base is None or base.kind == "folder" or not state.delivers:
        raise UsageError(
            f"Session {session} has no branch or record of its own in a git repository, so nothing to push."
        )
    if state.status != "finished":
        raise UsageError(f"Session {session} has not finished.", Hint("Go on with", f"resume {session}"))
    require_seen(state, inspect(state, None).status, seen)
    is_under_review = state.forge.open_request is not None and state.review.reviewed is None
    rejected = was_rejected(state) and not is_under_review
    # A branch that takes in further uncommitted work begins again, and so drops what the pull request has.
    shows_base = is_under_review and state.forge.remote_tip not in state.delivery.dropped
    if not force and branch and (rejected or (base.kind == "dirty" and not shows_base)):
        why = "was rejected" if rejected else "starts with a commit of your uncommitted work"
        raise UsageError(
            f"The change of session {session} {why}.",
            Hint("To push it all the same", f"changes push {session} --force"),
        )
    if not force and branch and not is_under_review:
        require_accepted(state, accepted, "push")
    await fetch(store, state)
    target = _remote_of(store, state, base, remote)
    record = target.record_ref if with_record and state.delivery.record != "local" else None
    outgoing = None
    if branch:
        _require_no_denied_work(target.publisher.store, state, base)
        if lagging := await catch_up(store.home, state):
            raise UsageError(f"{lagging} Nothing was sent.")
        if await off_loop(lambda: is_in_any_branch(state)):
            published[-1] = replace(published[-1], is_merged=True)
        merged_tips = state.forge.merged_tips
        try:
            outgoing = await off_loop(
                lambda: target.outgoing(published, even_if_deleted=force, merged_tips=merged_tips)
            )
        except RemoteIsAhead as error:
            if is_under_review and error.tip != state.forge.remote_tip:
                raise UsageError(
                    f"People have pushed to {branch.name}. Nothing was sent.",
                    Hint("Take that in and push with", f"changes update {session}"),
                ) from None
            raise
    if outgoing:
        tip = outgoing.branch.commit
        user = target.publisher.user
        edited = await off_loop(
            lambda: unpushed_ci_edits(user, tip, base=base.commit, remote_tip=state.forge.remote_tip)
        )
        return Push(
            session,
            target.name,
            outgoing.branch.name,
            record,
            commit=tip,
            commits=outgoing.commits,
            unpushed_base=outgoing.unpushed_base,
            ci_files=edited,
        )
    if record is None:
        why = "was merged and rewritten" if branch else "changed no files"
        raise UsageError(f"Session {session} {why} and its record is to stay here, so there is nothing to push.")
    return Push(session, target.name, None, record)


def _remote_of(store: Store, state: State, base: Base, name: str | None) -> GitRemote:
    """The remote to push to. The journal follows one branch, so an open pull request keeps it on its own remote."""
    request = state.forge.open_request
    if request is None or state.forge.pushed is None:
        return GitRemote.chosen(store.home, state.id, base, name)
    own = state.forge.pushed.remote
    chosen = GitRemote.chosen(store.home, state.id, base, name or own)
    if chosen.name != own and own in chosen.publisher.user.text("remote").split():
        raise UsageError(
            f"{request.url} comes from {own}, so the change is pushed only there. Copy its branch with `git push`."
        )
    return chosen


async def _published_commits(store: Store, session: str) -> tuple[State, list[PublishedCommit]]:
    """The session's state, and each commit that it has published, oldest first."""
    published: list[PublishedCommit] = []

    def collect(entry: Entry, _: State) -> None:
        match entry.event:
            case Published(branch=Branch() as branch):
                published.append(PublishedCommit(branch, is_merged=False))
            case Forked(merged=Branch() as branch):
                published.append(PublishedCommit(branch, is_merged=True))
            case Reviewed(action="merged") if published:
                published[-1] = replace(published[-1], is_merged=True)

    state = (await Journal.open(store, session, collect)).state
    return state, published


def _require_no_denied_work(snapshots: Snapshots, state: State, base: Base) -> None:
    """Refuse to push denied files. A denial after the start did not keep them out of the commit of uncommitted work."""
    if base.kind == "dirty":
        hidden = Denials.of(grants_for(state.config)).hidden
        taken_in = snapshots.differing(f"{base.snapshot.commit}^", base.snapshot.commit, "AMT")
        if denied := list(filter(hidden.match, taken_in)):
            raise UsageError(
                f"The branch has your uncommitted {format_paths(denied)}, which a rule denies reading, "
                "so it is not pushed.",
                Hint("Take the change with", f"changes apply {state.id}"),
            )


async def send(journal: Journal, remote: GitRemote, planned: Push) -> Push:
    """Send the very commit that was planned, whatever has become of the branch since. The caller holds the lock."""
    state = journal.state
    branch = Branch(planned.branch, planned.commit) if planned.branch and planned.commit else None
    done = replace(planned, record=None) if state.delivery.record == "local" else planned
    await off_loop(lambda: remote.push(branch, with_record=done.record is not None))
    await journal.append(Pushed(remote.name, current_user(), done.record is not None, commit=done.commit), sync=True)
    return done
