"""Which facts of the journal go into a guest's next prompt."""

import json
from dataclasses import asdict

from tackroom.core.ids import digest
from tackroom.core.messages import UserMessage
from tackroom.harness.briefing import Briefing, Deed
from tackroom.journal.state import Call, State


def instructions_of(state: State) -> str:
    return "\n\n".join(filter(None, (state.prompt.system, state.prompt.instructions)))


def fingerprint(state: State) -> str:
    """Of all that is projected. It is made from the journal's prompt, which holds no secret."""
    return digest(json.dumps(asdict(state.prompt), sort_keys=True))


def briefing(state: State, approved: list[Call]) -> Briefing:
    guest = state.guest
    lost = guest.instructed is None
    unanswered = [
        message for message in state.messages[guest.answered : guest.heard] if isinstance(message, UserMessage)
    ]
    told = [call for call in state.past if call.startswith("guest") and (lost or call in guest.news)]
    past = [state.past[call] for call in told]
    return Briefing(
        state.unheard,
        earlier=state.messages[: guest.answered] if lost else (),
        unanswered=unanswered,
        deeds=[Deed(call.tool, call.arguments, call.outcome, call.result) for call in past],
        approved=[Deed(call.tool, call.arguments) for call in approved],
        changed=sorted(state.changed) if lost and guest.heard else (),
        put_back=list(guest.put_back),
    )


def has_reason_to_tell(state: State) -> bool:
    """A person has denied a call and said why. ACP has no place for that but a new prompt."""
    return any(
        (said := state.past[call].answered) and said.answer == "denied" and said.text for call in state.guest.news
    )
