"""Usage: python with_strands.py MODEL TASK"""

import sys
from pathlib import Path

from strands import Agent, tool
from strands.models.openai import OpenAIModel


@tool
def write_file(path: str, content: str) -> str:
    """Write a text file."""
    return f"Wrote {Path(path).write_text(content)} characters."


agent = Agent(model=OpenAIModel(model_id=sys.argv[1]), tools=[write_file], callback_handler=None)
print(agent(sys.argv[2]))
