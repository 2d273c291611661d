"""The fold: what each event does to a session's state, and which events a state refuses."""

import json
from dataclasses import replace
from typing import assert_never

from tackroom.core.attempts import attempt_session
from tackroom.core.children import Totals
from tackroom.core.errors import AlreadyAnswered
from tackroom.core.messages import AssistantMessage, ToolMessage, UserMessage, own_words
from tackroom.core.model import CACHE_LIFETIME, Usage
from tackroom.journal import events as e
from tackroom.journal.state import guest, rewriting
from tackroom.journal.state.session import CACHEABLE_KEPT, MOVES, Call, Denial, PastCall, Phase, State, Turn

WARN_AT_REPEATS = 3
# Time counts while a driver works. These events come after a wait, or from a person at any time.
_OFF_THE_CLOCK = (
    e.Resumed,
    e.UserSaid,
    e.Answered,
    e.Revoked,
    e.Halted,
    e.Commented,
    e.Rechecked,
    e.Reviewed,
    e.Stopped,
    e.Notified,
    e.Pushed,
    e.Forked,
    e.Moved,
)


class SessionHalted(Exception):
    """The session was told to stop before this work began, so it must not begin."""


def begin(session: str, entry: e.Entry) -> State:
    started = entry.event
    assert isinstance(started, e.Started)
    config = started.config
    prompt = started.prompt
    state = State(session, started, entry.at, config, prompt, config.model, config.limits, entry.at, prompt)
    state.messages.extend(started.history)
    state.snapshot, state.budget_accounts = state.origin, started.purses
    state.effort = started.effort
    return state


def check(state: State, events: tuple[e.Event, ...], now: float) -> None:
    """Refuse events that must not follow this state. It runs on the very state that they are appended to."""
    phases: dict[str, Phase] = {}
    decisions = {call.id: call.decided for call in state.calls.values()}

    def move(call: str, to: Phase) -> None:
        at = phases.get(call) or state.calls[call].phase
        assert to in MOVES[at], f"{call} cannot go from {at} to {to}"
        phases[call] = to

    for event in events:
        if state.halt and isinstance(event, e.CallStarted | e.RequestStarted):
            raise SessionHalted
        if isinstance(event, e.Connected | e.NetRequested) and (state.halt or state.status != "running"):
            raise SessionHalted
        match event:
            case e.NetRequested() | e.CallMade():
                phases[event.id] = "requested"
            case e.Connected(approval=str()) if all(a.id != event.approval for a, _ in state.network.passes.values()):
                raise SessionHalted
            case e.CallDecided():
                move(event.call, "decided")
                decisions[event.call] = event
            case e.CallStarted():
                decided = decisions[event.call]
                assert decided and decided.decision == "allow", f"{event.call} was not allowed"
                move(event.call, "started")
            case e.Asked():
                move(event.call, "waiting")
            case e.CallEnded():
                move(event.call, "ended")
            case e.Answered() if all(asked.id != event.id for _, asked in state.waiting(now)):
                earlier = state.answers.get(event.id)
                fate = f"{earlier.by} has answered it: {earlier.answer}" if earlier else "it expired or was cancelled"
                raise AlreadyAnswered(f"{event.id} no longer waits: {fate}.")


