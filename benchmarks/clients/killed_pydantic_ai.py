"""In a DBOS workflow on SQLite, with each tool as a step. Launching DBOS again recovers the workflow."""

import asyncio
import json
from pathlib import Path

from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.durable_exec.dbos import DBOSDurability, resolve_external_event
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from world import RESUMED, TASK, URL, approve, await_the_kill, send, send_if_approved

inbox = Path("inbox.json")


async def ask_a_person(context: RunContext, requests: DeferredToolRequests, token: str) -> None:
    inbox.write_text(json.dumps([token, [call.tool_call_id for call in requests.approvals]]))


DBOS(config={"name": "letters", "system_database_url": "sqlite:///dbos.sqlite", "log_level": "ERROR"})
agent = Agent(
    OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=URL, api_key="dummy")),
    name="agent",
    tools=[DBOS.step()(send), Tool(DBOS.step()(send_if_approved), requires_approval=True)],
    capabilities=[HandleDeferredToolCalls(handler=ask_a_person), DBOSDurability()],
)


@DBOS.workflow()
async def letters() -> None:
    await agent.run(TASK)


async def main() -> None:
    DBOS.launch()
    if not RESUMED:
        with SetWorkflowID("letters"):
            await DBOS.start_workflow_async(letters)
        while not inbox.exists():
            await asyncio.sleep(0.05)
        await await_the_kill()
    if inbox.exists():
        token, calls = json.loads(inbox.read_text())
        await resolve_external_event(token, {"approvals": {call: approve() for call in calls}})
    await (await DBOS.retrieve_workflow_async("letters")).get_result()


asyncio.run(main())
DBOS.destroy()
