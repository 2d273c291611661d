import base64
from dataclasses import replace

import pytest

from tackroom.core.errors import ModelError
from tackroom.core.messages import AssistantMessage, Image, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import Model, ModelRequest, Provider
from tackroom.models import request_body
from tackroom.models.repairs import IMAGE_NOTE
from tackroom.testing import Status, StrictServer, reply, say, shell
from tests.models.talk import APIS, PROMPT, Talk, stream
from tests.support.pictures import image, picture

RED, BLUE, GREEN = image("red"), image("blue"), image("green")


def encoded(data):
    return base64.b64encode(data).decode()


def received(request):
    return [Image(each.media_type, encoded(each.data)) for each in request.images]


@pytest.mark.parametrize("api", APIS)
async def test_images_of_a_message_and_of_parallel_results_arrive_and_each_request_extends_the_last(api):
    with StrictServer([reply(shell("a"), shell("b"), shell("c"), reasoning="Why"), shell("d"), say("Done.")]) as server:
        async with Talk(server.model(api), [UserMessage("Look.", images=(RED,))]) as talk:
            await talk.step()
            talk.messages[-3] = replace(talk.messages[-3], images=(BLUE,))
            talk.messages[-2] = replace(talk.messages[-2], text="", failed=True, images=(GREEN, RED))
            talk.messages.append(UserMessage("And hurry."))
            await talk.step()
        async with Talk(server.model(api), talk.messages) as restarted:
            await restarted.step()
    assert [received(each) for each in server.requests] == [[RED], *[[RED, BLUE, GREEN, RED]] * 2]
    server.assert_each_request_extends_the_last()


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (Image("image/png", encoded(b"<html>")), "not a valid image/png"),
        (Image("image/jpeg", RED.data), "not a valid image/jpeg"),
        (Image("image/png", "not base64"), "not a valid"),
        (Image("image/png", encoded(picture((8001, 1)))), "over 8000 pixels"),
    ],
    ids=["html", "wrong type", "no base64", "too wide"],
)
async def test_the_strict_server_refuses_a_bad_image(api, bad, why):
    history = [
        UserMessage("Go."),
        AssistantMessage((ToolCall("shell", "{}", "c"),)),
        ToolMessage("c", "", images=(bad,)),
    ]
    with StrictServer([]) as server:
        async with Talk(server.model(api), history) as talk:
            with pytest.raises(ModelError, match=why):
                await talk.ask()


async def refused(talk):
    with pytest.raises(ModelError, match="Images are left out") as raised:
        await talk.ask()
    assert raised.value.retryable and raised.value.repaired


@pytest.mark.parametrize("api", APIS)
async def test_a_model_that_refuses_images_gets_notes_also_from_a_later_process(api):
    with StrictServer([shell("a"), say("Done.")], vision=False) as server:
        async with Talk(server.model(api), [UserMessage("Look.", images=(RED,))]) as talk:
            await refused(talk)
            await talk.step()
        talk.messages[-1] = replace(talk.messages[-1], images=(BLUE,))
        async with Talk(server.model(api), talk.messages) as restarted:
            await restarted.step()
    assert len(server.rejections) == 1 and server.requests[-1].raw.count(IMAGE_NOTE.encode()) == 2
    del server.requests[0]
    server.assert_each_request_extends_the_last()


async def test_images_that_were_accepted_stay_since_signed_thinking_is_bound_to_them():
    script = [reply(shell("a"), reasoning="Why"), say("Done.")]
    with StrictServer(script, faults={2: Status(400, "Too many pictures")}) as server:
        async with Talk(server.model("anthropic"), [UserMessage("Look.", images=(RED,))]) as talk:
            await talk.step()
            talk.messages[-1] = replace(talk.messages[-1], images=(BLUE,))
            await refused(talk)
            await talk.step()
    assert received(server.requests[-1]) == [RED] and not server.rejections


async def test_after_a_switch_to_a_model_without_sight_the_old_images_go_too():
    seen = [UserMessage("Look.", images=(RED,)), AssistantMessage(()), UserMessage("Again.", images=(BLUE,))]
    with StrictServer([say("-"), say("Done.")], vision=False) as server:
        async with Talk(server.model("chat"), seen) as talk:
            await refused(talk)
            await refused(talk)
            await talk.step()
    assert server.requests[-1].raw.count(IMAGE_NOTE.encode()) == 2


async def test_only_a_failure_that_images_can_explain_takes_them_away():
    faults = {
        1: Status(503),
        2: Status(400, "Bad tool"),
        3: Status(400, "Bad tool"),
        4: Status(500, "image input is off"),
    }
    with StrictServer([say("Done.")], faults=faults) as server:
        async with Talk(server.model("chat", "vision-9b"), [UserMessage("Look.", images=(RED,))]) as talk:
            for fault in ("transient", "transient", "request", "transient"):
                with pytest.raises(ModelError) as raised:
                    await talk.ask()
                assert raised.value.fault == fault
            await talk.ask()
    assert [len(each.images) for each in server.requests] == [1, 1, 0, 1, 0]


async def test_an_estimate_counts_an_image_as_one_and_not_by_its_bytes():
    heavy = Image("image/png", encoded(picture() + bytes(500_000)))
    with StrictServer([], faults={1: stream({"choices": [{"delta": {"content": "Hi"}}]}, "[DONE]")}) as server:
        async with Talk(server.model("chat"), [UserMessage("Look.", images=(heavy,))]) as talk:
            usage = (await talk.ask()).usage
    assert usage.estimated and 1600 < usage.input_tokens < 1800


@pytest.mark.parametrize("api", APIS)
async def test_request_body_is_what_the_server_gets_and_needs_no_key(api):
    with StrictServer([reply(shell("a"), reasoning="Why"), say("Done.")]) as server:
        providers = {"lab": Provider(api, server.base_url(api), "LAB_KEY")}
        first = [UserMessage("Look.", images=(RED,))]
        async with Talk(Model("lab:m"), first, providers=providers, environ={"LAB_KEY": server.key}) as talk:
            await talk.step()
            await talk.ask()
    assert (
        request_body("lab:m", providers, ModelRequest(PROMPT, talk.messages, 1000, "session1", 2))
        == server.requests[1].raw
    )


def test_request_body_knows_each_vendors_dialect_and_is_none_for_other_models():
    request = ModelRequest(PROMPT, [UserMessage("Hi")], 1000, "session1", 1)
    assert all(b'"prompt_cache_key"' in request_body(name, {}, request) for name in ("openai:gpt-6", "azure:mine"))
    assert [request_body(name, {}, request) for name in ("local", "scripted:x", "litellm:a/b")] == [None] * 3
