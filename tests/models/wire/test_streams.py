"""Replies as real servers send them, quirks and all."""

import contextlib
import json
import math

import pytest

from tackroom.core.errors import ModelError
from tackroom.core.messages import AssistantMessage, Sealed, Text, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import Model, Reply, Usage
from tackroom.models.wire.reader import MAX_EVENT
from tackroom.testing import RawReply, StrictServer, say
from tests.models.talk import APIS, Talk, ask_once, stream

A, B = '{"path": "a"}', '{"path": "b"}'


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def fragment(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


async def sent_back(provider, fault, history=None):
    """The request that follows this reply."""
    with StrictServer(lambda request: say("Next"), faults={1: fault}) as server:
        async with Talk(Model(f"{provider}:m", server.base_url("chat"), server.key), history) as talk:
            # The server knows only the extensions that it sends itself, so the bytes are what is judged here.
            with contextlib.suppress(ModelError):
                await talk.step()
                await talk.ask()
    return server.requests[-1].body


TWO_READS = {
    "no index": [fragment("read", A, id="1"), fragment("read", B, id="2")],
    "no index and no id": [fragment("read", A[:4]), fragment(None, A[4:]), fragment("read", B)],
    "always index 0": [fragment("read", A, index=0, id="1"), fragment("read", B, index=0, id="2")],
    "interleaved": [
        fragment("read", "", index=0, id="1"),
        fragment("read", B[:5], index=1, id="2"),
        fragment(None, A, index=0),
        fragment(None, B[5:], index=1),
    ],
    "interleaved by id alone": [
        fragment("read", A[:3], id="1"),
        fragment("read", B[:3], id="2"),
        fragment(None, A[3:], id="1"),
        fragment(None, B[3:], id="2"),
    ],
    "empty ids": [fragment("read", A, index=0, id=""), fragment("read", B, index=1, id="")],
    "constant id": [fragment("read", A, index=0, id="x"), fragment("read", B, index=1, id="x")],
    "constant id and index": [
        fragment("read", A, index=0, id="x"),
        fragment("read", "", index=0, id="x"),
        fragment(None, B, index=0),
    ],
    "a new id on each fragment": [
        fragment("read", A[:3], index=0, id="1"),
        fragment(None, A[3:], index=0, id="2"),
        fragment("read", B, index=1, id="3"),
    ],
    "the name on each fragment": [
        fragment("read", A[:3], index=0, id="1"),
        fragment("read", A[3:], index=0, id="1"),
        fragment("read", "", index=0, id="1"),
        fragment("read", B, index=1, id="2"),
    ],
    "a new id and the name on each fragment": [
        fragment("read", A[:3], index=0, id="1"),
        fragment("read", A[3:], index=0, id="2"),
        fragment("read", B, index=1, id="3"),
    ],
    "the whole call again after its pieces": [
        fragment("read", A[:3], index=0, id="1"),
        fragment(None, A[3:], index=0),
        fragment("read", A, index=0, id="1"),
        fragment("read", B, index=1, id="2"),
    ],
    "the whole message again after its pieces": [
        fragment("read", A, index=0),
        fragment("read", B, index=1),
        {"choices": [{"delta": {}, "message": {"tool_calls": [{"function": {"name": "read", "arguments": A}}]}}]},
    ],
    "a name in pieces": [fragment("re", index=0, id="1"), fragment("ad", A, index=0), fragment("read", B, index=1)],
    "objects": [fragment("read", json.loads(A), index=0), fragment("read", json.loads(B), index=1)],
    "an empty object first": [fragment("read", {}, index=0), fragment(None, A, index=0), fragment("read", B, index=1)],
}


@pytest.mark.parametrize("events", TWO_READS.values(), ids=TWO_READS)
async def test_calls_are_told_apart_and_count_beside_the_finish_reason_stop(events):
    answer = await ask_once("chat", stream(*events, delta("stop"), "[DONE]"))
    assert (answer.parts, answer.stop) == ((ToolCall("read", A), ToolCall("read", B)), "end")


@pytest.mark.parametrize("arguments", [None, "", " ", "null", {}])
async def test_missing_arguments_become_an_empty_object(arguments):
    answer = await ask_once("chat", stream(fragment("list", arguments, index=0), delta("tool_calls")))
    assert answer.parts == (ToolCall("list", "{}"),)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
async def test_comments_a_usage_only_chunk_and_chunks_of_one_byte_are_accepted(newline):
    usage = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4}}
    lines = ["\ufeff: waking up", "", 'data:{"choices":', 'data: [{"delta": {"content": "é☃\u2028"}}]}', ""]
    lines += ["event: x", f"data: {json.dumps(delta('stop'))}", "", f"data: {json.dumps(usage)}", "", "data: [DONE]"]
    answer = await ask_once("chat", RawReply([bytes([byte]) for byte in newline.join(lines).encode()]))
    assert answer == Reply((Text("é☃\u2028"),), "end", Usage(9, 2, cached_tokens=4))


