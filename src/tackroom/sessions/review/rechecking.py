"""Running a finished session's checks again, on its change merged with the project as it is now."""

from collections.abc import Mapping
from functools import partial

from tackroom.core.config.agent import AgentConfig
from tackroom.core.workspace import CommitPlan, Conflict, InstallNeedsApproval
from tackroom.harness.base import Harness
from tackroom.journal.events import Rechecked
from tackroom.journal.log import Journal
from tackroom.runtime.git.project import Project
from tackroom.sessions.assembly.standalone import standalone_sandbox
from tackroom.steps.committing import subject_of
from tackroom.steps.installing import has_approved_hosts, not_installed
from tackroom.steps.judging import judge_files, protected_results
from tackroom.steps.run import Run


async def recheck(
    journal: Journal, project: Project, config: AgentConfig, variables: Mapping[str, str]
) -> Rechecked | None:
    """Run the checks on the merge and record the results. Returns None if the change conflicts with the project."""
    state = journal.state
    assert state.workspace.snapshot and state.origin
    async with standalone_sandbox(
        journal.store.home, config, project, lambda _: None, dirty=False, variables=variables
    ) as standalone:
        workspace = standalone.workspace
        current = standalone.workspace.base
        merged = await workspace.merged(current.snapshot, state.workspace.snapshot, state.review.taken or state.origin)
        if isinstance(merged, Conflict):
            return None
        plan = CommitPlan(current.snapshot, subject_of(state))
        results = await protected_results(state, workspace, merged, plan)
        run = Run(journal, Harness(), workspace=workspace)
        try:
            results += (
                await judge_files(
                    run, workspace, snapshot=merged, plan=plan, is_approved=partial(has_approved_hosts, state)
                )
            ).results
        except InstallNeedsApproval as needed:
            results.append(not_installed(needed.request, "Send the change back, so that it can ask."))
        rechecked = Rechecked(current.commit or "", await workspace.branch_tree(merged) or "", tuple(results))
        journal.redact = standalone.redact
    await journal.append(rechecked, sync=True)
    return rechecked
