"""`tackroom why`: tracing a line from its commit to the record, and through the record to the call that wrote it."""

from collections.abc import Awaitable, Callable
from dataclasses import field, replace
from typing import Literal

from tackroom.core.checks import Acceptance, CheckResult
from tackroom.core.frozen import frozen
from tackroom.journal import events as e
from tackroom.record.commits import BlamedLine, Commit, blame, commits
from tackroom.record.origin import LineOrigin, origin_of
from tackroom.record.record import Record
from tackroom.record.transcript import Transcript, TranscriptCall, transcript_of
from tackroom.record.verify import seal_named
from tackroom.runtime.git.command import Git


@frozen
class WritingCall:
    """A call that wrote a line, in the session that made it."""

    session: str
    agent: str
    model: str
    step: int
    call: str
    tool: str
    arguments: str
    # The user's latest message before the call.
    request: str
    # The model's latest text before the call.
    words: str
    rule: str | None
    source: str | None
    approver: str | None
    network: list[e.Connected]
    refused: list[str]
    step_cost_usd: float | None
    # False where code or a guest made the call, and no reply of the model.
    in_step: bool = True


@frozen
class Authors:
    """The call that wrote a line or, where that is `ambiguous`, those that may have."""

    calls: list[WritingCall]
    ambiguous: bool = False
    note: str = ""


@frozen
class Why:
    """Who wrote a line, and why."""

    path: str
    line: int
    text: str
    written_by: Literal["agent", "person", "uncommitted", "unknown"]
    note: str = ""
    commit: str | None = None
    author: str | None = None
    date: str | None = None
    subject: str | None = None
    session: str | None = None
    # The call that wrote the line or, where that is `ambiguous`, those that may have.
    calls: list[WritingCall] = field(default_factory=list)
    ambiguous: bool = False
    verdict: Acceptance | None = None
    checks: list[CheckResult] = field(default_factory=list)
    cost_usd: float | None = None
    known_cost_usd: float = 0.0
    estimated: bool = False


async def why(git: Git, path: str, number: int, open_record: Callable[[str], Awaitable[Record]]) -> Why:
    line = blame(git, path, number)
    if line.commit is None:
        return Why(
            path=path,
            line=number,
            text=line.text,
            written_by="uncommitted",
            note="This line is not committed, so no record is tied to it.",
        )
    (commit,) = commits(git, "-1", line.commit)
    found = Why(
        path=path,
        line=number,
        text=line.text,
        written_by="person",
        note="",
        commit=commit.id,
        author=commit.author,
        date=commit.date,
        subject=commit.subject,
    )
    if commit.parent is None and git.text("rev-parse", "--is-shallow-repository") == "true":
        note = "This clone's history is cut off before the line was written. Run: git fetch --unshallow"
        return replace(found, written_by="unknown", note=note)
    for session in dict.fromkeys(session for session, _ in commit.seals):
        traced = _trace(git, record=await open_record(session), commit=commit, line=line, found=found)
        if traced:
            return traced
    if commit.seals:
        return replace(
            found, note="A person wrote this line. The commit names a session, whose change does not have it."
        )
    if commit.author.startswith("tackroom <"):
        return replace(found, note="A person wrote this line. It was uncommitted work when a session began.")
    return replace(found, note="A person wrote this line, or at least its commit names no tackroom session.")


def _trace(git: Git, record: Record, commit: Commit, line: BlamedLine, found: Why) -> Why | None:
    seal = seal_named(record, commit)
    # Only what the commit vouches for is believed.
    record = replace(record, entries={**record.entries, record.session: record.entries[record.session][: seal.seq]})
    state = record.fold()
    assert isinstance(seal.event, e.RecordSealed) and state.workspace.snapshot and state.base
    checked = state.verdict.checked
    found = replace(found, written_by="agent", session=record.session)
    cost = state.tree_totals.cost
    found = replace(found, cost_usd=cost.total, known_cost_usd=cost.known, estimated=cost.is_estimate)
    if checked:
        found = replace(found, verdict=checked.verdict, checks=list(checked.results))
    saved = [entry.event for each in record.entries.values() for entry in each if isinstance(entry.event, e.Saved)]
    origin = origin_of(
        git,
        commit=commit,
        line=line,
        seal=seal.event,
        base=state.base,
        last=state.workspace.snapshot,
        saved=saved,
    )
    if origin is None:
        return None
    authors = authors_of(record, origin)
    return replace(found, calls=authors.calls, ambiguous=authors.ambiguous, note=authors.note)


def authors_of(record: Record, origin: LineOrigin) -> Authors:
    """Return the calls, of any session in the record, that saved a line's snapshots."""
    transcripts = [transcript_of(record, session) for session in record.entries]
    if winner := transcripts[0].state.tree.winner:
        # The root only took the files over, and an attempt that lost may have saved the very same ones.
        transcripts = [transcript for transcript in transcripts if transcript.state.attempt == winner]
    # A subagent's own call wrote the line, and not the call that delegated to it.
    writers = [
        (transcript, call)
        for transcript in transcripts
        for call in transcript.calls.values()
        if call.files and call.files[1].snapshot.commit in origin.snapshots and not (origin.by_file and call.child)
    ]
    had_background_job = any(call.had_background_job for _, call in writers)
    if not writers:
        note = "A background job or a hook wrote this line, between two calls."
    elif len(writers) > 1:
        note = "The record tells only that one of these calls wrote the line."
    elif had_background_job:
        note = "A background job ran beside this call, and may have written the line."
    else:
        note = ""
    calls = [_writer(transcript, call) for transcript, call in writers]
    return Authors(calls, ambiguous=len(calls) != 1 or had_background_job or not origin.exact, note=note)


def _writer(transcript: Transcript, call: TranscriptCall) -> WritingCall:
    request = ""
    model_text = ""
    step = transcript.steps[call.step - 1] if call.step else None
    for item in transcript.timeline:
        if isinstance(item, e.Entry) and isinstance(item.event, e.UserSaid):
            request = item.event.text
            model_text = ""
        elif isinstance(item, e.Entry) and isinstance(item.event, e.Updated):
            model_text = ""
        elif not isinstance(item, e.Entry | TranscriptCall):
            model_text = item.text.strip() or model_text
        if item is step:
            break
    decided = call.decided
    state = transcript.state
    return WritingCall(
        session=state.id,
        agent=state.config.name,
        model=step.model if step else state.model,
        step=call.step,
        call=call.id,
        tool=call.tool,
        arguments=call.arguments,
        request=request,
        words=model_text,
        rule=decided.rule if decided else None,
        source=decided.source if decided else None,
        approver=call.approver,
        network=call.network,
        refused=[str(refusal) for refusal in call.refused],
        step_cost_usd=step.reply.cost if step else None,
        in_step=step is not None and any(each is call for each in step.calls),
    )
