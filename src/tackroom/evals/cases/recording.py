"""Generating a case from a recorded session: its task, its model's replies, its user's answers and its result."""

import io
import json
import tempfile
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from tackroom.core.errors import Hint, UsageError
from tackroom.core.messages import AssistantMessage
from tackroom.core.workspace import Base
from tackroom.journal import events as e
from tackroom.journal.state.calls import PastCall
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.policy.grants import grants_for
from tackroom.record.formatting import arguments_of
from tackroom.record.record import from_store
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace.denials import Denials, Patterns
from tackroom.sessions.inputs import DEFAULT_TASK
from tackroom.sessions.queries import get_result

MAX_FILES = 50
MAX_FILE_BYTES = 100_000
_NAME_WIDTH = 72
_SETTLED = ("done", "failed", "retry")
# A workflow's steps that no function carries out.
_DEFERRED_TOOLS = ("approval", "ask_user", "sleep", "delegate", "rubric")


async def case_from(store: Store, session: str) -> tuple[str, list[str]]:
    """Return the case as YAML, and the notes that its reader should know."""
    record = await from_store(store, session)
    result = await get_result(store, session)
    if result.status not in ("finished", "failed", "waiting", "paused"):
        raise UsageError(f"Session {session} is {result.status}. A case is made from one that has come to an end.")
    if result.attempts:
        chosen = next((attempt for attempt in result.attempts if attempt.chosen), None)
        if chosen is None:
            raise UsageError(
                f"Session {session} has chosen none of its attempts.", Hint("Name one, from", f"show {session}")
            )
        return await case_from(store, chosen.session)
    if sum(isinstance(entry.event, e.UserSaid) for entry in record.entries[session]) > 1:
        raise UsageError(f"Session {session} had several messages, and a case has one task. Choose another session.")
    recorder = _Recorder()
    notes = list[str]()
    state = record.fold(recorder.on_entry, recorder.on_entry)
    task = (state.conversation.task or "").removesuffix(f"\n\nInput:\n{state.conversation.input}")
    own_task = task != DEFAULT_TASK and not state.config.workflow
    # A snapshot also holds what the agent may not read, and a case is made to be committed.
    hidden = Denials.of(grants_for(state.config)).hidden
    base = state.started.base
    files = _files(store, base, hidden) if base else None
    if base and files is None:
        notes.append("The project is too large to go into the case, or is not all text. The case runs on your HEAD.")
    ran = [(each, call) for each in recorder.states.values() for call in each.call_history.past.values()]
    case = {
        "name": _name_for(task) if own_task else f"like session {session}",
        "task": task if own_task else None,
        "input": result.input,
        "files": files,
        "checks": list(state.config.contract.checks),
        "protect": list(state.config.contract.protect),
        "may_change": list(state.config.contract.may_change),
        "tools": _stand_ins(recorder, ran),
        "answers": recorder.answers,
        "script": recorder.scripts.get(state.config.name) if len(recorder.states) == 1 else recorder.scripts,
        "expect": _non_empty(
            status=result.status,
            verdict=result.verdict,
            output=result.output if state.config.contract.output is not None else None,
            changed_files=result.changed_files,
            called=list(dict.fromkeys(call.tool for _, call in ran if call.outcome == "succeeded" and not call.child)),
        ),
    }
    writer = YAML()
    text = io.StringIO()
    writer.width = 120
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.dump({"cases": [_readable(_non_empty(**case))]}, text)
    return text.getvalue(), notes


