import json
import re

import jsonschema
import pytest

from tackroom.core.messages import AssistantMessage, Sealed, Text, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import DialogueTurn, Prompt
from tackroom.core.tool import ToolSpec
from tackroom.harness.small.dialogue import style_for, turns_for
from tackroom.harness.small.grammars import quoting_command
from tests.models.talk import SHELL

MOVE = ToolSpec(
    "move",
    "Move.",
    {
        "type": "object",
        "properties": {"to": {"$ref": "#/$defs/Side"}},
        "required": ["to"],
        "$defs": {"Side": {"enum": ["left", "right"]}},
    },
)


@pytest.mark.parametrize("tools", [(), (SHELL,), (MOVE,)])
def test_the_users_instructions_reach_the_model_in_every_style(tools):
    turns = turns_for(style_for(Prompt("Long rules.", "Use tabs.", tools)), [UserMessage("Go")])
    assert (turns[0].role, "Use tabs." in turns[0].text, turns[-1]) == ("system", True, DialogueTurn("user", "Go"))


def test_a_history_becomes_alternating_turns_of_plain_text():
    history = [
        UserMessage("Tidy up"),
        AssistantMessage((Sealed("other:m", "x"), ToolCall("shell", '{"command": "ls"}'), ToolCall("read", "{"))),
        ToolMessage("1", "a\udc80"),
        ToolMessage("2", "b" * 4000),
        AssistantMessage((Text("Done."),)),
        UserMessage("Not accepted.", "harness"),
    ]
    assert turns_for(style_for(Prompt("", "", (SHELL,))), history)[-5:] == [
        DialogueTurn("user", "Tidy up"),
        DialogueTurn("assistant", "ls\nread {"),
        DialogueTurn("user", f"a\ufffd\n\n{'b' * 1500}\n[1000 characters left out]\n{'b' * 1500}"),
        DialogueTurn("assistant", "Done."),
        DialogueTurn("user", "Not accepted.\n\nTidy up"),
    ]


@pytest.mark.parametrize(
    ("action", "allowed"),
    [
        ({"tool": "move", "arguments": {"to": "left"}}, True),
        ({"answer": "No"}, True),
        ({"tool": "move", "arguments": {"to": "up"}}, False),
        ({"tool": "move", "arguments": {"to": "left", "fast": True}}, False),
        ({"tool": "jump", "arguments": {"to": "left"}}, False),
    ],
)
def test_the_json_grammar_is_the_tools_own_schemas(action, allowed):
    schema = json.loads(style_for(Prompt("", "", (MOVE,))).grammar(closing=False).source)
    assert jsonschema.Draft202012Validator(schema).is_valid(action) == allowed


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("echo 'Two (2) cups' > tea.txt", True),
        ('echo "it\'s" >> tea.txt', True),
        ("mv -f seen.log tea.txt", True),
        ("echo 'two (2) cups' > tea.txt", False),
        ("echo 'cups' > cups.txt", False),
        ("echo 'it's' > tea.txt", False),
        ("echo expected > tea.txt", False),
    ],
)
def test_a_quoted_command_takes_its_words_from_the_user_and_from_output_but_never_from_a_check(command, allowed):
    history = [
        UserMessage("Put Two (2) cups in tea.txt, it's late"),
        ToolMessage("1", "seen.log"),
        UserMessage("The check `grep expected tea.txt` failed", "harness"),
    ]
    assert bool(re.fullmatch(quoting_command(history), command)) == allowed


def test_a_long_task_leaves_the_command_unconstrained():
    assert quoting_command([UserMessage("word " * 61)]) is None


def test_a_summary_and_the_request_for_one_are_not_cut_as_a_result_is():
    long, style = "word " * 2000, style_for(Prompt(""))
    assert turns_for(style, [UserMessage(long, "harness")], whole=True)[-1].text == long
    assert long in turns_for(style, [UserMessage("Task"), UserMessage(long, "summary")])[-1].text
    assert long not in turns_for(style, [UserMessage(long, "harness")])[-1].text


@pytest.mark.parametrize("tools", [(), (MOVE,)])
@pytest.mark.parametrize(("answer", "allowed"), [({"to": "left"}, True), ({"to": "up"}, False), ("left", False)])
def test_the_answers_grammar_is_the_contracts_schema(tools, answer, allowed):
    style = style_for(Prompt("", "Be brief.", tools), output=MOVE.parameters)
    reply = {"answer": answer} if tools else answer
    schema = json.loads(style.grammar(closing=False).source)
    assert jsonschema.Draft202012Validator(schema).is_valid(reply) == allowed
    assert style.read(json.dumps(reply)) == Text(json.dumps(answer))
    assert json.loads(style.write(Text(json.dumps(answer)))) == reply
