"""Usage: python with_agent_framework.py MODEL TASK"""

import asyncio
import sys
from pathlib import Path

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient


def write_file(path: str, content: str) -> str:
    """Write a text file."""
    return f"Wrote {Path(path).write_text(content)} characters."


agent = Agent(client=OpenAIChatCompletionClient(model=sys.argv[1]), tools=[write_file])
print(asyncio.run(agent.run(sys.argv[2])).text)
