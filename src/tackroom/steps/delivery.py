"""The end of a piece of work: judging it against the contract, and handing it over on a branch."""

import asyncio
import re
import textwrap

from tackroom.contract.files import check_command, check_protected, check_without_rewriting
from tackroom.core.checks import CheckResult, verdict_of
from tackroom.core.workspace import Snapshot, Workspace
from tackroom.journal.events import Checked, Published
from tackroom.journal.state import State
from tackroom.steps.hooks import run_hooks
from tackroom.steps.recording import save_files
from tackroom.steps.run import Run

_SUBJECT_WIDTH, _BODY_CHARACTERS = 72, 4000


async def evaluate(run: Run) -> None:
    state = run.state
    results, output = await run.answer_contract.judge(state.answer or "")
    if veto := await run_hooks(run, "before_stop", answer=state.answer):
        results.append(CheckResult(veto.name, "hook", "failed", veto.text))
    if run.workspace:
        # A background job may have written since the last call.
        if files := await save_files(run, None):
            await run.journal.append(*files)
        assert state.snapshot
        results += await _judge_files(state, run.workspace, state.snapshot)
    tree = state.snapshot.tree if state.snapshot else None
    await run.journal.append(Checked(verdict_of(results), tuple(results), tree, output))


async def _judge_files(state: State, workspace: Workspace, snapshot: Snapshot) -> list[CheckResult]:
    contract = state.config.contract
    if not contract.checks and not contract.protect:
        return []
    changed = [change.path for change in await workspace.changes(snapshot, state.origin)]
    results = list(check_protected(contract.protect, changed))
    if contract.checks:
        # A new sandbox, so that nothing which the agent left outside the snapshot can make a check pass.
        async with workspace.fresh(snapshot) as sandbox:
            for number, command in enumerate(contract.checks, start=1):
                check = check_command if number == len(contract.checks) else check_without_rewriting
                results.append(await check(command, sandbox, changed, contract.check_timeout))
                # A cancelled command returns what it has printed, which must not pass for a judgement.
                if results[-1].exit_code is None and (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError
    return results


async def publish(run: Run) -> None:
    state = run.state
    assert run.workspace and state.snapshot
    previous = state.published.branch if state.published else None
    branch = await run.workspace.publish(state.snapshot, _commit_message(state), previous)
    await run.journal.append(Published(state.snapshot.tree, branch))


def _commit_message(state: State) -> str:
    request = state.latest_request.strip() or "Apply the agent's change"
    first_line = request.splitlines()[0]
    subject = textwrap.shorten(first_line, _SUBJECT_WIDTH, placeholder="...").lstrip(".") or first_line[:_SUBJECT_WIDTH]
    verdict = state.checked.verdict if state.checked else None
    paragraphs = [
        subject,
        "" if subject == request else request[:_BODY_CHARACTERS],
        (state.answer or "").strip()[:_BODY_CHARACTERS],
        f"Tackroom-Session: {state.id}\nTackroom-Model: {state.last_model}\nTackroom-Verdict: {verdict}",
    ]
    # `git log` prints a message as it is, so it may hold nothing that a terminal would obey.
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", "\n\n".join(filter(None, paragraphs))) + "\n"
