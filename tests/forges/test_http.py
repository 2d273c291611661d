"""`ForgeHttp`, against scripted servers on loopback."""

import json
import time
from contextlib import ExitStack

import pytest

from tackroom.forges import http as module
from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.http import ForgeHttp
from tests.support.servers import COMPANY, company_proxy, serving

TOKEN = "dummy-token"
OK = (200, {}, b"[1]")
DROP = None


@pytest.fixture
async def scripted(monkeypatch):
    """Gives a client and its server, which sends these replies in turn, and then the last one again."""
    monkeypatch.setattr(module, "RETRY_SECONDS", (0, 0))
    clients = []

    def start(*replies, environ=None, tls=None, url=None, token=TOKEN):
        async def authorise():
            return {"Authorization": f"Bearer {token}"}

        def respond(seen, handler):
            return replies[min(len(handler.server.seen), len(replies)) - 1]

        server = stack.enter_context(serving(respond, tls=tls))
        environ = environ(server) if callable(environ) else environ
        clients.append(ForgeHttp(f"{url or server.url}/api", authorise, environ or {}, credential="$TOKEN"))
        return clients[-1], server

    with ExitStack() as stack:
        yield start
        for client in clients:
            await client.close()


def tokens(server):
    return [seen.headers.get("authorization") for seen in server.seen]


async def test_pages_are_followed_on_the_api_itself_whatever_host_the_link_names(scripted):
    with serving() as other:
        link = f'<{other.url}/x?page=9>; rel="last", <{other.url}/x?q=a%2Bb%26c&page=2>; rel="next"'
        http, server = scripted((200, {"Link": link}, b"[1, 2]"), (200, {}, b"[3]"))
        assert await http.get_all(int, "/a%2Fb/items", {"q": "a+b&c"}) == [1, 2, 3]
    assert [seen.path for seen in server.seen] == [
        "/api/a%2Fb/items?q=a%2Bb%26c",
        "/api/a%2Fb/items?q=a%2Bb%26c&page=2",
    ]
    assert other.seen == []


@pytest.mark.parametrize("page", [b"[1, 2]", b"[]"])
async def test_a_list_that_never_ends_is_an_error(scripted, monkeypatch, page):
    monkeypatch.setattr(module, "MOST_ITEMS", 5)
    http, _ = scripted((200, {"Link": '</api/items?page=2>; rel="next"'}, page))
    with pytest.raises(ForgeError, match="over 5 items at /items"):
        await http.get_all(int, "/items")


@pytest.mark.parametrize("fault", [(502, {}, b"<html>"), (408, {}, b""), DROP])
async def test_a_read_is_tried_again_after_a_passing_fault(scripted, fault):
    http, _ = scripted(fault, fault, OK)
    assert await http.get(list[int], "/items") == [1]
    http, _ = scripted(fault, OK)
    assert (await http.request("POST", "/graphql", body={}, is_read=True)).body == b"[1]"


@pytest.mark.parametrize("method", ["POST", "PATCH", "PUT"])
@pytest.mark.parametrize("fault", [(502, {"Retry-After": "0"}, b""), DROP])
async def test_a_write_that_may_have_landed_is_never_repeated(scripted, method, fault):
    http, server = scripted(OK, fault, OK)
    await http.request("GET", "/opens-the-connection")
    with pytest.raises(ForgeUnavailable):
        await http.request(method, "/items", body={"a": 1})
    assert [seen.method for seen in server.seen] == ["GET", method]


@pytest.mark.parametrize("status", [403, 429])
async def test_a_short_rate_limit_is_waited_for_also_by_a_write(scripted, status):
    http, server = scripted((status, {"Retry-After": "0"}, b""), OK)
    assert await http.send(list[int], "POST", "/items", {"a": 1}) == [1]
    assert [json.loads(seen.body) for seen in server.seen] == [{"a": 1}] * 2


@pytest.mark.parametrize(
    ("status", "headers", "body", "seconds"),
    [
        (429, {"Retry-After": "600"}, b"Retry later", 600),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": 900}, b"", 900),
        (429, {"RateLimit-Remaining": "0", "RateLimit-Reset": 900}, b"", 900),
        (403, {"X-RateLimit-Remaining": "7"}, b'{"message": "You have exceeded a secondary rate limit"}', 60),
        (429, {"Retry-After": "soon"}, b"", 60),
        (429, {"Retry-After": "9" * 400}, b"", 3600),
    ],
)
async def test_nothing_is_sent_during_a_long_rate_limit(scripted, status, headers, body, seconds):
    headers = {name: int(time.time()) + value if isinstance(value, int) else value for name, value in headers.items()}
    http, server = scripted((status, headers, body), OK)
    for _ in range(2):
        with pytest.raises(ForgeUnavailable, match="limits the rate") as raised:
            await http.request("GET", "/items")
        assert seconds - 45 < raised.value.retry_after <= seconds
    assert len(server.seen) == 1


@pytest.mark.parametrize(("method", "status"), [("GET", 301), ("POST", 307), ("PATCH", 308)])
async def test_a_redirect_within_the_api_is_followed_with_the_token_and_the_body(scripted, method, status):
    http, server = scripted((status, {"Location": "/api/a%2Fb?x=%26"}, b""), OK)
    reply = await http.request(method, "/old", body={"a": 1})
    assert reply.url == f"{server.url}/api/a%2Fb?x=%26"
    assert [(seen.method, seen.body) for seen in server.seen] == [(method, b'{"a": 1}')] * 2
    assert tokens(server) == [f"Bearer {TOKEN}"] * 2


