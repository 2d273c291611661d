"""Its standard agent, with SQLite checkpoints, which by default are written while the next step runs."""

import asyncio

from langchain.agents import create_agent
from langgraph_workload import drive_graph

asyncio.run(drive_graph(create_agent))
