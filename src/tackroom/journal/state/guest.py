"""The part of the fold that only a guest's session has."""

from tackroom.core.messages import AssistantMessage, Text
from tackroom.journal import events as e
from tackroom.journal.state.session import Call, State


def apply(state: State, event: e.GuestStarted | e.GuestPrompted | e.GuestListed | e.GuestSaved) -> None:
    guest = state.guest
    match event:
        case e.GuestStarted():
            guest.started = event
            guest.instructed = guest.instructed if event.history == "loaded" else None
            if state.config.guest and state.config.guest.granted_login:
                state.totals.usd = None
        case e.GuestPrompted():
            guest.heard, guest.news, guest.put_back = event.through, [], {}
            guest.instructed = guest.started.projection if guest.started else None
        case e.GuestListed():
            guest.listed[event.what] = event.lines
        case e.GuestSaved():
            guest.patches += event.files


def call_made(state: State, call: Call) -> None:
    state.guest.calls += 1
    if call.runs_in_guest:
        # Nothing makes a guest wait for our word, so its call may be under way already.
        contained = not any(mount.writable for mount in state.config.grants.mounts)
        call.started = e.CallStarted(call.id, "rollback" if contained else "unknown")


def call_ended(state: State, call: Call, event: e.CallEnded) -> None:
    if call.guest == "served" or call.asked or event.outcome not in ("succeeded", "failed"):
        state.guest.news.append(call.id)


def returned(state: State, event: e.Returned) -> None:
    """Words that came while the guest worked are still to be answered."""
    state.messages.insert(state.guest.heard, AssistantMessage((Text(event.text),)))
    state.guest.answered = state.guest.heard = state.guest.heard + 1
    state.guest.news = [call for call in state.guest.news if state.past[call].outcome == "denied"]
    state.answer = None if state.unheard else event.text
