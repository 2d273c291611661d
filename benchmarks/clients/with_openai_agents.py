"""With a SQLite session, and tracing off."""

import asyncio
import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
from openai import AsyncOpenAI


@function_tool
async def look_up(n: int) -> str:
    """Look up a record."""
    return f"{n:8}".ljust(1024, "x")


set_tracing_disabled(True)
model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=sys.argv[1], api_key="dummy"))
agent = Agent(name="agent", instructions="Look things up.", tools=[look_up], model=model)
run = Runner.run(agent, "Go", session=SQLiteSession("one", "sessions.sqlite"), max_turns=int(sys.argv[2]))
assert asyncio.run(run).final_output == "Done."
