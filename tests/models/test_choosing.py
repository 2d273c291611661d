import re
import subprocess
import sys
from dataclasses import replace

import pytest

from tackroom.core.errors import UsageError
from tackroom.core.model import Model, ModelInfo, Price, Provider
from tackroom.models import check_model_name, describe_choices, model_from_environment, open_model
from tackroom.models.endpoint import resolve
from tackroom.testing import StrictServer, say
from tests.models.talk import Talk

LAB = {"lab": Provider("chat", "http://lab.example.com/v1", "LAB_KEY", 32768, 4096, Price(0.2, 0.6))}


@pytest.mark.parametrize(
    ("name", "environ", "words"),
    [
        ("", {}, "name is empty"),
        ("gpt-5", {}, "names no provider. Write it as PROVIDER:NAME"),
        ("antropic:x", {}, "Did you mean 'anthropic'?"),
        ("lob:x", {}, "Did you mean 'lab'?"),
        ("openai", {}, "Write it as openai:NAME"),
        ("scripted:", {}, "Write it as scripted:FILE"),
        ("openai: gpt-5", {}, "holds a space"),
        ("litellm:x", {}, "litellm:PROVIDER/NAME"),
        ("local:huge", {}, "neither a directory nor a Hugging Face id"),
        ("anthropic:x", {}, "Set ANTHROPIC_API_KEY"),
        ("openai-chat:x", {"OPENAI_API_KEY": ""}, "Set OPENAI_API_KEY"),
        ("lab:x", {}, "Set LAB_KEY"),
        ("lab:x", {"LAB_KEY": "hunter2\n"}, "LAB_KEY holds whitespace"),
        ("lab:x", {"LAB_KEY": "“hunter2”"}, "not ASCII"),
        ("azure:x", {}, "Set AZURE_OPENAI_ENDPOINT"),
        ("openai:x", {"OPENAI_BASE_URL": "hunter2"}, "OPENAI_BASE_URL is not an HTTP URL"),
        ("openai:x", {"OPENAI_BASE_URL": "http://example.com:port"}, "not an HTTP URL"),
        ("openai:x", {"OPENAI_BASE_URL": "http://a..example.com"}, "not an HTTP URL"),
        ("openai:x", {"OPENAI_BASE_URL": "https://me:hunter2@example.com"}, "user name or password"),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_the_fix_and_without_the_secret(name, environ, words):
    with pytest.raises(UsageError, match=re.escape(words)) as caught:
        open_model(Model(name), LAB, environ)
    assert "hunter2" not in str(caught.value)


def test_a_name_is_checked_without_its_key_or_its_file():
    for name in ("anthropic:x", "lab:x", "local", "local:tiny", "scripted:no such file.yaml", "ollama:qwen3:8b"):
        check_model_name(name, LAB)
    with pytest.raises(UsageError, match="no provider called 'lab'"):
        check_model_name("lab:x", {})


@pytest.mark.parametrize(
    ("name", "environ", "url"),
    [
        ("anthropic:m", {}, "https://api.anthropic.com/v1/messages"),
        ("anthropic:m", {"ANTHROPIC_BASE_URL": "https://example.com/a/v1/"}, "https://example.com/a/v1/messages"),
        ("openai:m", {}, "https://api.openai.com/v1/responses"),
        (
            "openai-chat:m",
            {"OPENAI_BASE_URL": "http://example.com/chat/completions"},
            "http://example.com/chat/completions",
        ),
        (
            "azure:m",
            {"AZURE_OPENAI_ENDPOINT": "https://example.com/?v=1"},
            "https://example.com/openai/v1/responses?v=1",
        ),
        ("ollama:m", {}, "http://127.0.0.1:11434/api/chat"),
        ("ollama:m", {"OLLAMA_HOST": "gpu.example.com"}, "http://gpu.example.com:11434/api/chat"),
        ("ollama:m", {"OLLAMA_HOST": "gpu.example.com:80"}, "http://gpu.example.com:80/api/chat"),
    ],
)
def test_a_base_url_is_taken_in_each_usual_form(name, environ, url):
    assert resolve(Model(name, api_key="k"), {}, environ).url == url


@pytest.mark.parametrize(
    ("name", "url_variable", "key_variable", "header"),
    [
        ("anthropic:m", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "x-api-key"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "authorization"),
        ("openai:gpt-5", "OPENAI_BASE_URL", "OPENAI_API_KEY", "authorization"),
        ("openai-chat:gpt-5", "OPENAI_BASE_URL", "OPENAI_API_KEY", "authorization"),
        ("gemini:m", "GEMINI_BASE_URL", "GOOGLE_API_KEY", "authorization"),
        ("openrouter:a/m", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", "authorization"),
        ("deepseek:m", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY", "authorization"),
        ("azure:m", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "api-key"),
    ],
)
async def test_each_preset_makes_a_request_that_the_strict_server_accepts(name, url_variable, key_variable, header):
    with StrictServer([say("Hi")]) as server:
        async with Talk(Model(name), environ={url_variable: server.url, key_variable: server.key}) as talk:
            await talk.ask()
    (request,) = server.requests
    assert [name for name, value in request.headers.items() if server.key in value] == [header]
    assert request.body["model"] == name.partition(":")[2]


@pytest.mark.parametrize(
    ("name", "fields"),
    [("gpt-5", {"max_completion_tokens": 1000, "prompt_cache_key": "session1"}), ("llama", {"max_tokens": 1000})],
)
async def test_only_openais_own_models_get_its_dialect(name, fields):
    with StrictServer([say("Hi")]) as server:
        async with Talk(server.model("chat", name)) as talk:
            await talk.ask()
    common = ("model", "stream", "stream_options", "tools", "messages")
    assert {key: value for key, value in server.requests[0].body.items() if key not in common} == fields


@pytest.mark.parametrize(
    ("model", "info"),
    [
        (Model("lab:m"), ModelInfo("lab:m", 4096, 32768, Price(0.2, 0.6))),
        (Model("lab:m", max_output=9, context_window=99, price=Price(1, 2)), ModelInfo("lab:m", 9, 99, Price(1, 2))),
        (Model("bare:gpt-4o"), ModelInfo("bare:gpt-4o", 16384)),
        (Model("openai:unheard-of", api_key="k"), ModelInfo("openai:unheard-of", 16384, 128000, None, True)),
        (Model("openai:gpt-4o", api_key="k"), ModelInfo("openai:gpt-4o", 16384, 128000, Price(2.5, 10, 1.25), True)),
        (Model("ollama:m", context_window=4096), ModelInfo("ollama:m", 1024, 4096, Price(0, 0))),
        (Model("local:tiny"), ModelInfo("local:tiny", 512, 8192, Price(0, 0))),
    ],
)
def test_a_models_own_settings_come_before_its_providers_and_the_price_list(model, info):
    providers = LAB | {"bare": Provider("chat", "http://bare.example.com")}
    assert replace(open_model(model, providers, {"LAB_KEY": "k"}).info, cache_minimum=None) == info


@pytest.mark.parametrize(
    ("environ", "choice"),
    [
        ({"OPENAI_API_KEY": "", "TACKROOM_MODEL": " "}, None),
        ({"TACKROOM_MODEL": "local", "OPENAI_API_KEY": "k"}, ("local", "TACKROOM_MODEL is set")),
        ({"DEEPSEEK_API_KEY": "k", "OPENAI_API_KEY": "k"}, ("openai:gpt-6.2-sol", "OPENAI_API_KEY is set")),
    ],
)
def test_the_environment_implies_a_model(environ, choice):
    assert model_from_environment(environ) == choice


def test_the_choices_give_the_download_sizes():
    assert re.findall(r"download of (.*)", describe_choices()) == ["3.4 GB", "272 MB"]


@pytest.mark.parametrize(
    ("code", "imported"),
    [
        ("import tackroom.testing", []),
        ("open_model(Model('local:tiny'), {}, {})", []),
        ("open_model(Model('anthropic:claude-sonnet-5-5', api_key='k'), {}, {})", ["aiohttp"]),
        ("open_model(Model('azure:prod=gpt-6.2-sol', 'http://example.com', 'k'), {}, {})", ["aiohttp"]),
        (
            "open_model(Model('bedrock:us.anthropic.claude-opus-5', api_key='k'), {}, {'AWS_REGION': 'us-east-1'})",
            ["aiohttp", "botocore"],
        ),
        ("open_model(Model('openai-chat:mine', 'http://example.com'), {}, {})", ["aiohttp"]),
    ],
)
def test_heavy_libraries_are_imported_only_when_needed(code, imported):
    heavy = ["aiohttp", "anthropic", "botocore", "genai_prices", "google.auth", "huggingface_hub", "mistralrs"]
    heavy += ["openai", "pydantic"]
    program = f"""
import sys
from tackroom.core.model import Model
from tackroom.models import open_model
{code}
print(*(name for name in {heavy} if name in sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == imported
