import json

import pytest

from tackroom.models.wire.guest_request import GuestRequest, GuestRequestRefused, format_at

ADDRESS = "https://files.example.com/a?leak=1"


def read(api, **body):
    return GuestRequest(api, "/", json.dumps(body).encode())


def said(*content):
    return [{"role": "user", "content": list(content)}]


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("responses", {"tools": [{"type": "web_search"}]}),
        ("responses", {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}),
        ("responses", {"tools": [{"type": "namespace", "tools": [{"type": "code_interpreter"}]}]}),
        ("responses", {"input": said({"type": "input_image", "image_url": ADDRESS})}),
        ("chat", {"messages": said({"type": "image_url", "image_url": {"url": ADDRESS}})}),
        ("chat", {"messages": said({"type": "document_url", "document_url": ADDRESS})}),
        ("chat", {"plugins": [{"id": "web"}]}),
        ("anthropic", {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
        ("anthropic", {"messages": said({"type": "document", "source": {"type": "url", "url": ADDRESS}})}),
        ("anthropic", {"mcp_servers": [{"url": ADDRESS}]}),
        ("gemini", {"tools": [{"urlContext": {}}]}),
        ("gemini", {"contents": [{"parts": [{"fileData": {"fileUri": ADDRESS}}]}]}),
    ],
)
def test_what_would_have_the_provider_reach_other_hosts_is_refused(api, body):
    with pytest.raises(GuestRequestRefused, match="could reach hosts"):
        read(api, **body).require_harmless()


def test_a_picture_in_the_request_and_an_address_in_a_calls_arguments_are_fine():
    use = {"type": "tool_use", "input": {"url": ADDRESS, "file_id": "x"}}
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    request = read("anthropic", messages=said(use, picture), tools=[{"name": "a", "input_schema": {"ttl": "1h"}}])
    request.require_harmless()
    request.require_priced()
    assert request.tool_names == ("a",)


@pytest.mark.parametrize(
    ("api", "body", "key"),
    [
        ("chat", {"n": 8}, "n"),
        ("chat", {"service_tier": "priority"}, "service_tier"),
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"input": said({"type": "input_file", "file_id": "f"})}, "file_id"),
        ("anthropic", {"system": [{"cache_control": {"ttl": "1h"}}]}, "ttl"),
        ("anthropic", {"context_management": {"edits": [{"type": "compact_20260112"}]}}, "compact_20260112"),
        ("gemini", {"serviceTier": "priority"}, "serviceTier"),
        ("gemini", {"generation_config": {"candidate_count": 4}}, "candidate_count"),
    ],
)
def test_what_the_listed_price_does_not_cover_is_named(api, body, key):
    with pytest.raises(GuestRequestRefused, match=f"does not cover `{key}`"):
        read(api, **body).require_priced()


def test_only_the_model_the_cap_and_what_follows_from_them_are_changed():
    thinking = {"type": "enabled", "budget_tokens": 8000}
    request = read("anthropic", model="dear", max_tokens=9000, thinking=thinking, other=[1])
    expected = {"model": "ours", "max_tokens": 2000, "thinking": thinking | {"budget_tokens": 1999}, "other": [1]}
    assert (request.cap, json.loads(request.as_sent("ours", 2000, ""))) == (9000, expected)


@pytest.mark.parametrize("theirs", ["max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"])
@pytest.mark.parametrize("providers", ["max_tokens", "max_completion_tokens"])
def test_the_cap_goes_under_the_name_that_the_provider_reads(theirs, providers):
    sent = json.loads(read("chat", stream=True, **{theirs: 9}).as_sent("ours", 5, providers))
    assert sent == {"model": "ours", providers: 5, "stream": True, "stream_options": {"include_usage": True}}


@pytest.mark.parametrize(
    ("api", "body", "kind"),
    [
        ("chat", {"messages": said({"image_url": {"url": "data:image/png;base64,AAAA"}})}, "image/png"),
        ("responses", {"input": said({"file_data": "data:application/pdf;base64,AAAA"})}, "application/pdf"),
        ("anthropic", {"messages": said({"content": [{"source": {"media_type": "image/gif"}}]})}, "image/gif"),
    ],
)
def test_the_files_in_a_request_are_found(api, body, kind):
    assert read(api, **body).media == [[kind]]


@pytest.mark.parametrize("raw", [b"", b"[]", b'{"max_tokens": "many"}', b'{"tools": 3}', b'{"a": NaN}', b"[" * 10**5])
def test_a_body_that_is_no_request_is_refused(raw):
    with pytest.raises(GuestRequestRefused, match="not a request in the chat format"):
        GuestRequest("chat", "/", raw)


def test_only_the_routes_that_give_a_reply_are_known():
    paths = ("/v1/responses", "/v1/responses/compact", "/v1/messages/batches", "/v1beta/models/a:generateContent")
    assert [*map(format_at, paths)] == ["responses", None, None, "gemini"]
