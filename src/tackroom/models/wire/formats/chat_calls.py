"""Assembling tool calls from the fragments of a chat completions stream.

By the specification `index` tells calls apart. Real servers leave it out or always send 0, send ids that are empty,
constant or new with every fragment, and repeat the name. What holds for all of them is that a call opens with its name.
"""

import json
from dataclasses import dataclass, field

from tackroom.models.wire.formats.base import Json, arguments_text


@dataclass(slots=True)
class PartialCall:
    """A tool call that is still being streamed."""

    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    # Opened by a fragment that only repeated the call before it. It is a call if arguments follow.
    tentative: bool = False


class CallFragments:
    """Collects streamed fragments into tool calls."""

    def __init__(self) -> None:
        self._calls: list[PartialCall] = []
        self._by_index: dict[int | None, PartialCall] = {}

    def add(self, fragment: Json, *, same_chunk: bool) -> None:
        """Add a fragment.

        `same_chunk` says that it follows another in one chunk. No server sends two pieces of one name together.
        """
        function = fragment.get("function") or {}
        index = fragment.get("index")
        call_id = fragment.get("id") or ""
        name = function.get("name") or ""
        call = self._by_index.get(index)
        arguments = arguments_text(function.get("arguments"))
        if call and call_id and not name and call_id != call.id:
            call = next((earlier for earlier in reversed(self._calls) if earlier.id == call_id), call)
        if call is None or _opens_another(call, call_id, name, arguments, same_chunk=same_chunk):
            repeats = call is not None and name == call.name and call_id in ("", call.id)
            # A call that was streamed in pieces may be sent once more, whole. Its effect must not come twice.
            if call and repeats and len(call.arguments) > 1 and "".join(call.arguments) == arguments:
                return
            call = PartialCall(tentative=repeats)
            self._calls.append(call)
        self._by_index[index] = call
        self._by_index[None] = call
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        if arguments:
            # A server may open a call with an empty object, and then stream the real one.
            if call.arguments == ["{}"] and arguments.strip():
                call.arguments.clear()
            call.arguments.append(arguments)
        call.extra |= fragment.get("extra_content") or {}

    def finish(self) -> list[PartialCall]:
        calls: list[PartialCall] = []
        for call in self._calls:
            if call.arguments or (call.name and not call.tentative):
                calls.append(call)
            elif calls:
                # A thought signature that came alone belongs on the first call.
                calls[0].extra = call.extra | calls[0].extra
        return calls


def _opens_another(call: PartialCall, call_id: str, name: str, arguments: str, *, same_chunk: bool) -> bool:
    if not name or not call.name:
        return False
    if call_id and call.id and call_id != call.id:
        # Unless it is a server that repeats the name, under a new id, in the middle of the arguments.
        return name != call.name or not call.arguments or arguments.lstrip()[:1] in ("", "{")
    if name != call.name:
        # With no id and no arguments yet, it is the next piece of the name.
        return bool(call_id or call.arguments or same_chunk)
    return _is_complete_json(call.arguments)


def _is_complete_json(arguments: list[str]) -> bool:
    if not arguments or not arguments[-1].rstrip().endswith("}"):
        return False
    try:
        json.loads("".join(arguments))
    except ValueError:
        return False
    return True
