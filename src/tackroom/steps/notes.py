"""Telling the model something between two of its replies."""

from tackroom.core.checks import CheckResult
from tackroom.core.harness import CheckTopic, Harness, NoteTopic
from tackroom.journal.events import Noted
from tackroom.journal.state import State
from tackroom.steps.run import Run

_TOPICS: dict[str, CheckTopic] = {
    "command": "failed_command",
    "protect": "failed_protect",
    "output": "failed_output",
    "function": "failed_function",
    "hook": "failed_hook",
    "rubric": "failed_rubric",
}


async def tell(run: Run, topic: NoteTopic, limit: str) -> None:
    await run.journal.append(Noted(topic, note_text(run.harness, run.state, topic, limit)))


def note_text(harness: Harness, state: State, topic: NoteTopic, limit: str) -> str:
    results = state.checked.results if state.checked else ()
    failures = "\n\n".join(_failure(harness, result) for result in results if result.outcome == "failed")
    return harness.word(topic, failures=failures, limit=limit)


def _failure(harness: Harness, result: CheckResult) -> str:
    code = "none" if result.exit_code is None else str(result.exit_code)
    return harness.word(_TOPICS[result.kind], name=result.name, exit_code=code, output=result.output).rstrip()
