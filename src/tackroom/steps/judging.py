"""Judging finished work against its contract: checks, protected paths, and LLM-as-judge grading by a rubric.

A rubric's judge is a child session, so it has the budget, the recovery and the record of any other.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pydantic_core import from_json, to_json, to_jsonable_python

from tackroom.contract.answer import unfenced
from tackroom.core.attempts import attempt_session
from tackroom.core.checks import CallRecord, CheckResult, Evidence, verdict_of
from tackroom.core.model import head_of
from tackroom.core.tool import Handoff, Intent, ToolSpec
from tackroom.core.workspace import CommitPlan, InstallNeedsApproval, InstallRequest, Snapshot, Workspace
from tackroom.journal.events import CallMade, Checked, Warned
from tackroom.journal.log import Journal
from tackroom.journal.state.calls import PastCall
from tackroom.journal.state.session import State
from tackroom.steps import installing
from tackroom.steps.committing import commit_text
from tackroom.steps.deferred_tool import DeferredTool
from tackroom.steps.hooks import run_hooks
from tackroom.steps.results import max_result_bytes
from tackroom.steps.run import Run
from tackroom.steps.saving import save_files

if TYPE_CHECKING:
    from tackroom.contract.judging import Judgement

_PATHS_NAMED = 10
# The kinds of result that hold for as long as the files do.
_FILE_CHECK_KINDS = ("command", "protect", "setup", "original_tests", "rubric", "conflict")


async def evidence_of(journal: Journal) -> Evidence:
    """The evidence of what a session and its children did."""
    if winner := journal.state.tree.winner:
        # What another attempt did vouches for nothing in this change.
        return await evidence_of(await Journal.open(journal.store, attempt_session(journal.state.id, winner)))
    state = journal.state
    calls = list[CallRecord]()
    urls = list(journal.state.network.reached)
    for name, call in state.call_history.past.items():
        # What a judge has read is not what the agent read, nor is a request to install the agent's call.
        if call.tool == "rubric" or (
            call.tool == "install" and name in state.call_history.made and not state.config.workflow
        ):
            continue
        if call.child and await journal.store.index.sessions_named(call.child):
            below = await evidence_of(await Journal.open(journal.store, call.child))
            calls = calls + list(below.calls)
            urls = urls + list(below.urls)
        calls.append(_call_record(state.config.name, call))
    given = json.loads(state.conversation.input) if state.conversation.input else None
    return Evidence(
        session=state.id,
        task=state.conversation.task or "",
        input=given,
        calls=tuple(calls),
        urls=tuple(urls),
        changed_files=tuple(sorted(state.workspace.changed)),
    )


def _call_record(agent: str, call: PastCall) -> CallRecord:
    arguments = None
    with suppress(ValueError):
        arguments = from_json(call.arguments, allow_inf_nan=False)
    approver = call.answered.by if call.answered and call.answered.answer == "approved" else None
    return CallRecord(
        agent=agent,
        tool=call.tool,
        arguments=arguments if isinstance(arguments, dict) else {},
        outcome=call.outcome,
        result=call.result,
        approved_by=approver,
    )


async def evaluate(run: Run) -> None:
    """Run the contract's checks on the answer and the files, and record the verdict."""
    state = run.state
    results, output = await run.answer_contract.judge(
        state.conversation.answer or "", state.config.contract.output, lambda: evidence_of(run.journal)
    )
    if veto := await run_hooks(run, "before_stop", answer=state.conversation.answer):
        results.append(CheckResult(veto.name, "hook", "failed", veto.text))
    if not run.workspace:
        await run.journal.append(Checked(verdict_of(results), tuple(results), None, output))
        return

    # A background job may have written since the last call.
    if files := await save_files(run, None):
        await run.journal.append(*files)
    assert state.workspace.snapshot and state.origin
    if verdict_of(results) in ("accepted", "unchecked") and (earlier := _verdict_to_carry_over(state)):
        results += (result for result in earlier.results if result.kind in _FILE_CHECK_KINDS)
        await run.journal.append(
            Checked(
                verdict=verdict_of(results),
                results=tuple(results),
                tree=state.workspace.snapshot.tree,
                output=output,
                proof=earlier.proof,
                carried_over=True,
            )
        )
        return

    plan = CommitPlan(state.origin)
    proof = None
    if state.updates.conflicts:
        results += await _conflict_results(run, run.workspace)
    if state.updates.untold and state.verdict.last_checked:
        # A clean update leaves the agent's work as it was graded, and must cost no model request.
        results += (result for result in state.verdict.last_checked.results if result.kind == "rubric")
    if state.config.contract.protect:
        results += await protected_results(state, run.workspace, state.workspace.snapshot, plan)
    if state.config.contract.checks:
        plan = CommitPlan(state.origin, await commit_text(run), state.delivery.head if state.delivers else None)
        try:
            judgement = await judge_files(
                run,
                workspace=run.workspace,
                snapshot=state.workspace.snapshot,
                plan=plan,
                is_approved=partial(installing.is_approved, state),
            )
            results += judgement.results
            proof = judgement.proof
        except InstallNeedsApproval as needed:
            if (refusal := installing.refusal(state, needed.request)) is None:
                await run.journal.append(installing.install_call(state, needed.request))
                return
            results.append(refusal)
    await run.journal.append(
        Checked(
            verdict=verdict_of(results),
            results=tuple(results),
            tree=state.workspace.snapshot.tree,
            output=output,
            proof=proof,
        )
    )


