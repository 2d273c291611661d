"""One session with every kind of call, run by a process that can be told where to die.

The model's far end is scripted. The process, its SIGKILL, the store, the sandbox and git are real. The outside world
is a file, `world`, with a line for each thing that happened to it.
"""

import asyncio
import json
import os
import signal
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tackroom import Agent, Call, Limits, Model, Price, tool
from tackroom.journal import events
from tackroom.journal.storage.store import Store
from tackroom.sessions.local_service import LocalSessionService
from tackroom.steps import calls
from tackroom.testing import call, reply, say, shell
from tests.support.sessions import tool_results

STAGES = [
    [call("look_up", order="7"), call("charge", order="7"), call("email", to="a"), call("email", to="b")],
    [shell("echo one >> log")],
    [call("pay", amount=500), shell("echo two >> log")],
]


def scripted_reply(request):
    """Each stage in turn. Like a real model, it sends a command again when told that it was undone."""
    done = [(name, arguments) for name, arguments, result in tool_results(request) if "were undone" not in result]
    for stage in STAGES:
        if left := [each for each in stage if (each.calls[0].name, json.loads(each.calls[0].arguments)) not in done]:
            return reply(*left)
    return say("Done.")


@dataclass
class Plan:
    folder: Path
    model: Model
    die_at: int | str | None = None
    power_cuts: bool = False
    sabotage: str | None = None


class Process:
    def __init__(self, plan):
        self.plan, self.points = plan, 0

    def point(self, name):
        self.points += 1
        with open(self.plan.folder / "points", "a") as file:
            file.write(f"{name}\n")
        if self.points == self.plan.die_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def happen(self, line):
        self.point(f"before {line.split()[0]}")
        with open(self.plan.folder / "world", "a") as file:
            file.write(f"{line}\n")
        self.point(f"after {line.split()[0]}")

    def agent(self):
        @tool(read_only=True)
        async def look_up(order: str) -> str:
            return "paid"

        @tool(idempotent=True)
        async def charge(order: str, call: Call[None]) -> str:
            self.happen(f"charge {call.key}")
            return "charged"

        async def email(to: str, call: Call[None]) -> str:
            await asyncio.sleep(0.01 if to == "a" else 0)
            self.happen(f"email-{to} {call.key}")
            return "sent"

        @tool(ask=lambda amount: amount > 100)
        async def pay(amount: float, call: Call[None]) -> str:
            self.happen(f"pay {call.key}")
            return "paid"

        folder = self.plan.folder
        return Agent(
            self.plan.model,
            tools=[look_up, charge, email, pay],
            repo=folder / "project",
            store=folder / "home",
            checks=["test -s log"],
            limits=Limits(budget=100),
        )

    async def carry_on(self):
        """What an operator would do: the same command again, and an honest answer to all that waits."""
        agent = self.agent()
        while (result := await agent.arun("Settle order 7", key="order-7")).status == "waiting":
            for item in result.pending:
                if item.kind == "approval":
                    await agent.aapprove(item.id, by="ops")
                    self.happen(f"confirmed {item.key}")
                elif item.kind == "question":
                    await agent.aanswer(item.id, "500" if "(pay)" in item.detail else "sent")
                else:
                    took_effect = any(
                        line.split()[1] == item.key for line in world(self.plan.folder) if line[0] in "ep"
                    )
                    await agent.asettle(item.id, "done" if took_effect else "retry")
        assert result.verdict == "accepted", result

    def instrument(self):
        append, fsync = Store.append, os.fsync

        async def appending(store, state, batch):
            name = "+".join(type(entry.event).__name__ for _, entry in batch)
            self.point(f"before {name}")
            written = await append(store, state, batch)
            self.point(f"after {name}")
            return written

        def syncing(descriptor):
            if (path := os.readlink(f"/proc/self/fd/{descriptor}")).endswith("-wal"):
                draft = self.plan.folder / "draft"
                draft.unlink(missing_ok=True)
                with closing(sqlite3.connect(path[:-4])) as live, closing(sqlite3.connect(draft)) as copy:
                    live.backup(copy)
                draft.replace(self.plan.folder / "on-disk")
            fsync(descriptor)

        Store.append = appending
        if self.plan.power_cuts:
            os.fsync = syncing
        if self.plan.sabotage:
            SABOTAGE[self.plan.sabotage]()


def _skip_sync_of(kind):
    append, sync, last = Store.append, Store.sync, {}

    async def appending(store, state, batch):
        last["event"] = batch[-1][1].event
        return await append(store, state, batch)

    async def syncing(store):
        if not isinstance(last.get("event"), kind):
            await sync(store)

    Store.append, Store.sync = appending, syncing


def _skip_sync_of_answers():
    answer, sync = LocalSessionService.answer, Store.sync

    async def answering(*arguments, **options):
        Store.sync = lambda _: asyncio.sleep(0)
        try:
            return await answer(*arguments, **options)
        finally:
            Store.sync = sync

    LocalSessionService.answer = answering


SABOTAGE = {
    "no sync before an effect": lambda: _skip_sync_of(events.CallStarted),
    "no sync before a request": lambda: _skip_sync_of(events.RequestStarted),
    "no sync before an answer is confirmed": _skip_sync_of_answers,
    "an outside effect is run again": lambda: calls._RECOVERY.update(outside="rerun"),
}


def world(folder):
    path = folder / "world"
    return path.read_text().splitlines() if path.exists() else []


def main(kind, plan, environment):
    os.environ.clear()
    os.environ.update(environment)
    process = kind(plan)
    process.instrument()
    asyncio.run(process.carry_on())


def priced(server):
    return server.model("chat", price=Price(1, 1))
