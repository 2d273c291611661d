import re

import pytest

from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import Sealed, Text, ToolCall, UserMessage
from tackroom.core.model import Model, ModelInfo, ModelRequest, Price, Prompt, Reply, Usage
from tackroom.models import open_model
from tackroom.testing import ScriptedModel, call, raw_call, reply, say, shell, write_script

SCRIPT = """\
price: {input: 3, output: 15}
context_window: 9000
replies:
  - shell: ls
  - say: Both at once.
    reasoning: Why not
    calls:
      - {call: read, arguments: {path: a.txt}}
      - {call: edit, arguments: '{"path": '}
    stop: length
    usage: {input_tokens: 100, output_tokens: 5000}
  - All done.
"""


async def ask(backend, step, messages=None):
    request = ModelRequest(Prompt("12345678"), messages or [UserMessage("1234")], 1000, "session1", step)
    return await backend.ask(request, lambda text: None)


async def test_a_file_with_a_bom_and_crlf_is_played_by_step_in_any_order(tmp_path):
    (tmp_path / "s.yaml").write_bytes(SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"))
    name = f"scripted:{tmp_path}/s.yaml"
    backend = open_model(Model(name), {}, {})
    calls = (ToolCall("read", '{"path": "a.txt"}'), ToolCall("edit", '{"path": '))
    assert backend.info == ModelInfo(name, 4096, 9000, Price(3, 15))
    assert [await ask(backend, step) for step in (3, 1, 2)] == [
        Reply((Text("All done."),), "end", Usage(3, 3, estimated=True)),
        Reply((ToolCall("shell", '{"command": "ls"}'),), "end", Usage(3, 6, estimated=True)),
        Reply((Sealed(name, "Why not"), Text("Both at once."), *calls), "length", Usage(100, 1000)),
    ]


@pytest.mark.parametrize("file", ["script.json", "script.yaml"])
async def test_a_written_script_plays_as_the_replies_themselves_do(tmp_path, file):
    replies = [
        reply(),
        reply(
            shell("echo 😀", timeout=3), call("greet", name="Ada"), text="Two 😀", reasoning="r", usage=Usage(7, 8, 2)
        ),
        reply(raw_call("edit", "{"), stop="length", delay=0.001),
    ]
    name = write_script(tmp_path / file, replies, price=Price(1, 2))
    written, direct = open_model(Model(name), {}, {}), ScriptedModel(replies, name=name, price=Price(1, 2))
    assert written.info == direct.info
    assert [await ask(written, step) for step in (1, 2, 3)] == [await ask(direct, step) for step in (1, 2, 3)]


async def test_requests_are_recorded_as_they_were_and_the_end_of_the_script_is_final():
    backend, messages = ScriptedModel([say("Hi")]), [UserMessage("a")]
    await ask(backend, 1, messages)
    messages.append(UserMessage("b"))
    with pytest.raises(ModelError, match="no reply for step 2: it ends after 1") as caught:
        await ask(backend, 2, messages)
    assert not caught.value.retryable
    assert [len(request.messages) for request in backend.requests] == [1, 2]


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("s.yaml", None, "No such file"),
        ("s.yaml", b"", "no list of replies"),
        ("s.yaml", b"- caf\xe9", "byte 5 is not UTF-8"),
        ("s.yaml", b"- ok\n- say: a: b", "s.yaml:2: this is not YAML"),
        ("s.json", b'["ok",\n oops]', "s.json:2: the script is not valid JSON"),
        ("s.yaml", b"replys: []", "Did you mean 'replies'?"),
        ("s.yaml", b"- ok\n- shel: ls", "reply 2: there is no key called 'shel'. Did you mean 'shell'?"),
        ("s.yaml", b"- shell: true", "shell must be text"),
        ("s.yaml", b"- 7", "reply 1 must be a mapping"),
        ("s.yaml", b"- arguments: {}", "either `shell: COMMAND`, or `call: TOOL`"),
        ("s.yaml", b"- calls: ls", "calls must be a list"),
        ("s.yaml", b"- {call: x, arguments: {day: 2020-01-01}}", "Put that value in quotes"),
        ("s.yaml", b"- stop: lenght", "Did you mean 'length'?"),
        ("s.yaml", b"- delay: .nan", "delay must be a number"),
        ("s.yaml", b"- usage: {input_tokens: -1}", "input_tokens must be a whole number"),
        ("s.yaml", b"{price: {input: 1}, replies: [ok]}", "needs both input and output"),
    ],
)
def test_a_bad_script_is_refused_with_its_cause(tmp_path, file, content, words):
    if content is not None:
        (tmp_path / file).write_bytes(content)
    with pytest.raises(UsageError, match=re.escape(words)):
        open_model(Model(f"scripted:{tmp_path / file}"), {}, {})


def test_a_key_with_a_no_break_space_is_not_taken_for_text(tmp_path):
    (tmp_path / "script.yaml").write_text("- say:\xa0Hello")
    with pytest.raises(UsageError, match="no-break space"):
        open_model(Model(f"scripted:{tmp_path}/script.yaml"), {}, {})
