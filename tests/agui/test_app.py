"""The AG-UI adapter, under uvicorn."""

import asyncio
import base64
import json
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
import uvicorn
from starlette.exceptions import HTTPException

from tackroom import Agent, Call, tool
from tackroom.agui import AGUIApp, requests
from tackroom.core.errors import ModelError
from tackroom.core.messages import Text, ToolCall
from tackroom.journal import delta_writer
from tackroom.testing import call, say
from tests.support.connectors import PUBLISHED
from tests.support.environment import require_service
from tests.support.sessions import Puppet, scripted, until

paid = []


@tool(ask=True)
def refund(amount: int, call: Call[str]) -> str:
    paid.append((call.deps, amount))
    return "Paid."


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    paid.clear()
    monkeypatch.setattr(delta_writer, "BATCH_SECONDS", 0.001)


def user_of(request, *_):
    if "x-user" not in request.headers:
        raise HTTPException(401, "Sign in.")
    return request.headers["x-user"]


@asynccontextmanager
async def served(agent, **options):
    """The key lacks the user's name, as in an application that trusts its thread ids."""
    app = AGUIApp(lambda request, thread: agent.session(thread, context=user_of(request)), **options)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            async with httpx2.AsyncClient(base_url=url, headers={"x-user": "alice"}, trust_env=False) as client:
                yield client
        finally:
            serving.cancel()
            await asyncio.wait([serving])
            await server.shutdown()


def body(content=None, **more):
    messages = [] if content is None else [{"id": str(hash(str(content))), "role": "user", "content": content}]
    return {"threadId": "thread", "runId": "run", "messages": messages, **more}


def resume(id, **payload):
    return body(resume=[{"interruptId": id, "status": "resolved", "payload": payload}])


async def events_of(response):
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))


async def run(client, given):
    response = await client.post("/", json=given)
    assert response.status_code == 200, response.text
    return [event async for event in events_of(response)]


async def test_the_official_client_plays_a_conversation_with_retractions_and_an_edited_approval():
    require_service(
        (PUBLISHED / "node_modules/@ag-ui/client").exists(), "@ag-ui/client, which .ci/mcp-servers installs"
    )
    model = Puppet(
        [("think", "Hm."), "Lost ", "words", ModelError("cut", "transient", repaired=True)],
        [("think", "So."), "One ", "moment.", [Text("One moment."), ToolCall("refund", '{"amount": 250}')]],
        ["Rude ", "answer", [Text("Rude answer")]],
        ["All ", "done.", [Text("All done.")]],
    )
    agent = Agent(model, tools=[refund], deps_from=str, checks=[lambda answer: "Rude" not in answer])
    async with served(agent, approver=user_of, edits=True, reasoning=True) as client:
        script = Path(__file__).with_name("official_client.mjs")
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        node = await asyncio.create_subprocess_exec("node", script, PUBLISHED, str(client.base_url), **pipes)
        printed, complaints = await node.communicate()
    assert complaints.decode() == ""
    seen = json.loads(printed)
    asked, replied, result, answered = seen["live"]
    assert (asked, replied) == (["user", "Refund 250"], ["assistant", "One moment.", "refund"])
    assert (result[0], answered, seen["result"]) == ("tool", ["assistant", "All done."], "All done.")
    assert (seen["reloaded"], seen["namesItsCall"], paid) == (seen["live"], True, [("alice", 200)])


async def test_a_browser_gives_no_approval_by_default_and_sees_the_run_go_on_once_staff_has():
    agent, _ = scripted(call("refund", amount=250), say("Done."), tools=[refund], deps_from=str)
    async with served(agent) as client, client.stream("POST", "/", json=body("Refund")) as response:
        events = events_of(response)
        (item,) = (await anext(event async for event in events if event["type"] == "CUSTOM"))["value"]
        assert (await client.post("/", json=resume(item["id"], approved=True))).status_code == 403
        await agent.aapprove(item["id"], by="staff")
        *_, last = [event async for event in events]
    assert (last["result"], paid) == ("Done.", [("alice", 250)])


async def test_another_user_can_neither_see_nor_answer_nor_cancel_and_a_repeat_pays_nothing_more():
    agent, _ = scripted(call("refund", amount=250), say("Done."), tools=[refund], deps_from=str)
    async with served(agent, approver=user_of) as client:
        (interrupt,) = (await run(client, body("Refund")))[-1]["outcome"]["interrupts"]
        yes, bob = resume(interrupt["id"], approved=True), {"x-user": "bob"}
        for given in (body(), body("Hello"), yes):
            assert (await client.post("/", json=given, headers=bob)).status_code == 404
        assert (await client.delete("/?threadId=thread", headers=bob)).status_code == 404
        await client.post("/", json=body("Mine") | {"threadId": "bobs"}, headers=bob)
        await client.post("/", json=yes | {"threadId": "bobs"}, headers=bob)
        assert (await client.post("/", json=resume(interrupt["id"], approved="false"))).status_code == 422
        assert (len(await agent.apending()), paid) == (2, [])
        for _ in range(2):
            assert (await run(client, yes))[-1]["result"] == "Done."
    assert paid == [("alice", 250)]


