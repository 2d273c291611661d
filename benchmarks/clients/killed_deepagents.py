"""With its own setting for approvals."""

import asyncio

from deepagents import create_deep_agent
from langgraph_resuming import GUARDED, start_or_resume

asyncio.run(start_or_resume(create_deep_agent, interrupt_on=GUARDED))
