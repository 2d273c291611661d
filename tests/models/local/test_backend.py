"""These run the real `local:tiny`, which is downloaded once."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import pytest

from tackroom.core.errors import ModelError
from tackroom.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import Model, ModelRequest, Prompt
from tackroom.harness.small.replies import just_succeeded
from tackroom.models import open_model
from tackroom.sessions.assembly.models import converse_for
from tests.harness.small.test_dialogue import MOVE
from tests.models.local.measure import attempt
from tests.models.talk import SHELL, Talk
from tests.support.command import eventually
from tests.support.environment import require, require_service
from tests.support.pictures import image

TINY = Model("local:tiny")
PLAIN = Prompt("")

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def extra():
    require_service(find_spec("mistralrs") and find_spec("huggingface_hub"), "the local extra")


async def test_the_tiny_model_creates_a_file_and_stops_without_a_sound(capfd):
    require(shutil.which("bwrap"), "bubblewrap")
    passed, commands = await attempt(
        TINY.name, "Create a file song.txt containing la la la", {}, {"song.txt": "la la la"}
    )
    assert passed, commands
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize("task", ['Write é☃ "it\'s" $(x) [a-z]* \\ ~#& <b>\n\tinto a.txt', "w " * 60])
async def test_the_engine_accepts_the_grammar_of_any_task(task):
    async with Talk(TINY, [UserMessage(task)]) as talk:
        assert (await talk.ask(max_output=2)).usage.output_tokens == 2


async def test_a_command_cut_at_the_cap_is_not_a_call():
    async with Talk(TINY, [UserMessage("Delete the file long-name.txt")]) as talk:
        answer = await talk.ask(max_output=2)
    assert ([type(part) for part in answer.parts], answer.stop) == ([Text], "length")


async def test_without_a_shell_a_call_fits_its_tools_schema():
    earlier = [
        UserMessage("Move left"),
        AssistantMessage((ToolCall("move", '{"to": "left"}', "1"),)),
        ToolMessage("1", "Blocked. Use the tool to move right.", failed=True),
    ]
    async with Talk(TINY, earlier, prompt=Prompt("", "", (MOVE,))) as talk:
        (call,) = (await talk.ask(max_output=40)).parts
    assert call.name == "move"
    jsonschema.validate(json.loads(call.arguments), MOVE.parameters)


@pytest.mark.parametrize("tools", [(), (SHELL,)])
async def test_the_final_answer_fits_the_contracts_schema(tools):
    earlier = [
        UserMessage("Delete the file left.txt"),
        AssistantMessage((ToolCall("shell", '{"command": "rm left.txt"}', "1"),)),
        ToolMessage("1", "[exit code 0]"),
    ]
    schema = MOVE.parameters | {"additionalProperties": False}
    async with Talk(TINY, earlier, prompt=Prompt("", "Answer in JSON.", tools), output=schema) as talk:
        (answer,) = (await talk.ask(max_output=40)).parts
    jsonschema.validate(json.loads(answer.text), schema)


async def test_without_tools_text_is_streamed_and_a_cancel_leaves_the_model_usable():
    async with Talk(TINY, [UserMessage("Tell a long story.")], prompt=PLAIN) as talk:
        asking = asyncio.create_task(talk.ask())
        while not (talk.shown or asking.done()):
            await asyncio.sleep(0.01)
        asking.cancel()
        with pytest.raises(asyncio.CancelledError):
            await asking
    async with Talk(TINY, [UserMessage("Tell a long story.")], prompt=PLAIN) as talk:
        answer = await talk.ask(max_output=5)
    assert (answer.parts, answer.usage.output_tokens) == ((Text("".join(talk.shown)),), 5)


async def test_a_prompt_over_the_window_is_an_overflow():
    async with Talk(TINY, [UserMessage("many words " * 50_000)]) as talk:
        with pytest.raises(ModelError) as caught:
            await talk.ask()
    assert (caught.value.fault, caught.value.billable) == ("overflow", False)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([], "has no config.json"),
        (["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"], "cannot load the model"),
    ],
)
async def test_a_folder_that_holds_no_model_says_what_is_wrong(tmp_path, files, words):
    for name in files:
        (tmp_path / name).write_text("{}")
    async with Talk(Model(f"local:{tmp_path}")) as talk:
        with pytest.raises(ModelError, match=words):
            await talk.ask()


async def test_a_model_that_cannot_be_downloaded_says_so():
    async with Talk(Model("local:example/absent"), environ={"HF_HUB_OFFLINE": "1"}) as talk:
        with pytest.raises(ModelError, match="cannot download example/absent"):
            await talk.ask()


HOLD = """
import asyncio, os
from tackroom.core.messages import UserMessage
from tackroom.core.model import Model, ModelRequest, Prompt
from tackroom.models import open_model
from tackroom.sessions.assembly.models import converse_for

