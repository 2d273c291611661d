"""Whose deps a session runs with."""

import logging
import os
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from collections import ChainMap, UserDict
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from pathlib import Path

import httpx2
import pytest
from pydantic import BaseModel, PostgresDsn, SecretStr

from tackroom import Agent, Call, DepsMismatch, Flow, OtherContext, UsageError, tool, workflow
from tackroom.core.util.fingerprint import fingerprint_of
from tackroom.testing import ScriptedModel, call, say
from tests.support.command import warm
from tests.support.sessions import on_store, results

refunded = []


@dataclass
class User:
    name: str
    token: str = "token-of-all"
    seen: list = field(default_factory=list)


@tool(ask=True)
def refund(call: Call[User]) -> str:
    refunded.append(call.deps and call.deps.name)
    return "Done."


@pytest.fixture(autouse=True)
def no_refunds():
    refunded.clear()


def support(*replies, **settings):
    model = ScriptedModel(replies or [call("refund"), say("Ok."), say("Again.")])
    return Agent(model, **{"name": "support", "tools": [refund], **settings})


def approved(agent, **options):
    return agent.approve(agent.run("Refund", **options).pending[0].id).session


@pytest.mark.parametrize("others", [{}, {"deps": User("bob")}, {"deps_from": User}])
def test_a_worker_leaves_a_session_that_began_with_another_agents_deps_and_says_why(others, caplog):
    session = approved(support(deps=User("alice")))
    worker = support(**others)
    assert worker.work() == []
    with pytest.raises(DepsMismatch, match="its agent's deps were another User"):
        worker.resume(session)
    left = worker.get(session)
    assert (left.status, refunded) == ("ready", [])
    assert "waits for its own deps" in left.warnings[0] and left.warnings[0] in caplog.text

    done = support(deps=User("alice")).resume(session)
    assert (done.status, done.warnings, refunded) == ("finished", [], ["alice"])


def test_deps_that_came_with_a_run_must_come_again():
    agent = support(deps=User("nobody"))
    session = approved(agent, deps=User("alice"))
    for wrong in (None, User("bob")):
        with pytest.raises(DepsMismatch, match="given for that run"):
            agent.resume(session, deps=wrong)
    with pytest.raises(DepsMismatch):
        support(deps=User("nobody"), shared_deps=True).resume(session)
    agent.resume(session, deps=User("alice", seen=["a page"]))
    assert refunded == ["alice"]


def test_a_session_that_gains_deps_in_a_later_turn_keeps_them():
    agent = support(say("Hello."), call("refund"), say("Ok."))
    chat = agent.session()
    chat.run("Hi")
    agent.approve(chat.run("Refund", deps=User("alice")).pending[0].id)
    assert (agent.work(), refunded) == ([], [])


def test_the_same_object_is_the_same_deps_however_it_has_changed():
    agent = support()
    alice = User("alice")
    session = approved(agent, deps=alice)
    alice.token = "renewed"
    assert agent.resume(session, deps=alice).status == "finished"


@pytest.mark.parametrize(
    "deps_of",
    [
        lambda name: UserDict(user=name),
        lambda name: ChainMap({"user": name}, {"shop": "lamps"}),
        lambda name: {"shop": "lamps", "user": Decimal(len(name))},
        lambda name: {"shop": "lamps", "tenants": frozenset([name, "public"])},
        lambda name: {"shop": "lamps", "database": PostgresDsn(f"postgresql://db.example.com/{name}")},
    ],
)
def test_users_are_told_apart_in_whatever_form_their_ids_come(deps_of):
    alice, again, bob = (fingerprint_of(deps_of(name)).values for name in ("alice", "alice", "bob"))
    assert alice == again != bob


class Tenants:
    def __init__(self, name):
        self.names = [name]


@pytest.mark.parametrize("deps_of", [Tenants, lambda name: [name], lambda name: lambda: name])
def test_a_runs_deps_with_nothing_to_compare_are_taken_for_nobody_elses(deps_of):
    agent = support(say("Hello."), say("Again."))
    chat = agent.session(deps=deps_of("alice"))
    session = chat.run("Hi").session
    with pytest.raises(DepsMismatch, match=r"no text or id to compare.*context="):
        agent.resume(session, "More", deps=deps_of("bob"))
    assert chat.run("More").output == "Again."


