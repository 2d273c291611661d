"""The step picker of a workflow's session."""

from tackroom.journal.state.session import State
from tackroom.steps.plan import (
    Perform,
    Stop,
    Work,
    out_of_time,
    step_after_answer,
    step_for_open_calls,
    step_if_halted,
    stop_while_blocked,
)
from tackroom.steps.run import Run
from tackroom.workflows.engine import Code, WorkflowEngine, is_held


class CodePicker:
    """Picks a workflow's steps for one run of the driver.

    The code must run at least once in it, to show that it has nothing else to do.
    """

    def __init__(self, code: Code) -> None:
        self._code = code
        self._has_run = False

    def __call__(self, state: State) -> Work | Stop:
        if step := step_if_halted(state):
            return step
        if state.conversation.answer is not None:
            return step_for_open_calls(state) if state.calls else step_after_answer(state)
        if self._has_run and state.calls and all(map(is_held, state.open_calls)):
            return stop_while_blocked(state)
        return Stop("paused", "time") if out_of_time(state) else Perform(self._perform)

    async def _perform(self, run: Run) -> None:
        self._has_run = True
        await WorkflowEngine(run).perform(self._code)