@pytest.mark.parametrize("status", [302, 303])
async def test_a_write_does_not_follow_a_redirect_to_its_result(scripted, status):
    http, server = scripted((status, {"Location": "/api/items/1"}, b""), OK)
    with pytest.raises(ForgeError, match=f"HTTP {status}"):
        await http.request("POST", "/items", body={})
    assert len(server.seen) == 1


async def test_a_redirect_to_another_origin_is_refused(scripted):
    with serving() as other:
        http, _ = scripted((301, {"Location": f"{other.url}/api/items"}, b""))
        with pytest.raises(ForgeError, match=f"redirects to {other.url}. If it has moved"):
            await http.request("GET", "/items")
    assert other.seen == []


async def test_a_download_leaves_without_the_token_and_comes_back_without_it(scripted):
    with serving(lambda *_: (302, {"Location": f"{server.url}/api/secrets"}, b"")) as store:
        http, server = scripted((302, {"Location": f"{store.url}/log?signature=a%2Fb"}, b""), OK)
        await http.request("GET", "/log", keep_last=10)
    assert [seen.path for seen in store.seen] == ["/log?signature=a%2Fb"]
    assert tokens(store) == [None]
    assert tokens(server) == [f"Bearer {TOKEN}", None]


async def test_a_download_does_not_go_from_https_to_http(scripted, tmp_path):
    (tmp_path / "ca.pem").write_bytes(COMPANY.pem)
    with serving() as store:
        environ = {"TACKROOM_CA_BUNDLE": str(tmp_path / "ca.pem")}
        http, _ = scripted((302, {"Location": f"{store.url}/log"}, b""), environ=environ, tls="localhost")
        with pytest.raises(ForgeError, match="redirects to http://"):
            await http.request("GET", "/log", keep_last=10)
    assert store.seen == []


@pytest.mark.parametrize(("location", "words"), [("/api/again", "more than 3 times"), ("http://[", "not an address")])
async def test_a_redirect_that_leads_nowhere_is_an_error(scripted, location, words):
    http, _ = scripted((301, {"Location": location}, b""))
    with pytest.raises(ForgeError, match=words):
        await http.request("GET", "/items")


async def test_a_long_answer_is_refused_and_of_a_long_download_the_end_is_kept(scripted, monkeypatch):
    monkeypatch.setattr(module, "BODY_BYTES", 2**20)
    http, _ = scripted((200, {}, [b"x" * 2**20, b"y" * 2**20, b"the end"]))
    with pytest.raises(ForgeError, match="over 1 MiB"):
        await http.request("GET", "/items")
    assert (await http.request("GET", "/log", keep_last=9)).body == b"yythe end"


@pytest.mark.parametrize(
    ("status", "body", "ending"),
    [
        (401, b'{"message": "Bad credentials"}', ": Bad credentials. Check that $TOKEN is valid, and has not expired."),
        (403, b'{"error": "insufficient_scope"}', ": insufficient_scope. Check the permissions of $TOKEN."),
        (404, b"<html>", ". It does not exist, or $TOKEN may not see it."),
        (422, b'{"message": "a\\u001b[2J\\nb", "errors": [1]}', ": a\\x1b[2J b [1]."),
        (400, b"[" * 100_000, "."),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_refusal_says_why_and_what_to_do(scripted, status, body, ending):
    http, server = scripted((status, {}, body))
    with pytest.raises(ForgeError) as raised:
        await http.request("GET", "/items", query={"a": 1})
    assert (type(raised.value), raised.value.status) == (ForgeError, status)
    assert str(raised.value) == f"{server.place} answered GET /api/items with HTTP {status}{ending}"
    assert len(server.seen) == 1


async def test_an_answer_of_another_shape_points_to_the_manifest(scripted):
    http, _ = scripted((200, {}, b"<html>Sign in</html>"))
    with pytest.raises(ForgeError, match="Check the forge's `kind` and `url`"):
        await http.get(list[int], "/items")


async def test_a_token_that_cannot_be_a_header_is_not_shown(scripted):
    http, server = scripted(OK, token="dummy\nsecret")
    with pytest.raises(ForgeError, match=r"\$TOKEN") as raised:
        await http.request("GET", "/items")
    assert "secret" not in str(raised.value)
    assert server.seen == []


async def test_an_unknown_certificate_gets_no_request(scripted):
    http, server = scripted(OK, tls="localhost")
    with pytest.raises(ForgeError, match="TACKROOM_CA_BUNDLE"):
        await http.request("POST", "/items", body={})
    assert server.seen == []


async def test_a_company_s_proxy_carries_requests_and_does_not_see_the_token(scripted, tmp_path):
    (tmp_path / "ca.pem").write_bytes(COMPANY.pem)
    with ExitStack() as stack:
        proxies = []

        def environ(server):
            proxies.append(stack.enter_context(serving(company_proxy(server))))
            return {
                "HTTPS_PROXY": f"http://me:p%40ss@{proxies[0].place}",
                "TACKROOM_CA_BUNDLE": str(tmp_path / "ca.pem"),
            }

        http, server = scripted(OK, environ=environ, tls="forge.example.com", url="https://forge.example.com")
        assert await http.get(list[int], "/items") == [1]
    assert tokens(proxies[0]) == [None]
    assert tokens(server) == [f"Bearer {TOKEN}"]
