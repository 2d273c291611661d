"""Delegation: calls that a child session carries out.

The child works in a workspace of its own, so children overlap. Their changes come back one at a time, while nothing
else runs, since a workspace has one writer.
"""

from tackroom.core.children import ChildReport
from tackroom.core.tool import Handoff, ToolResult
from tackroom.core.util.ids import child_id
from tackroom.core.workspace import Conflict
from tackroom.journal.events import ChildStopped, Delegated, Event, Noted, Saved
from tackroom.journal.state.calls import Call
from tackroom.steps.endings import record_result
from tackroom.steps.run import Run
from tackroom.steps.saving import save_files

_PATHS_NAMED = 50


async def delegate(run: Run, call: Call, handoff: Handoff) -> None:
    assert run.children
    child = call.child or child_id(run.state.operation_key(call))
    await run.journal.append(Delegated(call.id, child, handoff.agent))
    report = await run.children.drive(child, call.id, handoff)
    await run.journal.append(ChildStopped(call.id, report))


async def wake(run: Run) -> bool:
    """Whether a child that waited was answered while its siblings worked."""
    for call in run.state.open_calls:
        waited = call.report and call.report.status == "waiting"
        if waited and run.children and call.child and await run.children.has_woken(call.child):
            return await run.journal.append(Delegated(call.id, call.child, call.agent))
    return False


async def gather(run: Run, call: Call) -> None:
    """End a call with the answer of its child, which has stopped, and merge the child's change."""
    report = call.report
    word = run.harness.word
    assert report
    text = report.text
    files = list[Event]()
    # Only a person can accept weakened tests, so a parent treats those as it does failed checks.
    fell_short = report.verdict in ("rejected", "needs_review")
    if report.status != "finished":
        text = word("child_stopped", status=", ".join(filter(None, (report.status, report.reason))), why=report.text)
    elif call.for_code:
        # Code reads the verdict for itself. Nothing that a judge changes comes back.
        await record_result(run, call, ToolResult(text))
        return
    elif fell_short:
        text = word("child_rejected", result=text, why=report.detail)
    succeeded = report.status == "finished" and not fell_short
    if (
        run.workspace
        and not call.for_code
        and report.origin
        and report.snapshot
        and report.snapshot.tree != report.origin.tree
    ):
        if succeeded:
            text, files = await _merge(run, call, report)
        if not files:
            text = word("child_unmerged", result=text, patch=await run.workspace.patch(report.snapshot, report.origin))
            succeeded = False
    await record_result(run, call, ToolResult(text, failed=not succeeded), files)


async def _merge(run: Run, call: Call, report: ChildReport) -> tuple[str, list[Event]]:
    state = run.state
    workspace = run.workspace
    word = run.harness.word
    assert workspace and report.origin and report.snapshot
    # A background job may have written since the last call.
    if written := await save_files(run, None):
        await run.journal.append(*written)
    assert state.workspace.snapshot
    merged = await workspace.merged(state.workspace.snapshot, report.snapshot, report.origin)
    if isinstance(merged, Conflict):
        return word("child_conflict", result=report.text, paths=", ".join(merged.paths[:_PATHS_NAMED])), []
    paths = tuple(change.path for change in await workspace.changes(merged, state.workspace.snapshot))
    await workspace.restore(merged)
    events: list[Event] = [Saved(merged, paths, call.id)]
    if state.workspace.has_jobs:
        events.append(Noted("jobs_ended", word("jobs_ended")))
    return word("child_merged", result=report.text, paths=", ".join(paths[:_PATHS_NAMED])), events
