"""With a SQLite session. That holds no approval, so the program saves the run's state, as the docs advise."""

import asyncio
from pathlib import Path

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    Runner,
    RunState,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI
from world import FOLLOW_UP, RESUMED, TASK, URL, approve, await_the_kill, send, send_if_approved

set_tracing_disabled(True)
model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=URL, api_key="dummy"))
tools = [function_tool(send), function_tool(send_if_approved, needs_approval=True)]
agent = Agent(name="agent", tools=tools, model=model)
session = SQLiteSession("letters", "sessions.sqlite")
saved = Path("state.json")


async def main() -> None:
    if saved.exists():
        state = await RunState.from_string(agent, saved.read_text())
        for item in state.get_interruptions():
            if approve():
                state.approve(item)
        await Runner.run(agent, state, session=session)
        return
    result = await Runner.run(agent, FOLLOW_UP if RESUMED else TASK, session=session)
    if result.interruptions:
        saved.write_text(result.to_state().to_string())
        await await_the_kill()


asyncio.run(main())
