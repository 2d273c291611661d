"""Committing finished work to its branch: a seal in the journal, the commit and its message, and the record.

A full record has what the agent read and wrote, in its calls and their results. No filter and no denial can be applied
to that afterwards. So where it may quote what must not leave the machine, the record has digests all the same.
"""

import json
import re
import textwrap
from dataclasses import replace

from tackroom.core.config.agent import RecordMode
from tackroom.core.errors import GitError
from tackroom.core.workspace import Branch, branch_name
from tackroom.journal.bundle import Chains, chains_of, lines_of
from tackroom.journal.events import Published, Recorded, RecordSealed, Warned
from tackroom.journal.state.session import State
from tackroom.policy.grants import grants_for
from tackroom.steps.run import Run

_LEAST_FIRST: tuple[RecordMode, ...] = ("local", "digests", "full")
_SUBJECT_WIDTH = 72
_BODY_CHARACTERS = 4000


async def record_mode(run: Run, chains: Chains) -> tuple[RecordMode, list[Warned]]:
    """How much the record may hold, with a warning that says why if that is less than the settings ask for."""
    state = run.state
    mode = min(state.started.config.record, state.config.record, key=_LEAST_FIRST.index)
    if state.started.base is None or state.started.base.kind == "folder":
        return mode, []
    # Content can be left out only if it was kept apart from the start.
    if not all(rows[0].is_salted for rows in chains.values()):
        return "local", []
    if mode == "full" and (reason := await _why_not_full(run)):
        text = f"The record has digests in place of its content, since that may quote {reason}."
        return "digests", [] if state.warnings.texts.get("record") == text else [Warned("record", text)]
    return mode, []


async def _why_not_full(run: Run) -> str | None:
    state = run.state
    assert run.workspace and state.workspace.snapshot and state.started.base
    if state.started.base.kind == "dirty":
        return "your uncommitted work"
    if not set(grants_for(state.config).unreadable) <= set(grants_for(state.started.config).unreadable):
        return "files that were denied only after the session began"
    if names := await run.workspace.encrypting_filters(state.workspace.snapshot):
        return f"files that the git filter {names[0]} keeps out of git"
    return None


async def seal(run: Run) -> None:
    state = run.state
    workspace = run.workspace
    base = run.state.started.base
    if not (workspace and state.workspace.snapshot and state.origin and base):
        await run.journal.append(RecordSealed())
        return
    chains = await chains_of(run.journal.store, state.id)
    mode, warnings = await record_mode(run, chains)
    sealed = RecordSealed(record=mode)
    if state.delivery.published or state.workspace.snapshot.tree != state.origin.tree:
        sealed = replace(sealed, files=await workspace.changes(state.workspace.snapshot))
        if delivery := await workspace.delivery(state.workspace.snapshot, previous_branch(state), _snapshots(chains)):
            sealed = replace(sealed, tree=delivery.tree, origins=delivery.origins, digests=delivery.digests)
    # On disk before a commit names it.
    await run.journal.append(*warnings, sealed, sync=sealed.tree is not None)


def previous_branch(state: State) -> Branch | None:
    if state.delivery.published and state.delivery.published.branch:
        return state.delivery.published.branch
    if state.forked and state.forked.merged:
        # Begun anew from the base, the change would conflict with its own part that is already merged.
        return Branch(branch_name(state.id), state.forked.merged.commit)
    return None


def _snapshots(chains: Chains) -> set[str]:
    saved = (row for rows in chains.values() for row in rows if row.is_a("saved"))
    return {json.loads(row.body)["data"]["snapshot"]["commit"] for row in saved}


async def publish(run: Run) -> None:
    state = run.state
    assert run.workspace and state.workspace.snapshot
    branch = await run.workspace.publish(state.workspace.snapshot, _commit_message(state), previous_branch(state))
    await run.journal.append(Published(state.workspace.snapshot.tree, branch))


async def put_record(run: Run) -> None:
    state = run.state
    journal = run.journal
    assert run.workspace
    await journal.store.sync()
    chains = await chains_of(journal.store, state.id, state.delivery.seal)
    has_content = state.delivery.record != "digests"
    try:
        record = b"".join(lines_of(chains, content=has_content))
        commit = await run.workspace.put_record(record, has_content=has_content)
    except GitError as error:
        if state.delivery.published and state.delivery.published.branch:
            raise
        # An agent that only reads can work on a repository that the user cannot write to.
        await journal.append(Warned("record", f"The record is not in the repository: {error}"), Recorded(None))
    else:
        await journal.append(Recorded(commit))


def subject_of(state: State) -> str:
    first_line = (state.conversation.assignment.strip() or "Apply the agent's change").splitlines()[0]
    return textwrap.shorten(first_line, _SUBJECT_WIDTH, placeholder="...").lstrip(".") or first_line[:_SUBJECT_WIDTH]


def _commit_message(state: State) -> str:
    request = state.conversation.assignment.strip()
    subject = subject_of(state)
    body = [
        "" if subject == request else request[:_BODY_CHARACTERS],
        (state.conversation.answer or "").strip()[:_BODY_CHARACTERS],
    ]
    message = "\n\n".join(filter(None, [subject, *(body if state.delivery.record == "full" else [])]))
    # `git log` prints a message as it is, so it may hold nothing that a terminal would obey.
    message = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", message)
    # Nor may a model's text pass for a trailer.
    message = re.sub(r"(?i)Tackroom-(?=\w+:)", "Tackroom ", message)
    verdict = state.verdict.checked.verdict if state.verdict.checked else None
    model = state.config.attempts[state.tree.winner - 1].model if state.tree.winner else state.requests.last_model
    trailers = {"Session": state.id, "Record": state.delivery.seal, "Model": model, "Verdict": verdict}
    return message + "\n\n" + "".join(f"Tackroom-{name}: {value}\n" for name, value in trailers.items())
