"""LLM-as-judge grading against a rubric.

The judge is a child session, so it has the budget, the recovery and the record of any other.
"""

import json
from dataclasses import replace

from tackroom.contract.answer import unfenced
from tackroom.core.checks import CheckResult, verdict_of
from tackroom.core.model import head_of
from tackroom.core.tool import Handoff, Intent, ToolSpec
from tackroom.journal.events import CallMade
from tackroom.steps.deferred_tool import DeferredTool
from tackroom.steps.results import max_result_bytes
from tackroom.steps.run import Run

NAME = "rubric (model-graded)"
JUDGE = DeferredTool(ToolSpec("rubric", "", {}), lambda given: Intent(handoff=Handoff(**given)), "child")


async def grade(run: Run) -> None:
    """Call the judge or, once it has answered, add its judgement to the verdict."""
    state = run.state
    checked = run.state.verdict.checked
    assert checked
    if state.verdict.judging is None:
        await run.journal.append(
            CallMade(
                f"rubric{len(state.call_history.made) + 1:05d}", "rubric", await _judge_arguments(run), for_code=True
            )
        )
        return
    past = state.call_history.past[state.verdict.judging]
    report = state.tree.children.get(past.child or "")
    if past.outcome == "succeeded" and report and report.verdict == "accepted":
        judgement = json.loads(unfenced(past.result))
        result = CheckResult(NAME, "rubric", "passed" if judgement["met"] else "failed", judgement["reasons"])
    else:
        result = CheckResult(NAME, "rubric", "could_not_start", f"The judge gave no judgement. {past.result[:2000]}")
    results = (*checked.results, result)
    await run.journal.append(replace(checked, verdict=verdict_of(results), results=results))


async def _judge_arguments(run: Run) -> str:
    state = run.state
    rubric = run.state.config.contract.rubric
    room = max_result_bytes(run)
    assert rubric
    work = {
        "task": "\n\n".join(dict.fromkeys((state.conversation.task or "", state.conversation.latest_request))),
        "answer": state.conversation.answer,
    }
    if run.workspace and state.workspace.snapshot and state.origin:
        patch = await run.workspace.patch(state.workspace.snapshot, state.origin)
        work["change"] = patch if len(patch) <= room else f"{head_of(patch, room)}\n[Cut short. Read the files.]"
    task = run.harness.word("to_judge", criteria=rubric.criteria, work=json.dumps(work, ensure_ascii=False, indent=1))
    return json.dumps({"agent": rubric.judge, "task": task})
