"""Usage: python with_openai_agents.py MODEL TASK"""

import sys
from pathlib import Path

from agents import Agent, Runner, function_tool


@function_tool
def write_file(path: str, content: str) -> str:
    """Write a text file."""
    return f"Wrote {Path(path).write_text(content)} characters."


agent = Agent(name="writer", model=sys.argv[1], tools=[write_file])
print(Runner.run_sync(agent, sys.argv[2]).final_output)
