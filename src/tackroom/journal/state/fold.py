"""The fold: what each event does to a session's state, and which events a state refuses."""

from dataclasses import replace
from typing import assert_never

from tackroom.core.attempts import attempt_session
from tackroom.core.children import Totals
from tackroom.core.errors import AlreadyAnswered
from tackroom.core.messages import AssistantMessage, Text, ToolMessage, UserMessage
from tackroom.core.model import Prompt
from tackroom.core.util.cost import Cost
from tackroom.core.workspace import Branch
from tackroom.journal import events as e
from tackroom.journal.state.calls import MOVES, Call, Phase
from tackroom.journal.state.change import DeliveryState, VerdictState
from tackroom.journal.state.conversation import TurnState
from tackroom.journal.state.forge import ForgeState
from tackroom.journal.state.session import State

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
    e.Reopened,
    e.Updated,
    e.Stopped,
    e.Notified,
    e.Pushed,
    e.ForgeSynced,
    e.Forked,
    e.Moved,
    e.ModeChanged,
)


class SessionHalted(Exception):
    """The session was told to stop before this work began, so it must not begin."""


def begin(session: str, entry: e.Entry) -> State:
    started = entry.event
    assert isinstance(started, e.Started)
    state = State(
        id=session,
        started=started,
        base=started.base,
        created=entry.at,
        now=entry.at,
        config=started.config,
        model=started.config.model,
        limits=started.config.limits,
        effort=started.effort,
        budget_accounts=started.purses,
        prompt=started.prompt,
        own_prompt=started.prompt,
        deps_marks={mark.holder: mark for mark in started.deps},
    )
    state.conversation.messages.extend(started.history)
    state.workspace.snapshot = state.origin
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
            case e.Connected(approval=str()) if all(
                a.id != event.approval for a, _ in state.network.unused_approvals.values()
            ):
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
                earlier = state.approvals.answers.get(event.id)
                fate = f"{earlier.by} has answered it: {earlier.answer}" if earlier else "it expired or was cancelled"
                raise AlreadyAnswered(f"{event.id} no longer waits: {fate}.")


def apply(state: State, entry: e.Entry) -> None:
    """Fold one event into the state."""
    _count_time(state, entry)
    _reduce(state, entry)
    nothing_in_flight = state.requests.in_flight is None and not state.calls
    if state.conversation.inbox and (state.config.guest or nothing_in_flight):
        state.conversation.deliver_inbox()
        state.verdict.checked = None


def _count_time(state: State, entry: e.Entry) -> None:
    event = entry.event
    is_refused_resume = isinstance(event, e.Warned) and event.topic == "deps"
    if state.status == "running" and not isinstance(event, _OFF_THE_CLOCK) and not is_refused_resume:
        state.turn.seconds += max(entry.at - state.now, 0)
    elif isinstance(event, e.Halted) and event.cause == "time":
        state.turn.seconds = max(state.turn.seconds, state.limits.seconds)
    state.now = entry.at


