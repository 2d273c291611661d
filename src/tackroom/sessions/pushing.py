"""Sending a change and its record to a remote."""

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.journal.events import Pushed
from tackroom.journal.log import Journal
from tackroom.journal.state import State
from tackroom.journal.store import Store
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.remote import Remote
from tackroom.sessions.changes import branch_of, fetch, was_rejected
from tackroom.sessions.home import current_user
from tackroom.steps.sealing import subject_of

_ANSWER_CHARACTERS = 20_000


@frozen
class Push:
    """`request_error` says why no pull request was opened, where one was tried."""

    session: str
    remote: str
    branch: str | None
    record: str | None
    request_url: str | None = None
    request_error: str | None = None


async def plan_push(store: Store, session: str, remote: str | None, *, with_record: bool, force: bool) -> Push:
    state = (await Journal.open(store, session)).state
    base, branch = state.started.base, branch_of(state)
    if base is None or base.kind == "folder" or not state.delivers:
        raise UsageError(
            f"Session {session} has no branch or record of its own in a git repository, so nothing to push."
        )
    if state.status != "finished":
        raise UsageError(f"Session {session} has not finished. Go on with: tackroom resume {session}")
    rejected = was_rejected(state)
    if not force and branch and (rejected or base.kind == "dirty"):
        why = "was rejected" if rejected else "starts with a commit of your uncommitted work"
        raise UsageError(
            f"The change of session {session} {why}. To push it all the same: tackroom changes push {session} --force"
        )
    await fetch(store, state)
    target = Remote.chosen(store.home, session, base, remote)
    record = target.record_ref if with_record and state.record != "local" else None
    if not branch and not record:
        raise UsageError(
            f"Session {session} changed no files and its record is to stay here, so there is nothing to push."
        )
    return Push(session, target.name, branch.name if branch else None, record)


async def push(store: Store, planned: Push, *, with_request: bool) -> Push:
    async with store.locks.hold(planned.session):
        journal = await Journal.open(store, planned.session)
        state, url, error = journal.state, None, None
        assert state.started.base
        remote = Remote.chosen(store.home, state.id, state.started.base, planned.remote)
        branch = branch_of(state)
        await off_loop(lambda: remote.push(branch, with_record=planned.record is not None))
        if branch and with_request:
            url, error = await off_loop(lambda: remote.open_request(branch, subject_of(state), _description(state)))
        await journal.append(Pushed(remote.name, current_user(), planned.record is not None, url), sync=True)
    return Push(planned.session, remote.name, planned.branch, planned.record, url, error)


def _description(state: State) -> str:
    """Indented, the model's words are code: they mention nobody, close no issue and run no quick action."""
    checked = state.checked
    facts = [f"{check.outcome}: {check.name}" for check in checked.results] if checked else []
    said = (state.answer or "")[:_ANSWER_CHARACTERS] if state.record == "full" else ""
    quoted = ["\n".join(f"    {line}" for line in text.splitlines()) for text in (said, "\n".join(facts))]
    verdict = checked.verdict if checked else None
    opening = f"An agent made this change in tackroom session `{state.id}`. Its verdict is **{verdict}**."
    return "\n\n".join(filter(None, [opening, *quoted, f"Check its record with `tackroom verify {state.id}`."])) + "\n"
