"""A user's message and structured input, which are validated before anything is spent."""

import json
from dataclasses import replace

from pydantic_core import PydanticSerializationError, from_json, to_jsonable_python

from tackroom.contract.answer import typed, unfenced
from tackroom.core.errors import UsageError
from tackroom.journal.events import UserSaid
from tackroom.journal.state.session import State
from tackroom.sessions.assembly.spec import AgentSpec

DEFAULT_TASK = "Do your task for this input."
MESSAGE_CHARACTERS = 4_000_000
_MAX_DEPTH = 8


def user_message(text: str | UserSaid) -> UserSaid:
    if isinstance(text, UserSaid):
        return text
    if not isinstance(text, str):
        raise UsageError(
            f"A task or message is a str, not a {type(text).__name__}. Give data as input=, and earlier messages as "
            "agent.session(history=...)."
        )
    if not text.strip():
        raise UsageError("The message is empty. Say in words what the agent should do.")
    if len(text) > MESSAGE_CHARACTERS:
        raise UsageError(f"The message is over {MESSAGE_CHARACTERS:,} characters. Put it in a file, and name the file.")
    return UserSaid(text)


def require_accepts_messages(state: State) -> None:
    if state.config.workflow:
        raise UsageError(f"Session {state.id} is a workflow's, which has no model to read a message.")


def is_repeat(message: UserSaid, state: State) -> bool:
    """Whether the session already has the message, by the id that its sender gave it."""
    return message.id is not None and any(each.id == message.id for each in state.conversation.user_messages)


def canonical_json(value: object) -> str:
    """JSON that is the same text in every process, although each has its own order for a set."""
    return json.dumps(to_jsonable_python(_with_sets_sorted(value)), ensure_ascii=False, sort_keys=True, allow_nan=False)


def _with_sets_sorted(value: object, depth: int = 0) -> object:
    # pydantic names the fault in what is deeper, or holds itself.
    if depth > _MAX_DEPTH:
        return value
    if isinstance(value, set | frozenset):
        return sorted(value, key=canonical_json)
    if isinstance(value, dict):
        return {name: _with_sets_sorted(each, depth + 1) for name, each in value.items()}
    return [_with_sets_sorted(each, depth + 1) for each in value] if isinstance(value, list | tuple) else value


def with_input(task: str | UserSaid | None, value: object) -> UserSaid:
    """A message with a structured input. The input is canonical, so under a key its spelling does not matter."""
    if value is None:
        return user_message(task or "")
    message = user_message(DEFAULT_TASK if task is None else task)
    try:
        text = canonical_json(value)
    except (PydanticSerializationError, ValueError) as error:
        raise UsageError(
            f"The input cannot be written as JSON: {error}. Give plain data, or a pydantic model."
        ) from None
    return replace(message, text=user_message(f"{message.text}\n\nInput:\n{text}").text, input=text)


def from_task(task: str) -> UserSaid:
    """The message for a child with an input schema. An agent that delegates has only text, so that is the input."""
    try:
        return with_input(None, from_json(unfenced(task), allow_inf_nan=False))
    except ValueError:
        return user_message(task)


def require_valid_input(spec: AgentSpec, given: str | None) -> None:
    schema = spec.config.contract.input
    name = spec.config.name
    if schema is None:
        return
    if given is None:
        raise UsageError(f"'{name}' needs an input (--input, or input= in Python) of this schema: {json.dumps(schema)}")
    try:
        typed(given, spec.answer_contract.input, schema)
    except ValueError as error:
        raise UsageError(f"The input does not fit the contract of '{name}': {error}. Nothing was spent.") from None
