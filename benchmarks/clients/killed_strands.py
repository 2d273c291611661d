"""With a session saved at each message. It is resumed with a message: with none, it runs the open calls again."""

import asyncio
from pathlib import Path

from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage
from strands.vended_interventions.hitl import HumanInTheLoop
from world import FOLLOW_UP, RESUMED, TASK, URL, approve, await_the_kill, send, send_if_approved

agent = Agent(
    OpenAIModel(client_args={"base_url": URL, "api_key": "dummy"}, model_id="scripted"),
    tools=[tool(send), tool(send_if_approved)],
    interventions=[HumanInTheLoop(allowed_tools=["send"])],
    session_manager=SnapshotSessionManager("letters", storage=LocalFileStorage("sessions"), save_latest_on="message"),
    callback_handler=None,
)
inbox = Path("inbox")


async def main() -> None:
    given: object = FOLLOW_UP if RESUMED else TASK
    if inbox.exists():
        given = [{"interruptResponse": {"interruptId": inbox.read_text(), "response": approve()}}]
    for interrupt in (await agent.invoke_async(given)).interrupts or ():
        inbox.write_text(interrupt.id)
        await await_the_kill()


asyncio.run(main())
