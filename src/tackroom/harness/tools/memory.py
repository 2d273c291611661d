"""`remember` and `recall`."""

import json
from collections.abc import Collection, Sequence
from typing import Annotated

from pydantic import Field

from tackroom.core.errors import TackroomError
from tackroom.core.harness import Use
from tackroom.core.stores import MEMORY_CHARACTERS, QUERY_CHARACTERS, Memories
from tackroom.core.tool import CallContext, ToolResult
from tackroom.harness.capability import Capability
from tackroom.harness.marking import as_data
from tackroom.harness.tools.base import BuiltIn, Unable, room_in

_RECALLED, _OPENING_BYTES = 10, 4000


class Remembering(Capability):
    def __init__(self, memories: Memories, names: Collection[str]) -> None:
        self._memories, self._recalls = memories, "recall" in names
        both = (BuiltIn(self.remember, "idempotent"), BuiltIn(self.recall, "none"))
        self.tools = [tool for tool in both if tool.name in names]

    def openers(self, task: str) -> Sequence[Use]:
        return [Use("recall", json.dumps({"query": task[:QUERY_CHARACTERS]}))] if self._recalls else []

    async def remember(
        self, context: CallContext, text: Annotated[str, Field(max_length=MEMORY_CHARACTERS)]
    ) -> ToolResult:
        """Save one lasting fact for your later sessions, in words that will make sense alone."""
        try:
            await self._memories.add(text, session=context.session, key=context.key)
        except TackroomError as error:
            raise Unable(str(error)) from None
        return ToolResult("Remembered.")

    async def recall(self, context: CallContext, query: str = "") -> ToolResult:
        """Find what you have saved, by its words. With no query, the newest."""
        # One more than is shown tells whether there are more.
        found = [*await self._memories.matching(query, _RECALLED + 1)]
        # A preference such as "answer in French" bears on every task, and shares no word with it.
        if context.unasked or not query.strip():
            found = [*dict.fromkeys([*found, *await self._memories.newest(_RECALLED + 1)])]
        if not found:
            return ToolResult("" if context.unasked else "No memory matches.")
        items = ((f"session {memory.session}, {memory.written[:10]}", memory.text) for memory in found[:_RECALLED])
        room = min(context.room // 2, _OPENING_BYTES) if context.unasked else room_in(context)
        return ToolResult(as_data("From your memory.", items, room, more=len(found) > _RECALLED))
