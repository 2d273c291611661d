"""The end of a piece of work: judging it against the contract."""

import asyncio
import shlex
from contextlib import suppress

from pydantic_core import to_json, to_jsonable_python

from tackroom.contract.files import check_command, check_protected, check_without_rewriting
from tackroom.core.checks import CheckResult, verdict_of
from tackroom.core.sandbox import SandboxHandle, SandboxRefusal
from tackroom.core.workspace import Snapshot, Workspace
from tackroom.journal.events import Checked
from tackroom.steps.evidence import evidence_of
from tackroom.steps.hooks import run_hooks
from tackroom.steps.run import Run
from tackroom.steps.saving import save_files


async def evaluate(run: Run) -> None:
    state = run.state
    results, output = await run.answer_contract.judge(
        state.answer or "", state.config.contract.output, lambda: evidence_of(run.journal)
    )
    if veto := await run_hooks(run, "before_stop", answer=state.answer):
        results.append(CheckResult(veto.name, "hook", "failed", veto.text))
    if run.workspace:
        # A background job may have written since the last call.
        if files := await save_files(run, None):
            await run.journal.append(*files)
        assert state.snapshot
        results += await judge_files(run, run.workspace, state.snapshot, state.origin)
    tree = state.snapshot.tree if state.snapshot else None
    await run.journal.append(Checked(verdict_of(results), tuple(results), tree, output))


async def judge_files(run: Run, workspace: Workspace, snapshot: Snapshot, origin: Snapshot | None) -> list[CheckResult]:
    contract = run.state.config.contract
    if not contract.checks and not contract.protect:
        return []
    changed = [change.path for change in await workspace.changes(snapshot, origin)]
    results = list(check_protected(contract.protect, changed))
    if contract.checks:
        # A new sandbox, so that nothing which the agent left outside the snapshot can make a check pass.
        async with workspace.fresh(snapshot) as sandbox:
            file = await _write_evidence(run, sandbox)
            for number, command in enumerate(contract.checks, start=1):
                check = check_command if number == len(contract.checks) else check_without_rewriting
                results.append(await check(command, sandbox, changed, contract.check_timeout, file))
                # A cancelled command returns what it has printed, which must not pass for a judgement.
                if results[-1].exit_code is None and (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError
            if not run.sandboxed:
                await sandbox.run(f"rm -f -- {shlex.quote(file)}", timeout=10, keep=0)
    return results


async def _write_evidence(run: Run, sandbox: SandboxHandle) -> str:
    """Where it is too large to send, there is no file, and a check that needs it fails."""
    file = "/tmp/tackroom-evidence.json"
    if not run.sandboxed:
        file = (await sandbox.run("mktemp", timeout=10, keep=4096)).output.head.strip()
    answer = {"answer": run.state.answer}
    with suppress(SandboxRefusal):
        await sandbox.write(file, to_json(to_jsonable_python(await evidence_of(run.journal)) | answer))
    return file
