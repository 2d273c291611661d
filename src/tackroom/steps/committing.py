"""Committing finished work to its branch: a seal in the journal, the commit and its message, and the record.

A full record has what the agent read and wrote, in its calls and their results. No filter and no denial can be applied
to that afterwards. So where it may quote what must not leave the machine, the record has digests all the same.
"""

import json
from dataclasses import replace

from tackroom.core.config.agent import RecordMode
from tackroom.core.errors import GitError
from tackroom.core.workspace import CommitText
from tackroom.harness.forge_wording import as_description, issue_request
from tackroom.journal.bundle import Chains, chains_of, lines_of
from tackroom.journal.events import Published, Recorded, RecordSealed, UserSaid, Warned
from tackroom.journal.state.session import State
from tackroom.policy.grants import grants_for
from tackroom.steps.run import Run

_LEAST_FIRST: tuple[RecordMode, ...] = ("local", "digests", "full")


async def record_mode(run: Run, chains: Chains) -> tuple[RecordMode, list[Warned]]:
    """How much the record may hold, with a warning that says why if that is less than the settings ask for."""
    state = run.state
    mode = min(state.started.config.record, state.config.record, key=_LEAST_FIRST.index)
    if state.base is None or state.base.kind == "folder":
        return mode, []
    # Content can be left out only if it was kept apart from the start.
    if not all(rows[0].is_salted for rows in chains.values()):
        return "local", []
    if mode == "full" and (reason := await _private_content(run)):
        text = f"The record has digests in place of its content, since that may quote {reason}."
        return "digests", [] if state.warnings.texts.get("record") == text else [Warned("record", text)]
    return mode, []


async def _private_content(run: Run) -> str | None:
    """What the agent may have read, and so may quote, that must not leave the machine."""
    state = run.state
    assert run.workspace and state.workspace.snapshot and state.base
    bases = (state.started.base, *(update.base for update in state.updates.events))
    if any(base and base.kind == "dirty" for base in bases):
        return "your uncommitted work"
    if not set(grants_for(state.config).unreadable) <= set(grants_for(state.started.config).unreadable):
        return "files that were denied only after the session began"
    if names := await run.workspace.encrypting_filters(state.workspace.snapshot):
        return f"files that the git filter {names[0]} keeps out of git"
    return None


async def seal(run: Run) -> None:
    state = run.state
    workspace = run.workspace
    base = run.state.base
    if not (workspace and state.workspace.snapshot and state.origin and base):
        await run.journal.append(RecordSealed())
        return
    chains = await chains_of(run.journal.store, state.id)
    mode, warnings = await record_mode(run, chains)
    sealed = RecordSealed(record=mode)
    if state.forge.issue or state.forge.items:
        sealed = replace(sealed, may_post_answer=await _may_quote_answer(run))
    if state.delivery.published or state.delivery.lacks_update or state.workspace.snapshot.tree != state.origin.tree:
        sealed = replace(sealed, files=await workspace.changes(state.workspace.snapshot))
        if delivery := await workspace.delivery(state.workspace.snapshot, state.delivery.head, _snapshots(chains)):
            sealed = replace(sealed, tree=delivery.tree, origins=delivery.origins, digests=delivery.digests)
    # On disk before a commit names it.
    await run.journal.append(*warnings, sealed, sync=sealed.tree is not None)


def _snapshots(chains: Chains) -> set[str]:
    saved = (row for rows in chains.values() for row in rows if row.is_a("saved"))
    return {json.loads(row.body)["data"]["snapshot"]["commit"] for row in saved}


async def publish(run: Run) -> None:
    state = run.state
    assert run.workspace and state.workspace.snapshot
    text = replace(await commit_text(run), trailers=trailers_of(state))
    branch = await run.workspace.publish(state.workspace.snapshot, text, state.delivery.head, state.delivery.dropped)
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


async def commit_text(run: Run) -> CommitText:
    """What the next commit's message is written from. It has no trailers yet, since those name the seal."""
    state = run.state
    assert state.base
    answers = state.delivery.answers_for(state.conversation.answer)
    if not await _may_quote_answer(run):
        answers = ()
    elif state.forge.items:
        answers = tuple(map(as_description, answers))
    return CommitText(
        answers=answers,
        request="\n".join(map(_own_words, state.conversation.user_messages)),
        # A server's git identity is not that of whoever started the session.
        author="" if state.config.served else state.base.author,
        is_update=state.delivery.lacks_update and not state.delivery.lacks_revision,
    )


async def _may_quote_answer(run: Run) -> bool:
    """Whether the agent's words may leave the machine, in a commit or a comment."""
    state = run.state
    is_local = "local" in (state.started.config.record, state.config.record)
    # A typed answer is data for a program, and describes no change.
    return not is_local and state.config.contract.output is None and not await _private_content(run)


def _own_words(message: UserSaid) -> str:
    """A message without what it quotes from a forge, where anybody can name an issue that they want closed."""
    if message.issue:
        return issue_request(message.issue.url)
    return "" if message.feedback else message.text


def trailers_of(state: State) -> tuple[tuple[str, str], ...]:
    """The trailers that tie a commit to the session's latest seal."""
    verdict = state.verdict.checked.verdict if state.verdict.checked else None
    model = state.config.attempts[state.tree.winner - 1].model if state.tree.winner else state.requests.last_model
    values = {"Session": state.id, "Record": state.delivery.seal, "Model": model, "Verdict": verdict}
    return tuple((f"Tackroom-{name}", str(value)) for name, value in values.items())