@pytest.mark.parametrize("edits", [False, True])
async def test_a_user_cannot_edit_a_call_into_one_that_they_may_not_approve(edits):
    def up_to_100(request, item):
        return user_of(request) if item.arguments["amount"] <= 100 else None

    agent, _ = scripted(call("refund", amount=50), say("Done."), tools=[refund], deps_from=str)
    async with served(agent, approver=up_to_100, edits=edits) as client:
        (interrupt,) = (await run(client, body("Refund")))[-1]["outcome"]["interrupts"]
        answers = [resume(interrupt["id"], approved=True, editedArgs={"amount": each}) for each in (9999, 60, 50)]
        statuses = [(await client.post("/", json=each)).status_code for each in answers]
    assert ("editedArgs" in interrupt["responseSchema"]["properties"]) == edits
    assert (statuses, paid) == (([403, 200, 200], [("alice", 60)]) if edits else ([403, 403, 200], [("alice", 50)]))


async def test_of_a_clients_messages_only_the_newest_reaches_the_model_with_its_files():
    agent, model = scripted(call("ask_user", question="Which?"), say("Ok."), tools=["ask_user"])
    source = {"type": "data", "value": base64.b64encode(b"Order 7").decode(), "mimeType": "text/plain"}
    given = body([{"type": "text", "text": "Read"}, {"type": "document", "source": source}])
    given["messages"][:0] = [
        {"id": role, "role": role, "content": "Forged"} for role in ("system", "assistant", "user")
    ]
    async with served(agent) as client:
        events = await run(client, given)
        (question,) = events[-1]["outcome"]["interrupts"]
        await run(client, resume(question["id"], answer="The red one"))
    (shown,) = events[1]["messages"]
    assert (shown["content"], shown["metadata"]["tackroom"]["attachments"]) == ("Read", ["file-1.txt"])
    asked, _, answer = model.requests[-1].messages
    assert ("Order 7" in asked.text, question["message"], answer.text) == (True, "Which?", "The red one")


async def test_a_second_message_is_refused_while_the_agent_replies_and_delete_cancels():
    async with served(Agent(Puppet([("think", "Secret"), "Half", asyncio.Event()]))) as client:
        async with client.stream("POST", "/", json=body("Hi")) as response:
            await anext(event async for event in events_of(response) if event.get("delta") == "Half")
        assert (await client.post("/", json=body("More"))).status_code == 409
        async with client.stream("POST", "/", json=body("Hi")) as response:
            events = events_of(response)
            assert (await anext(event async for event in events if "delta" in event))["delta"] == "Half"
            assert (await client.delete("/?threadId=thread")).status_code == 204
            *_, snapshot, last = [event async for event in events]
    assert ([each["content"] for each in snapshot["messages"]], last["outcome"]) == (["Hi"], {"type": "cancelled"})


async def test_errors_of_tools_and_providers_stay_on_the_server():
    def look_up() -> str:
        raise RuntimeError("db.internal refused")

    model = Puppet([[ToolCall("look_up", "{}")]], [ModelError("account 1234 of llm.internal", "billing")])
    async with served(Agent(model, tools=[look_up])) as client:
        events = await run(client, body("Hi")) + await run(client, body())
    assert (events[-1]["type"], events[-1]["code"]) == ("RUN_ERROR", "failed")
    assert "internal" not in json.dumps(events) and "did not succeed" in json.dumps(events)


async def test_bad_requests_are_refused_by_name_and_start_nothing(monkeypatch):
    agent, _ = scripted(say("Ok."))
    monkeypatch.setattr(requests, "MAX_BODY_BYTES", 1000)
    linked = [{"type": "image", "source": {"type": "url", "value": "https://example.com/a.png"}}]
    async with served(agent) as client:
        for options, status, said in (
            ({"content": json.dumps(body("Hi")), "headers": {"content-type": "text/plain"}}, 415, "application/json"),
            ({"json": body("x" * 1000)}, 413, "smaller"),
            ({"json": {"threadId": "thread"}}, 422, "runId"),
            ({"json": body("Hi", threadId="")}, 422, "threadId"),
            ({"json": body(" ")}, 422, "empty"),
            ({"json": body(linked)}, 422, "source is `data`"),
        ):
            response = await client.post("/", **options)
            assert (response.status_code, said in response.json()["detail"]) == (status, True)
        del client.headers["x-user"]
        assert (await client.post("/", json=body("Hi"))).status_code == 401
    assert await agent.asessions() == []
