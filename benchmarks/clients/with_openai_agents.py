"""With a SQLite session, and tracing off."""

import asyncio
from contextlib import closing

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from workload import INSTRUCTIONS, LIMIT, URL, drive, look_up, openai_transport

set_tracing_disabled(True)
client = AsyncOpenAI(base_url=URL, api_key="dummy", http_client=openai_transport())
model = OpenAIChatCompletionsModel("scripted", client)
agent = Agent(name="agent", instructions=INSTRUCTIONS, tools=[function_tool(look_up)], model=model)


async def run(name: str) -> object:
    with closing(SQLiteSession(name, "sessions.sqlite")) as session:
        return (await Runner.run(agent, name, session=session, max_turns=LIMIT)).final_output


async def main() -> None:
    async with client:
        await drive(run)


asyncio.run(main())
