"""The agent loop's next step, decided from the state alone. A resume folds the journal and asks this again."""

from tackroom.journal.state.session import State
from tackroom.steps.plan import (
    AskModel,
    Stop,
    Tell,
    Work,
    out_of_time,
    step_after_answer,
    step_for_open_calls,
    step_if_halted,
)

STUCK_AT_REPEATS = 6


def next_step(state: State) -> Work | Stop:
    if step := step_if_halted(state):
        return step
    if state.calls:
        return step_for_open_calls(state)
    if state.conversation.answer is not None:
        return step_after_answer(state)
    if state.conversation.refusal is not None:
        return Stop("failed", "refusal", f"The model refused. {state.conversation.refusal}".strip())
    if state.repeats >= STUCK_AT_REPEATS:
        return Stop("paused", "stuck")
    if state.turn.steps >= state.limits.steps:
        return Stop("paused", "steps")
    if out_of_time(state):
        return Stop("paused", "time")
    if topic := state.untold_mode:
        return Tell(topic)
    if state.conversation.pending_notes:
        return Tell(state.conversation.pending_notes[0])
    # Higher limits and a new message both take the note out of the turn's.
    if "wrap_up" not in state.turn.notes_sent:
        limit = _running_low(state)
        if limit and state.turn.steps:
            return Tell("wrap_up", limit)
        if not limit and state.conversation.told_to_wrap_up:
            return Tell("room_again")
    return AskModel()


def _running_low(state: State) -> str | None:
    """The name of the limit that is nearly used up, if any."""
    limits = state.limits
    turn = state.turn
    spent = state.tree_totals.cost.usd
    if limits.budget and spent and limits.budget - spent < max(limits.budget / 5, 3 * state.requests.last_cost):
        return "budget"
    if limits.steps - turn.steps <= max(limits.steps // 20, 1):
        return "steps"
    return "time" if turn.seconds > 0.9 * limits.seconds else None