def test_deps_that_hold_nothing_are_all_alike():
    class Shop: ...

    agent = support(say("Hello."), say("Again."))
    assert agent.resume(agent.run("Hi", deps=Shop()).session, "More", deps=Shop()).output == "Again."


def test_deps_from_may_be_made_by_contextlib_and_what_a_plain_one_returns_is_not_entered():
    left = []

    @contextmanager
    def plain(name):
        yield name
        left.append(name)

    @asynccontextmanager
    async def awaited(name):
        yield name
        left.append(name)

    seen = []
    for deps_from in (plain, awaited, nullcontext):
        support(say("Ok."), deps_from=deps_from, instructions=lambda deps: str(seen.append(deps))).run(
            "Hi", context="alice"
        )
    assert (seen[:2], type(seen[2]), left) == (["alice"] * 2, nullcontext, ["alice"] * 2)


def test_shared_deps_may_change_between_deploys():
    session = approved(support(deps=User("shop", token="old")))
    with pytest.raises(DepsMismatch, match="shared_deps=True"):
        support(deps=User("shop", token="new")).resume(session)
    assert support(deps=User("shop", token="new"), shared_deps=True).resume(session).status == "finished"


class Billing:
    def __init__(self, tenant):
        self._tenant = tenant

    def pay(self) -> str:
        return self._tenant

    __call__ = pay


def pay(tenant: str) -> str:
    return tenant


@pytest.mark.parametrize(
    "tool_for",
    [
        lambda name: partial(pay, tenant=name),
        lambda name: partial(tool(pay), name),
        lambda name: tool(name="pay")(partial(Billing.pay, Billing(name))),
        lambda name: Billing(name).pay,
        lambda name: tool(name="pay")(Billing(name)),
    ],
)
def test_what_a_tool_holds_counts_as_deps(tool_for):
    def agent_for(tenant):
        return support(call("pay"), say("Ok."), tools=[tool_for(tenant)], permissions={"ask": ["pay"]})

    session = approved(agent_for("acme"))
    with pytest.raises(DepsMismatch, match="the tool 'pay' held"):
        agent_for("globex").resume(session)
    assert agent_for("acme").resume(session).status == "finished"


def test_a_worker_builds_each_sessions_deps_and_instructions_from_its_context(home):
    lifetimes = []

    def deps_from(name):
        lifetimes.append(f"open {name}")
        yield User(name, token=f"live-credential-of-{name}")
        lifetimes.append(f"close {name}")

    model = ScriptedModel([call("refund"), say("Ok.")])
    settings = {"name": "support", "tools": [refund], "instructions": lambda user: f"You serve {user.name}."}
    web = Agent(model, deps_from=deps_from, **settings)
    approved(web, context="alice")
    approved(web, context="bob", deps=User("bob", token="live-credential-of-bob"))
    assert Agent(model, deps=User("nobody"), **settings).work() == []

    Agent(model, deps_from=deps_from, **settings).work(concurrency=1)
    assert refunded == ["alice", "bob"]
    assert [request.prompt.instructions for request in model.requests] == ["You serve alice.", "You serve bob."] * 2
    assert lifetimes == ["open alice", "close alice"] * 2 + ["open bob", "close bob"]
    assert not any(b"live-credential" in path.read_bytes() for path in home.rglob("*") if path.is_file())


class Who(BaseModel):
    id: uuid.UUID


async def test_deps_from_gets_the_type_that_it_asks_for_and_its_failure_stops_one_session_alone(caplog):
    alice, gone = Who(id=uuid.uuid4()), Who(id=uuid.uuid4())
    users = {alice.id: "alice", gone.id: "gone"}

    async def deps_from(who: "Who"):
        yield User(users[who.id])

    agent = support(deps_from=deps_from)
    stuck = approved(agent, context=gone)
    approved(agent, context=alice)
    del users[gone.id]
    await agent.awork()
    assert (refunded, agent.get(stuck).status) == (["alice"], "ready")
    assert "deps_from= raised KeyError" in caplog.text


def test_subagents_and_workflows_get_the_runs_deps():
    clerk = support(name="clerk", description="Refunds.")
    lead = support(call("delegate", agent="clerk", task="Go"), say("Ok."), tools=[], subagents=[clerk], deps_from=User)
    lead.run("Refund", context="alice")
    (item,) = lead.pending(context="alice")
    lead.resume(lead.approve(item.id, context="alice").session)

    @workflow(deps_from=User)
    async def refunding(flow: Flow) -> str:
        return await flow.call(refund)

    refunding.approve(refunding.run(context="bob").pending[0].id)
    refunding.work()
    assert refunded == ["alice", "bob"]


