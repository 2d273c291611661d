"""examples/frameworks. `scripts/frameworks` installs the four, and runs each against the strict scripted server."""

import os
import shutil
from pathlib import Path

import pytest

from tackroom.testing import StrictServer, call, say
from tests.support.command import tackroom
from tests.support.guests import INSTALLED, history_of

EXAMPLE = Path(__file__).parents[2] / "examples/frameworks"
APIS = {"langgraph": "chat", "openai-agents": "responses", "strands": "chat", "agent-framework": "chat"}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "frameworks")


def test_the_manifest_is_valid_and_no_program_knows_of_tackroom(folder):
    said = tackroom(folder, "validate", code=0).out
    assert [name for name in APIS if name not in said] == []
    assert ["tackroom" in program.read_text().lower() for program in folder.glob("*.py")] == [False] * len(APIS)


@pytest.mark.skipif(
    not os.environ.get("TACKROOM_TEST_FRAMEWORKS"), reason="installs four frameworks: scripts/frameworks"
)
@pytest.mark.parametrize("name", APIS)
def test_a_framework_calls_its_tool_and_answers_through_the_gateway(folder, home, name):
    (home / "work").mkdir(parents=True)
    (home / "work/guests").symlink_to(INSTALLED)
    with StrictServer([call("write_file", path="HELLO", content="Hello"), say("I wrote it.")]) as server:
        words = ("run", "Write Hello in the file HELLO", "--agent", name, "--check", "grep -q Hello HELLO", "--json")
        result = tackroom(folder, *words, "--trust", env=server.environ(APIS[name]), code=0).json

    assert (result["verdict"], result["answer"], result["changed_files"]) == ("accepted", "I wrote it.", ["HELLO"])
    assert (server.rejections, [request.api for request in server.requests]) == ([], [APIS[name]] * 2)
    assert "Wrote 5 characters." in history_of(server.requests[1])
    assert result["usage"]["input_tokens"] == sum(request.tokens for request in server.requests)
    # Telemetry would show here, as a request that the sandbox refused.
    assert result["denied"] == []
