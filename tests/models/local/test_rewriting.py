import json
import re

import pytest

from tackroom.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import Prompt
from tackroom.core.showing import ShownFile
from tackroom.core.tool import ToolSpec
from tackroom.models.local.dialogue import DialogueTurn, command_alone, style_for, turns_for
from tests.models.talk import SHELL

WRITE = ToolSpec("write", "Write.", {"type": "object", "properties": {"path": {}, "content": {}}})
PROMPT = Prompt("", "", (SHELL, WRITE))
SEEN = [
    UserMessage("Fix a.py"),
    UserMessage(str(ShownFile("a.py", "x = 1\n")), "harness"),
    UserMessage(str(ShownFile("new.py", None)), "harness"),
]


def allows(style, reply):
    return bool(re.fullmatch(style.grammar(closing=False).source, reply))


@pytest.mark.parametrize(("path", "allowed"), [("a.py", True), ("new.py", True), ("aXpy", False), ("b.py", False)])
def test_only_a_file_that_the_harness_showed_can_be_written_whole(path, allowed):
    history = [*SEEN, ToolMessage("1", str(ShownFile("b.py", "y\n")))]
    assert allows(style_for(PROMPT, history), f"Write {path}:\n```\nx = 2\n```") == allowed


@pytest.mark.parametrize("content", ["", 'def f():\n\n\treturn "`a`\\n"  # é\n'])
def test_a_whole_file_is_a_call_of_write_and_reads_back_as_it_was_said(content):
    style, reply = style_for(PROMPT, SEEN), f"Write a.py:\n```\n{content}```"
    call = ToolCall("write", json.dumps({"path": "a.py", "content": content}))
    assert (allows(style, reply), style.read(reply), style.write(call)) == (True, call, reply)


@pytest.mark.parametrize("tools", [(SHELL,), (SHELL, ToolSpec("write", "Write a poem.", {"type": "object"}))])
def test_an_agent_that_cannot_write_files_keeps_to_the_shell(tools):
    style = style_for(Prompt("", "", tools), SEEN)
    assert (allows(style, "Write a.py:\n```\nx\n```"), allows(style, "rm a.py")) == (False, True)


def test_the_task_comes_once_after_the_files():
    last = turns_for(style_for(PROMPT, SEEN), SEEN)[-1]
    assert last == DialogueTurn("user", "a.py holds:\n```\nx = 1\n```\n\nThere is no file new.py yet.\n\nFix a.py")


@pytest.mark.parametrize(
    ("reply", "again"),
    [
        ("rm a.py", True),
        ("Write new.py:\n```\nx = 1\n```", True),
        ("Write a.py:\n```\nx = 2\n```", False),
        ("Done.", False),
    ],
)
def test_a_first_command_or_copy_is_asked_for_again_without_the_files(reply, again):
    part = style_for(PROMPT, SEEN).read(reply)
    asked = command_alone(part, PROMPT, SEEN)
    assert (asked and asked[0][-1]) == (DialogueTurn("user", "Fix a.py") if again else None)
    assert command_alone(part, PROMPT, [*SEEN, AssistantMessage((Text("Done."),)), UserMessage("More")]) is None


def test_a_file_that_is_written_again_after_a_rejection_gives_way_to_a_command():
    same, other = (style_for(PROMPT, SEEN).read(f"Write a.py:\n```\nx = {number}\n```") for number in (2, 3))
    history = [*SEEN, AssistantMessage((same,)), ToolMessage("1", "ok")]
    rejected = [*history, AssistantMessage((Text("Done."),)), UserMessage("Not accepted.", "harness")]
    turns, grammar = command_alone(same, PROMPT, rejected)
    assert turns[-1] == DialogueTurn("user", "Fix a.py") and not re.fullmatch(grammar.source, "Write a.py:\n```\n```")
    assert (command_alone(other, PROMPT, rejected), command_alone(same, PROMPT, history)) == (None, None)
