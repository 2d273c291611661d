"""Preserving a provider's own ids for tool calls.

The journal numbers calls itself, since providers reuse their ids. But a provider may bind its reasoning to its ids, so
they are kept in a sealed part of the reply, and it gets them back. Any other model gets the journal's.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from tackroom.core.messages import CALL_IDS, AssistantMessage, Message, Part, Sealed, ToolCall, ToolMessage


def seal_call_ids(parts: Sequence[Part], model: str) -> tuple[Part, ...]:
    """Return the parts with their calls' ids moved into a sealed part."""
    ids = [part.id for part in parts if isinstance(part, ToolCall)]
    if not any(ids):
        return tuple(parts)
    unnumbered = (replace(part, id="") if isinstance(part, ToolCall) else part for part in parts)
    return (*unnumbered, Sealed(_origin(model), json.dumps(ids)))


class CallIds:
    """Gives each message of one history, in order, the ids with which it is sent."""

    def __init__(self, model: str) -> None:
        self._origin = _origin(model)
        self._used: set[str] = set()
        # By the journal's id, for the calls of the latest reply.
        self._sent: dict[str, str] = {}

    def as_sent(self, message: Message) -> Message:
        if isinstance(message, ToolMessage):
            return replace(message, call_id=self._sent.get(message.call_id, message.call_id))
        if not isinstance(message, AssistantMessage):
            return message
        calls = message.calls
        if not calls:
            return message
        sealed = (part for part in message.parts if isinstance(part, Sealed) and part.origin == self._origin)
        provider_ids = next((json.loads(part.payload) for part in sealed), [""] * len(calls))
        self._sent = {
            call.id: self._unused(provider_id, call.id) for call, provider_id in zip(calls, provider_ids, strict=True)
        }
        parts = (
            replace(part, id=self._sent[part.id]) if isinstance(part, ToolCall) else part for part in message.parts
        )
        return AssistantMessage(tuple(parts))

    def _unused(self, provider_id: str, journal_id: str) -> str:
        """Pick an id that the history does not have yet, the provider's if possible.

        Providers refuse a history that has one id twice, even where they gave it twice.
        """
        chosen = provider_id if provider_id and provider_id not in self._used else journal_id
        while chosen in self._used:
            chosen += "_"
        self._used.add(chosen)
        return chosen


def _origin(model: str) -> str:
    return model + CALL_IDS
