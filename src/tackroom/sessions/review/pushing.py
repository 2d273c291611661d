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
from tackroom.record.formatting import verdict_text
from tackroom.record.proof import NEEDS_REVIEW, proof_lines
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import format_paths
from tackroom.runtime.git.outgoing import PublishedCommit
from tackroom.runtime.git.remote import GitRemote
from tackroom.runtime.git.snapshot_store import SnapshotStore as Snapshots
from tackroom.runtime.workspace.denials import Denials
from tackroom.sessions.review.branch_upkeep import catch_up
from tackroom.sessions.review.changes import fetch, require_accepted, was_rejected
from tackroom.sessions.review.edited_tests import EditedTests
from tackroom.sessions.review.merged import is_in_any_branch
from tackroom.sessions.review.status import branch_of

_ANSWER_CHARACTERS = 20_000


@frozen
class Push:
    """A push that is planned or done."""

    session: str
    remote: str
    branch: str | None
    record: str | None
    request_url: str | None = None
    # Why no pull request was opened, where one was tried.
    request_error: str | None = None
    # The branch's tip.
    commit: str | None = None
    # All that the remote lacks, each with its subject.
    commits: tuple[str, ...] = ()


async def plan_push(
    store: Store,
    session: str,
    remote: str | None,
    *,
    with_record: bool,
    force: bool,
    accepted: EditedTests | None = None,
) -> Push:
    """Work out what a push would send.

    A change that needs review takes `force`, or its edits to the tests as a person has `accepted` them.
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
    rejected = was_rejected(state)
    if not force and branch and (rejected or base.kind == "dirty"):
        why = "was rejected" if rejected else "starts with a commit of your uncommitted work"
        raise UsageError(
            f"The change of session {session} {why}.",
            Hint("To push it all the same", f"changes push {session} --force"),
        )
    if not force and branch:
        require_accepted(state, accepted, "push")
    await fetch(store, state)
    target = GitRemote.chosen(store.home, session, base, remote)
    record = target.record_ref if with_record and state.delivery.record != "local" else None
    outgoing = None
    if branch:
        _require_no_denied_work(target.publisher.store, state, base)
        if lagging := await catch_up(store.home, state):
            raise UsageError(f"{lagging} Nothing was sent.")
        if await off_loop(lambda: is_in_any_branch(state)):
            published[-1] = replace(published[-1], is_merged=True)
        outgoing = await off_loop(lambda: target.outgoing(published, even_if_deleted=force))
    if outgoing:
        return Push(
            session, target.name, outgoing.branch.name, record, commit=outgoing.branch.commit, commits=outgoing.commits
        )
    if record is None:
        why = "was merged and rewritten" if branch else "changed no files"
        raise UsageError(f"Session {session} {why} and its record is to stay here, so there is nothing to push.")
    return Push(session, target.name, None, record)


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


async def push(store: Store, planned: Push, *, with_request: bool) -> Push:
    """Send the very commit that was planned, whatever has become of the branch since."""
    async with store.locks.hold(planned.session):
        journal = await Journal.open(store, planned.session)
        state = journal.state
        assert state.base
        remote = GitRemote.chosen(store.home, state.id, state.base, planned.remote)
        branch = Branch(planned.branch, planned.commit) if planned.branch and planned.commit else None
        done = replace(planned, record=None) if state.delivery.record == "local" else planned
        await off_loop(lambda: remote.push(branch, with_record=done.record is not None))
        if branch and with_request:
            url, error = await off_loop(lambda: remote.open_request(branch, _description(state)))
            done = replace(done, request_url=url, request_error=error)
        await journal.append(Pushed(remote.name, current_user(), done.record is not None, done.request_url), sync=True)
    return done


def _description(state: State) -> str:
    """The body of the pull request.

    The model's text and test names are indented as code, so they mention nobody, close no issue and run no action.
    """
    checked = state.verdict.checked
    facts = [f"{check.outcome}: {check.name}" for check in checked.results] if checked else []
    answer = (state.conversation.answer or "")[:_ANSWER_CHARACTERS] if state.delivery.record == "full" else ""
    proof = proof_lines(checked.proof if checked else None, with_content=state.delivery.record == "full")
    texts = (answer, "\n".join(facts), "\n".join(map(str, proof)))
    quoted = ["\n".join(f"    {line}" for line in text.splitlines()) for text in texts]
    verdict = verdict_text(checked.verdict) if checked and checked.verdict else None
    opening = f"An agent made this change in tackroom session `{state.id}`. Its verdict is **{verdict}**."
    if checked and checked.verdict == "needs_review":
        opening += f" {NEEDS_REVIEW}"
    return "\n\n".join(filter(None, [opening, *quoted, f"Check its record with `tackroom verify {state.id}`."])) + "\n"
