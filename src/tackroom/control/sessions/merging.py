"""Merging a served change into its project's branch: exactly the commit that was reviewed, and only checked files."""

import asyncio
import logging
from typing import Any

from tackroom.control.auth.rights import OWN_TOKEN, Caller
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Blocked
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import admit
from tackroom.control.projects.clones import ProjectClone
from tackroom.control.projects.manifests import ProjectManifest, steering_among
from tackroom.control.projects.registry import find_project
from tackroom.control.sessions.commands import authorised_root, publish_change
from tackroom.control.sessions.review import commit_of, journal_with_a_change
from tackroom.journal.events import Rechecked
from tackroom.journal.log import Journal
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import display_text, format_paths, split
from tackroom.runtime.review.undo_log import UndoLog
from tackroom.sessions.result import Result
from tackroom.sessions.review import changes
from tackroom.sessions.review.edited_tests import ACCEPTED_EDITS, needs_review
from tackroom.sessions.review.rechecking import recheck
from tackroom.sessions.review.recovery import record_review, recover_reviews

_HOW_TO_ACCEPT = (
    "A person must read its edits to the tests and accept them: on the change's page, with `changes merge`, or with "
    "`accept_test_edits` in the API."
)


async def merge(
    plane: ControlPlane, caller: Caller, name: str, commit: str, *, accept_test_edits: bool = False
) -> Result[Any]:
    """Merge a change. One that needs review takes `accept_test_edits`, which counts for nothing from an agent."""
    row = await authorised_root(plane, caller, name, "merger")
    clone = plane.clones.of(await find_project(plane, caller, row.project))
    state = (await _require_mergeable(plane, caller, row, commit, accept_test_edits)).state
    # Nobody can have accepted edits that have not yet been put to them.
    accepted = accept_test_edits and needs_review(state) and not caller.is_agent
    async with clone.merging, plane.store.locks.hold(row.id):
        journal = await _require_mergeable(plane, caller, row, commit, accepted)
        await recover_reviews(plane.store, logging.getLogger("tackroom").warning)
        manifest = await clone.fresh()
        git = clone.git
        await changes.fetch(plane.store, journal.state, clone.root)
        if not (journal.state.review.reviewed and journal.state.review.reviewed.action == "merged"):
            # It is there already if someone merged it with git, or a crash came between the push and this record.
            there = await off_loop(lambda: git.is_ancestor(commit, manifest.commit))
            made = None if there else await _push(plane, caller, row, journal, clone, manifest, commit, accepted)
            review = changes.review_of(journal.state, "merged", caller.id, ACCEPTED_EDITS if accepted else "")
            await record_review(journal, review, made)
    return await publish_change(plane, row)


async def _require_mergeable(
    plane: ControlPlane, caller: Caller, row: SessionRow, commit: str, accepted: bool
) -> Journal:
    journal = await journal_with_a_change(plane, row)
    state = journal.state
    verdict = journal.state.verdict.checked and journal.state.verdict.checked.verdict
    if stopped := await plane.db.settings.stop_reason():
        problem = stopped
    elif (current := commit_of(state)) is None:
        problem = f"Session {row.id} has not finished, so its change has not been checked."
    elif commit != current:
        problem = f"The change is now commit {current}, which is not the one that you reviewed. Look at it again."
    elif verdict == "rejected" or (state.review.reviewed and state.review.reviewed.action == "rejected"):
        problem = "These very files were rejected. Only a revision that changes them can be merged."
    elif caller.is_agent and verdict != "accepted":
        problem = "An agent may merge only a change that its contract accepted. A person must merge this one."
    elif verdict == "needs_review" and needs_review(state) and not accepted:
        problem = f"This change needs review. {NEEDS_REVIEW} {_HOW_TO_ACCEPT}"
    else:
        return journal
    raise Blocked(problem, row.project, row.id)


async def _rechecked(
    plane: ControlPlane, row: SessionRow, journal: Journal, clone: ProjectClone, tip: str
) -> Rechecked | None:
    """Run the checks again. They have the session's sandbox and secrets, so only while it is allowed those."""
    config = plane.organisation.governing(journal.state.config)

    async def admit_and_check() -> Rechecked | None:
        variables = await admit(plane, config, row.id) | {OWN_TOKEN: "none while merging"}
        return await recheck(journal, tip, config, variables, clone.root)

    # It is listed before it is admitted, so that `enforce` finds it if a right is taken away after that.
    task = asyncio.create_task(admit_and_check())
    plane.runs.rechecks[task] = config
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
        del plane.runs.rechecks[task]
    rechecked = None if task.cancelled() else task.result()
    await admit(plane, config, row.id)
    if task.cancelled():
        raise Blocked("The policy changed while the checks ran. Nothing was merged. Try again.", row.project, row.id)
    return rechecked


async def _push(
    plane: ControlPlane,
    caller: Caller,
    row: SessionRow,
    journal: Journal,
    clone: ProjectClone,
    manifest: ProjectManifest,
    commit: str,
    accepted: bool,
) -> str:
    state = journal.state
    git = clone.git
    tip = manifest.commit
    branch = clone.branch
    assert state.base and state.base.commit
    base = state.base.commit

    def blocked(why: str) -> Blocked:
        return Blocked(f"{why} Nothing was merged.", row.project, row.id)

    def merged_tree() -> str:
        if not git.is_ancestor(base, tip):
            raise blocked(f"{branch} no longer holds {base[:8]}, which the session started from. Start a new session.")
        trial = git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", tip, commit)
        if trial.returncode not in (0, 1) or not trial.stdout:
            raise git.failed("merge-tree", trial.stderr)
        tree, *conflicts = split(trial.stdout)
        if trial.returncode:
            raise blocked(f"The change conflicts with {branch} in {format_paths(conflicts)}. Start a new session.")
        touched = split(git.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", tip, tree.decode()))
        agents = [state.config, *manifest.agents.values()]
        if caller.is_agent and (steering := sorted(steering_among(map(display_text, touched), agents, manifest))):
            raise blocked(f"The change touches {', '.join(steering)}, so a person must merge it.")
        return tree.decode()

    tree = await off_loop(merged_tree)
    if tree != await off_loop(lambda: git.text("rev-parse", f"{commit}^{{tree}}")) and state.config.contract.checks:
        again = await _rechecked(plane, row, journal, clone, tip)
        if again is None or (again.base, again.tree) != (tip, tree):
            raise blocked(
                f"{branch} moved while the checks ran, or they did not see the files that git merges. Try again."
            )
        failed = [result for result in again.results if result.outcome != "passed"]
        if broken := [each.name for each in failed if (each.kind, each.outcome) != ("original_tests", "failed")]:
            raise blocked(f"{branch} has moved, and with the change on top of it `{broken[0]}` fails.")
        if failed and not accepted:
            raise blocked(f"{branch} has moved, and the change weakens the tests that it has now. {_HOW_TO_ACCEPT}")

    # The checks may have taken minutes.
    await _require_mergeable(plane, caller, row, commit, accepted)
    (await plane.db.principals.caller(caller.id, caller.behind_id)).require("merger", row.scope)
    subject = await off_loop(lambda: git.subject_of(commit))
    message = f"Merge: {''.join(filter(str.isprintable, subject))}\n\nTackroom-Merged-By: {caller.id}\n".encode()
    made = await off_loop(lambda: git.text("commit-tree", tree, "-p", tip, "-p", commit, data=message))
    await clone.push(UndoLog(plane.store.home, row.id), made, with_record=state.delivery.record != "local")
    return made
