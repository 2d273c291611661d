"""The example harness, run as its docstring says. The model's far end is scripted."""

import os
import subprocess
import sys
from pathlib import Path

from tackroom.testing import StrictServer, call, say
from tests.support.repos import git, make_repository
from tests.support.sessions import tool_results

EXAMPLE = Path(__file__).parents[2] / "examples/shell_only.py"


def test_a_harness_of_under_sixty_lines_keeps_the_sandbox_the_rules_and_the_branch(tmp_path):
    project = make_repository(tmp_path / "project", {"README": ""})
    replies = [call("bash", command="echo hi > new"), call("bash", command="git clean -f"), say("Done.")]
    with StrictServer(replies) as server:
        environment = os.environ | server.environ("chat")
        said = subprocess.check_output([sys.executable, EXAMPLE, "Work"], cwd=project, env=environment, text=True)
    last = server.requests[-1]
    assert [tool["function"]["name"] for tool in last.body["tools"]] == ["bash"]
    assert last.body["messages"][0]["content"].startswith("You are a programmer with a shell.")
    assert "Denied by the rule `shell(git clean *)`" in tool_results(last)[1][2]
    assert git(project, "show", f"{said.split()[1]}:new") == "hi" and len(EXAMPLE.read_text().splitlines()) < 60