def apply(state: State, entry: e.Entry) -> None:
    event = entry.event
    if state.status == "running" and not isinstance(event, _OFF_THE_CLOCK):
        state.turn.seconds += max(entry.at - state.now, 0)
    elif isinstance(event, e.Halted) and event.cause == "time":
        state.turn.seconds = max(state.turn.seconds, state.limits.seconds)
    state.now = entry.at

    match event:
        case e.Started():
            raise AssertionError("a session starts once")
        case e.Resumed():
            _resumed(state, event)
        case e.UserSaid():
            state.task = event.text if state.task is None else state.task
            state.said.append(event)
            if state.assignment_is_sealed:
                state.assignment, state.assignment_is_sealed = own_words(event.text), False
            state.input, state.comments = event.input or state.input, [] if event.revises else state.comments
            state.latest_request = event.text
            state.turn = Turn(conversational=event.conversational)
            state.last_checked = None
            state.owed = [topic for topic in state.owed if topic in ("jobs_ended", "moved")]
            state.inbox.append(UserMessage(event.text, images=event.images))
            _wake(state)
        case e.Noted():
            state.owed = [topic for topic in state.owed if topic != event.topic]
            state.turn.told.add(event.topic)
            state.has_jobs &= event.topic != "jobs_ended"
            state.turn.revisions += event.topic == "rejected"
            state.inbox.append(UserMessage(event.text, "harness"))
        case e.RequestStarted():
            _request_started(state, event, entry.at)
        case e.RequestFailed():
            _settle(state, event.cost, event.usage or Usage(estimated=bool(event.cost)))
            state.fallback = event.fallback or state.fallback
        case e.Replied():
            _replied(state, event)
            state.replied_at = entry.at
        case e.Cleared():
            rewriting.clear(state, event)
        case e.Summarised():
            _settle(state, event.cost, event.usage)
            rewriting.summarise(state, event)
        case e.Offered():
            state.offered += (event.tool,)
            rewriting.set_prompt(state, state.own_prompt)
        case e.Warned():
            state.warned[event.topic] = event.text
            state.warned_paths[event.topic] = event.paths
            if not event.text:
                del state.warned[event.topic]
        case e.Moved():
            _moved(state, event)
        case e.CallMade():
            call = state.calls[event.id] = Call(event.id, event.tool, event.arguments, True, unasked=True)
            call.for_code, call.guest = event.for_code, event.guest
            if event.guest:
                guest.call_made(state, call)
                _expose(state)
            if event.for_code:
                state.made[event.id], state.judging = (event.tool, event.arguments), event.id
                state.turn.made.add(event.id)
        case e.Withdrawn():
            del state.made[event.id], state.past[event.id]
        case e.Returned() if state.config.guest and not state.config.attempts:
            guest.returned(state, event)
        case e.Returned():
            state.answer = event.text
        case e.GuestStarted() | e.GuestPrompted() | e.GuestListed() | e.GuestSaved():
            guest.apply(state, event)
        case e.Routed():
            call = state.calls[event.call]
            call.tool, call.arguments = event.tool, event.arguments
        case e.Hooked():
            if event.call and event.outcome == "passed":
                state.calls[event.call].added[f"{event.point} {event.name}"] = event.text
        case e.Delegated():
            call = state.calls[event.call]
            call.child, call.agent, call.report = event.child, event.agent, None
            state.children.setdefault(event.child, None)
        case e.ChildStopped():
            call = state.calls[event.call]
            assert call.child
            call.report = state.children[call.child] = event.report
        case e.Chosen():
            _chosen(state, event)
        case e.CallDecided():
            call = state.calls[event.call]
            call.phase, call.decided = "decided", event
            # A guest that asks has not begun.
            call.started = None if call.runs_in_guest else call.started
        case e.Asked():
            call = state.calls[event.call]
            call.phase, call.asked, call.answered = "waiting", event, None
            if event.kind == "approval":
                call.approved = None
            elif event.kind == "unknown":
                call.started = None
        case e.Answered():
            _answered(state, event)
        case e.Revoked():
            state.standing = {key: given for key, given in state.standing.items() if given.id != event.id}
        case e.CallStarted():
            call = state.calls[event.call]
            call.phase, call.started = "started", event
            _expose(state)
        case e.SandboxReady() | e.Notified() | e.Pushed():
            pass
        case e.Connected() | e.Disconnected() | e.NetRefused() | e.NetRequested():
            _network(state, event)
        case e.PutBack():
            denials = (Denial("edit", json.dumps({"path": path}), "put back", "the runtime") for path in event.paths)
            state.denied |= dict.fromkeys(denials)
            state.guest.put_back |= dict.fromkeys(event.paths if state.config.guest else ())
        case e.Saved():
            state.snapshot = event.snapshot
            state.changed.update(event.paths)
        case e.CallEnded():
            _call_ended(state, event)
        case e.Checked():
            state.checked = state.last_checked = event
            state.judged = event if event.verdict else None
            state.seal = state.judging = None
        case e.RecordSealed():
            state.seal, state.recorded, state.assignment_is_sealed = entry.hash, False, True
            # A seal that names no mode left out content only if the session began so, and took all else along.
            state.record = event.record or ("digests" if state.started.config.record == "digests" else "local")
        case e.Recorded():
            state.recorded = True
        case e.Forked():
            _forked(state, event, entry.at)
        case e.Published():
            state.published, state.reviewed, state.rechecked = event, None, None
        case e.Halted():
            if state.halt is None or event.cause == "cancel":
                state.halt = event
        case e.Stopped():
            _lose_request(state)
            state.status, state.stopped, state.halt = event.status, event, None
            state.totals.sandbox_seconds += event.sandbox_seconds
            if event.files is not None:
                state.files, state.changed = event.files, {file.path for file in event.files}
        case e.Commented():
            state.comments.append(event)
        case e.Rechecked():
            state.rechecked = event
        case e.Reviewed():
            state.reviewed, state.reviewed_tree = event, state.snapshot.tree if state.snapshot else None
            state.taken = state.taken if event.action == "rejected" else state.snapshot
        case _:
            assert_never(event)

    if state.inbox and (state.config.guest or (state.request is None and not state.calls)):
        state.messages += state.inbox
        state.inbox = []
        state.answer = state.checked = state.refusal = None


