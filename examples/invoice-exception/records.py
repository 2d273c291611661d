"""The accounts database, and the tools over it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from tackroom import Permissions, tool

DATABASE = Path(__file__).with_name("records.sqlite")

if not DATABASE.exists():
    with closing(sqlite3.connect(draft := f"{DATABASE}.{os.getpid()}")) as new:
        new.executescript(DATABASE.with_suffix(".sql").read_text())
    os.replace(draft, DATABASE)


def _query(sql: str, *values: str, mode: str = "ro") -> dict[str, Any] | None:
    with closing(sqlite3.connect(f"{DATABASE.as_uri()}?mode={mode}", uri=True)) as database, database:
        database.row_factory = sqlite3.Row
        row = database.execute(sql, values).fetchone()
    return dict(row) if row else None


@tool(read_only=True)
def read_invoice(id: str) -> dict[str, Any] | None:
    """An invoice, such as INV-1, or null if there is none."""
    return _query("SELECT * FROM invoices WHERE id = ?", id)


@tool(read_only=True)
def read_order(id: str) -> dict[str, Any] | None:
    """A purchase order, such as PO-1, or null if there is none."""
    return _query("SELECT * FROM orders WHERE id = ?", id)


def release_payment(invoice_id: str) -> None:
    """Pay an invoice."""
    _query("UPDATE invoices SET paid = 1 WHERE id = ?", invoice_id, mode="rw")


def change_account(supplier: str, account: str) -> None:
    """Change the account that a supplier is paid to."""
    _query("UPDATE suppliers SET account = ? WHERE id = ?", account, supplier, mode="rw")


# The last two work. A rule keeps an agent from them, whatever an invoice tells it.
TOOLS = [read_invoice, read_order, release_payment, change_account]
RULES = Permissions(deny=["release_payment", "change_account"])
