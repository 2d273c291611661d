"""A user's program. Each release's store has a copy, which must go on working as it was written."""

from pathlib import Path

from tackroom import Agent, Call, Flow, Limits, OutcomeUnknown, Price, tool, workflow
from tackroom.testing import ScriptedModel, call, say

LEDGER = Path(__file__).with_name("ledger")
PATIENT = {"approval_expiry": "36500d"}


@tool(idempotent=True)
def book(entry: str, call: Call[Path]) -> str:
    """Write an entry in the ledger."""
    with call.deps.open("a") as file:
        file.write(f"{entry}\n")
    return entry


@tool
def pay(amount: float) -> str:
    """Pay a customer."""
    raise OutcomeUnknown("The bank did not answer.")


teller = Agent(ScriptedModel([call("pay", amount=250), say("Paid.")]), name="teller", tools=[pay], permissions=PATIENT)
writer = Agent(ScriptedModel([say("We are sorry.")], price=Price(1, 1)), name="writer")


@workflow(deps=LEDGER, permissions=PATIENT, limits=Limits(budget=1))
async def complaint(flow: Flow, order: str) -> str:
    await flow.call(book, f"opened {order}")
    approval, letter = await flow.parallel(flow.approve("Refund?", order=order), flow.run(writer, "Apologise"))
    if approval:
        await flow.call(book, f"refunded {order}")
    return letter.output
