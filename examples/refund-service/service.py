"""A support service whose large refunds wait for a person, however often the service restarts.

    TACKROOM_MODEL=scripted:script.yaml uvicorn service:app

It has no sign-in of its own. Put it behind yours, and pass the person's name as `by`.
"""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any, Literal

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from tackroom import Agent, AlreadyAnswered, Call, Limits, Pending, UsageError, tool


class Payments:
    """Stands for a payment provider. Like a real one, it pays once for each idempotency key."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, amount REAL)")

    def _execute(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._path)) as database, database:
            return database.execute(sql, values).fetchall()

    def refund(self, order: str, amount: float, *, idempotency_key: str) -> None:
        self._execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", idempotency_key, order, amount)

    def refunds(self) -> list[Any]:
        return self._execute("SELECT order_id, amount FROM refunds")


class Decision(BaseModel):
    outcome: Literal["refunded", "declined"]
    reply: str


@tool(idempotent=True, ask=lambda amount, **_: amount > 100)
def refund(order: str, amount: float, call: Call[Payments]) -> str:
    """Refund an order."""
    call.deps.refund(order, amount, idempotency_key=call.key)
    return f"Refunded {amount:.2f} for order {order}."


payments = Payments(os.environ.get("PAYMENTS_DB", "payments.sqlite"))
agent = Agent(
    name="refunds",
    instructions="Handle the customer's ticket. Refund an order only if it arrived damaged.",
    tools=[refund],
    deps=payments,
    output=Decision,
    limits=Limits(budget=0.50, steps=20),
)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    # It takes up each session once it is answered, and those that the last process left unfinished.
    worker = asyncio.create_task(agent.awork(forever=True))
    yield
    worker.cancel()
    await asyncio.wait([worker])


app = FastAPI(lifespan=lifespan)


class Ticket(BaseModel):
    text: str


class Verdict(BaseModel):
    approve: bool
    by: str
    reason: str = ""


@app.exception_handler(UsageError)
def bad_request(_: Request, error: UsageError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


@app.put("/tickets/{number}")
async def handle(number: int, ticket: Ticket) -> dict[str, Any]:
    """A client may send this again and again: the key makes it one session."""
    return (await agent.arun(ticket.text, key=f"ticket-{number}")).to_json()


@app.get("/approvals")
async def approvals() -> list[Pending]:
    return await agent.apending()


@app.post("/approvals/{item}", status_code=204)
async def decide(item: str, verdict: Verdict) -> None:
    try:
        if verdict.approve:
            await agent.aapprove(item, by=verdict.by)
        else:
            await agent.adeny(item, verdict.reason, by=verdict.by)
    except AlreadyAnswered as error:
        raise HTTPException(409, str(error)) from None


@app.get("/refunds")
def refunds() -> list[Any]:
    return payments.refunds()
