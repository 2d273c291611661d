import asyncio
import contextvars
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from enum import Enum

import pytest

import tackroom
from tackroom import Agent, Call, CallEnded, CallStarted, Ended, Sandbox, SessionBusy, TextDelta, UsageError, tool
from tackroom.core.tool import ToolSpec
from tackroom.testing import ScriptedModel, StrictServer, call, reply, say, shell, write_script
from tests.support.repos import commit, git, make_repository
from tests.support.sessions import results, scripted, until


class Speed(Enum):
    slow = "slow"


@dataclass
class Address:
    city: str


def echo(text: str) -> str:
    return text


def test_a_tools_schema_comes_from_its_annotations_and_docstring():
    def ship(to: Address, call: Call[dict], json: Speed = Speed.slow) -> Address:
        """Ship an order.

        Args:
            json: How fast.
        """
        call.deps[call.key] = (to, json)
        return to

    shipped = {}
    agent, model = scripted(call("ship", to={"city": "Oslo"}), say("Ok."), tools=[ship], deps=shipped)
    session = agent.run("Ship").session
    (spec,) = model.requests[0].prompt.tools
    assert ToolSpec(spec.name, spec.description, spec.parameters["properties"]) == ToolSpec(
        "ship",
        "Ship an order.",
        {
            "to": {"$ref": "#/$defs/Address"},
            "json": {"$ref": "#/$defs/Speed", "default": "slow", "description": "How fast."},
        },
    )
    assert (shipped, results(model)) == ({f"{session}-call00001": (Address("Oslo"), Speed.slow)}, ['{"city":"Oslo"}'])


def untyped(order): ...
def starred(*orders: str): ...
def unschemable(connection: socket.socket): ...
def unresolved(order: "Missing"): ...  # noqa: F821
def generator(order: str):
    yield order


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"tools": [untyped]}, "'order' of tool 'untyped' has no type"),
        ({"tools": [starred]}, "Name each parameter"),
        ({"tools": [unschemable]}, "tool 'unschemable' has a type that JSON Schema cannot express"),
        ({"tools": [unresolved]}, "name 'Missing' is not defined"),
        ({"tools": [generator]}, "is a generator"),
        ({"tools": [lambda: 1]}, "cannot be a tool's name"),
        ({"tools": [echo, echo]}, "Two tools are called 'echo'"),
        ({"tools": ["shell"]}, "Give the agent a repo="),
        ({"tools": [7]}, "cannot be a tool"),
        ({"checks": ["pytest"]}, "Give the agent a repo="),
        ({"output": socket.socket}, "has no JSON Schema"),
        ({"permissions": {"denny": []}}, "Did you mean 'deny'"),
        ({"sandbox": "bwarp"}, "Did you mean 'bwrap'"),
        ({"model": "antropic:x"}, "Did you mean 'anthropic'"),
        ({"limits": {"budget": 1}}, "`limits` must be of the type Limits"),
        ({"tools": [tool(ask=lambda txt: True)(echo)]}, "It is given, by name: text"),
        ({"permissions": {"default": "deny"}}, "this agent has none"),
        ({"sandbox": "none", "runtime": {"memory": "1GiB"}}, "nothing can enforce memory"),
        ({"runtime": {"memroy": 1}}, "memroy"),
        ({"model": None}, "Choose a model"),
    ],
)
def test_a_mistake_is_an_error_when_the_agent_is_made(settings, advice):
    with pytest.raises(UsageError, match=advice):
        Agent(**{"model": "local:tiny"} | settings)


def test_a_list_of_messages_in_the_tasks_place_is_told_where_it_belongs():
    with pytest.raises(UsageError, match=r"not a list.*session\(history="):
        scripted(say("Hi."))[0].run([{"role": "user", "content": "Hi"}])


@pytest.mark.parametrize("store", ["memory", ":memory:"])
def test_a_store_in_memory_makes_no_folder(store, tmp_path, monkeypatch, home):
    monkeypatch.chdir(tmp_path)
    assert scripted(say("Hi."), store=store)[0].run("Go").answer == "Hi."
    assert not list(tmp_path.iterdir()) and not (home / "journal").exists()


def test_a_decorated_method_is_a_tool_and_still_a_method():
    class Shop:
        @tool(read_only=True)
        def stock(self, item: str) -> int:
            return len(item)

    agent, model = scripted(call("stock", item="pens"), say("Ok."), tools=[Shop().stock])
    agent.run("Go")
    assert (results(model), Shop().stock("ink")) == (["4"], 3)


async def test_two_submissions_with_one_key_are_one_session():
    agent, model = scripted(reply(text="Once.", delay=0.3))
    first, second = await asyncio.gather(agent.arun("Go", key="k"), agent.arun("Go", key="k"))
    assert first == second == await agent.arun("Go", key="k") and len(model.requests) == 1
    with pytest.raises(UsageError, match="has another task"):
        await agent.arun("Stop", key="k")
    assert (await Agent(model, name="other").arun("Go", key="k")).session != first.session


