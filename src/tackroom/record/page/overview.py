"""Building a session's page, and its overview: the verdict, its grounds, and the approvals and refusals."""

from collections import Counter
from dataclasses import replace

from tackroom.core.config.agent import NO_SANDBOX
from tackroom.core.messages import without_attachments
from tackroom.core.util.text import plural
from tackroom.core.util.units import format_duration, format_usd
from tackroom.journal import events as e
from tackroom.journal.state.attempts import attempts_of
from tackroom.journal.state.session import State
from tackroom.record.formatting import moment, origin_of
from tackroom.record.page import notes
from tackroom.record.page.diffs import diffs_of
from tackroom.record.page.plots import plots_of
from tackroom.record.page.timeline import TimelineBuilder
from tackroom.record.page.view import FileDiff, Note, Page, Tag, Tone
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.record.record import Record
from tackroom.record.transcript import Transcript, transcript_of

_TAGS: tuple[Tag, ...] = ("changes", "approvals", "refusals", "failures")
_ESTIMATE = (
    "Its cost is an estimate: a request that was cut off counts at the most that it could cost, and tokens that the "
    "provider did not count are counted here."
)
_UNFINISHED = {
    "waiting": "It waits for a person.",
    "cancelled": "It was stopped before it had finished.",
    "running": "It was still at work when this page was made.",
    "interrupted": "It breaks off here, and has no verdict.",
    "ready": "It can go on, and has no verdict yet.",
}


def page_of(record: Record, status: str) -> Page:
    """Build the view model of a record's page."""
    transcript = transcript_of(record)
    rows = TimelineBuilder(record)
    state = transcript.state
    timeline = rows.timeline(transcript)
    checks = state.verdict.last_checked.results if state.verdict.last_checked else ()
    proof = state.verdict.checked.proof if state.verdict.checked and status == "finished" else None
    lists = {
        "Checks": [notes.of_check(result) for result in checks],
        "Approvals": rows.tagged.get("approvals", []),
        "Refusals": rows.tagged.get("refusals", []),
        "Hosts reached": _hosts(record),
        "Subagents": list(rows.children.values()),
    }
    counts = Counter(tag for row in timeline.rows for tag in row.tags)
    headline, tone, because = _verdict(state, status)
    answer = state.conversation.answer if status == "finished" else None
    return Page(
        session=record.session,
        head=record.entries[record.session][-1].hash,
        headline=headline,
        tone=tone,
        because=because,
        task=without_attachments(state.conversation.task or ""),
        answer=answer or "",
        cautions=_cautions(record, transcript),
        facts=_facts(record, transcript),
        lists=lists,
        change=_change(record, state),
        plots=plots_of(record, transcript),
        timeline=timeline,
        tags={tag: counts[tag] for tag in _TAGS if counts[tag]},
        proof=notes.of_proof(proof, with_content=record.has_content),
    )


def _verdict(state: State, status: str) -> tuple[str, Tone, str]:
    stopped = state.stopped
    checked = state.verdict.checked
    if status == "finished" and checked and checked.verdict in ("accepted", "rejected"):
        passed = sum(result.outcome == "passed" for result in checked.results)
        because = f"{passed} of {plural(len(checked.results), 'check')} passed."
        return checked.verdict.capitalize(), "good" if checked.verdict == "accepted" else "bad", because
    if status == "finished" and checked and checked.verdict == "needs_review":
        return "Needs review", "warn", NEEDS_REVIEW
    if status == "finished":
        return "Finished, unchecked", "info", "No check has judged the result."
    if status == "failed":
        error = stopped.error if stopped else None
        return "Failed", "bad", error or "It stopped on an error."
    if status == "paused":
        return "Paused", "warn", f"Reason: {stopped.reason if stopped else 'unknown'}."
    return status.capitalize(), "warn", _UNFINISHED.get(status, "")


def _cautions(record: Record, transcript: Transcript) -> list[str]:
    state = transcript.state
    models = {step.model for step in transcript.steps}
    cost = state.tree_totals.cost
    conditions = {
        "It ran with no sandbox.": state.config.sandbox == NO_SANDBOX,
        "The model was scripted.": any(model.startswith("scripted:") for model in models),
        _ESTIMATE: cost.is_estimate and cost.usd > 0,
        "Some of its requests had no price, so its cost leaves them out.": cost.is_partial and cost.usd > 0,
        "This record has digests in place of its prompts, arguments and results.": not record.has_content,
    }
    return [*(text for text, holds in conditions.items() if holds), *state.warnings.texts.values()]


def _facts(record: Record, transcript: Transcript) -> dict[str, str]:
    state = transcript.state
    totals = transcript.state.tree_totals
    ends = (
        entry.at
        for entry in reversed(record.entries[state.id])
        if not isinstance(entry.event, e.Pushed | e.ForgeSynced | e.Commented | e.Rechecked | e.Reviewed | e.Reopened)
    )
    attempts = attempts_of(state)
    steps = state.steps + sum(attempt.steps for attempt in attempts)
    models = [step.model for step in transcript.steps] + [attempt.model for attempt in attempts]
    review = ""
    if reviewed := state.review.reviewed:
        review = f"{reviewed.action} by {reviewed.by}" if reviewed.by else f"{reviewed.action} with git"
    facts = {
        "Workflow" if state.config.workflow else "Agent": state.config.name,
        "Model": ", ".join(dict.fromkeys(models)) or state.model,
        "Effort": ", ".join(dict.fromkeys(step.effort for step in transcript.steps if step.effort)),
        "Sandbox": state.config.sandbox or "",
        "Steps": f"{len(state.call_history.made) if state.config.workflow else steps:,}",
        "Tokens": f"{totals.input_tokens + totals.output_tokens:,}",
        "Cost": totals.cost.brief,
        "Budget": "" if state.limits.budget is None else format_usd(state.limits.budget),
        "Began": f"{moment(state.created):%Y-%m-%d %H:%M} UTC",
        "Lasted": format_duration(max(next(ends) - state.created, 0)),
        "Review": review,
    }
    return {name: value for name, value in facts.items() if value}


def _hosts(record: Record) -> list[Note]:
    reached = Counter(
        (origin_of(entry.event.url), entry.event.rule)
        for entries in record.entries.values()
        for entry in entries
        if isinstance(entry.event, e.Connected)
    )
    return [Note(plural(count, "request"), "info", code=host, aside=rule) for (host, rule), count in reached.items()]


def _change(record: Record, state: State) -> list[FileDiff]:
    """Return the diff of every changed file.

    A record without snapshots still names the branch's tree, which a clone has.
    """
    ends = [each.tree for each in (state.workspace.snapshot, state.delivery.published) if each]
    pairs = [(state.origin.tree, end) for end in ends] if state.origin else []
    diffs = next(filter(None, (diffs_of(record.git, [pair]).get(pair) for pair in pairs)), [])
    shown = {file.path for file in diffs} | {file.status.removeprefix("was ") for file in diffs}
    known = {
        file.path: FileDiff(file.path, file.status, file.added or 0, file.removed or 0)
        for file in state.workspace.files
    }
    rest = (known.get(path, FileDiff(path)) for path in sorted(state.workspace.changed - shown))
    return [*diffs, *(replace(file, status="no diff at hand") for file in rest)]