async def test_a_surrogate_pair_split_across_deltas_is_joined_and_a_lone_half_is_replaced():
    halves = [delta(content="a\ud83d"), delta(content="\ude00b\udc00")]
    fault = stream(*halves, fragment("say", '{"x": "\ud83d', index=0), fragment(None, '\ude00"}', index=0), "[DONE]")
    with StrictServer([], faults={1: fault}) as server:
        async with Talk(server.model("chat")) as talk:
            answer = await talk.ask()
    assert answer.parts == (Text("a😀b\ufffd"), ToolCall("say", '{"x": "😀"}'))
    assert talk.shown == ["a", "😀b\ufffd"]


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0}, {"prompt_tokens": "many"}, {"prompt_tokens": -4}])
async def test_without_usage_there_is_a_labelled_estimate(usage):
    with StrictServer([], faults={1: stream(delta("stop", content="x" * 40) | {"usage": usage})}) as server:
        async with Talk(server.model("chat")) as talk:
            answer = await talk.ask()
    assert answer.usage == Usage(math.ceil(len(server.requests[0].raw) / 4), 10, estimated=True)


async def test_reasoning_that_is_counted_only_in_the_total_is_output():
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 50}
    assert (await ask_once("chat", stream(delta("stop", content="x") | {"usage": usage}))).usage == Usage(10, 40)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "fault",
    [
        RawReply([]),
        stream("[DONE]"),
        stream('{"choices": [{"del'),
        stream("[1]"),
        stream({"type": "content_block_delta", "choices": [{"delta": {"content": 5}}]}),
        RawReply([b'{"id": "x"}'], "application/json"),
        RawReply([b"data: ", b"x" * MAX_EVENT]),
    ],
)
async def test_a_reply_that_makes_no_sense_is_a_failed_attempt(api, fault):
    with pytest.raises(ModelError) as caught:
        await ask_once(api, fault)
    assert caught.value.fault == "transient"


@pytest.mark.parametrize("api", APIS)
async def test_a_reply_that_cannot_be_read_may_have_been_output(api):
    with pytest.raises(ModelError) as caught:
        await ask_once(api, stream('{"choices": [{"del'))
    assert caught.value.billable


async def test_an_endless_line_is_refused_for_its_size():
    with pytest.raises(ModelError, match="too large"):
        await ask_once("chat", RawReply([b"data: ", b"x" * MAX_EVENT]))


async def test_a_thought_signature_that_comes_alone_goes_back_on_its_call():
    extra = {"google": {"thought_signature": "c2ln"}}
    alone = delta(tool_calls=[{"extra_content": extra}])
    body = await sent_back("gemini", stream(fragment("read", A), alone, fragment("read", B), delta("stop")))
    assert [call.get("extra_content") for call in body["messages"][2]["tool_calls"]] == [extra, None]


async def test_gemini_gets_a_placeholder_signature_on_the_calls_of_another_model():
    foreign = AssistantMessage((Sealed("other:m", "private"), ToolCall("read", A, "call1")))
    body = await sent_back("gemini", None, [UserMessage("Go"), foreign, ToolMessage("call1", "ok")])
    signature = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert body["messages"][2]["tool_calls"][0]["extra_content"] == signature


async def test_deepseek_gets_its_reasoning_field_back_even_when_it_was_empty():
    body = await sent_back("deepseek", stream(fragment("read", A, index=0), delta("tool_calls")))
    assert body["messages"][2]["reasoning_content"] == ""


async def test_reasoning_details_go_back_as_whole_blocks_in_order():
    text, encrypted = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "zz", "index": 1}
    events = [
        delta(reasoning="I ", reasoning_details=[text | {"text": "I "}]),
        delta(reasoning="see", reasoning_details=[text | {"text": "see"}]),
        delta(reasoning_details=[text | {"signature": "sig"}, encrypted]),
        delta("stop", content="Yes"),
    ]
    assert (await sent_back("openrouter", stream(*events)))["messages"][2] == {
        "role": "assistant",
        "content": "Yes",
        "reasoning": "I see",
        "reasoning_details": [text | {"text": "I see", "signature": "sig"}, encrypted],
    }


async def test_a_responses_message_goes_back_with_its_phase():
    item = {"type": "message", "id": "m1", "phase": "commentary", "content": [{"type": "output_text", "text": "Hi"}]}
    done = {"type": "response.output_item.done", "output_index": 0, "item": item}
    body = await sent_back("openai", stream(done, {"type": "response.completed", "response": {"output": []}}))
    assert body["input"][2] == {"role": "assistant", "content": "Hi", "phase": "commentary"}


async def test_a_responses_item_that_never_finished_is_made_from_its_deltas():
    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": {"type": "function_call", "name": "read"}},
        {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": A[:5]},
        {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}},
    ]
    answer = await ask_once("responses", stream(*events))
    assert (answer.parts, answer.stop) == ((ToolCall("read", A[:5]),), "length")


def anthropic_stream(reason, *blocks):
    starts = [{"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)]
    return stream({"type": "ping"}, *starts, {"type": "message_delta", "delta": {"stop_reason": reason}})


async def test_redacted_thinking_is_kept_and_thinking_cut_before_its_signature_is_not():
    redacted = {"type": "redacted_thinking", "data": "zz"}
    answer = await ask_once(
        "anthropic", anthropic_stream("max_tokens", redacted, {"type": "thinking", "thinking": "I"})
    )
    assert [json.loads(part.payload) for part in answer.parts] == [redacted]


@pytest.mark.parametrize(
    ("reason", "fault"), [("schema_enforcement_failed", "transient"), ("model_context_window_exceeded", "overflow")]
)
async def test_an_anthropic_reply_that_must_be_discarded_gives_no_calls(reason, fault):
    with pytest.raises(ModelError) as caught:
        await ask_once("anthropic", anthropic_stream(reason, {"type": "tool_use", "name": "read", "input": {}}))
    assert (caught.value.fault, caught.value.billable) == (fault, True)
