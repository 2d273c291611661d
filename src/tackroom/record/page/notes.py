"""The notes that the page shows for each call and event. An event that is not named here is left out."""

from collections.abc import Mapping
from dataclasses import replace

from tackroom.core.checks import CheckResult
from tackroom.core.egress import Refusal, Traffic
from tackroom.core.proof import Proof
from tackroom.core.updates import Incoming
from tackroom.core.util.cost import Cost
from tackroom.core.util.excerpts import failure_excerpt
from tackroom.core.util.text import plural
from tackroom.core.util.units import format_duration
from tackroom.journal import events as e
from tackroom.record.formatting import arguments_of, as_text, new_results
from tackroom.record.page.view import Note, NoteColumns, Tone
from tackroom.record.proof import proof_lines
from tackroom.record.transcript import TranscriptCall

_SUBJECTS = ("command", "url", "pattern", "path", "question", "query", "task", "")
# A page cuts the middle out of any longer text.
_FAILURE_CHARACTERS = 8000
_OUTCOMES: dict[str, Tone] = {"succeeded": "good", "failed": "bad", "invalid": "bad"}
_ASKS = {"approval": "approval", "question": "an answer", "unknown": "word of its outcome", "timer": "its time"}


def subject_of(call: TranscriptCall) -> tuple[str, str]:
    """Return the text of a call's main argument, and that of all the others."""
    texts = {name: as_text(value) for name, value in arguments_of(call.arguments).items()}
    subject = next((texts.pop(name) for name in _SUBJECTS if name in texts), "")
    if call.tool == "net" and "method" in texts:
        subject = f"{texts.pop('method')} {subject}"
    rest = "\n".join(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}" for name, text in texts.items())
    return (subject, rest) if subject else (rest, "")


def of_call(call: TranscriptCall, traffic: Mapping[int, Traffic]) -> NoteColumns:
    subject, rest = subject_of(call)
    asked, asked_rest = subject_of(replace(call, arguments=call.unedited)) if call.unedited else (subject, rest)
    harness = [Note(call.tool, "info", code=asked, body=asked_rest), *(_asked(*each) for each in call.asks)]
    if call.unedited:
        harness.append(Note("edited to", "info", code=subject, body=rest))
    if decided := call.decided:
        if decided.decision == "deny":
            harness.append(Note("denied", "warn", code=decided.rule, aside=decided.source, tag="refusals"))
        elif decided.decision == "allow":
            standing = call.approver and not any(asked.kind == "approval" for asked, _ in call.asks)
            harness.append(
                Note("allowed", code=decided.rule, aside=decided.source, tag="approvals" if standing else None)
            )
        else:
            harness.insert(1, Note("asks", code=decided.rule, aside=decided.source))
    harness += [_hooked(each) for each in call.hooks]
    runtime = [_ending(call), *(_connected(each, traffic) for each in call.network), *map(_refused, call.refused)]
    if call.put_back:
        runtime.append(_put_back(call.put_back))
    if call.guest == "reported":
        runtime.insert(0, Note("reported", "warn", "This call and its result are the guest's own word."))
    if call.had_background_job and call.files:
        runtime.append(Note("ambiguous", "warn", "A background job ran beside it, and may have changed these files."))
    return NoteColumns(harness, runtime)


def _asked(asked: e.Asked, answer: e.Answered | None) -> Note:
    if answer is None:
        return Note("unanswered", "warn", f"needs {_ASKS.get(asked.kind, 'a person')}", aside=asked.id, tag="approvals")
    asides = [
        answer.text,
        "with edited arguments" if answer.arguments else "",
        f"for the whole {answer.standing}" if answer.standing else "",
    ]
    tone: Tone = "warn" if answer.answer in ("denied", "failed") else "good"
    return Note(answer.answer, tone, f"by {answer.by}", aside=", ".join(filter(None, asides)), tag="approvals")


