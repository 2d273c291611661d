"""`read_result`, for an agent with no file to find a shortened result in."""

from typing import Annotated

from pydantic import Field

from tackroom.core.model import head_of
from tackroom.core.tool import CallContext, ToolResult
from tackroom.harness.tools.base import BuiltIn, Unable, room_in

_BEFORE_A_MATCH = 200


async def read_result(
    context: CallContext, id: str, offset: Annotated[int, Field(ge=0)] = 0, find: str | None = None
) -> ToolResult:
    """Read an earlier call's result that was shortened or cleared.

    Args:
        offset: The first character to show.
        find: Skip to the next place that has this text.
    """
    if (text := context.result_of(id)) is None:
        raise Unable(f"There is no result called '{id[:100]}'. The id `index` lists them.")
    if find:
        if (found := text.find(find, offset)) < 0:
            raise Unable(f"That text is not in {id} after character {offset}.")
        offset = max(found - _BEFORE_A_MATCH, offset)
    shown = head_of(text[offset:], room_in(context))
    end = offset + len(shown)
    return ToolResult(shown if end >= len(text) else f"{shown}\n[{len(text) - end} more. Go on with offset={end}.]")


READ_RESULT = BuiltIn(read_result, "none")
