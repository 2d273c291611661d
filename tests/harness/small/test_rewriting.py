import json
import re

import pytest

from tackroom.core.messages import AssistantMessage, ShownFile, Text, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import DialogueTurn, Prompt
from tackroom.core.tool import ToolSpec
from tackroom.harness.small.dialogue import command_only_request, style_for, turns_for
from tackroom.harness.small.grammars import show_file
from tests.models.talk import SHELL

WRITE = ToolSpec("write", "Write.", {"type": "object", "properties": {"path": {}, "content": {}}})
PROMPT = Prompt("", "", (SHELL, WRITE))


def showing(file):
    return UserMessage(show_file(file), "harness", shown=(file,))


SEEN = [UserMessage("Fix a.py"), showing(ShownFile("a.py", "x = 1\n")), showing(ShownFile("new.py", None))]


def allows(style, reply):
    return bool(re.fullmatch(style.grammar(closing=False).source, reply))


@pytest.mark.parametrize(("path", "allowed"), [("a.py", True), ("new.py", True), ("aXpy", False), ("b.py", False)])
def test_only_a_file_that_the_harness_showed_can_be_written_whole(path, allowed):
    words = show_file(ShownFile("b.py", "y\n"))
    history = [*SEEN, ToolMessage("1", words), UserMessage(words, "harness")]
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
    asked = command_only_request(part, PROMPT, SEEN)
    assert (asked and asked[0][-1]) == (DialogueTurn("user", "Fix a.py") if again else None)
    assert command_only_request(part, PROMPT, [*SEEN, AssistantMessage((Text("Done."),)), UserMessage("More")]) is None


def test_a_file_that_is_written_again_after_a_rejection_gives_way_to_a_command():
    same, other = (style_for(PROMPT, SEEN).read(f"Write a.py:\n```\nx = {number}\n```") for number in (2, 3))
    history = [*SEEN, AssistantMessage((same,)), ToolMessage("1", "ok")]
    rejected = [*history, AssistantMessage((Text("Done."),)), UserMessage("Not accepted.", "harness")]
    turns, grammar = command_only_request(same, PROMPT, rejected)
    assert turns[-1] == DialogueTurn("user", "Fix a.py") and not re.fullmatch(grammar.source, "Write a.py:\n```\n```")
    assert (command_only_request(other, PROMPT, rejected), command_only_request(same, PROMPT, history)) == (None, None)


def test_a_copy_is_known_though_its_original_has_no_last_line_ending():
    history = [UserMessage("Rename a.py"), showing(ShownFile("a.py", "x = 1")), showing(ShownFile("new.py", None))]
    copy = style_for(PROMPT, history).read("Write new.py:\n```\nx = 1\n```")
    assert command_only_request(copy, PROMPT, history)
