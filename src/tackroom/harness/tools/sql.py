"""`sql`.

The database is nowhere but in the journal: each call keeps the pages that it changed, in one append with its result.
So a crash can neither lose a finished statement nor repeat one, and a fork has the database as its step left it.
"""

from itertools import count, takewhile
from typing import Annotated

from pydantic import Field

from tackroom.core.stores import SqlEngine
from tackroom.core.tool import CallContext, ToolResult
from tackroom.harness.capability import Capability
from tackroom.harness.tools.base import BuiltIn, Unable, room_in

# The journal never shrinks, so a database of bounded size could still fill a disk by changing.
MAX_JOURNALLED = 256 * 2**20
_PAGE, _JOURNALLED = "sql:1:page:", "sql:1:journalled"


class Sql(Capability):
    def __init__(self, engine: SqlEngine) -> None:
        self._engine = engine
        self.tools = [BuiltIn(self.sql, "session")]

    async def sql(self, context: CallContext, query: Annotated[str, Field(min_length=1)]) -> ToolResult:
        """Run SQLite statements on this session's own database, which starts empty. If one fails, none has effect."""
        kept = context.kept
        pages = [kept[name] for name in takewhile(kept.__contains__, (f"{_PAGE}{number}" for number in count()))]
        outcome = await self._engine(query, pages, room_in(context))
        keeps = {f"{_PAGE}{number}": page for number, page in outcome.pages.items()}
        if keeps:
            journalled = int(kept.get(_JOURNALLED, 0)) + sum(len(page or "") for page in keeps.values())
            if journalled > MAX_JOURNALLED:
                raise Unable(f"A session may write {MAX_JOURNALLED // 2**20} MiB in all. Nothing was changed.")
            keeps[_JOURNALLED] = str(journalled)
        return ToolResult(outcome.text, outcome.failed, keeps=keeps)