def _reduce(state: State, entry: e.Entry) -> None:
    """Route an event to the part of the state that it concerns. One that spans several parts has a function here."""
    match event := entry.event:
        # The session's life.
        case e.Started():
            raise AssertionError("a session starts once")
        case e.Resumed():
            _resumed(state, event)
        case e.Forked():
            _forked(state, event, entry.at)
        case e.Moved():
            _moved(state, event)
        case e.ModeChanged():
            state.config = replace(state.config, planning=event.planning)
        case e.Halted():
            if state.halt is None or event.cause == "cancel":
                state.halt = event
        case e.Stopped():
            _stopped(state, event)
        case e.Warned():
            state.warnings.apply(event)
        case e.SandboxReady() | e.Notified():
            pass

        # The conversation.
        case e.UserSaid():
            _user_said(state, event)
            state.forge.apply(event, entry.at)
        case e.Noted():
            _noted(state, event)
        case e.RequestStarted():
            if state.requests.last_model not in (None, event.model):
                _unseal(state)
            state.requests.start(event, entry.at)
            state.requests.place = entry.seq
        case e.RequestFailed():
            state.requests.fail(event)
        case e.Replied():
            _replied(state, event, entry.at)
        case e.Cleared():
            state.conversation.clear(event)
            _compacted(state)
        case e.Summarised():
            state.requests.settle(event.cost, event.usage)
            state.conversation.summarise(event)
            _compacted(state)
        case e.Offered():
            state.offered += (event.tool,)
            _set_prompt(state, state.own_prompt)
        case e.Returned() if state.config.guest and not state.config.attempts:
            _guest_returned(state, event)
        case e.Returned():
            state.conversation.answer = event.text
        case e.GuestStarted() | e.GuestPrompted() | e.GuestListed() | e.GuestSaved():
            state.guest.apply(event)
            if isinstance(event, e.GuestStarted) and state.config.guest and state.config.guest.granted_login:
                # A plan's login has no price per token.
                state.requests.totals.add_cost(Cost(is_partial=True))

        # Calls.
        case e.CallMade():
            _call_made(state, event)
        case e.Withdrawn():
            state.call_history.withdraw(event.id)
        case e.Hooked():
            if event.call and event.outcome == "passed":
                state.calls[event.call].apply(event)
        case e.Routed() | e.CallDecided() | e.Asked():
            state.calls[event.call].apply(event)
        case e.Answered():
            _answered(state, event)
        case e.Revoked():
            state.approvals.apply(event)
        case e.CallStarted():
            state.calls[event.call].apply(event)
            _expose(state)
        case e.CallEnded():
            _call_ended(state, event)
        case e.Connected() | e.Disconnected() | e.NetRefused() | e.NetRequested():
            _network(state, event)

        # Children.
        case e.Delegated():
            call = state.calls[event.call]
            call.child = event.child
            call.agent = event.agent
            call.report = None
            state.tree.children.setdefault(event.child, None)
        case e.ChildStopped():
            call = state.calls[event.call]
            assert call.child
            call.report = event.report
            state.tree.children[call.child] = event.report
        case e.Chosen():
            _chosen(state, event)

        # The change.
        case e.PutBack():
            state.approvals.apply(event)
            if state.config.guest:
                state.guest.put_back |= dict.fromkeys(event.paths)
        case e.Saved():
            state.workspace.apply(event)
            state.updates.apply(event)
            state.delivery.lacks_edits = True
            state.forge.note_edit()
        case e.Updated():
            _updated(state, event)
            state.forge.apply(event, entry.at)
        case e.Checked():
            state.forge.note_answer(state.conversation.answer)
            state.verdict.apply(event)
            state.updates.apply(event)
            state.delivery.seal = None
        case e.RecordSealed():
            state.delivery.seal_with(entry.hash, event, state.started.config.record, is_published=state.is_published)
            state.forge.apply(event, entry.at)
        case e.Recorded():
            state.delivery.recorded = True
        case e.Published():
            assert state.workspace.snapshot and state.origin
            state.delivery.publish(event, state.workspace.snapshot, state.origin, state.conversation.answer)
            state.review.apply(event, state.workspace.snapshot, state.origin)
        case e.Commented() | e.Rechecked() | e.Reviewed() | e.Reopened():
            state.review.apply(event, state.workspace.snapshot, state.origin)
        case e.Pushed() | e.ForgeSynced():
            state.forge.apply(event, entry.at)
        case _:
            assert_never(event)


def _resumed(state: State, event: e.Resumed) -> None:
    config = event.config or state.config
    state.verdict.resume(contract_changed=config.contract != state.config.contract)
    state.effort = event.effort or state.effort_under(config)
    state.config = config
    state.model = event.model or state.model
    if event.prompt:
        _set_prompt(state, event.prompt)
    if event.limits:
        state.limits = event.limits
        state.turn.notes_sent.discard("wrap_up")
    if event.purses is not None:
        state.budget_accounts = event.purses
    state.deps_marks |= {mark.holder: mark for mark in event.deps}
    state.warnings.texts.pop("deps", None)
    for call in state.calls.values():
        if call.report and call.report.holds:
            call.report = None
    if state.halt and state.halt.cause != "cancel":
        state.halt = None
    if state.stopped and state.stopped.reason == "stuck":
        state.turn.repeats.clear()

    # Whatever the last driver had open ended with it.
    state.requests.lose()
    state.requests.fallback = None
    state.network.open.clear()
    state.network.exposed = False
    if state.workspace.has_jobs:
        state.conversation.pending_notes.append("jobs_ended")
    state.workspace.has_jobs = False
    state.conversation.refusal = None
    state.status = "running"
    state.stopped = None


def _forked(state: State, event: e.Forked, at: float) -> None:
    """Keep the history and the files. What was spent, approved or delivered stays the other session's."""
    state.forked = event
    state.created = at
    state.config = event.config
    state.model = event.model
    state.limits = event.limits
    state.effort = event.effort
    state.budget_accounts = ()
    state.status = "ready"
    state.stopped = None
    state.halt = None
    state.turn = TurnState()
    state.requests.fallback = None
    state.requests.totals = Totals()
    state.tree.children = {}
    state.approvals.standing = {}
    state.network.unused_approvals = {}
    state.verdict = VerdictState(judging=state.verdict.judging)
    state.delivery = DeliveryState(lacks_edits=state.delivery.lacks_edits)
    state.forge = ForgeState(issue=state.forge.issue)
    state.review.taken = event.taken
    state.review.taken_from = event.taken_from or state.origin
    if state.base:
        state.base = replace(state.base, change_branch="")
    if state.base and event.merged:
        # Begun anew from the base, the change would conflict with its own part that is already merged.
        state.delivery.head = Branch(state.base.branch_for(state.id), event.merged.commit)
        # Files that are back at the base are a change too, if the user has merged something on top of that base.
        is_on_this_base = event.taken_from == state.origin
        state.delivery.lacks_update = is_on_this_base and event.taken != state.workspace.snapshot


