"""`ask_user`."""

from tackroom.core.tool import CallContext, Intent, ToolResult
from tackroom.harness.tools.base import BuiltIn


async def ask_user(context: CallContext, question: str) -> ToolResult:
    """Ask the user a question, and wait for the answer. Use it only when you cannot go on without one."""
    raise AssertionError("a question is answered by a person, and never runs")


ASK_USER = BuiltIn(ask_user, "none", lambda arguments: Intent(question=arguments["question"]))
