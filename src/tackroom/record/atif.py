"""A record in the Agent Trajectory Interchange Format. It refuses unknown keys, so ours stand under `extra`."""

from typing import Any

from tackroom.core import VERSION
from tackroom.core.messages import AssistantMessage, Message, UserMessage
from tackroom.journal import events as e
from tackroom.record.formatting import arguments_of, moment
from tackroom.record.record import Record
from tackroom.record.story import CallStory, StepStory, story_of

SCHEMA = "ATIF-v1.8"
Json = dict[str, Any]


def trajectory(record: Record) -> Json:
    """Children are embedded. Every total covers them too."""
    return _trajectory(record, record.session)


def _trajectory(record: Record, session: str) -> Json:
    story = story_of(record, session)
    state = story.state
    totals = story.state.tree_totals
    prompt = "\n\n".join(filter(None, (state.started.prompt.system, state.started.prompt.instructions)))
    steps = [_said("system", prompt, record.entries[session][0].at), *_history(state.started.history)]
    for item in story.timeline:
        if isinstance(item, StepStory):
            steps.append(_replied(item, record))
        elif isinstance(item, CallStory):
            steps.append(_said("agent", "", item.at, llm_call_count=0, **_calls([item], record)))
        elif step := _between(item):
            steps.append(step)
    # A fork's steps up to its beginning are another session's.
    copied = max((n for n, step in enumerate(steps) if "forked_from" in step.get("extra", ())), default=0)
    for step in steps[1:copied]:
        step["is_copied_context"] = True
    tools = [
        {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
        for t in state.prompt.tools
    ]
    children = dict.fromkeys(call.child for call in story.calls.values() if call.child in record.entries)
    return _present(
        schema_version=SCHEMA,
        session_id=record.session,
        trajectory_id=session,
        agent=_present(
            name="tackroom",
            version=VERSION,
            model_name=None if state.config.attempts else state.model or None,
            tool_definitions=tools or None,
            extra=_present(agent=state.config.name, sandbox=state.config.sandbox),
        ),
        steps=[{"step_id": number, **step} for number, step in enumerate(steps, start=1)],
        notes=None if record.has_content else "The record has digests in place of its content.",
        final_metrics=_present(
            total_prompt_tokens=totals.input_tokens,
            total_completion_tokens=totals.output_tokens,
            total_cached_tokens=totals.cached_tokens,
            total_cost_usd=totals.usd,
            total_steps=len(steps),
            extra={"estimated": totals.estimated},
        ),
        subagent_trajectories=[_trajectory(record, child) for child in children if child] or None,
        extra=_present(
            status=state.status,
            verdict=state.verdict.checked.verdict if state.verdict.checked and state.status == "finished" else None,
            changed_files=sorted(state.workspace.changed),
            head=record.entries[session][-1].hash,
        ),
    )


def _present(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _said(source: str, message: str, at: float, **rest: Any) -> Json:
    return _present(timestamp=moment(at).isoformat(timespec="milliseconds"), source=source, message=message, **rest)


def _history(messages: tuple[Message, ...]) -> list[Json]:
    steps: list[Json] = []
    for message in messages:
        if isinstance(message, UserMessage):
            steps.append({"source": "user" if message.source == "user" else "system", "message": message.text})
        elif isinstance(message, AssistantMessage):
            calls = [_call(call.id, call.name, call.arguments) for call in message.calls]
            steps.append(_present(source="agent", message=message.text, tool_calls=calls or None))
        elif steps:
            results = steps[-1].setdefault("observation", {"results": []})["results"]
            results.append({"source_call_id": message.call_id, "content": message.text})
    return [step | {"is_copied_context": True} for step in steps]


def _between(entry: e.Entry) -> Json | None:
    match event := entry.event:
        case e.UserSaid():
            return _said("user", event.text, entry.at)
        case e.Noted():
            return _said("system", event.text, entry.at, extra={"topic": event.topic})
        case e.Summarised():
            return _said("system", event.text, entry.at, extra={"summarises_messages": event.through})
        case e.Returned():
            return _said("agent", event.text, entry.at, llm_call_count=0)
        case e.Forked():
            return _said("system", f"Forked from {event.session}.", entry.at, extra={"forked_from": event.session})
    return None


def _replied(step: StepStory, record: Record) -> Json:
    usage = step.reply.usage
    metrics = _present(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=step.reply.cost,
    )
    calls = _calls(step.calls, record)
    return _said("agent", step.text, step.at, model_name=step.model, metrics=metrics, llm_call_count=1, **calls)


def _call(id: str, tool: str, arguments: str) -> Json:
    return {"tool_call_id": id, "function_name": tool, "arguments": arguments_of(arguments)}


def _calls(calls: list[CallStory], record: Record) -> Json:
    results = [_result(call, record) for call in calls if call.ended or call.child]
    return _present(
        tool_calls=[_call(call.id, call.tool, call.arguments) for call in calls] or None,
        observation={"results": results} if results else None,
    )


def _result(call: CallStory, record: Record) -> Json:
    child = {"trajectory_id": call.child, "session_id": record.session}
    return _present(
        source_call_id=call.id,
        content=call.ended.text if call.ended else None,
        subagent_trajectory_ref=[child] if call.child in record.entries else None,
        extra=_present(
            outcome=call.ended.outcome if call.ended else None,
            rule=call.decided.rule if call.decided else None,
            approver=call.approver,
            changed_files=list(call.files[1].paths) if call.files else None,
        ),
    )