def _updated(state: State, event: e.Updated) -> None:
    """Take the merged files. They are checked again, and the model hears of them before its next reply."""
    reviewed = state.review.reviewed
    rechecked = state.review.rechecked
    published = state.delivery.published
    name = published.branch.name if published and published.branch else event.base.change_branch
    state.base = replace(event.base, change_branch=name)
    state.workspace.apply(event)
    state.updates.apply(event)
    if rechecked:
        state.updates.failures = tuple(result for result in rechecked.results if result.outcome == "failed")
    was_merged = reviewed is not None and reviewed.action == "merged"
    state.delivery.update(event, state.base.branch_for(state.id), was_merged=was_merged)
    state.verdict.checked = None
    state.verdict.judged = None
    state.review.rechecked = None
    if "updated" not in state.conversation.pending_notes:
        state.conversation.pending_notes.append("updated")
    # A model that has stood by its edits to the tests is not asked about them again.
    state.turn = TurnState(notes_sent=state.turn.notes_sent & {"weakened"})
    _wake(state)


def _moved(state: State, event: e.Moved) -> None:
    base = state.base
    pending_notes = state.conversation.pending_notes
    if base and base.root != event.root and "moved" not in pending_notes:
        pending_notes.append("moved")
    if base:
        state.base = replace(
            base, root=event.root, checkout=event.checkout, origin=event.origin, first_root=base.stored_under
        )
    state.started = replace(state.started, project=event.root)


def _stopped(state: State, event: e.Stopped) -> None:
    state.status = event.status
    state.stopped = event
    state.halt = None
    state.requests.lose()
    state.requests.totals.sandbox_seconds += event.sandbox_seconds
    state.workspace.apply(event)


def _wake(state: State) -> None:
    if state.status != "running":
        state.status = "waiting" if state.waiting(state.now) else "ready"


def _user_said(state: State, event: e.UserSaid) -> None:
    state.conversation.add_user_message(event)
    state.turn = TurnState(conversational=event.conversational)
    state.verdict.last_checked = None
    state.delivery.lacks_revision = True
    if event.revises:
        state.review.comments = []
    _wake(state)


def _noted(state: State, event: e.Noted) -> None:
    state.conversation.add_note(event)
    state.turn.notes_sent.add(event.topic)
    if event.topic == "jobs_ended":
        state.workspace.has_jobs = False
    elif event.topic == "rejected":
        state.turn.revisions += 1
    elif event.topic == "updated":
        state.updates.untold = []
        state.updates.failures = ()


def _replied(state: State, event: e.Replied, at: float) -> None:
    state.requests.settle(event.cost, event.usage)
    state.requests.last_cost = event.cost or 0.0
    state.requests.replied_at = at
    state.steps += 1
    state.turn.steps += 1
    if state.config.guest:
        return

    conversation = state.conversation
    state.verdict.checked = None
    state.requests.measure(event.usage, len(conversation.messages))
    message = AssistantMessage(event.parts)
    conversation.messages.append(message)
    calls = message.calls
    state.call_history.count += len(calls)
    for call in calls:
        # The last call of a reply that was cut off may parse and yet lack arguments.
        complete = event.stop == "end" or (event.stop == "length" and call is not calls[-1])
        state.calls[call.id] = Call(call.id, call.name, call.arguments, complete)
    if event.stop == "refusal":
        conversation.refusal = message.text
        if event.stop_detail:
            conversation.refusal = f"{message.text} The provider says: {event.stop_detail}".lstrip()
        conversation.pending_notes.append("refused")
    elif calls:
        return
    elif event.stop == "length" or not message.text.strip():
        conversation.pending_notes.append("cut_off" if event.stop == "length" else "empty")
        state.turn.count(hash(message.text))
    else:
        conversation.answer = message.text


def _guest_returned(state: State, event: e.Returned) -> None:
    """Add a guest's answer. Messages that came while it worked are still to be answered."""
    guest = state.guest
    state.conversation.messages.insert(guest.messages_sent, AssistantMessage((Text(event.text),)))
    guest.messages_sent += 1
    guest.answered = guest.messages_sent
    guest.unseen_calls = [call for call in guest.unseen_calls if state.call_history.past[call].outcome == "denied"]
    state.conversation.answer = None if state.unsent_to_guest else event.text


