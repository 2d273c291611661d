"""As shipped. Running a key again resumes its session."""

import asyncio

from world import TASK, URL, approve, await_the_kill, send, send_if_approved, was_sent

from tackroom import Agent, Model, tool

model = Model("openai-chat:scripted", base_url=URL, api_key="dummy")
agent = Agent(model, tools=[send, tool(ask=True)(send_if_approved)])


async def main() -> None:
    while (result := await agent.arun(TASK, key="letters")).pending:
        await await_the_kill()
        for item in result.pending:
            if item.kind == "unknown":
                await agent.asettle(item.id, "done" if was_sent(item.arguments["to"]) else "retry")
            elif approve():
                await agent.aapprove(item.id)


asyncio.run(main())
