"""`plan`."""

from typing import Annotated

from pydantic import Field

from tackroom.core.tool import CallContext, ToolResult
from tackroom.harness.tools.base import BuiltIn


async def plan(context: CallContext, plan: Annotated[str, Field(max_length=4000)]) -> ToolResult:
    """Write or replace your plan for a task of many steps, as a checklist: `- [x] done`, `- [ ] to do`.

    It stays with you when older steps leave your context.
    """
    return ToolResult("The plan is saved.", keeps={"plan": plan.strip() or None})


PLAN = BuiltIn(plan, "session")
