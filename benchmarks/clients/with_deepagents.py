"""With SQLite checkpoints. It has its built-in tools too, and summarises only a far longer history than this one."""

import asyncio

from deepagents import create_deep_agent
from langgraph_workload import drive_graph

asyncio.run(drive_graph(create_deep_agent))