def _set_prompt(state: State, own: Prompt) -> None:
    state.own_prompt = own
    state.prompt = replace(own, tools=own.tools + state.offered)
    _unseal(state)


def _compacted(state: State) -> None:
    state.call_history.forget_what_was_shown()
    _unseal(state)


def _unseal(state: State) -> None:
    """Drop the sealed reasoning and the token count, since the next request will not extend the last."""
    state.conversation.unseal()
    state.requests.measured = None


def _call_made(state: State, event: e.CallMade) -> None:
    call = Call(event.id, event.tool, event.arguments, True, unasked=True, for_code=event.for_code, guest=event.guest)
    state.calls[event.id] = call
    if event.guest:
        state.guest.calls += 1
        if call.runs_in_guest:
            # Nothing makes a guest wait for our decision, so its call may be under way already.
            contained = not any(mount.writable for mount in state.config.grants.mounts)
            call.started = e.CallStarted(call.id, "rollback" if contained else "unknown")
        _expose(state)
    if event.for_code:
        state.call_history.made[event.id] = (event.tool, event.arguments)
        state.verdict.judging = event.id
        state.turn.made.add(event.id)


def _answered(state: State, event: e.Answered) -> None:
    call = next(call for call in state.calls.values() if call.asked and call.asked.id == event.id)
    assert call.asked
    call.answer(call.asked, event)
    state.approvals.answer(call.asked, event)
    if event.answer == "approved" and call.binding:
        state.network.unused_approvals[call.binding] = (call.asked, event)
    # Saying what became of a call is no wish to go on with a session that was cancelled.
    if state.status != "cancelled":
        _wake(state)


def _call_ended(state: State, event: e.CallEnded) -> None:
    call = state.calls[event.call]
    call.phase = "ended"
    call.result = ToolMessage(call.id, event.text, event.outcome != "succeeded", event.images)
    state.call_history.end(call, event)
    state.conversation.shortened |= event.whole is not None
    state.workspace.has_jobs |= event.background
    if event.images and call.tool == "read":
        state.workspace.note_image(call.arguments, event)
    ran_to_its_end = event.outcome in ("succeeded", "failed")
    if event.outcome == "denied" and call.decided:
        state.approvals.deny_call(call, call.decided)
    if call.started and (call.runs_in_guest or call.tool in state.started.writers):
        state.network.exposed = bool(state.network.open)
    if call.started and ran_to_its_end:
        state.network.unreported.clear()

    if call.guest:
        if call.guest == "served" or call.asked or not ran_to_its_end:
            state.guest.unseen_calls.append(call.id)
    elif call.unasked:
        if call.binding or (event.outcome == "succeeded" and event.text and not call.for_code):
            state.conversation.inbox.append(UserMessage(event.text, "harness", event.images, e.files_shown_by(event)))
    elif event.outcome not in ("cancelled", "undone"):
        _count_repeat(state, call)

    if not state.open_calls:
        results = (each.result for each in state.calls.values() if each.result and not each.unasked)
        state.conversation.messages.extend(results)
        state.calls = {}
    elif call.for_code or call.guest:
        # One step of a workflow may wait while thousands of others come and go.
        del state.calls[call.id]


def _count_repeat(state: State, call: Call) -> None:
    """Warn the model once, when the same call has given the same result on the same files too often."""
    snapshot = state.workspace.snapshot
    result = state.call_history.past[call.id].result
    fingerprint = hash((call.tool, call.arguments, result, snapshot and snapshot.tree))
    before = state.repeats if fingerprint in state.turn.seen else 0
    state.turn.count(fingerprint)
    if before < WARN_AT_REPEATS <= state.repeats:
        state.conversation.pending_notes.append("repeating")


def _network(state: State, event: e.Connected | e.Disconnected | e.NetRefused | e.NetRequested) -> None:
    state.network.apply(event)
    match event:
        case e.Connected(connector=None):
            _expose(state)
        case e.NetRefused():
            state.approvals.apply(event)
        case e.NetRequested():
            state.calls[event.id] = Call(event.id, "net", event.arguments, True, binding=event.binding, unasked=True)


def _expose(state: State) -> None:
    """Mark running calls as having unknown effects. Restoring the files cannot undo what reached the network."""
    if state.network.exposed:
        for call in state.writing_calls:
            call.started = e.CallStarted(call.id, "unknown")


def _chosen(state: State, event: e.Chosen) -> None:
    state.tree.winner = event.attempt
    reports = {call.child: call.report for call in state.open_calls}
    for number in range(1, len(state.config.attempts) + 1):
        if report := reports.get(attempt_session(state.id, number)):
            state.tree.stopped_attempts[number] = report.reason