async def test_a_second_driver_is_told_so():
    agent, model = scripted(reply(text="Slow.", delay=2))
    running = asyncio.ensure_future(agent.arun("Go"))
    await until(lambda: model.requests)
    with pytest.raises(SessionBusy):
        await agent.aresume("last")
    assert (await running).status == "finished"


async def test_blocking_calls_work_inside_a_running_loop_and_carry_its_context():
    user = contextvars.ContextVar("user")
    inner, _ = scripted(say("inner"), name="inner")

    def who() -> str:
        return user.get()

    async def nested() -> str:
        return inner.run("Go").output

    user.set("ada")
    agent, model = scripted(reply(call("who"), call("nested")), say("Ok."), tools=[who, nested])
    assert (agent.run("Go").output, results(model)) == ("Ok.", ["ada", "inner"])


async def test_200_sessions_run_at_once_and_blocking_tools_stall_none():
    everyone = threading.Barrier(200)

    def meet() -> str:
        everyone.wait(120)
        return "met"

    agent, model = scripted(call("meet"), say("Done."), tools=[meet])
    finished = await asyncio.gather(*(agent.arun(f"Task {n}") for n in range(200)))
    assert [result.output for result in finished] == ["Done."] * 200
    assert {request.messages[-1].text for request in model.requests if request.step == 2} == {"met"}


def test_eight_processes_share_one_new_store(tmp_path):
    model = write_script(tmp_path / "script.json", [*(call("echo", text=str(n)) for n in range(10)), say("Done.")])
    program = f"""
import asyncio, tackroom
def echo(text: str): return text
async def main():
    agent = tackroom.Agent({model!r}, tools=[echo])
    keys = [*(None for _ in range(10)), *(f"shared-{{n}}" for n in range(5))]
    for result in await asyncio.gather(*(agent.arun("Go", key=key) for key in keys)):
        print(result.session, result.status, result.steps, result.error)
asyncio.run(main())
"""
    processes = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) for _ in range(8)]
    lines = [line.split(" ", 1) for process in processes for line in process.communicate()[0].splitlines()]
    assert [rest for _, rest in lines] == ["finished 11 None"] * 120
    assert len({session for session, _ in lines}) == 85


def test_a_stream_tells_what_happens_and_ends_with_the_result():
    agent, _ = scripted(
        reply(call("echo", text="a"), call("gated", text="b"), text="Hm."),
        tools=[echo, tool(name="gated", ask=True)(echo)],
    )
    *events, waiting, ended = agent.stream("Go")
    assert events == [
        TextDelta("Hm."),
        CallStarted("call00001", "echo", {"text": "a"}),
        CallEnded("call00001", "echo", "succeeded", "a"),
    ]
    assert ended == Ended(agent.get("last")) and waiting.pending == agent.pending() != []


def test_leaving_a_stream_early_cancels_the_session():
    agent, _ = scripted(reply(call("echo", text="a"), text="Hm."), reply(text="Never.", delay=60), tools=[echo])
    for _ in agent.stream("Go"):
        break
    assert agent.get("last").status == "cancelled"


EARLIER = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": [{"type": "text", "text": "Where is order 7?"}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "x|1", "function": {"name": "echo", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "x|1", "content": "in Oslo"},
    {"role": "assistant", "content": "In Oslo."},
]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_a_conversation_takes_in_its_history_once_and_goes_on_in_another_agent(api):
    with StrictServer(lambda request: say(f"Turn {request.step}")) as server:
        first = await Agent(server.model(api), tools=[echo]).session("c", history=EARLIER).arun("And 8?")
        chat = Agent(server.model(api), tools=[echo]).session(key="c", history=EARLIER)
        second = [event async for event in chat.astream("And 9?")][-1].result
    assert (first.output, second.output, second.session) == ("Turn 3", "Turn 4", first.session)
    assert server.requests[-1].raw.count(b"in Oslo") == 1
    server.assert_each_request_extends_the_last()


@pytest.mark.parametrize(
    ("history", "advice"),
    [(EARLIER[:3], "has no result"), (EARLIER[3:], r"history\[0\] answers no call"), (["hi"], "must be a dict")],
)
def test_a_broken_history_is_refused_with_its_place(history, advice):
    with pytest.raises(UsageError, match=advice):
        Agent("local:tiny").session(history=history)


def test_the_store_can_be_a_folder_or_memory(tmp_path, home):
    session = scripted(say("Hi."), store=tmp_path / "own")[0].run("Go").session
    assert scripted(store=str(tmp_path / "own"))[0].get(session).output == "Hi."
    agent, _ = scripted(shell("touch a"), say("Hi."), store="memory", sandbox="bwrap")
    assert agent.get(agent.run("Go").session).changed_files == ["a"]
    assert not home.exists()


def test_only_an_agent_with_the_sessions_tools_drives_it():
    agent, model = scripted(call("echo", text="a"), say("Ok."), tools=[tool(ask=True)(echo)])
    (item,) = agent.run("Go").pending
    agent.approve(item.id)
    with pytest.raises(UsageError, match="lacks: echo"):
        Agent(model).resume(item.session)
    assert Agent(model).work() == Agent(model, name="other", tools=[echo]).work() == []
    assert [result.output for result in agent.work()] == ["Ok."] and agent.work() == []


