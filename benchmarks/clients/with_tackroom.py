"""As shipped: a durable store, with its syncs on."""

import asyncio

from workload import INSTRUCTIONS, LIMIT, URL, drive, look_up

from tackroom import Agent, Limits, Model

model = Model("openai-chat:scripted", base_url=URL, api_key="dummy")
agent = Agent(model, instructions=INSTRUCTIONS, tools=[look_up], limits=Limits(steps=LIMIT))


async def run(name: str) -> object:
    result = await agent.arun(name)
    return result.error or result.output


asyncio.run(drive(run))
