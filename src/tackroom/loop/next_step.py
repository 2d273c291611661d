"""What to do next, decided from the state alone. Resuming a session is folding its journal and asking this again."""

from tackroom.journal.state.session import State
from tackroom.steps.plan import AskModel, Stop, Tell, Work, concluding, halting, out_of_time, using

STUCK_AT_REPEATS = 6


def next_step(state: State) -> Work | Stop:
    if step := halting(state):
        return step
    if state.calls:
        return using(state)
    if state.conversation.answer is not None:
        return concluding(state)
    if state.conversation.refusal is not None:
        return Stop("failed", "refusal", f"The model refused. {state.conversation.refusal}".strip())
    if state.repeats >= STUCK_AT_REPEATS:
        return Stop("paused", "stuck")
    if state.turn.steps >= state.limits.steps:
        return Stop("paused", "steps")
    if out_of_time(state):
        return Stop("paused", "time")
    if state.conversation.owed:
        return Tell(state.conversation.owed[0])
    if "wrap_up" not in state.turn.told and (limit := _running_low(state)):
        return Tell("wrap_up", limit)
    return AskModel()


def _running_low(state: State) -> str | None:
    limits = state.limits
    turn = state.turn
    spent = state.tree_totals.usd
    if not turn.steps:
        return None
    if limits.budget and spent and limits.budget - spent < max(limits.budget / 5, 3 * state.requests.last_cost):
        return "budget"
    if limits.steps - turn.steps <= max(limits.steps // 20, 1):
        return "steps"
    return "time" if turn.seconds > 0.9 * limits.seconds else None