class _Recorder:
    """Collects the replies and the answers of a session and its children, as their journals are folded."""

    def __init__(self) -> None:
        self.states: dict[str, State] = {}
        self.scripts: dict[str, list[dict[str, Any]]] = {}
        self.answers: list[dict[str, Any]] = []
        self._first_sessions: dict[str, str] = {}

    def on_entry(self, entry: e.Entry, state: State) -> None:
        self.states[state.id] = state
        event = entry.event
        agent = state.config.name
        # An agent that ran more than once plays its first session each time.
        if isinstance(event, e.Replied) and self._first_sessions.setdefault(agent, state.id) == state.id:
            reply = AssistantMessage(event.parts)
            calls = [{"call": call.name, "arguments": _value(call.arguments)} for call in reply.calls]
            scripted = _non_empty(say=reply.text, stop=None if event.stop == "end" else event.stop)
            scripted |= calls[0] if len(calls) == 1 else _non_empty(calls=calls)
            self.scripts.setdefault(agent, []).append(scripted)
        elif isinstance(event, e.Answered):
            tool = next((call.tool for call in state.calls.values() if call.asked and call.asked.id == event.id), None)
            reason = event.text or "No."
            answer = _non_empty(
                tool=tool,
                approve=True if event.answer == "approved" else None,
                edit=arguments_of(event.arguments) if event.arguments else None,
                deny=reason if event.answer == "denied" else None,
                answer=event.text if event.answer == "answered" else None,
                settle=event.answer if event.answer in _SETTLED else None,
                times=100 if event.standing else None,
            )
            self.answers.append(answer)


def _stand_ins(recorder: _Recorder, ran: list[tuple[State, PastCall]]) -> dict[str, list[dict[str, Any]]]:
    """Build stand-ins for all that reaches beyond the sandbox, so that running the case repeats no effect."""
    tools: dict[str, list[dict[str, Any]]] = {}
    for state in recorder.states.values():
        unused = (*state.config.functions, *(f"{connector.name}.*" for connector in state.config.connectors))
        tools |= {name: [] for name in unused}
    for state, call in ran:
        config = state.config
        outside = call.tool in ("fetch", *config.functions) or "." in call.tool or config.workflow
        if outside and call.tool not in _DEFERRED_TOOLS and not call.child and call.outcome in ("succeeded", "failed"):
            value = _value(call.result)
            if not (config.workflow or isinstance(value, dict | list)):
                value = call.result
            gave = {"returns": value} if call.outcome == "succeeded" else {"fails": call.result or "It failed."}
            stand_ins = tools.setdefault(call.tool, [])
            when = arguments_of(call.arguments)
            for earlier in (each for each in stand_ins if each["when"] == when):
                earlier["times"] = 1
            stand_ins.append({"when": when} | gave)
    never = [{"fails": "The recorded session made no such call."}]
    return {name: tools[name] or never for name in sorted(tools, key=lambda name: not tools[name])}


def _files(store: Store, base: Base, hidden: Patterns) -> dict[str, str] | None:
    snapshots = SnapshotStore.existing(store.home, base)
    if len(snapshots.paths(base.snapshot)) > MAX_FILES:
        return None
    with tempfile.TemporaryDirectory() as name, suppress(UnicodeDecodeError):
        directory = Path(name)
        snapshots.export(base.snapshot.tree, directory, hidden)
        paths = sorted(path for path in directory.rglob("*") if path.is_symlink() or path.is_file())
        if not any(map(Path.is_symlink, paths)) and sum(path.stat().st_size for path in paths) <= MAX_FILE_BYTES:
            return {str(path.relative_to(directory)): path.read_bytes().decode() for path in paths}
    return None


def _value(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _non_empty(**keys: Any) -> dict[str, Any]:
    return {name: value for name, value in keys.items() if value not in (None, "", [], {})}


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _readable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_readable(each) for each in value]
    # A block holds text as it is only if that is all printable, and does not start with a space.
    if isinstance(value, str) and "\n" in value and value[0].strip() and value.replace("\n", "").isprintable():
        return LiteralScalarString(value)
    return value


def _name_for(task: str) -> str:
    first_line = task.strip().partition("\n")[0]
    return textwrap.shorten(first_line, _NAME_WIDTH, placeholder="...").lstrip(".") or first_line[:_NAME_WIDTH]
