"""The container contract, over real HTTP on the loopback address. Only the model is scripted."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
from aiohttp.test_utils import TestClient, TestServer

from tackroom import OutcomeUnknown
from tackroom.agentcore import application
from tackroom.agentcore.server import MAX_BODY_BYTES, SESSION_HEADER, serve
from tackroom.testing import call, say
from tests.support.command import script, start
from tests.support.sessions import results, scripted

ONE, OTHER, SSE = "one-" + "1" * 32, "other-" + "2" * 32, {"Accept": "text/event-stream"}


@asynccontextmanager
async def serving(agent):
    async with TestClient(TestServer(application(agent), host="127.0.0.1")) as client:
        yield client


async def invoke(client, body, session=ONE, headers=None):
    data = body if isinstance(body, bytes) else json.dumps(body)
    response = await client.post("/invocations", data=data, headers={SESSION_HEADER: session, **(headers or {})})
    if response.content_type == "text/event-stream":
        return response.status, [json.loads(line[6:]) async for line in response.content if line.startswith(b"data: ")]
    return response.status, await response.json()


async def ping(client):
    return await (await client.get("/ping")).json()


async def test_each_refusal_is_logged_once_with_its_session_on_one_line(caplog):
    agent, _ = scripted(say("Hello"))
    async with serving(agent) as client:
        await invoke(client, {"prompt": "Hi", "forged\nline": 1})
        await invoke(client, {"action": "status"}, headers=SSE)
        await invoke(client, b" " * (MAX_BODY_BYTES + 1))
        await invoke(client, {"prompt": "Hi"})
    logged = [record.getMessage() for record in caplog.records if record.name == "tackroom"]
    assert [line.partition(": ")[0] for line in logged] == [
        f"an invocation of session '{ONE}' was refused with {status}" for status in (400, 404, 413)
    ]
    assert "forged" in logged[0] and "\n" not in logged[0] and "Nothing has run" in logged[1]


async def test_the_header_names_a_conversation_and_only_it_can_approve_once():
    paid = []

    def refund(amount: int) -> str:
        """Pay back."""
        paid.append(amount)
        return "paid"

    replies = say("Hello"), call("refund", amount=250), say("Refunded")
    agent, _ = scripted(*replies, tools=[refund], permissions={"ask": ["refund"]})
    async with serving(agent) as client:
        (_, first), (_, other) = await invoke(client, {"prompt": "Hi"}), await invoke(client, {"prompt": "Hi"}, OTHER)
        _, waiting = await invoke(client, {"prompt": "Refund 250"})
        assert (first["answer"], waiting["status"]) == ("Hello", "waiting")
        assert first["session"] == waiting["session"] != other["session"]

        approval = {"action": "approve", "id": waiting["pending"][0]["id"], "edit": {"amount": 50}, "by": "dana"}
        assert ((await invoke(client, approval, OTHER))[0], paid) == (404, [])
        _, events = await invoke(client, approval, headers=SSE)
        assert [event["type"] for event in events] == ["call_started", "call_ended", "text_delta", "ended"]
        assert events[-1]["result"]["answer"] == "Refunded"
        status, again = await invoke(client, approval)
        assert (status, paid) == (409, [50]) and "already approved by dana" in again["error"]


async def test_work_outlasts_its_connection_and_is_busy_until_it_is_cancelled():
    begun = asyncio.Event()

    async def slow() -> str:
        """Take long."""
        begun.set()
        await asyncio.Future()

    async with serving(scripted(call("slow"), tools=[slow])[0]) as client:
        assert (await ping(client))["status"] == "Healthy"
        dropped = await client.post("/invocations", json={"prompt": "Go"}, headers={SESSION_HEADER: ONE, **SSE})
        await begun.wait()
        dropped.close()
        assert (await invoke(client, {"prompt": "More"}))[0] == 409
        assert (await invoke(client, {"action": "status"}))[1]["status"] == "running"
        assert (await ping(client))["status"] == "HealthyBusy"
        assert (await invoke(client, {"action": "cancel"}))[1]["status"] == "cancelled"
        async with asyncio.timeout(30):
            while (await ping(client))["status"] != "Healthy":
                await asyncio.sleep(0.02)


async def test_bad_input_is_refused_with_its_cause_and_spends_nothing():
    agent, model = scripted(say("Hello"), input={"type": "object", "required": ["order"]})
    cases = [
        (b"{", ONE, 400, "not JSON"),
        (b"\xff", ONE, 400, "not JSON"),
        ([], ONE, 400, "must be a JSON object"),
        ({}, ONE, 400, "is empty"),
        ({"promt": "Hi"}, ONE, 400, "promt"),
        ({"prompt": 7}, ONE, 400, "valid string"),
        ({"action": "dance"}, ONE, 400, "'approve'"),
        ({"action": "approve"}, ONE, 400, "id: Field required"),
        ({"input": {}}, ONE, 400, "order"),
        ({"prompt": "Hi"}, "", 400, SESSION_HEADER),
        ({"prompt": "Hi"}, "k" * 600, 400, "1 to 512"),
        ({"action": "status"}, ONE, 404, "Begin with a `prompt`"),
        ({"prompt": "x" * MAX_BODY_BYTES}, ONE, 413, "4 MiB"),
    ]
    async with serving(agent) as client:
        for body, session, status, words in cases:
            for headers in ({}, SSE):
                got, said = await invoke(client, body, session, headers)
                assert got == status and words in said["error"], said
        assert model.requests == []
        assert (await invoke(client, {"input": {"order": 7}}))[1]["answer"] == "Hello"
        assert (await invoke(client, {"input": {"order": 8}}))[0] == 400


async def test_a_session_goes_on_in_the_next_server_that_has_its_store(tmp_path):
    (folder := tmp_path / "app").mkdir()
    model = script(folder, call("wait"), say("Done"))[1]
    (folder / "service.py").write_text(
        "import asyncio, os\nfrom tackroom import Agent, tool\n\n"
        "@tool(read_only=True)\nasync def wait() -> str:\n    'Wait.'\n"
        "    await asyncio.sleep(0 if os.path.exists('open') else 600)\n    return 'over'\n\n"
        f"agent = Agent({model!r}, tools=[wait])\n"
    )

    @asynccontextmanager
    async def container():
        with start(folder, "agentcore", "--app", "service:agent", "--host", "127.0.0.1", "--port", "0") as process:
            try:
                async with aiohttp.ClientSession(process.stdout.readline().split()[-1]) as client:
                    yield client, process
            finally:
                process.kill()

    async with container() as (client, process):
        stream = await client.post("/invocations", json={"prompt": "Go"}, headers={SESSION_HEADER: ONE, **SSE})
        process.terminate()
        assert "The server is stopping" in await stream.text()
        assert process.wait() == 0
    (folder / "open").touch()
    async with container() as (client, _):
        assert (await invoke(client, {"action": "status"}))[1]["status"] == "interrupted"
        assert (await invoke(client, {"action": "resume"}))[1]["answer"] == "Done"


async def test_a_denial_an_answer_and_a_settlement_each_reach_the_model_and_fit_only_their_own_kind():
    def refund() -> str:
        """Pay back."""
        raise OutcomeUnknown

    replies = call("refund"), call("ask_user", question="Colour?"), call("refund"), say("Done")
    agent, model = scripted(*replies, tools=[refund, "ask_user"], permissions={"ask": ["refund"]})
    steps = [
        ({"action": "answer", "text": "Yes"}, {"action": "deny", "text": "Too much"}),
        ({"action": "approve"}, {"action": "answer", "text": "Green"}),
        ({"action": "settle", "outcome": "done"}, {"action": "approve"}),
        ({"action": "deny"}, {"action": "settle", "outcome": "done"}),
    ]
    async with serving(agent) as client:
        _, result = await invoke(client, {"prompt": "Go"})
        for wrong, right in steps:
            item = {"id": result["pending"][0]["id"]}
            assert (await invoke(client, wrong | item))[0] == 400
            _, result = await invoke(client, right | item)
    denied, answered, _ = results(model)
    assert (result["answer"], answered) == ("Done", "Green") and "Too much" in denied


async def test_on_loopback_a_page_of_another_site_starts_nothing():
    agent, model = scripted(say("Hello"))
    address = asyncio.get_running_loop().create_future()
    server = asyncio.create_task(serve(agent, port=0, on_ready=address.set_result))
    try:
        async with aiohttp.ClientSession(await address) as client:
            status, _ = await invoke(client, {"prompt": "Hi"}, headers={"Origin": "http://site.example:8080"})
            assert (status, model.requests) == (403, [])
            status, _ = await invoke(client, {"prompt": "Hi"}, headers={"Origin": "http://localhost:3000"})
            assert status == 200
    finally:
        server.cancel()
        await asyncio.gather(server, return_exceptions=True)