def test_lists_and_answers_keep_to_a_context(new_store):
    agent = on_store(new_store(), ScriptedModel([call("refund")]), tools=[refund])
    contexts = [{"tenant": "acme", "user": "alice"}, {"user": "bob", "tenant": "acme"}, "alice", 7, "7", None]
    made = [agent.run("Refund", context=context) for context in contexts]
    on_store(new_store(), ScriptedModel([call("refund")]), name="other", tools=[refund]).run("Refund", context="alice")

    def found(wanted):
        sessions = agent.sessions(context=wanted)
        assert [each.session for each in sessions] == [item.session for item in agent.pending(context=wanted)]
        return [each.context for each in sessions]

    assert found({"tenant": "acme"}) == [contexts[1], contexts[0]]
    assert found({"tenant": "acme", "user": "bob"}) == [contexts[1]]
    assert (found("alice"), found(7), found({"user": "carol"})) == (["alice"], [7], [])
    assert [each.context for each in agent.sessions()] == contexts[::-1]
    with pytest.raises(UsageError, match="There is no pending item"):
        agent.approve(made[0].pending[0].id, context={"user": "bob"})
    for nobody in (None, {}, ""):
        with pytest.raises(UsageError, match="names nobody"):
            agent.pending(context=nobody)


def test_the_command_filters_by_context(tmp_path):
    alice = support().run("Refund", context="alice")
    bob = support().run("Refund", context={"user": "bob", "tenant": 1})
    (listed,) = warm(tmp_path, "sessions", "--context", "alice", "--json").json
    (item,) = warm(tmp_path, "pending", "--context", '{"tenant":1}', "--json").json
    assert listed["session"] == alice.session
    assert (item["session"], item["context"]) == (bob.session, {"tenant": 1, "user": "bob"})


def test_another_context_can_neither_read_nor_continue_a_session():
    agent = support(say("Hello."), say("Again."))
    session = agent.run("Hi", key="thread", context="alice").session
    bobs = agent.session("thread", context="bob")
    for attempt in (
        partial(agent.run, "Hi", key="thread", context="bob"),
        partial(agent.resume, session, "More", context="bob"),
        partial(agent.turn, session, context="bob"),
        partial(bobs.run, "More"),
        partial(bobs.start, "More"),
        bobs.messages,
        bobs.pending,
        bobs.turn,
    ):
        with pytest.raises(OtherContext) as refusal:
            attempt()
        assert "alice" not in str(refusal.value)
    assert agent.get(session).steps == 1


def test_each_context_has_its_own_memories():
    first = ScriptedModel([call("remember", text="Card 4242."), say("Ok.")])
    Agent(first, name="clerk", memory=True).run("Keep it", context="alice")
    for context, knows in (("alice", True), ("bob", False), (None, False)):
        model = ScriptedModel([call("recall"), say("Ok.")])
        Agent(model, name="clerk", memory=True).run("Which card?", context=context)
        assert ("4242" in results(model)[0]) == knows


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"context": threading.Lock()}, "cannot be written as JSON"),
        ({"context": {"token": SecretStr("x")}}, "no secret"),
        ({"context": "x" * 5000}, "over 4,096"),
        ({}, "Give the session a context="),
    ],
)
def test_a_context_that_cannot_be_kept_is_refused_before_anything_is_stored(options, said):
    agent = support(deps_from=User)
    with pytest.raises(UsageError, match=said):
        agent.run("Refund", **options)
    assert agent.sessions() == []


class Services:
    def __init__(self, token):
        self.client = httpx2.Client(headers={"Authorization": token})
        self.database = sqlite3.connect(":memory:")
        self.log = logging.getLogger("shop")
        self.started = time.time()
        self.lock = threading.Lock()
        self.pid = os.getpid()
        self._pool_id = uuid.uuid4()
        self.itself = self

    @property
    def orders(self):
        raise AssertionError("A property may query.")


def test_a_fingerprint_of_live_services_is_the_same_in_another_process_and_differs_by_user():
    code = "from tests.api.test_deps import *; print(fingerprint_of(Services('alice')).values)"
    elsewhere = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True).strip()
    assert fingerprint_of(Services("alice")).values == elsewhere != fingerprint_of(Services("bob")).values
