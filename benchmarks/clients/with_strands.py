"""Saving at each message. Its agent holds one conversation, so sessions share the model and its client."""

import asyncio

from openai import AsyncOpenAI
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage
from workload import INSTRUCTIONS, URL, drive, look_up, openai_transport

client = AsyncOpenAI(base_url=URL, api_key="dummy", http_client=openai_transport())
model = OpenAIModel(client, model_id="scripted")
storage = LocalFileStorage("sessions")
tools = [tool(look_up)]


async def run(name: str) -> object:
    agent = Agent(
        model,
        tools=tools,
        system_prompt=INSTRUCTIONS,
        session_manager=SnapshotSessionManager(name, storage=storage, save_latest_on="message"),
        context_manager=False,
        callback_handler=None,
    )
    return str(await agent.invoke_async(name)).strip()


async def main() -> None:
    async with client:
        await drive(run)


asyncio.run(main())