async def test_a_worker_that_is_stopped_leaves_its_session_for_the_next():
    agent, model = scripted(call("echo", text="a"), reply(text="Never.", delay=60), tools=[tool(ask=True)(echo)])
    working = asyncio.ensure_future(agent.awork(forever=True))
    (item,) = (await agent.arun("Go")).pending
    await agent.aapprove(item.id)
    await until(lambda: len(model.requests) == 2)
    working.cancel()
    await asyncio.wait([working])
    assert (await agent.aget(item.session)).status == "interrupted"
    successor = Agent(ScriptedModel([say(""), say("Ok.")]), tools=[tool(ask=True)(echo)])
    assert [result.output for result in await successor.awork()] == ["Ok."]


def test_an_agent_from_the_manifest_has_its_rules_and_a_programs_tools(tmp_path):
    manifest = "version: 1\nagents:\n  coder:\n    permissions: {deny: ['echo(text=no)']}\n"
    manifest += "    contract: {checks: [test -f a]}\n"
    project = make_repository(tmp_path / "p", {"tackroom.yaml": manifest})
    model = ScriptedModel([call("echo", text="no"), shell("touch a"), say("Ok.")])
    result = Agent.from_manifest("coder", repo=project, model=model, tools=[echo]).run("Go")
    assert (result.verdict, result.agent, result.denied[0].source) == ("accepted", "coder", "tackroom.yaml:4")


def test_a_sandbox_works_alone(tmp_path):
    project = make_repository(tmp_path / "p", {"a": "one\n"})
    with Sandbox(project) as sandbox:
        sandbox.write("b", "two\n")
        assert sandbox.run("cat a b; exit 3") == tackroom.Completed(3, "one\ntwo\n", False, 0)
        assert sandbox.run("sleep 60", timeout=0.2).timed_out and sandbox.read("b") == b"two\n"
        assert sandbox.diff().endswith(b"+two\n")
        with pytest.raises(FileNotFoundError):
            sandbox.read("missing")
    assert not (project / "b").exists()
    with pytest.raises(UsageError, match="not running"):
        sandbox.run("true")


def test_a_users_mypy_sees_the_outputs_type(tmp_path):
    (tmp_path / "user.py").write_text("""
from dataclasses import dataclass
from tackroom import Agent, Call, Ended, tool

@dataclass
class Decision:
    refund: bool

@tool(idempotent=True)
def refund(order: str, call: Call[int]) -> str:
    return order * call.deps

typed = Agent("local", output=Decision, tools=[refund])
reveal_type(typed.run("x").output)
reveal_type(Agent("local").run("x").output)
reveal_type(Agent.from_manifest(output=Decision).session().run("x").output)
for event in typed.stream("x"):
    if isinstance(event, Ended):
        reveal_type(event.result.output)
""")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "user.py"], cwd=tmp_path, capture_output=True, text=True
    )
    revealed = [line.split('"')[1].replace("builtins.", "") for line in done.stdout.splitlines() if "Revealed" in line]
    assert (done.returncode, revealed) == (0, ["user.Decision | None", "str | None", *["user.Decision | None"] * 2]), (
        done.stdout
    )


def test_every_public_name_can_be_imported():
    assert [getattr(tackroom, name).__name__ for name in tackroom.__all__] == tackroom.__all__


def test_a_sandbox_alone_enforces_an_edit_denial(tmp_path):
    with Sandbox(make_repository(tmp_path / "p", {"a": "one"}), permissions={"deny": ["edit(a)"]}) as sandbox:
        assert sandbox.run("echo bad > a").put_back == ("a",)
        with pytest.raises(PermissionError):
            sandbox.write("a", "bad")
        assert sandbox.read("a") == b"one"


def test_a_change_starts_from_a_base_on_a_named_branch_and_is_updated(tmp_path):
    project = make_repository(tmp_path / "project", {"a.txt": "one\n"})
    git(project, "branch", "release")
    commit(project, {"only-on-main": ""})
    agent, _ = scripted(shell("ls > seen"), say("Listed the files."), repo=project)
    first = list(agent.stream("List them", base="release", branch="listing"))[-1].result
    assert first.branch == "listing" and git(project, "show", "listing:seen") == "a.txt\nseen"

    with pytest.raises(tackroom.ChangeMoved, match="not the one that you reviewed"):
        agent.update(first.session, commit="0" * 40)
    updated = agent.update(first.session, base="main", commit=git(project, "rev-parse", "listing"))
    assert isinstance(updated.change, tackroom.ChangeStatus)
    assert (updated.change.state, updated.change.target, updated.steps) == ("ready", "main", first.steps)
    assert git(project, "ls-tree", "--name-only", "listing").split() == ["a.txt", "only-on-main", "seen"]

    with pytest.raises(UsageError, match="`base` must be of the type str"):
        agent.run("List them", base=3)
    with pytest.raises(UsageError, match="Give the Agent a repo="):
        scripted(say("Hi."))[0].run("Hello", branch="b")
