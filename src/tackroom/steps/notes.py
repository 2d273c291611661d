"""Telling the model something between two of its replies."""

from tackroom.core.checks import CheckResult
from tackroom.core.harness import CheckTopic, NoteTopic
from tackroom.journal.events import Noted
from tackroom.steps.run import Run

_TOPICS: dict[str, CheckTopic] = {
    "command": "failed_command",
    "protect": "failed_protect",
    "output": "failed_output",
    "function": "failed_function",
    "hook": "failed_hook",
}


async def tell(run: Run, topic: NoteTopic, limit: str) -> None:
    results = run.state.checked.results if run.state.checked else ()
    failures = "\n\n".join(_failure(run, result) for result in results if result.outcome == "failed")
    await run.journal.append(Noted(topic, run.harness.word(topic, failures=failures, limit=limit)))


def _failure(run: Run, result: CheckResult) -> str:
    code = "none" if result.exit_code is None else str(result.exit_code)
    return run.harness.word(_TOPICS[result.kind], name=result.name, exit_code=code, output=result.output).rstrip()
