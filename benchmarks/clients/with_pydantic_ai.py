"""With nothing stored, which is its default and its cheapest."""

import asyncio

from openai import AsyncOpenAI
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from workload import INSTRUCTIONS, LIMIT, URL, drive, look_up, openai_transport

client = AsyncOpenAI(base_url=URL, api_key="dummy", http_client=openai_transport())
model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))
agent = Agent(model, instructions=INSTRUCTIONS, tools=[look_up])


async def run(name: str) -> object:
    return (await agent.run(name, usage_limits=UsageLimits(request_limit=LIMIT))).output


async def main() -> None:
    async with client:
        await drive(run)


asyncio.run(main())
