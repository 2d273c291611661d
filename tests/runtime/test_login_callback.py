import asyncio
from types import SimpleNamespace

from aiohttp.test_utils import RawTestServer as Server
from aiohttp.test_utils import TestClient as Client

from tackroom.runtime.mcp.browser import _Callback


async def test_only_the_answer_to_our_own_request_ends_a_logins_wait():
    shown = asyncio.Event()
    callback = _Callback(SimpleNamespace(url="https://example.com/mcp"), lambda _: shown.set())
    async with Client(Server(callback.answer)) as browser:
        assert (await browser.get("/callback?code=early&state=")).status == 404
        waiting = asyncio.create_task(callback.visit("https://example.com/authorize?state=ours"))
        await shown.wait()
        for target in ("/callback?code=forged", "/callback?code=forged&state=theirs", "/other?code=forged&state=ours"):
            assert (await browser.get(target)).status == 404
        assert (await browser.get("/callback?code=a%2Bb&state=ours")).status == 200
        assert (await waiting).code == "a+b"
        assert (await browser.get("/callback?code=again&state=ours")).status == 404
