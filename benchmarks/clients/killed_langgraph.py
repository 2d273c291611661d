"""Its standard agent, with the middleware for approvals."""

import asyncio

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph_resuming import GUARDED, start_or_resume

asyncio.run(start_or_resume(create_agent, middleware=[HumanInTheLoopMiddleware(GUARDED)]))
