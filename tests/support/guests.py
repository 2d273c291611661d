"""Real guests, and the far end of a model that is scripted in each one's own tools."""

import json
import sys
from pathlib import Path

from tackroom.testing import call, say

# Filled by scripts/guests, so that no test installs anything.
INSTALLED = Path(sys.prefix) / "guests"
SHELL_TOOLS = {
    "exec_command": lambda command: {"cmd": command},
    "shell_command": lambda command: {"command": command},
    "Bash": lambda command: {"command": command, "description": "Run it"},
    "run_shell_command": lambda command: {"command": command},
    "execute": lambda command: {"command": command},
    "bash": lambda command: {"command": command, "description": "Run it"},
    "shell": lambda command: {"command": command},
}


def tools_in(request):
    groups = request.body.get("tools") or ()
    tools = [each for tool in groups for each in tool.get("functionDeclarations") or tool.get("tools") or [tool]]
    return [tool.get("function", tool).get("name") for tool in tools]


def history_of(request):
    return json.dumps(next(request.body[key] for key in ("messages", "input", "contents") if key in request.body))


def running(*commands, then="Fixed it."):
    """Runs each command once its predecessor's output is in the history, through whichever shell tool is offered."""

    def reply(request):
        names, history = tools_in(request), history_of(request)
        tool = next((name for name in SHELL_TOOLS if name in names), None)
        if tool is None:
            return say("{}" if "json" in json.dumps(request.body.get("generationConfig", "")) else "A title")
        for number, command in enumerate(commands, 1):
            if f"did-{number}" not in history and not (f"did-%s {number}" in history and "denied" in history):
                return call(tool, **SHELL_TOOLS[tool](f"{command}; printf did-%s {number}"))
        # mini-swe-agent has no other way to end.
        return call(tool, command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT") if names == ["bash"] else say(then)

    return reply
