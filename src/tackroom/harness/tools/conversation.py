"""The `ask_user` and `plan` tools, with which the model speaks to the user."""

from typing import Annotated

from pydantic import Field

from tackroom.core.tool import CallContext, Intent, ToolResult
from tackroom.harness.tools.base import BuiltIn


async def ask_user(context: CallContext, question: str) -> ToolResult:
    """Ask the user a question, and wait for the answer. Use it only when you cannot go on without one."""
    raise AssertionError("a question is answered by a person, and never runs")


ASK_USER = BuiltIn(ask_user, "none", lambda arguments: Intent(question=arguments["question"]))


async def plan(context: CallContext, plan: Annotated[str, Field(max_length=4000)]) -> ToolResult:
    """Write or replace your plan for a task of many steps, as a checklist: `- [x] done`, `- [ ] to do`.

    It stays with you when older steps leave your context.
    """
    return ToolResult("The plan is saved.", keeps={"plan": plan.strip() or None})


PLAN = BuiltIn(plan, "session")
