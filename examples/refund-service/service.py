"""A shop's support chat. A reply survives a reload, and a refund's approval survives a restart.

TACKROOM_MODEL=scripted:script.yaml SESSION_SECRET=change-me uvicorn service:app --workers 2
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from shop import Account, Shop
from starlette.middleware.sessions import SessionMiddleware

from tackroom import Agent, Call, Conversation, Limits, Model, Pending, tool
from tackroom.agui import AGUIApp

shop = Shop(os.environ.get("SHOP_DB", "shop.sqlite"))


@tool(read_only=True)
def my_orders(call: Call[Account]) -> list[dict[str, Any]]:
    """List the customer's orders."""
    return call.deps.orders()


@tool(idempotent=True, ask=True)
def refund(order: int, call: Call[Account]) -> str:
    """Refund one of the customer's orders in full. The customer is asked to confirm it."""
    amount = call.deps.refund(order, idempotency_key=call.key)
    return f"Refunded ${amount} to {call.deps.customer}."


agent = Agent(
    # A reply that is stopped counts against the budget as if it had been this long.
    Model(os.environ["TACKROOM_MODEL"], max_output=4000),
    name="support",
    instructions=lambda account: f"You help {account.customer} with their orders. Refund one only if it came damaged.",
    tools=[my_orders, refund],
    # Whichever process goes on with a conversation builds that customer's account again, from its context.
    deps_from=shop.account,
    limits=Limits(budget=2.00, steps=20),
)


def signed_in(request: Request) -> str:
    if "customer" not in request.session:
        raise HTTPException(401, "Sign in first.")
    return str(request.session["customer"])


def conversation(request: Request, thread: str) -> Conversation[str]:
    customer = signed_in(request)
    return agent.session(key=f"{customer}/{thread}", context=customer)


def approver(request: Request, item: Pending) -> str | None:
    """A customer confirms their own refunds. Return None for those that staff must decide."""
    return signed_in(request)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    # It finishes the turns that a crash cut off, also where nobody comes back to read them.
    worker = asyncio.create_task(agent.awork(forever=True))
    yield
    # A deploy then cuts off no reply and no refund.
    await agent.adrain()
    worker.cancel()
    await asyncio.wait([worker])


app = FastAPI(lifespan=lifespan)
app.add_middleware(SessionMiddleware, secret_key=os.environ["SESSION_SECRET"])
app.add_route("/agent", AGUIApp(conversation, approver=approver))


class SignIn(BaseModel):
    name: str = Field(pattern=r"^[a-z]{1,30}$")


@app.post("/sign-in", status_code=204)
def sign_in(request: Request, given: SignIn) -> None:
    """This stands in for your own sign-in. It takes anybody's word for their name."""
    shop.add_customer(given.name)
    request.session["customer"] = given.name


@app.get("/account")
def account(customer: Annotated[str, Depends(signed_in)]) -> dict[str, Any]:
    return {"customer": customer, "orders": shop.account(customer).orders()}


app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
