"""What the strict server needs from a format, and the rules that hold in all of them."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from tackroom.core.frozen import frozen
from tackroom.core.model import Usage
from tackroom.core.util.sse import event_bytes
from tackroom.models.scripted import ScriptedReply

Json = dict[str, Any]


class Rejected(Exception):
    """A request that a real provider would refuse."""

    def __init__(self, message: str, code: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


@dataclass(slots=True)
class AssistantTurn:
    """An assistant turn in a request: its reasoning, and the names of the tools that it called."""

    reasoning: str | None = None
    calls: list[str] = field(default_factory=list)


@frozen
class ServedReply:
    """One reply in both its forms. A stream is `opening`, `content` and `ending`."""

    whole: Json
    opening: list[Json]
    content: list[Json]
    ending: list[Json]


class ServedFormat(Protocol):
    """The server's side of one wire format. Each format's module in this package is one.

    Types are named as `MODULE:NAME` in the vendor's SDK.
    """

    HISTORY: str
    CAP_FIELDS: tuple[str, ...]
    REPLY_TYPE: str
    EVENT_TYPE: str

    def read(self, body: Json) -> list[AssistantTurn]:
        """Validate a request and return its assistant turns, or raise `Rejected`."""

    def answer(self, body: Json, reply: ScriptedReply, usage: Usage) -> ServedReply: ...

    def official(self, value: Json) -> Json:
        """Return a reply or an event without the extensions that the SDK does not know."""

    def frame(self, event: Json | None) -> bytes:
        """Encode an event as it is streamed. None stands for the end of the stream."""

    def error(self, status: int, message: str, code: str | None) -> Json: ...

    def error_event(self, message: str, code: str | None) -> Json: ...

    def overflow(self, tokens: int, window: int) -> Rejected: ...


class CallPairing:
    """Checks that every call gets exactly one result, before any other message, and that no id is used twice."""

    def __init__(self, longest_id: int) -> None:
        self._longest_id = longest_id
        self._seen: set[str] = set()
        self._open: list[str] = []

    def call(self, call_id: str, name: str) -> None:
        check_names([name])
        if not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{self._longest_id}}}", call_id):
            raise Rejected(f"The call id {call_id!r} is illegal.")
        if call_id in self._seen:
            raise Rejected(f"The call id {call_id!r} is used twice.")
        self._seen.add(call_id)
        self._open.append(call_id)

    def result(self, call_id: str) -> None:
        if call_id not in self._open:
            raise Rejected(f"The result for {call_id!r} answers no open call.")
        self._open.remove(call_id)

    def settled(self) -> None:
        if self._open:
            raise Rejected(f"No result directly follows the call {self._open[0]!r}.")


def check_names(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise Rejected(f"The tool name {name!r} is illegal.")
        if name in seen:
            raise Rejected(f"Two tools are called {name!r}.")
        seen.add(name)


def check_arguments(text: str) -> None:
    if not isinstance(parse(text), dict):
        raise Rejected(f"The arguments {text[:80]!r} are not a JSON object.")


def check_filled(content: object, what: str) -> None:
    if not (content.strip() if isinstance(content, str) else content):
        raise Rejected(f"{what} is empty.")


def parse(text: str) -> Any:
    """Parse strict JSON, which has no NaN and no lone surrogate, or else return None."""
    try:
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return None
    return value


def sign(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def fragments(text: str) -> list[str]:
    """Split text into up to three deltas, so that a client has to join them."""
    size = -(-len(text) // 3) or 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def named_frame(event: Json | None) -> bytes:
    return b"" if event is None else event_bytes(json.dumps(event), event["type"])
