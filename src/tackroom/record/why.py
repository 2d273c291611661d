"""Why a line is there: from its commit to the record, and through the record's map to the call that wrote it."""

from collections.abc import Awaitable, Callable
from dataclasses import field, replace
from typing import Literal

from tackroom.core.checks import Acceptance, CheckResult
from tackroom.core.frozen import frozen
from tackroom.journal import events as e
from tackroom.record.commits import BlamedLine, Commit, blame, commits
from tackroom.record.origin import origin_of
from tackroom.record.record import Record
from tackroom.record.story import CallStory, Story, story_of
from tackroom.record.verify import seal_named
from tackroom.runtime.git.command import Git


@frozen
class Writer:
    """A call, in the session that made it. `words` are the model's last before it, and `request` its latest message."""

    session: str
    agent: str
    model: str
    step: int
    call: str
    tool: str
    arguments: str
    request: str
    words: str
    rule: str | None
    source: str | None
    approver: str | None
    network: list[e.Connected]
    refused: list[str]
    step_cost_usd: float | None


@frozen
class Why:
    """`calls` holds the one that wrote the line, or, where that is `ambiguous`, those that may have."""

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
    calls: list[Writer] = field(default_factory=list)
    ambiguous: bool = False
    verdict: Acceptance | None = None
    checks: list[CheckResult] = field(default_factory=list)
    cost_usd: float | None = None


async def why(git: Git, path: str, number: int, open_record: Callable[[str], Awaitable[Record]]) -> Why:
    line = blame(git, path, number)
    if line.commit is None:
        return Why(path, number, line.text, "uncommitted", "This line is not committed, so no record is tied to it.")
    (commit,) = commits(git, "-1", line.commit)
    found = Why(path, number, line.text, "person", "", commit.id, commit.author, commit.date, commit.subject)
    if commit.parent is None and git.text("rev-parse", "--is-shallow-repository") == "true":
        note = "This clone's history is cut off before the line was written. Run: git fetch --unshallow"
        return replace(found, written_by="unknown", note=note)
    for session in dict.fromkeys(session for session, _ in commit.seals):
        if traced := _trace(git, await open_record(session), commit, line, found):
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
    root = story_of(record)
    state = root.state
    assert isinstance(seal.event, e.RecordSealed) and state.workspace.snapshot and state.started.base
    checked = state.verdict.checked
    found = replace(found, written_by="agent", session=record.session, cost_usd=state.tree_totals.usd)
    found = replace(found, verdict=checked.verdict, checks=list(checked.results)) if checked else found
    stories = [root, *(story_of(record, child) for child in list(record.entries)[1:])]
    if state.tree.winner:
        # The root only took the files over, and an attempt that lost may have saved the very same ones.
        stories = [story for story in stories if story.state.attempt == state.tree.winner]
    saved = [entry.event for each in record.entries.values() for entry in each if isinstance(entry.event, e.Saved)]
    origin = origin_of(git, commit, line, seal.event, state.started.base, state.workspace.snapshot, saved)
    if origin is None:
        return None
    # A subagent's own call wrote the line, and not the call that delegated to it.
    writers = [
        (story, call)
        for story in stories
        for call in story.calls.values()
        if call.files and call.files[1].snapshot.commit in origin.snapshots and not (origin.by_file and call.child)
    ]
    beside_a_job = any(call.beside_a_job for _, call in writers)
    if not writers:
        note = "A background job or a hook wrote this line, between two calls."
    elif len(writers) > 1:
        note = "The record tells only that one of these calls wrote the line."
    elif beside_a_job:
        note = "A background job ran beside this call, and may have written the line."
    else:
        note = ""
    calls = [_writer(story, call) for story, call in writers]
    return replace(found, calls=calls, ambiguous=len(calls) != 1 or beside_a_job or not origin.exact, note=note)


def _writer(story: Story, call: CallStory) -> Writer:
    request = words = ""
    step = story.steps[call.step - 1] if call.step else None
    for item in story.timeline:
        if isinstance(item, e.Entry) and isinstance(item.event, e.UserSaid):
            request = item.event.text
            words = ""
        elif not isinstance(item, e.Entry | CallStory):
            words = item.text.strip() or words
        if item is step:
            break
    decided = call.decided
    state = story.state
    return Writer(
        state.id,
        state.config.name,
        step.model if step else state.model,
        call.step,
        call.id,
        call.tool,
        call.arguments,
        request,
        words,
        decided.rule if decided else None,
        decided.source if decided else None,
        call.approver,
        call.network,
        [str(refusal) for refusal in call.refused],
        step.reply.cost if step else None,
    )
