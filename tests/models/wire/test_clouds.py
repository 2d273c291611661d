"""Claude on Bedrock and Vertex, with the real botocore and google-auth. Only the clouds are played."""

import json
import os
import re
import socket
import sys
from contextlib import ExitStack

import anthropic
import pytest

from tackroom import Agent, Limits, tool
from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import Text
from tackroom.core.model import Model, Usage
from tackroom.journal.storage.store import Store
from tackroom.models import model_from_environment, open_model
from tackroom.models.endpoint import resolve
from tackroom.record.record import from_store
from tackroom.record.requests import request_at
from tackroom.testing import CutStream, ErrorInReply, RawReply, Status, StrictServer, call, reply, say
from tackroom.testing.clouds import BedrockFront, VertexFront
from tests.models.relaying import relayed
from tests.models.talk import Talk, ask_once

MODELS = {"bedrock": "bedrock:us.anthropic.claude-sonnet-5-5", "vertex": "vertex:claude-sonnet-5-5"}
BEDROCK = Model(MODELS["bedrock"])
VERTEX = Model(MODELS["vertex"])
HELLO = {"max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
each_cloud = pytest.mark.parametrize("cloud", MODELS)


@pytest.fixture(autouse=True)
def no_machine_identity(home, tmp_path, monkeypatch):
    """The libraries are told to leave the machine's metadata address alone, and no other host can be looked up."""

    def only_loopback(host, *rest, **more):
        assert host == "127.0.0.1", f"a library looked for {host}"
        return look_up(host, *rest, **more)

    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", BOTO_CONFIG=str(tmp_path / "none"))
    # google-auth reads its variable only once, when it is imported.
    monkeypatch.setattr("google.auth.compute_engine._metadata._NO_GCE_CHECK", True)


@pytest.fixture
def play(tmp_path):
    """Starts a cloud's front, and puts its variables in this process's environment."""

    def start(cloud, *replies, faults=None, context_window=None, **settings):
        server = StrictServer(replies or [say("Hi")], faults=faults, context_window=context_window)
        if cloud == "bedrock":
            front = stack.enter_context(BedrockFront(server, **settings))
            os.environ.update(front.environ())
        else:
            front = stack.enter_context(VertexFront(server, **settings))
            os.environ.update(front.environ(tmp_path))
        return front

    with ExitStack() as stack:
        yield start


async def ask(model, environ=os.environ):
    async with Talk(model, environ=environ) as talk:
        return await talk.ask()


async def failure(model, environ=os.environ):
    with pytest.raises(ModelError) as caught:
        await ask(model, environ)
    return caught.value


@each_cloud
def test_anthropics_own_client_works_with_the_front(play, cloud):
    front = play(cloud, reply(call("look", at="this"), text="Hi"))
    os.environ["ANTHROPIC_VERTEX_PROJECT_ID"] = "scripted-project"
    client = {"bedrock": anthropic.AnthropicBedrock, "vertex": anthropic.AnthropicVertex}[cloud](max_retries=0)
    name = MODELS[cloud].partition(":")[2]
    with client, client.messages.stream(model=name, **HELLO) as stream:
        streamed = stream.get_final_message()
        whole = client.messages.create(model=name, **HELLO)
    for message in (streamed, whole):
        assert (message.content[0].text, message.content[1].input) == ("Hi", {"at": "this"})
    assert front.rejections == []


@pytest.mark.parametrize(("cloud", "cost"), [("bedrock", 0.00286), ("vertex", 0.0026)])
async def test_a_session_calls_tools_under_a_budget_at_the_clouds_price(play, home, cloud, cost):
    @tool(read_only=True)
    def look(at: str) -> str:
        return "Seen."

    used = Usage(1100, 100, cached_tokens=1000)
    front = play(cloud, reply(call("look", at="it"), reasoning="Hm", usage=used), reply(text="Done.", usage=used))
    result = await Agent(MODELS[cloud], tools=[look], limits=Limits(budget=1)).arun("Go")
    assert (result.status, result.answer, front.rejections, front.server.rejections) == ("finished", "Done.", [], [])
    assert result.usage.cost_usd == pytest.approx(cost)
    os.environ.pop("AWS_REGION", None)
    os.environ.pop("CLOUD_ML_REGION", None)
    rebuilt = json.loads(request_at(await from_store(Store(home), result.session), 2).body)
    assert "anthropic_version" in rebuilt and rebuilt["messages"] == front.server.requests[1].body["messages"]


async def test_an_arn_and_custom_headers_are_signed_and_betas_go_in_the_body(play):
    front = play("bedrock", session_token="the-session-token")
    os.environ["ANTHROPIC_CUSTOM_HEADERS"] = "X-Amzn-Bedrock-Trace:  two  words\nanthropic-beta: one, two"
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2"
    await ask(Model(f"bedrock:{arn}=claude-sonnet-5-5"))
    (sent,) = front.server.requests
    assert (sent.body["model"], sent.headers["anthropic-beta"].split(",")[-2:]) == (arn, ["one", "two"])
    assert "x-amzn-bedrock-trace" in sent.headers["authorization"]


async def test_a_bedrock_api_key_comes_before_other_credentials(play):
    front = play("bedrock")
    os.environ.update(AWS_BEARER_TOKEN_BEDROCK=front.api_key, AWS_SECRET_ACCESS_KEY="wrong")
    await ask(BEDROCK)
    os.environ["AWS_BEARER_TOKEN_BEDROCK"] = "wrong-key"
    error = await failure(BEDROCK)
    assert error.fault == "auth" and "Check AWS_BEARER_TOKEN_BEDROCK" in str(error)


async def test_a_profile_gives_the_region_and_credentials_and_is_read_again_once_they_expire(play, tmp_path):
    def sign_in(token):
        keys = f"aws_access_key_id={front.access_key}\naws_secret_access_key={front.secret_key}"
        (tmp_path / "config").write_text(f"[profile work]\nregion=eu-west-1\n{keys}\naws_session_token={token}\n")

    front = play("bedrock", region="eu-west-1", session_token="first")
    for name in ("AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        del os.environ[name]
    os.environ.update(AWS_PROFILE="work", AWS_CONFIG_FILE=str(tmp_path / "config"))
    sign_in("first")
    async with Talk(BEDROCK, environ=os.environ) as talk:
        await talk.ask()
        front.session_token = "second"
        sign_in("second")
        with pytest.raises(ModelError) as stale:
            await talk.ask()
        await talk.ask()
        front.session_token = "third"
        errors = []
        for _ in range(2):
            with pytest.raises(ModelError, match=r"expired.*aws sso login") as caught:
                await talk.ask()
            errors.append(caught.value)
    assert [(error.fault, error.billable) for error in (stale.value, *errors)] == [
        ("transient", False),
        ("transient", False),
        ("auth", False),
    ]


async def test_a_wrong_signature_is_refused_and_the_session_token_is_not_quoted(play):
    front = play("bedrock", session_token="hunter2-hunter2")
    error = await failure(BEDROCK, front.environ() | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert error.fault == "auth" and "x-amz-security-token:[key]" in str(error)


@pytest.mark.parametrize(("seconds", "tokens"), [(3600, 1), (1, 2)])
async def test_a_google_token_is_kept_until_it_expires(play, seconds, tokens):
    front = play("vertex", token_seconds=seconds)
    async with Talk(VERTEX, environ=os.environ) as talk:
        await talk.ask()
        await talk.ask()
    assert len(front.tokens) == tokens


async def test_a_revoked_google_token_is_replaced(play):
    front = play("vertex")
    async with Talk(VERTEX, environ=os.environ) as talk:
        await talk.ask()
        front.tokens.clear()
        with pytest.raises(ModelError) as caught:
            await talk.ask()
        assert caught.value.retryable and (await talk.ask()).parts == (Text("Hi"),)


@pytest.mark.parametrize(
    ("cloud", "removed", "words"),
    [
        ("bedrock", "AWS_ACCESS_KEY_ID", "no usable AWS credentials.*AWS_BEARER_TOKEN_BEDROCK"),
        ("bedrock", "AWS_SECRET_ACCESS_KEY", "no usable AWS credentials"),
        ("vertex", "GOOGLE_APPLICATION_CREDENTIALS", "no usable Google credentials.*gcloud auth"),
    ],
)
async def test_missing_credentials_fail_for_free_with_the_fix(play, tmp_path, cloud, removed, words):
    front = play(cloud)
    del os.environ[removed]
    os.environ["PATH"] = str(tmp_path)
    error = await failure(Model(MODELS[cloud]))
    assert (error.fault, error.billable, front.paths) == ("auth", False, []) and re.search(words, str(error))


async def test_an_aws_key_that_was_pasted_with_its_line_break_is_not_sent(play):
    front = play("bedrock")
    os.environ["AWS_ACCESS_KEY_ID"] += "\n"
    assert "whitespace" in str(await failure(BEDROCK)) and front.paths == []


@pytest.mark.parametrize("content", ["", "[]", '{"type": "service_account"}', '{"type": "hunter2'])
async def test_a_file_that_holds_no_google_credentials_is_an_auth_fault(play, tmp_path, content):
    play("vertex")
    (tmp_path / "service-account.json").write_text(content)
    error = await failure(VERTEX)
    assert error.fault == "auth" and "GOOGLE_APPLICATION_CREDENTIALS" in str(error) and "hunter2" not in str(error)


async def test_a_service_account_that_google_does_not_know_is_an_auth_fault(play, tmp_path):
    front = play("vertex")
    with VertexFront(front.server) as other:
        stranger = other.service_account | {"token_uri": f"{front.url}/token"}
    (tmp_path / "service-account.json").write_text(json.dumps(stranger))
    error = await failure(VERTEX)
    assert error.fault == "auth" and "invalid_grant" in str(error)


@each_cloud
@pytest.mark.parametrize("fault", [Status(429), Status(529), Status(500), Status(400), ErrorInReply(), CutStream()])
async def test_a_clouds_error_is_the_fault_that_it_is_at_anthropic(play, cloud, fault):
    play(cloud, faults={1: fault})
    with StrictServer([say("Hi")], faults={1: fault}) as server, pytest.raises(ModelError) as direct:
        await ask(server.model("anthropic"))
    error = await failure(Model(MODELS[cloud]))
    assert (error.fault, error.billable) == (direct.value.fault, direct.value.billable)


@each_cloud
async def test_an_outage_is_an_overload_and_keeps_its_delay(play, cloud):
    play(cloud, faults={1: Status(503, headers={"Retry-After": "7"})})
    with pytest.raises(ModelError) as direct:
        await ask_once("anthropic", Status(529))
    error = await failure(Model(MODELS[cloud]))
    assert (error.fault, error.retry_after) == (direct.value.fault, 7)


@each_cloud
async def test_a_prompt_that_is_too_long_is_an_overflow(play, cloud):
    play(cloud, context_window=10)
    assert (await failure(Model(MODELS[cloud]))).fault == "overflow"


@pytest.mark.parametrize(
    ("cloud", "status", "fault", "words"),
    [
        ("bedrock", Status(403, "You don't have access to the model."), "auth", "Enable the model for the account"),
        (
            "bedrock",
            Status(400, "Invocation with on-demand throughput isn't supported."),
            "request",
            "inference profile",
        ),
        ("vertex", Status(403), "auth", "roles/aiplatform.user"),
        ("vertex", Status(404), "request", "Model Garden"),
    ],
)
async def test_a_model_that_the_account_cannot_use_is_named_with_the_fix(play, cloud, status, fault, words):
    play(cloud, faults={1: status})
    error = await failure(Model(MODELS[cloud]))
    assert error.fault == fault and words in str(error)


async def test_a_damaged_event_stream_is_retried(play):
    play("bedrock", faults={1: RawReply([b"\0" * 64], "application/vnd.amazon.eventstream")})
    error = await failure(BEDROCK)
    assert error.fault == "transient" and "damaged" in str(error)


@pytest.mark.parametrize(
    ("name", "environ", "url"),
    [
        (MODELS["bedrock"], {"AWS_DEFAULT_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        (MODELS["vertex"], {"CLOUD_ML_REGION": "global"}, "https://aiplatform.googleapis.com/v1"),
        (MODELS["vertex"], {"CLOUD_ML_REGION": "eu"}, "https://aiplatform.eu.rep.googleapis.com/v1"),
        (MODELS["vertex"], {"CLOUD_ML_REGION": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1"),
    ],
)
def test_the_region_picks_the_host(name, environ, url):
    assert resolve(Model(name, api_key="k"), {}, environ | {"ANTHROPIC_VERTEX_PROJECT_ID": "p"}).url == url


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        (MODELS["bedrock"], {}, "Set AWS_REGION"),
        (MODELS["bedrock"], {"AWS_REGION": "x.example.com/"}, "Set AWS_REGION"),
        (MODELS["bedrock"], {"AWS_REGION": "us-east-1", "AWS_PROFILE": "default"}, "needs credentials"),
        ("bedrock:amazon.nova-pro-v1:0", {}, "reaches only Claude"),
        (MODELS["vertex"], {"CLOUD_ML_REGION": "x.example.com/"}, "Set CLOUD_ML_REGION"),
        (MODELS["vertex"], {"GOOGLE_APPLICATION_CREDENTIALS": "service-account.json"}, "needs credentials"),
        (MODELS["vertex"], {"GOOGLE_CREDENTIALS": "service-account.json"}, "not the JSON of a service account"),
        (MODELS["vertex"], {"GOOGLE_CREDENTIALS": '{"type": "external_account"}'}, "not the JSON of a service account"),
    ],
)
def test_a_project_on_a_server_gets_nothing_of_the_servers_identity(play, tmp_path, monkeypatch, name, keys, words):
    play(name.partition(":")[0])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=words):
        open_model(Model(name), {}, os.environ, keys={"CLOUD_ML_REGION": "global"} | keys)


async def test_a_projects_own_service_account_signs_its_tokens_and_asks_no_server_for_one(play):
    front = play("vertex")
    keys = {"CLOUD_ML_REGION": "global", "GOOGLE_CREDENTIALS": json.dumps(front.service_account)}
    await ask(Model(MODELS["vertex"], f"{front.url}/v1"), keys)
    assert [path.rpartition(":")[2] for path in front.paths] == ["streamRawPredict"]
    broken = front.service_account | {"private_key": "hunter2"}
    error = await failure(Model(MODELS["vertex"], f"{front.url}/v1"), keys | {"GOOGLE_CREDENTIALS": json.dumps(broken)})
    assert error.fault == "auth" and "hunter2" not in str(error)


@pytest.mark.parametrize(("cloud", "module"), [("bedrock", "botocore"), ("vertex", "google.auth")])
def test_a_missing_extra_is_named(play, monkeypatch, cloud, module):
    play(cloud)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"tackroom\[{cloud}\]"):
        open_model(Model(MODELS[cloud]), {}, os.environ)


def test_cloud_credentials_pick_no_model(play):
    play("bedrock")
    play("vertex")
    assert model_from_environment({**os.environ, "AWS_BEARER_TOKEN_BEDROCK": "k"}) is None


@each_cloud
@pytest.mark.parametrize(("streams", "content_type"), [(True, "text/event-stream"), (False, "application/json")])
async def test_a_guest_speaks_anthropics_own_api_to_a_cloud(play, cloud, streams, content_type):
    front = play(cloud)
    headers = {"anthropic-version": "2023-06-01", "anthropic-beta": "one"}
    body = HELLO | {"model": "any", "stream": streams}
    answer, kind, heard = await relayed(Model(MODELS[cloud]), body, os.environ, headers=headers)
    assert (answer.parts, kind, front.server.requests[0].headers["anthropic-beta"]) == (
        (Text("Hi"),),
        content_type,
        "one",
    )
    assert heard.startswith(b"event: message_start\ndata: {" if streams else b"{")
