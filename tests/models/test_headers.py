import asyncio
import re

import pytest

from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import UserMessage
from tackroom.core.model import Header, Model, ModelRequest, Provider
from tackroom.models import open_model, request_body
from tackroom.testing import Status, StrictServer, say
from tests.models.relaying import relayed
from tests.models.talk import PROMPT, Talk

SECRET = "hunter2-hunter2"
TEAM = (Header("X-Team", "search"), Header("X-Gateway-Key", env="GATEWAY_KEY"))


def lab(server, *headers, key_env=None):
    return {"lab": Provider("anthropic", server.url, key_env, headers=headers)}


@pytest.mark.parametrize(
    ("api", "environ", "expected"),
    [
        (
            "anthropic",
            {"ANTHROPIC_CUSTOM_HEADERS": "X-A: 1\r\nno colon\n X-B :b:c \n", "ANTHROPIC_WORKSPACE_ID": "wrkspc_1"},
            {"x-a": "1", "x-b": "b:c", "anthropic-workspace-id": "wrkspc_1"},
        ),
        (
            "responses",
            {"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj_1", "OPENAI_CUSTOM_HEADERS": "X-A: 1"},
            {"openai-organization": "org-1", "openai-project": "proj_1", "x-a": "1"},
        ),
        (
            "chat",
            {"OPENAI_ORG_ID": "", "ANTHROPIC_CUSTOM_HEADERS": "X-A: 1"},
            {"openai-organization": None, "x-a": None},
        ),
    ],
)
async def test_a_vendors_variables_become_headers_of_its_own_requests(api, environ, expected):
    with StrictServer([say("Hi")]) as server:
        async with Talk(server.model(api), environ=environ) as talk:
            await talk.ask()
    assert {name: server.requests[0].headers.get(name) for name in expected} == expected


async def test_a_models_headers_win_over_its_providers_whatever_their_case():
    with StrictServer([say("Hi")]) as server:
        model = Model("lab:m", api_key=server.key, headers={"x-TEAM": "ads", "USER-AGENT": "mine"})
        async with Talk(model, providers=lab(server, *TEAM), environ={"GATEWAY_KEY": SECRET}) as talk:
            await talk.ask()
    sent = server.requests[0].headers
    assert (sent["x-team"], sent["user-agent"], sent["x-gateway-key"]) == ("ads", "mine", SECRET)


async def test_a_gateways_own_authorization_stands_in_for_the_key_and_is_named_when_it_is_refused():
    with StrictServer([say("Hi")]) as server:
        model = Model("anthropic:m", server.url)
        async with Talk(model, environ={"ANTHROPIC_CUSTOM_HEADERS": f"authorization: Bearer {server.key}"}) as talk:
            await talk.ask()
        async with Talk(model, environ={"ANTHROPIC_CUSTOM_HEADERS": "Authorization: Bearer wrong"}) as talk:
            with pytest.raises(ModelError, match="Check the header Authorization in ANTHROPIC_CUSTOM_HEADERS"):
                await talk.ask()
    assert "x-api-key" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("headers", "environ", "words"),
    [
        (None, {}, "needs a value for its header X-Gateway-Key. Set GATEWAY_KEY"),
        (None, {"GATEWAY_KEY": "hunter2\r\nX-B: 1"}, "header X-Gateway-Key in GATEWAY_KEY is not one line"),
        ({"X-A": "“hunter2”"}, {"GATEWAY_KEY": "k"}, "header X-A in the model's headers is not one line"),
        ({"X-A": 1}, {"GATEWAY_KEY": "k"}, "header X-A in the model's headers is not one line"),
        ({"Bearer hunter2": "1"}, {"GATEWAY_KEY": "k"}, "a name that HTTP does not allow"),
        ({"HOST": "hunter2"}, {"GATEWAY_KEY": "k"}, "HOST in the model's headers is set by the connection"),
        (["X-A: hunter2"], {"GATEWAY_KEY": "k"}, "must map names to values"),
    ],
)
def test_a_header_that_cannot_be_sent_is_refused_without_its_value(headers, environ, words):
    providers = {"lab": Provider("chat", "https://lab.example.com", headers=TEAM)}
    with pytest.raises(UsageError, match=re.escape(words)) as caught:
        open_model(Model("lab:m", headers=headers), providers, environ)
    assert "hunter2" not in str(caught.value)


def test_a_projects_headers_come_from_its_own_secrets_and_not_from_the_servers_environment():
    providers = {"lab": Provider("chat", "https://lab.example.com", headers=TEAM)}
    with pytest.raises(UsageError, match="Set GATEWAY_KEY"):
        open_model(Model("lab:m"), providers, {"GATEWAY_KEY": SECRET}, keys={})


def test_a_request_is_rebuilt_without_any_header():
    providers = {"lab": Provider("chat", "https://lab.example.com", headers=TEAM)}
    assert b"Hello" in request_body("lab:m", providers, ModelRequest(PROMPT, [UserMessage("Hello")], 10, "s", 1))


async def test_a_refusal_that_quotes_a_secret_header_is_shown_without_it():
    with StrictServer([], faults={1: Status(400, f"Unknown token {SECRET} of search")}) as server:
        model = Model("lab:m", api_key=server.key)
        async with Talk(model, providers=lab(server, *TEAM), environ={"GATEWAY_KEY": f"Token {SECRET}"}) as talk:
            with pytest.raises(ModelError, match=re.escape("Unknown token [key] of search")):
                await talk.ask()


async def test_a_guests_request_gets_the_headers_and_the_guest_never_sees_a_secret_one():
    body = {"model": "m", "max_tokens": 10, "messages": [{"role": "user", "content": "Hello"}]}
    with StrictServer([say(f"I was sent {SECRET}")]) as server:
        providers = lab(server, *TEAM, Header("Anthropic-Beta", "ours"))
        model = Model("lab:m", api_key=server.key)
        _, _, heard = await relayed(model, body, {"GATEWAY_KEY": SECRET}, providers, {"anthropic-beta": "guests"})
    sent = server.requests[0].headers
    assert (sent["x-team"], sent["x-gateway-key"], sent["anthropic-beta"]) == ("search", SECRET, "ours,guests")
    assert b"I was sent [key]" in heard


async def test_a_proxy_gets_no_header_of_an_encrypted_request():
    heard = []

    async def proxy(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(proxy, "127.0.0.1", 0) as server:
        environ = {"HTTPS_PROXY": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        model = Model("anthropic:m", "https://models.invalid", headers={"Authorization": SECRET, "X-Key": SECRET})
        async with Talk(model, environ=environ) as talk:
            with pytest.raises(ModelError, match="the proxy answered HTTP 403"):
                await talk.ask()
    assert heard[0].startswith(b"CONNECT models.invalid:443") and SECRET.encode() not in heard[0]
