"""What to do next in a guest's session."""

from tackroom.guests.host import GuestHost
from tackroom.journal.state.session import State
from tackroom.steps.plan import Perform, Stop, UseTools, Work, concluding, halting, held_up, out_of_time


def next_step(host: GuestHost, state: State) -> Work | Stop:
    if step := halting(state):
        return step
    if not host.in_turn and host.calls.left_over():
        return Perform(lambda _: host.calls.close_left_over())
    if state.waiting(state.now):
        return held_up(state)
    if host.in_turn:
        return Perform(host.take_turn)
    if ours := [call for call in state.open_calls if not call.runs_in_guest]:
        return UseTools(ours)
    if state.conversation.answer is not None:
        return concluding(state)
    if state.turn.steps >= state.limits.steps:
        return Stop("paused", "steps")
    return Stop("paused", "time") if out_of_time(state) else Perform(host.take_turn)
