"""Ollama's native API, played by a stand-in that cuts a prompt as the real server does, unless it is told not to."""

import json

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tackroom import Agent, tool
from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import Text, ToolCall, UserMessage
from tackroom.core.model import Model, Usage
from tackroom.models import open_model
from tackroom.testing.transport import HttpListener, Response
from tests.models.relaying import relayed
from tests.models.talk import Talk

LOOK = {"id": "call_1", "function": {"index": 0, "name": "shell", "arguments": {"command": "ls"}}}


class Ollama:
    """`answer` gives the messages of a reply to a body. `trained` is the largest window that the model has."""

    def __init__(self, answer, trained=128_000):
        self.answer = answer
        self.trained = trained
        self.bodies = []
        self.cuts = 0
        self.refusals = 0

    def __enter__(self):
        self.listener = HttpListener(self.respond)
        self.url = self.listener.url
        return self

    def __exit__(self, *exception):
        self.listener.stop()

    def respond(self, path, headers, raw):
        if path != "/api/chat":
            return Response(404, [b"404 page not found"], "text/plain")
        body = json.loads(raw)
        self.bodies.append(body)
        self.headers = headers
        tokens = len(raw) // 4
        if tokens > min(body.get("options", {}).get("num_ctx", 4096), self.trained):
            if body.get("truncate") is False and body.get("shift") is False:
                self.refusals += 1
                return Response(400, [b'{"error":"the input length exceeds the context length"}'], "application/json")
            self.cuts += 1
        lines = [each if "error" in each else {"message": each, "done": False} for each in self.answer(body)]
        lines.append({"done": True, "done_reason": "stop", "prompt_eval_count": tokens, "eval_count": 9})
        text = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
        return Response(200, [text[at : at + 50] for at in range(0, len(text), 50)], "application/x-ndjson")


def thinks_and_calls(body):
    return [{"content": "", "thinking": "Hm"}, {"content": "I look."}, {"content": "", "tool_calls": [LOOK]}]


async def test_calls_results_and_thinking_go_there_and_back():
    with Ollama(thinks_and_calls) as ollama:
        async with Talk(Model("ollama:m:8b"), environ={"OLLAMA_HOST": ollama.url, "OLLAMA_API_KEY": "k"}) as talk:
            first = await talk.step("a.py")
            await talk.ask()
    assert first.parts[-2] == Text("I look.") and isinstance(first.parts[-1], ToolCall)
    assert first.usage == Usage(first.usage.input_tokens, 9)
    assert ollama.headers["authorization"] == "Bearer k"
    body = ollama.bodies[1]
    assert (body["model"], body["options"]) == ("m:8b", {"num_ctx": 32768, "num_predict": 1000})
    assert body["tools"][0]["function"]["name"] == "shell"
    said, result = body["messages"][2:]
    (made,) = said["tool_calls"]
    assert (said["thinking"], made["function"]) == ("Hm", {"name": "shell", "arguments": {"command": "ls"}})
    assert result == {"role": "tool", "content": "a.py", "tool_call_id": made["id"], "tool_name": "shell"}


@pytest.mark.parametrize(
    ("stated", "environ", "window"),
    [(None, {"OLLAMA_CONTEXT_LENGTH": "2000"}, 2000), (1000, {"OLLAMA_CONTEXT_LENGTH": "2000"}, 1000)],
)
async def test_a_prompt_beyond_the_window_is_an_overflow_and_never_cut(stated, environ, window):
    with Ollama(thinks_and_calls) as ollama:
        model = Model("ollama:m", f"{ollama.url}/v1", context_window=stated)
        async with Talk(model, [UserMessage("word " * 2000)], environ=environ) as talk:
            with pytest.raises(ModelError) as caught:
                await talk.ask()
    assert (caught.value.fault, ollama.cuts) == ("overflow", 0)
    assert talk.backend.info.context_window == ollama.bodies[0]["options"]["num_ctx"] == window


def test_a_window_that_is_no_number_is_refused():
    with pytest.raises(UsageError, match="OLLAMA_CONTEXT_LENGTH"):
        open_model(Model("ollama:m"), {}, {"OLLAMA_CONTEXT_LENGTH": "32k"})


@pytest.mark.parametrize(("stated", "trained", "refused"), [(4000, 128_000, False), (None, 4000, True)])
async def test_a_long_session_is_compacted_and_nothing_is_cut(stated, trained, refused):
    pages = []

    @tool(read_only=True)
    def page(n: int) -> str:
        pages.append(n)
        return f"{n} " + "word " * 400

    def answer(body):
        if len(pages) == 20 or "tools" not in body:
            return [{"content": "Done."}]
        return [{"content": "", "tool_calls": [{"function": {"name": "page", "arguments": {"n": len(pages)}}}]}]

    with Ollama(answer, trained) as ollama:
        result = await Agent(Model("ollama:m", ollama.url, context_window=stated), tools=[page]).arun("Read.")
    assert (result.status, len(pages), ollama.cuts, ollama.refusals > 0) == ("finished", 20, 0, refused)


async def test_an_error_in_the_stream_fails_the_attempt():
    with Ollama(lambda _: [{"content": "Hi"}, {"error": "the runner has stopped"}]) as ollama:
        async with Talk(Model("ollama:m", ollama.url)) as talk:
            with pytest.raises(ModelError, match="the runner has stopped") as caught:
                await talk.ask()
    assert caught.value.retryable


@pytest.mark.parametrize("streams", [True, False])
async def test_a_guest_gets_chat_completions_and_cannot_lift_the_window_or_the_cap(streams):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    body = {
        "messages": [{"role": "developer", "content": [{"type": "text", "text": "Look."}, picture]}],
        "stream": streams,
        "temperature": 0,
        "reasoning_effort": "none",
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "object"}}},
        "options": {"num_ctx": 9, "num_predict": -1, "top_k": 5},
        "truncate": True,
    }
    with Ollama(thinks_and_calls) as ollama:
        answer, _, heard = await relayed(Model("ollama:m", ollama.url), body, {})
    assert ollama.bodies == [
        {
            "model": "m",
            "messages": [{"role": "system", "content": "Look.", "images": ["AAAA"]}],
            "think": False,
            "format": {"type": "object"},
            "options": {"temperature": 0, "top_k": 5, "num_ctx": 32768, "num_predict": 100},
            "stream": True,
            "truncate": False,
            "shift": False,
        }
    ]
    if streams:
        *events, done, _ = heard.replace(b"data: ", b"").split(b"\n\n")
        last = [ChatCompletionChunk.model_validate_json(event) for event in events][-1]
        assert done == b"[DONE]"
    else:
        last = ChatCompletion.model_validate_json(heard)
    assert last.choices[0].finish_reason == "tool_calls" and Text("I look.") in answer.parts
