"""`lookup`."""

import json
from collections.abc import Sequence
from dataclasses import replace

from tackroom.core.harness import Use
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.stores import QUERY_CHARACTERS, Library
from tackroom.core.tool import CallContext, ToolResult
from tackroom.harness.capability import Capability, Offer
from tackroom.harness.marking import as_data
from tackroom.harness.tools.base import BuiltIn, Unable, room_in

# Nobody asked for the first passages, and every later request pays for them.
_OPENING, _ASKED = 4, 8


class Knowledge(Capability):
    def __init__(self, library: Library, names: Sequence[str], *, may_read: bool) -> None:
        """Without `may_read`, a rule restricts all reading, which `CallContext.hidden` leaves to the pipeline."""
        self._library, self._names, self._may_read = library, names, may_read
        self.tools = [BuiltIn(self.lookup, "none")]

    async def offer(self, sandbox: SandboxHandle | None) -> Offer:
        spec = self.tools[0].spec
        return Offer((replace(spec, description=f"{spec.description} Collections: {', '.join(self._names)}."),))

    def openers(self, task: str) -> Sequence[Use]:
        return [Use("lookup", json.dumps({"query": task[:QUERY_CHARACTERS]}))]

    async def lookup(self, context: CallContext, query: str) -> ToolResult:
        """Search documents with plain words. Cite what you use by file and lines."""
        if not self._may_read:
            raise Unable("A rule on `read` hides every passage. Go on without them, or say why you cannot.")
        found = await self._library.search(query, _OPENING if context.unasked else _ASKED, context.hidden)
        if not found:
            return ToolResult("" if context.unasked else "No passage matches. Try other words.")
        heading = "Passages that may bear on the task." if context.unasked else "Passages, best first."
        room = min(room_in(context), context.room // 2) if context.unasked else room_in(context)
        return ToolResult(as_data(heading, ((each.citation, each.text) for each in found), room))
