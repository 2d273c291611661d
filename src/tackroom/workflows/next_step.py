"""What a workflow's session does next."""

from tackroom.journal.state.session import State
from tackroom.steps.plan import Perform, Stop, Work, concluding, halting, held_up, out_of_time, using
from tackroom.steps.run import Run
from tackroom.workflows.engine import Code, WorkflowEngine, is_held


class CodePicker:
    """For one stretch of driving. The code must run at least once in it, to show that it has nothing else to do."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self._has_run = False

    def __call__(self, state: State) -> Work | Stop:
        if step := halting(state):
            return step
        if state.conversation.answer is not None:
            return using(state) if state.calls else concluding(state)
        if self._has_run and state.calls and all(map(is_held, state.open_calls)):
            return held_up(state)
        return Stop("paused", "time") if out_of_time(state) else Perform(self._perform)

    async def _perform(self, run: Run) -> None:
        self._has_run = True
        await WorkflowEngine(run).perform(self._code)
