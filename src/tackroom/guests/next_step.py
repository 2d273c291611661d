"""What to do next in a guest's session."""

from tackroom.guests.host import GuestHost
from tackroom.journal.state.session import State
from tackroom.steps.plan import (
    Perform,
    Stop,
    UseTools,
    Work,
    out_of_time,
    step_after_answer,
    step_if_halted,
    stop_while_blocked,
)


def next_step(host: GuestHost, state: State) -> Work | Stop:
    if step := step_if_halted(state):
        return step
    if not host.in_turn and host.calls.left_over():
        return Perform(lambda _: host.calls.close_left_over())
    if state.waiting(state.now):
        return stop_while_blocked(state)
    if host.in_turn:
        return Perform(host.take_turn)
    if ours := [call for call in state.open_calls if not call.runs_in_guest]:
        return UseTools(ours)
    if state.conversation.answer is not None:
        return step_after_answer(state)
    if state.turn.steps >= state.limits.steps:
        return Stop("paused", "steps")
    return Stop("paused", "time") if out_of_time(state) else Perform(host.take_turn)