def _ending(call: TranscriptCall) -> Note:
    if not call.ended or call.ended_at is None:
        return Note("not ended" if call.started_at else "not run")
    ended = call.ended
    tone = _OUTCOMES.get(call.ended.outcome, "warn")
    if call.started_at is None and ended.outcome == "denied":
        by_rule = call.decided and call.decided.decision == "deny"
        vetoed = any(hook.outcome != "passed" for hook in call.hooks)
        return Note("not run", "warn", body=ended.text, tag=None if by_rule or vetoed else "refusals")
    asides = [
        "" if call.started_at is None else _format_elapsed(call.ended_at - call.started_at),
        "goes on in the background" if ended.background else "",
        f"{plural(len(ended.images), 'image')}, not shown" if ended.images else "",
    ]
    aside = ", ".join(filter(None, asides))
    failed = ended.outcome in ("failed", "invalid", "unknown")
    return Note(ended.outcome, tone, aside=aside, body=ended.text, tag="failures" if failed else None)


def _format_elapsed(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else format_duration(seconds)


def _hooked(event: e.Hooked) -> Note:
    if event.outcome == "passed":
        return Note("hook", text=event.name, body=event.text)
    return Note("vetoed", "warn", f"by the hook {event.name}", body=event.text, tag="refusals")


def _connected(event: e.Connected, traffic: Mapping[int, Traffic]) -> Note:
    ended = Traffic() if event.connector else traffic.get(event.number, Traffic())
    asides = [
        ended.error or str(ended.status or ""),
        event.rule,
        *(f"with {name}" for name in event.secrets),
        f"by the connector {event.connector}" if event.connector else "",
        "maybe by a job" if event.ambiguous else "",
    ]
    return Note("net", "info", code=f"{event.method} {event.url}", aside=", ".join(filter(None, asides)))


def _refused(refusal: Refusal) -> Note:
    request = f"{refusal.request.method} {refusal.request.url}"
    held = refusal.rule == e.WAITING_FOR_APPROVAL
    aside = f"{refusal.rule}, {refusal.source}"
    return Note("held" if held else "refused", "warn", code=request, aside=aside, tag=None if held else "refusals")


def _put_back(paths: tuple[str, ...]) -> Note:
    return Note("put back", "warn", code=", ".join(paths), aside="changed against a rule", tag="refusals")


def of_check(result: CheckResult) -> Note:
    aside = ""
    if result.exit_code:
        aside = f"exit {result.exit_code}"
    elif result.kind not in ("command", "original_tests"):
        aside = result.kind
    if result.outcome == "passed":
        return Note("passed", "good", code=result.name, aside=aside, body=result.output)
    word = "failed" if result.outcome == "failed" else "broken"
    body = failure_excerpt(result.output, characters=_FAILURE_CHARACTERS)
    return Note(word, "bad", code=result.name, aside=aside, body=body, tag="failures")


def of_proof(proof: Proof | None, *, with_content: bool = True) -> list[Note]:
    lines = proof_lines(proof, with_content=with_content)
    return [Note(line.topic, line.tone, line.text, line.names) for line in lines]


def of_event(event: e.Event, traffic: Mapping[int, Traffic]) -> NoteColumns:
    note = _by_harness(event)
    return NoteColumns([note] if note else [], _by_runtime(event, traffic))


def _by_harness(event: e.Event) -> Note | None:
    match event:
        case e.Started() if event.prompt.texts:
            system = "\n\n".join(event.prompt.texts)
            return Note("prompt", aside=", ".join(tool.name for tool in event.prompt.tools), body=system)
        case e.Resumed():
            return Note("resumed", text=f"now with {event.model}" if event.model else "")
        case e.Noted(topic="rejected" | "weakened"):
            return Note("revise", "warn", body=event.text)
        case e.Noted():
            return Note("note", text=event.text)
        case e.Warned() if event.text:
            return Note("warning", "warn", event.text)
        case e.RequestFailed():
            return Note("request failed", "bad", event.error, aside=_what_follows(event), tag="failures")
        case e.Cleared():
            return Note("context", text=f"cleared {plural(len(event.results), 'old result')}")
        case e.Summarised():
            text = f"summarised {plural(event.through, 'message')}"
            cost = Cost.of(event.cost, estimated=event.usage.estimated)
            return Note("context", text=text, aside=str(cost), body=event.text)
        case e.Hooked():
            return _hooked(event)
        case e.Revoked():
            return Note("revoked", "warn", f"by {event.by}", aside=event.id, tag="approvals")
        case e.Chosen():
            return Note("chosen", "good", f"attempt {event.attempt}")
        case e.Returned():
            return Note("returned", "good", body=event.text)
        case e.Forked():
            return Note("forked", "info", f"from session {event.session} at step {event.step}. All above is a copy.")
        case e.Halted():
            return Note("halted", "warn", event.cause, aside=event.detail)
        case e.Stopped(status="failed"):
            return Note("failed", "bad", event.error or "", tag="failures")
        case e.Stopped():
            return Note(event.status, text=event.reason or "")
        case e.Reviewed():
            by = f"by {event.by}" if event.by else "with git"
            return Note(word=event.action, tone="info", text=by, code=(event.commit or "")[:12], aside=event.text)
        case e.ModeChanged():
            return Note("plan mode", "info", "on" if event.planning else "off")
        case e.Reopened():
            return Note("reopened", "info", f"by {event.by}")
        case e.Updated():
            return Note("updated", "info", f"by {event.by}", code=(event.base.commit or "")[:12])
        case e.Commented():
            return Note(word="comment", tone="info", text=event.text, code=event.place, aside=f"by {event.by}")
    return None


def _taken_in(incoming: Incoming) -> list[Note]:
    what = plural(incoming.count, "commit") if incoming.count else "changes"
    taken = Note("took in", "info", f"{what} from", code=incoming.name, body="\n".join(incoming.commits))
    return [taken, *(Note("conflict", "warn", code=each.path, aside=each.detail) for each in incoming.conflicts)]


def _what_follows(failed: e.RequestFailed) -> str:
    if failed.fallback:
        return f"now with {failed.fallback}"
    if failed.retry_in is None:
        return ""
    return f"next try after {format_duration(failed.retry_in)}"


def _by_runtime(event: e.Event, traffic: Mapping[int, Traffic]) -> list[Note]:
    match event:
        case e.SandboxReady():
            guards = "\n".join(f"{each.name}: {each.value}, by {each.by}" for each in event.enforced)
            notes = [Note("sandbox", text="ready", body=guards)]
            for step in event.setup:
                notes.append(
                    Note("setup", code=step.command, aside="cached" if step.cached else ", ".join(step.reached))
                )
                notes += [Note("refused", "warn", code=host, aside="in setup", tag="refusals") for host in step.refused]
            return notes
        case e.Connected():
            return [_connected(event, traffic)]
        case e.NetRefused():
            return [_refused(event.refusal)]
        case e.PutBack():
            return [_put_back(event.paths)]
        case e.Saved():
            return [Note("changed", text="outside any call")]
        case e.Updated():
            return [note for incoming in event.incoming for note in _taken_in(incoming)]
        case e.Checked():
            return [*map(of_check, new_results(event))]
        case e.Rechecked():
            return [Note("checked again", text=f"merged with {event.base[:12]}"), *map(of_check, event.results)]
        case e.RecordSealed():
            return [Note("sealed", aside=f"tree {event.tree[:12]}" if event.tree else "")]
        case e.Published() if event.branch:
            return [Note("branch", code=event.branch.name, aside=event.branch.commit[:12])]
        case e.Pushed():
            return [Note("pushed", "info", f"to {event.remote} by {event.by}", aside=event.request_url or "")]
        case e.ForgeSynced() if event.pull_request:
            return [Note("pull request", "info", event.pull_request.state, aside=event.pull_request.url)]
    return []
