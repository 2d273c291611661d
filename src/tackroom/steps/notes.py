"""Telling the model something between two of its replies."""

from tackroom.core.checks import CheckOutcome, CheckResult
from tackroom.core.harness import CheckTopic, Harness, NoteTopic
from tackroom.core.proof import Proof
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
    "setup": "failed_setup",
    "original_tests": "failed_original_tests",
}


async def tell(run: Run, topic: NoteTopic, limit: str) -> None:
    await run.journal.append(Noted(topic, note_text(run.harness, run.state, topic, limit)))


def note_text(harness: Harness, state: State, topic: NoteTopic, limit: str) -> str:
    results = state.checked.results if state.checked else ()
    failures = [_failure(harness, result) for result in results if result.outcome == "failed"]
    if state.checked and state.checked.proof and (history := _history(harness, state.checked.proof)):
        failures.append(history)
    return harness.word(topic, failures="\n\n".join(failures), limit=limit)


def _history(harness: Harness, proof: Proof) -> str:
    """Which of the failures were there before the agent began."""
    topics: dict[CheckOutcome, CheckTopic] = {"passed": "passed_before", "failed": "failed_before"}
    failed = (check for check in proof.checks if check.with_change == "failed" and check.at_base in topics)
    lines = [harness.word(topics[check.at_base], name=check.name) for check in failed]
    if proof.tests and (old := proof.tests.already_failing).count:
        more = f" and {old.count - len(old.names)} more" if old.count > len(old.names) else ""
        lines.append(harness.word("failed_tests_before", tests=", ".join(old.names) + more))
    return "\n".join(lines)


def _failure(harness: Harness, result: CheckResult) -> str:
    code = "none" if result.exit_code is None else str(result.exit_code)
    return harness.word(_TOPICS[result.kind], name=result.name, exit_code=code, output=result.output).rstrip()
