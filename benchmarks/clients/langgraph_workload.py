"""LangGraph and deepagents make their graphs from the same arguments, and run them in the same way."""

from collections.abc import Callable
from typing import Any

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from workload import INSTRUCTIONS, LIMIT, URL, drive, look_up, openai_transport


async def drive_graph(create: Callable[..., Any]) -> None:
    model = ChatOpenAI(model="scripted", base_url=URL, api_key="dummy", http_async_client=openai_transport())
    async with model.root_async_client, AsyncSqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        graph = create(model, [look_up], system_prompt=INSTRUCTIONS, checkpointer=saver)

        async def run(name: str) -> object:
            config = {"configurable": {"thread_id": name}, "recursion_limit": LIMIT}
            return (await graph.ainvoke({"messages": [("user", name)]}, config))["messages"][-1].content

        await drive(run)
