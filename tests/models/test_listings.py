"""What a model's name says of its price and limits. No request is sent, except to the strict server."""

import pytest

from tackroom import Agent, Limits
from tackroom.core.errors import UsageError
from tackroom.core.model import Model, Price, Provider
from tackroom.journal.storage.store import Store
from tackroom.models import check_model_name, dialects
from tackroom.models.endpoint import resolve
from tackroom.record.record import from_store
from tackroom.record.requests import request_at
from tackroom.testing import StrictServer, say
from tests.support.command import tackroom
from tests.support.repos import make_repository

GATEWAY = "https://gateway.example.com"
ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
PROVIDERS = {"lab": Provider("chat", GATEWAY), "priced": Provider("chat", GATEWAY, price=Price(1, 99))}
ENVIRON = {
    "AZURE_OPENAI_ENDPOINT": GATEWAY,
    "AWS_REGION": "us-east-1",
    "CLOUD_ML_REGION": "global",
    "ANTHROPIC_VERTEX_PROJECT_ID": "p",
}


def endpoint(name, environ=None, **stated):
    return resolve(Model(name, api_key="k", **stated), PROVIDERS, ENVIRON | (environ or {}))


@pytest.mark.parametrize(
    ("name", "base_model", "output_rate"),
    [
        ("anthropic:claude-sonnet-4-5-20250929", "claude-sonnet-4-5", 15),
        ("openrouter:anthropic/claude-sonnet-5.5", "claude-sonnet-5-5", 10),
        ("openrouter:google/gemini-3-flash-preview", "gemini-3-flash-preview", 3),
        ("bedrock:global.anthropic.claude-sonnet-5-5", "claude-sonnet-5-5", 10),
        ("bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", 16.5),
        (f"bedrock:{ARN}=claude-haiku-4-5", "claude-haiku-4-5", 5.5),
        (f"bedrock:{ARN}=global.anthropic.claude-sonnet-5-5", "claude-sonnet-5-5", 10),
        ("vertex:claude-sonnet-4-5@20250929", "claude-sonnet-4-5", 15),
        ("azure:prod=gpt-6.2-sol", "gpt-6.2-sol", 10),
        ("lab:fast=claude-sonnet-5-5", "claude-sonnet-5-5", 10),
        ("priced:fast=claude-sonnet-5-5", "claude-sonnet-5-5", 99),
        ("ollama:mine:8b=gpt-oss", "gpt-oss", 0),
    ],
)
def test_the_server_gets_the_name_and_the_price_goes_by_the_model(name, base_model, output_rate):
    found = endpoint(name)
    served = name.partition(":")[2].partition("=")[0]
    assert (found.model, found.base_model, found.info.price.output) == (served, base_model, output_rate)


def test_vertex_charges_a_tenth_more_outside_its_global_region():
    assert endpoint("vertex:claude-sonnet-5-5", {"CLOUD_ML_REGION": "eu"}).info.price == Price(2.2, 11, 0.11, 2.75)


@pytest.mark.parametrize(
    ("name", "dialect"),
    [
        ("openai-chat:fast=gpt-6.2-sol", dialects.OPENAI),
        ("openai-chat:fast=claude-sonnet-5-5", dialects.Dialect()),
        ("lab:fast=gpt-6.2-sol", dialects.OPENAI),
        ("lab:gpt-6.2-sol", dialects.Dialect()),
    ],
)
def test_a_gateways_alias_gets_the_dialect_of_its_model(name, dialect):
    assert endpoint(name, {"OPENAI_BASE_URL": GATEWAY}).dialect == dialect


@pytest.mark.parametrize(
    ("name", "environ", "output_rate"),
    [
        ("anthropic:claude-opus-5=claude-haiku-4-5", {}, 25),
        ("anthropic:claude-opus-5=claude-haiku-4-5", {"ANTHROPIC_BASE_URL": GATEWAY}, 25),
        ("bedrock:global.anthropic.claude-opus-5=claude-haiku-4-5", {}, 25),
        ("vertex:claude-opus-5=claude-haiku-4-5", {}, 25),
        ("anthropic:claude-opus-9=claude-haiku-4-5", {}, None),
        ("azure:prod=unheard-of", {}, None),
    ],
)
def test_a_dear_model_cannot_be_passed_off_as_a_cheap_one(name, environ, output_rate):
    price = endpoint(name, environ).info.price
    assert (price and price.output) == output_rate


@pytest.mark.parametrize("name", ["azure:=gpt-5", "azure:prod=", "azure:a=b=c", "litellm:azure/prod=gpt-5"])
def test_a_deployment_that_is_not_well_formed_is_refused(name):
    with pytest.raises(UsageError, match="=MODEL"):
        check_model_name(name, {})


@pytest.mark.parametrize(
    ("name", "window", "cap"),
    [
        ("anthropic:claude-sonnet-9", 200_000, 32_000),
        ("bedrock:us.anthropic.claude-sonnet-9", 200_000, 32_000),
        ("openai:gpt-10-nova", 200_000, 32_000),
        ("gemini:gemini-10-pro", 200_000, 32_000),
        ("azure:prod", 128_000, 16_384),
        ("lab:mine", None, 8192),
    ],
)
def test_a_hosted_model_that_no_list_has_gets_a_safe_window_and_no_price(name, window, cap):
    info = endpoint(name).info
    assert (info.context_window, info.max_output, info.price) == (window, cap, None)


@pytest.mark.parametrize(
    ("name", "stated", "limit"),
    [
        ("openai:gpt-5", {}, 272_000),
        ("anthropic:claude-haiku-5-5", {}, 100_000),
        ("openai:gpt-6.2-sol", {"price": Price(1, 1)}, 922_000),
        ("anthropic:claude-sonnet-5-5", {}, None),
        ("anthropic:claude-haiku-5-5", {"context_window": 500_000}, None),
    ],
)
def test_the_input_limit_is_the_models_own_or_its_price_threshold_unless_a_window_is_stated(name, stated, limit):
    assert endpoint(name, **stated).info.input_limit == limit


async def test_a_deployment_runs_under_a_budget_and_its_request_is_rebuilt_from_the_journal(home):
    with StrictServer([say("Hi")]) as server:
        agent = Agent(Model("azure:prod=gpt-6.2-sol", server.url, server.key), limits=Limits(budget=1))
        result = await agent.arun("Go")
    (sent,) = server.requests
    assert (result.status, sent.body["model"]) == ("finished", "prod") and result.usage.cost_usd > 0
    assert request_at(await from_store(Store(home), result.session), 1).body == sent.raw


def test_what_a_manifest_says_that_a_deployment_serves_must_be_trusted(tmp_path):
    manifest = "version: 1\nagents:\n  coder:\n    model: azure:prod=gpt-5-nano\n"
    project = make_repository(tmp_path / "project", {"tackroom.yaml": manifest})
    refused = tackroom(project, "run", "Go", code=2)
    assert "count the cost of azure:prod at the price of gpt-5-nano" in refused.err


def test_a_providers_alias_that_is_a_dearer_models_name_costs_what_that_does():
    lab = {"lab": Provider("anthropic", "https://models.example.com")}
    assert resolve(Model("lab:claude-opus-5=claude-haiku-4-5"), lab, {}).info.price.output == 25


def test_a_parameter_in_a_servers_own_name_for_a_model_is_sent_whole():
    check_model_name(name := "openai-chat:m?rev=2&size=s", {})
    assert resolve(Model(name, "https://models.example.com"), {}, {}).model == "m?rev=2&size=s"
