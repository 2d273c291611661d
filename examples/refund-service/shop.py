"""Stands in for a shop and its payment provider. Like a real one, it pays once for each idempotency key."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import Any


class Shop:
    def __init__(self, path: str) -> None:
        self._path = path
        self.execute("CREATE TABLE IF NOT EXISTS orders (customer, number, item, price, UNIQUE (customer, number))")
        self.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, customer, number)")

    def execute(self, sql: str, *values: object) -> list[dict[str, Any]]:
        with closing(sqlite3.connect(self._path)) as database, database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute(sql, values)]

    def add_customer(self, customer: str) -> None:
        self.execute("INSERT OR IGNORE INTO orders VALUES (?, 7, 'Desk lamp', 250)", customer)

    def account(self, customer: str) -> "Account":
        return Account(self, customer)


@dataclass
class Account:
    """What one customer may see and do. The model never names the customer, so it cannot name another."""

    shop: Shop
    customer: str

    def orders(self) -> list[dict[str, Any]]:
        refunds = "SELECT COUNT(*) FROM refunds WHERE customer = orders.customer AND number = orders.number"
        sql = f"SELECT number, item, price, ({refunds}) AS refunds FROM orders WHERE customer = ?"
        return self.shop.execute(sql, self.customer)

    def refund(self, number: int, *, idempotency_key: str) -> int:
        order = next((each for each in self.orders() if each["number"] == number), None)
        if order is None:
            raise ValueError(f"The customer has no order {number}.")
        is_retry = self.shop.execute("SELECT 1 FROM refunds WHERE key = ?", idempotency_key)
        if order["refunds"] and not is_retry:
            raise ValueError(f"Order {number} has been refunded already.")
        self.shop.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", idempotency_key, self.customer, number)
        return int(order["price"])