def _verdict_to_carry_over(state: State) -> Checked | None:
    """The last verdict on the files, if it still holds. A conversation's turn that changes nothing is an answer."""
    assert state.workspace.snapshot and state.origin
    # Once work has been sent back, putting it all back is no way to pass.
    if not state.turn.conversational or state.turn.notes_sent & {"rejected", "weakened"}:
        return None
    if state.workspace.snapshot.tree == state.origin.tree:
        return Checked("unchecked", ())
    earlier = state.verdict.judged
    if earlier is None or earlier.tree != state.workspace.snapshot.tree:
        return None
    # Where only its answer failed, the files never reached the rubric, and must not pass without it.
    about_files = [result for result in earlier.results if result.kind in _FILE_CHECK_KINDS]
    return None if earlier.verdict == "rejected" and verdict_of(about_files) != "rejected" else earlier


async def _conflict_results(run: Run, workspace: Workspace) -> list[CheckResult]:
    """Fail leftover markers. Where the agent only kept its own side, which may be right, tell the reviewer."""
    from tackroom.contract.conflicts import check_resolved, left_as_they_were

    state = run.state
    conflicts = state.updates.conflicts
    snapshot = state.workspace.snapshot
    assert state.origin and snapshot
    if unresolved := await check_resolved(workspace.clones, conflicts, state.origin, snapshot):
        return unresolved
    merged = state.updates.events[-1].snapshot
    kept = await left_as_they_were(workspace.clones, conflicts, state.origin, merged, snapshot)
    if kept or "conflicts" in state.warnings.texts:
        named = ", ".join(kept[:_PATHS_NAMED]) + (" and more" if len(kept) > _PATHS_NAMED else "")
        text = f"The agent kept its own side of a conflict, so merging overrides what came in: {named}." if kept else ""
        await run.journal.append(Warned("conflicts", text, tuple(kept)))
    return []


async def protected_results(
    state: State, workspace: Workspace, snapshot: Snapshot, plan: CommitPlan
) -> list[CheckResult]:
    from tackroom.contract.files import check_protected

    changed = [change.path for change in await workspace.changes(snapshot, plan.origin)]
    agents_own = [path for path in changed if path not in state.updates.by_hand]
    return list(check_protected(state.config.contract.protect, agents_own))


async def judge_files(
    run: Run, workspace: Workspace, snapshot: Snapshot, plan: CommitPlan, is_approved: Callable[[InstallRequest], bool]
) -> "Judgement":
    """Judge a snapshot by the contract's check commands. It may raise `InstallNeedsApproval`."""
    from tackroom.contract.judging import FileJudge

    config = run.state.config
    rules = [[rule.decision, rule.text] for rule in config.policy.all_rules if rule.tool == "net"]
    judge = FileJudge(
        clones=workspace.clones,
        contract=config.contract,
        plan=plan,
        changed=[change.path for change in await workspace.changes(snapshot, plan.origin)],
        evidence=_evidence_file(await evidence_of(run.journal), run.state.conversation.answer),
        evidence_at_base=_evidence_file(
            Evidence(session="", task="", input=None, calls=(), urls=(), changed_files=()), ""
        ),
        surroundings=repr([rules, config.policy.network, [secret.name for secret in config.secrets]]),
        is_approved=is_approved,
        by_hand=run.state.updates.by_hand,
    )
    return await judge.judge(snapshot)


def _evidence_file(evidence: Evidence, answer: str | None) -> bytes:
    return to_json(to_jsonable_python(evidence) | {"answer": answer})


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