def _wake(state: State) -> None:
    if state.status != "running":
        state.status = "waiting" if state.waiting(state.now) else "ready"


def _resumed(state: State, event: e.Resumed) -> None:
    _lose_request(state)
    state.effort = event.effort or state.effort_under(event.config or state.config)
    if event.config:
        if event.config.contract != state.config.contract:
            state.checked = state.judged = None
        state.config = event.config
    if event.prompt:
        rewriting.set_prompt(state, event.prompt)
    for call in state.calls.values():
        call.report = None if call.report and call.report.holds else call.report
    if event.limits:
        state.turn.told.discard("wrap_up")
    state.model = event.model or state.model
    state.budget_accounts = state.budget_accounts if event.purses is None else event.purses
    state.limits = event.limits or state.limits
    if state.checked and state.checked.verdict is None:
        state.checked = None
    if state.halt and state.halt.cause != "cancel":
        state.halt = None
    if state.stopped and state.stopped.reason == "stuck":
        state.turn.repeats.clear()
    state.network.open.clear()
    state.network.exposed = False
    if state.has_jobs:
        state.owed.append("jobs_ended")
    state.status, state.stopped, state.fallback, state.refusal, state.has_jobs = "running", None, None, None, False


def _chosen(state: State, event: e.Chosen) -> None:
    state.winner = event.attempt
    held = {call.child: call.report for call in state.open_calls}
    for number in range(1, len(state.config.attempts) + 1):
        if report := held.get(attempt_session(state.id, number)):
            state.stopped_attempts[number] = report.reason


def _moved(state: State, event: e.Moved) -> None:
    base = state.started.base
    if base and base.root != event.root and "moved" not in state.owed:
        state.owed.append("moved")
    if base:
        base = replace(
            base, root=event.root, checkout=event.checkout, origin=event.origin, first_root=base.stored_under
        )
    state.started = replace(state.started, project=event.root, base=base)


def _forked(state: State, event: e.Forked, at: float) -> None:
    """A fork has the history and the files. What was spent, approved or delivered stays the other session's."""
    state.forked, state.created, state.model = event, at, event.model
    state.config, state.limits, state.taken = event.config, event.limits, event.taken
    state.effort = event.effort
    state.status, state.stopped, state.halt, state.fallback = "ready", None, None, None
    state.totals, state.turn, state.children = Totals(), Turn(), {}
    state.standing, state.network.passes, state.budget_accounts = {}, {}, ()
    state.checked = state.last_checked = state.judged = state.seal = None


def _request_started(state: State, event: e.RequestStarted, at: float) -> None:
    if state.last_model not in (None, event.model):
        rewriting.unseal(state)
    # Whatever rewrites the history also forgets what was measured.
    follows_on = state.measured is not None and at - state.replied_at < CACHE_LIFETIME
    if not follows_on or event.settings is not None or event.purpose != "reply":
        state.cacheable = ()
    state.request = event
    state.requested_at = at
    state.last_model = event.model
    state.last_settings = state.settings_of(event)


def _settle(state: State, cost: float | None, usage: Usage) -> None:
    totals = state.totals
    totals.input_tokens += usage.input_tokens
    totals.cached_tokens += usage.cached_tokens
    totals.output_tokens += usage.output_tokens
    totals.usd = None if cost is None or totals.usd is None else totals.usd + cost
    totals.estimated |= usage.estimated
    state.request = None


def _lose_request(state: State) -> None:
    """A request with no recorded end may have been served in full."""
    if state.request:
        _settle(state, state.request.reserved, Usage(estimated=bool(state.request.reserved)))


def _replied(state: State, event: e.Replied) -> None:
    _settle(state, event.cost, event.usage)
    state.last_cost = event.cost or 0.0
    state.steps += 1
    state.turn.steps += 1
    if state.config.guest:
        return

    state.checked, state.measured = None, (event.usage, len(state.messages))
    state.cacheable = (*state.cacheable, event.usage)[-CACHEABLE_KEPT:]
    message = AssistantMessage(event.parts)
    calls = message.calls
    state.messages.append(message)
    state.call_count += len(calls)
    for call in calls:
        # The last call of a reply that was cut off may parse and yet lack arguments.
        complete = event.stop == "end" or (event.stop == "length" and call is not calls[-1])
        state.calls[call.id] = Call(call.id, call.name, call.arguments, complete)
    if event.stop == "refusal":
        state.refusal = message.text
        if event.stop_detail:
            state.refusal = f"{message.text} The provider says: {event.stop_detail}".lstrip()
        state.owed.append("refused")
    elif calls:
        return
    elif event.stop == "length" or not message.text.strip():
        state.owed.append("cut_off" if event.stop == "length" else "empty")
        _count_repeat(state, hash(message.text), warn=False)
    else:
        state.answer = message.text


