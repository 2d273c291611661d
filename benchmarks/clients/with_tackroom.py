"""As shipped: a durable store, with its syncs on."""

import asyncio
import sys

from tackroom import Agent, Limits, Model


async def look_up(n: int) -> str:
    """Look up a record."""
    return f"{n:8}".ljust(1024, "x")


model = Model("openai-chat:scripted", base_url=sys.argv[1], api_key="dummy")
agent = Agent(model, instructions="Look things up.", tools=[look_up], limits=Limits(steps=10 * int(sys.argv[2])))
assert asyncio.run(agent.arun("Go")).output == "Done."