request = ModelRequest(Prompt(""), [UserMessage("Tell a long story.")], 500, "s", 1)
backend = open_model(Model("local:tiny"), {}, os.environ, progress=True, converse=converse_for("local:tiny"))
asyncio.run(backend.ask(request, lambda text: print("text", flush=True)))
"""


def has_ended(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


async def test_a_cached_model_loads_offline_and_its_process_dies_with_its_parent():
    async with Talk(TINY, prompt=PLAIN) as talk:
        await talk.ask(max_output=1)
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], env=offline, **pipes) as parent:
        assert parent.stdout.readline() == b"text\n"
        (child,) = " ".join(file.read_text() for file in Path(f"/proc/{parent.pid}/task").glob("*/children")).split()
        parent.kill()
        eventually(lambda: has_ended(child), "the end of the model's process")
        assert parent.stderr.read() == b""


@pytest.mark.parametrize(
    ("command", "result", "repeats"),
    [
        ("make", ToolMessage("1", "[exit code 0]"), True),
        ("make test", ToolMessage("1", "[exit code 0]"), False),
        ("make", ToolMessage("1", "No rule\n[exit code 2]", failed=True), False),
        ("make", ToolMessage("1", "Denied", failed=True), False),
    ],
)
def test_only_the_repeat_of_a_call_that_just_succeeded_ends_the_turn(command, result, repeats):
    history = [UserMessage("Build"), AssistantMessage((ToolCall("shell", '{"command": "make"}', "1"),)), result]
    assert just_succeeded(ToolCall("shell", json.dumps({"command": command})), history) == repeats


async def test_sessions_that_ask_at_once_each_get_their_own_reply_and_an_image_becomes_a_note():
    def request(session, *messages, purpose="reply"):
        return ModelRequest(PLAIN, messages, 6, session, 1, purpose)

    backend = open_model(TINY, {}, {}, converse=converse_for(TINY.name))
    looking = request("a", UserMessage("What is this?", images=(image(),)))
    with pytest.raises(ModelError, match="reads only text") as raised:
        await backend.ask(looking, print)
    assert raised.value.retryable

    story = UserMessage("Tell a long story.")
    requests = [
        looking,
        request("b", UserMessage("Count to ten."), UserMessage("You got to three.", "summary")),
        request("c", story),
    ]
    shown = [[], [], []]
    replies = [asyncio.create_task(backend.ask(each, own.append)) for each, own in zip(requests, shown, strict=True)]
    summary = asyncio.create_task(backend.ask(request("d", replace(story, source="harness"), purpose="summary"), print))
    dropped = asyncio.create_task(backend.ask(request("e", story), print))
    await asyncio.sleep(0)
    dropped.cancel()
    texts = [AssistantMessage(made.parts).text for made in await asyncio.gather(*replies)]
    assert texts == ["".join(own) for own in shown] and len(set(texts)) == 3
    # A summary that reaches its cap is used all the same.
    assert ((await summary).stop, (await summary).usage.output_tokens) == ("end", 6)