def _answered(state: State, event: e.Answered) -> None:
    call, asked = next((c, c.asked) for c in state.calls.values() if c.asked and c.asked.id == event.id)
    call.phase, call.answered = "answered", event
    state.answers[event.id] = event
    if event.answer == "approved":
        call.approved = (asked, event)
        if call.binding:
            state.network.passes[call.binding] = call.approved
    if event.arguments is not None:
        call.arguments, call.edited = event.arguments, True
    if event.standing == "session":
        state.standing.update({(scope, asked.definition): event for scope in asked.scopes})
    # Saying what became of a call is no wish to go on with a session that was cancelled.
    if state.status != "cancelled":
        _wake(state)


def _call_ended(state: State, event: e.CallEnded) -> None:
    call = state.calls[event.call]
    call.phase, call.result = "ended", ToolMessage(call.id, event.text, event.outcome != "succeeded", event.images)
    whole = event.text if event.whole is None else event.whole
    state.past[call.id] = PastCall(call.tool, call.arguments, whole, event.outcome, call.answered, call.child)
    state.shortened |= event.whole is not None
    for name, value in event.keeps.items():
        if value is None:
            state.kept.pop(name, None)
        else:
            state.kept[name] = value
    state.has_jobs |= event.background
    if event.outcome == "denied" and call.decided:
        by_person = call.answered if call.answered and call.answered.answer == "denied" else None
        source = f"denied by {by_person.by}" if by_person else call.decided.source
        state.denied[Denial(call.tool, call.arguments, call.decided.rule, source)] = None
    if call.started and (call.runs_in_guest or call.tool in state.started.writers):
        state.network.exposed = bool(state.network.open)
    if call.started and event.outcome in ("succeeded", "failed"):
        state.network.untold.clear()
    if call.guest:
        guest.call_ended(state, call, event)
    elif call.unasked:
        if call.binding or (event.outcome == "succeeded" and event.text and not call.for_code):
            state.inbox.append(UserMessage(event.text, "harness", event.images, e.files_shown_by(event)))
    elif event.outcome not in ("cancelled", "undone"):
        _count_repeat(state, hash((call.tool, call.arguments, whole, state.snapshot and state.snapshot.tree)))
    if not state.open_calls:
        state.messages += [call.result for call in state.calls.values() if call.result and not call.unasked]
        state.calls = {}
    elif call.for_code or call.guest:
        # One step of a workflow may wait while thousands of others come and go.
        del state.calls[call.id]


def _network(state: State, event: e.Connected | e.Disconnected | e.NetRefused | e.NetRequested) -> None:
    network = state.network
    match event:
        case e.Connected(connector=str()):
            network.reached[event.url] = None
        case e.Connected():
            network.connections, network.exposed = max(network.connections, event.number), True
            network.open.add(event.number)
            network.reached[event.url] = None
            network.passes = {key: given for key, given in network.passes.items() if given[0].id != event.approval}
            _expose(state)
        case e.Disconnected():
            network.open.discard(event.number)
            if event.traffic.error:
                network.untold[event.traffic.error] = None
        case e.NetRefused(refusal):
            network.untold[str(refusal)] = None
            if refusal.rule != e.WAITING_FOR_APPROVAL:
                arguments = json.dumps({"method": refusal.request.method, "url": refusal.request.url})
                state.denied[Denial("net", arguments, refusal.rule, refusal.source, refusal.allow)] = None
        case e.NetRequested():
            network.requests += 1
            state.calls[event.id] = Call(event.id, "net", event.arguments, True, binding=event.binding, unasked=True)


def _expose(state: State) -> None:
    """Putting the files back does not undo a command that could reach outside."""
    for call in state.writing_calls if state.network.exposed else ():
        call.started = e.CallStarted(call.id, "unknown")


def _count_repeat(state: State, fingerprint: int, *, warn: bool = True) -> None:
    """Anything new is headway and starts the count again, so A-B-A-B counts and a long run of small edits does not."""
    turn = state.turn
    if fingerprint not in turn.seen:
        turn.seen.add(fingerprint)
        turn.repeats.clear()
    before = state.repeats
    turn.repeats[fingerprint] += 1
    if warn and before < WARN_AT_REPEATS <= state.repeats:
        state.owed.append("repeating")
