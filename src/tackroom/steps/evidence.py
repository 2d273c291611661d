"""What checks are told of a session."""

import json
from contextlib import suppress

from pydantic_core import from_json

from tackroom.core.evidence import CallRecord, Evidence
from tackroom.journal.log import Journal
from tackroom.journal.state import PastCall


async def evidence_of(journal: Journal) -> Evidence:
    state, calls, urls = journal.state, list[CallRecord](), list(journal.state.network.reached)
    for name, call in state.past.items():
        # What a judge has read is not what the agent read, nor is a request to install the agent's call.
        if call.tool == "rubric" or (call.tool == "install" and name in state.made and not state.config.workflow):
            continue
        if call.child and await journal.store.index.sessions_named(call.child):
            below = await evidence_of(await Journal.open(journal.store, call.child))
            calls, urls = calls + list(below.calls), urls + list(below.urls)
        calls.append(_record(state.config.name, call))
    given = json.loads(state.input) if state.input else None
    return Evidence(state.id, state.task or "", given, tuple(calls), tuple(urls), tuple(sorted(state.changed)))


def _record(agent: str, call: PastCall) -> CallRecord:
    arguments = None
    with suppress(ValueError):
        arguments = from_json(call.arguments, allow_inf_nan=False)
    approver = call.answered.by if call.answered and call.answered.answer == "approved" else None
    return CallRecord(
        agent, call.tool, arguments if isinstance(arguments, dict) else {}, call.outcome, call.result, approver
    )
