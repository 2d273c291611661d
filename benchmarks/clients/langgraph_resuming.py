"""LangGraph and deepagents resume in the same way: from SQLite checkpoints, each written before the next step."""

from collections.abc import Callable
from typing import Any

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from world import RESUMED, TASK, URL, approve, await_the_kill, send, send_if_approved

GUARDED = {"send_if_approved": True}


async def start_or_resume(create: Callable[..., Any], **approvals: object) -> None:
    model = ChatOpenAI(model="scripted", base_url=URL, api_key="dummy")
    config = {"configurable": {"thread_id": "letters"}}
    async with AsyncSqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        graph = create(model, [send, send_if_approved], checkpointer=saver, **approvals)
        given: object = None if RESUMED else {"messages": [("user", TASK)]}
        if (await graph.aget_state(config)).interrupts and approve():
            given = Command(resume={"decisions": [{"type": "approve"}]})
        if "__interrupt__" in await graph.ainvoke(given, config, durability="sync"):
            await await_the_kill()
