"""Answers, cancels, messages, crashes and resumes, in any order."""

import asyncio
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tackroom import AlreadyAnswered, Call, tool
from tackroom.api.arguments import with_models, with_program
from tackroom.core.config.agent import AgentConfig
from tackroom.core.messages import Text, ToolCall, UserMessage
from tackroom.core.model import ModelInfo, Price, Reply, Usage
from tackroom.journal.events import Halted
from tackroom.journal.log import Journal
from tackroom.journal.state import fold
from tackroom.journal.storage.store import Store
from tackroom.sessions import queries
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks
from tackroom.sessions.inputs import user_message
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.service import StartRequest
from tests.support.sessions import assert_paired


class Died(BaseException):
    pass


class MortalStore(Store):
    """Once `fuse` has burnt down, the process is dead: nothing more is written and nothing more happens."""

    fuse = None
    meanwhile = None

    def burn(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                raise Died

    async def append(self, state, batch):
        self.burn()
        if self.meanwhile:
            countdown, action = self.meanwhile
            self.meanwhile = (countdown - 1, action) if countdown else None
            if not countdown:
                await action()
        return await super().append(state, batch)


class ScriptedByStep:
    info = ModelInfo("scripted:by-step", 100, None, Price(0, 0))

    def __init__(self):
        self.heard, self.broken = [], []

    async def ask(self, request, on_text):
        try:
            assert_paired(request.messages)
        except AssertionError:
            self.broken.append(list(request.messages))
        self.heard = [m.text for m in request.messages if isinstance(m, UserMessage) and m.source == "user"]
        calls = tuple(ToolCall(name, f'{{"step": {request.step}}}') for name in ("pay", "email", "charge", "pay"))
        return Reply((Text("Done."),) if request.step % 3 == 0 else calls, "end", Usage())


class Session(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.store, self.model = MortalStore(Path(self.folder.name), in_memory=True), ScriptedByStep()
        self.effects, self.retries, self.approved, self.answered, self.said = Counter(), Counter(), set(), set(), ["Go"]
        self.items = {}

        def effect(name, key):
            self.store.burn()
            self.effects[name, key] += 1

        @tool(ask=True)
        async def pay(step: int, call: Call[None]):
            effect("pay", call.key)

        async def email(step: int, call: Call[None]):
            effect("email", call.key)

        @tool(idempotent=True)
        async def charge(step: int, call: Call[None]):
            effect("charge", call.key)

        spec = with_models(AgentSpec(AgentConfig(""), live=True), [self.model])
        self.spec = with_program(spec, [pay, email, charge], None, [])

    @property
    def service(self):
        return LocalSessionService(self.store).for_agent(self.spec)

    def survive(self, work, fuse=None, meanwhile=None):
        self.store.fuse, self.store.meanwhile = fuse, meanwhile
        with suppress(Died):
            asyncio.run(work)
        self.store.fuse = self.store.meanwhile = None

    def result(self):
        result = asyncio.run(queries.get_result(self.store, self.id))
        self.items |= {item.id: item for item in result.pending}
        return result

    @initialize(fuse=st.integers(1, 12))
    def start(self, fuse):
        self.survive(self.service.start(StartRequest(user_message("Go"), key="k"), RunCallbacks()), fuse)
        self.id = asyncio.run(self.service.find_by_key("k"))

    @rule(fuse=st.none() | st.integers(0, 12), at=st.integers(1, 8), other=st.sampled_from([None, "send", "cancel"]))
    def resume(self, fuse, at, other):
        async def halt():
            journal = await Journal.open(self.store, self.id)
            await journal.append(Halted("cancel"))

        meanwhile = other and (at, self._send if other == "send" else halt)
        self.survive(self.service.resume(self.id, RunCallbacks()), fuse, meanwhile)

    async def _send(self):
        await self.service.send(self.id, text := f"message {len(self.said)}")
        self.said.append(text)

    @rule()
    def send(self):
        self.survive(self._send())

    @rule(fuse=st.none() | st.integers(0, 4))
    def cancel(self, fuse):
        self.survive(self.service.cancel(self.id), fuse)

    @rule(pick=st.integers(0, 5), choice=st.integers(0, 2))
    def answer(self, pick, choice):
        waiting = {item.id for item in self.result().pending}
        if not self.items:
            return
        item = list(self.items.values())[-1 - pick % len(self.items)]
        word = (("approved", "approved", "denied") if item.kind == "approval" else ("done", "failed", "retry"))[choice]
        try:
            asyncio.run(self.service.answer(item.id, UserResponse(word)))
        except AlreadyAnswered:
            assert item.id not in waiting
            return
        assert item.id in waiting and item.id not in self.answered, "an item was answered twice, or after a cancel"
        self.answered.add(item.id)
        self.retries[item.key] += word == "retry"
        self.approved |= {item.key} if word == "approved" else set()

    @invariant()
    def promises_hold(self):
        assert not self.model.broken, "the model got a history that a provider would refuse"
        for (name, key), count in self.effects.items():
            assert name == "charge" or count <= 1 + self.retries[key], "an effect was repeated"
            assert name != "pay" or key in self.approved, "a call ran with no approval"
        result = self.result()
        assert not [item for item in result.pending if item.kind == "approval" and item.key in self.approved]
        assert result.status != "failed", result.error
        if result.status == "finished":
            assert self.model.heard == self.said, "a message was lost"

    def teardown(self):
        self.store.close()
        self.folder.cleanup()


SEEDED = settings(
    max_examples=80, stateful_step_count=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


def test_no_interleaving_breaks_a_promise():
    run_state_machine_as_test(Session, settings=SEEDED)


def test_the_machine_finds_a_fault_when_the_journal_refuses_nothing(monkeypatch):
    monkeypatch.setattr(fold, "check", lambda *_: None)
    with pytest.raises((AssertionError, RuntimeError, StopIteration)):
        run_state_machine_as_test(Session, settings=settings(SEEDED, phases=["generate"], report_multiple_bugs=False))
