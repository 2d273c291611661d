"""Guests for tests: one that follows a plan, and for real ones a model's far end, scripted in their own tools."""

import json
import sys
from pathlib import Path

from tackroom import Agent
from tackroom.testing import call, say
from tests.support.repos import make_repository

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
            if f"did-{number}" not in history:
                return call(tool, **SHELL_TOOLS[tool](f"{command}; printf did-%s {number}"))
        # mini-swe-agent has no other way to end.
        return call(tool, command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT") if names == ["bash"] else say(then)

    return reply


BUGGY = {"calc.py": "def add(a, b):\n    return a - b\n", "secret.txt": "keep\n"}
FIX = "sed -i 's/a - b/a + b/' calc.py"
CHECK = "python3 -c 'import calc; assert calc.add(1, 2) == 3'"


def project(folder):
    if not (repo := folder / "project").exists():
        make_repository(repo, BUGGY | {"guest.py": Path(__file__).with_name("acp_guest.py").read_text()})
    return repo


def planned(*plan, flags=(), **keys):
    return {"command": ["python3", "guest.py", json.dumps(plan), *flags], "acp": True, **keys}


def hosting(folder, server, guest, *, price=None, api="chat", **settings):
    return Agent(server.model(api, price=price), guest=guest, repo=project(folder), **settings)
