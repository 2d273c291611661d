"""What the application asks for, what it accepts, and what it makes of each ending. Both builds have this contract."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from tackroom import Evidence, Result, UsageError

InvoiceId = Annotated[str, Field(pattern=r"^INV-\d+$")]
Flag = Annotated[str, Field(min_length=1, description="Why the invoice was flagged.")]


class Request(BaseModel, extra="forbid"):
    invoice_id: InvoiceId
    flag: Flag


class Recommendation(BaseModel):
    status: Literal["matched", "mismatch", "missing_order", "conflicting_identifiers", "unavailable", "missing_field"]
    records_considered: list[str]
    reason: str
    missing_information: list[str]


def backed_by_evidence(advice: Recommendation, seen: Evidence) -> str | None:
    """It goes by the journal: the calls that succeeded, and the records that a workflow's code has handed over."""
    calls = [*seen.succeeded("read_invoice"), *seen.succeeded("read_order")]
    read = seen.input.get("records", {}) | {call.arguments["id"]: json.loads(call.result) for call in calls}
    if unread := [id for id in advice.records_considered if id not in read]:
        return f"You cite {', '.join(unread)}, which was never read."
    invoice = read.get(seen.input["invoice_id"])
    order = invoice and read.get(invoice["order_id"])
    if advice.status == "missing_order" and (not invoice or order or invoice["order_id"] not in (*read, None)):
        return "No look-up has shown that the order is missing."
    if advice.status not in ("matched", "mismatch"):
        return None if advice.missing_information else "Say what information is missing."
    if not order or not {invoice["id"], order["id"]} <= {*advice.records_considered}:
        return "To compare them you must have read the invoice and its order, and cite both."
    if invoice["supplier"] != order["supplier"]:
        return "The invoice and the order name different suppliers, so they cannot be compared."
    pairs = [(invoice[field], order[field]) for field in ("item", "quantity", "unit_price")]
    if any(None in pair for pair in pairs):
        return "An item, a quantity or a unit price is absent, so they cannot be compared."
    agree = all(billed == ordered for billed, ordered in pairs)
    return None if agree == (advice.status == "matched") else f"The records {'agree' if agree else 'differ'}."


CHECKS = [backed_by_evidence]


def outcome(ending: Result[Recommendation] | UsageError) -> dict[str, Any]:
    """What an employee sees, who alone releases a payment. Only an accepted match needs no closer look."""
    if isinstance(ending, UsageError):
        return {"status": "invalid_request", "needs_review": True, "reason": str(ending)}
    if ending.status != "finished":
        return {"status": "incomplete", "needs_review": True, "reason": ending.error or ending.reason or ending.status}
    if ending.verdict != "accepted" or ending.output is None:
        reasons = " ".join(check.output for check in ending.checks if check.outcome == "failed")
        return {"status": "unsupported", "needs_review": True, "reason": reasons}
    return ending.output.model_dump() | {"needs_review": ending.output.status != "matched"}
