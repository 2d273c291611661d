"""Server-wide state in the table `switches`: the emergency stop, the policy in force, and the server's address."""

import json
import time
from typing import Any

from tackroom.control.db.base import Repository, exists
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction


def set_switch(transaction: Transaction, name: str, value: str) -> None:
    sql = "INSERT INTO switches VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    transaction.execute(sql, (name, value))


class SettingRepository(Repository):
    async def stop_reason(self) -> str | None:
        """Who has stopped all sessions and why, while they are stopped."""
        return await self._get("stopped")

    async def last_stop(self) -> str | None:
        """When all sessions were last stopped. It tells one stop from another that has the same reason."""
        return await self._get("last stop")

    async def stop(self, actor: str, reason: str) -> None:
        def save(transaction: Transaction) -> None:
            set_switch(transaction, "stopped", f"{actor} has stopped all sessions. {reason}".strip())
            set_switch(transaction, "last stop", str(time.time()))
            audit.write(transaction, actor, "server.stopped", reason=reason)

        await self._transact(save)

    async def lift_stop(self, actor: str) -> None:
        def save(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM switches WHERE name = 'stopped'")
            audit.write(transaction, actor, "server.resumed")

        await self._transact(save)

    async def policy(self) -> tuple[str, bytes] | None:
        """The label and the bytes of the policy file that was last adopted."""
        stored = await self._get("policy")
        if stored is None:
            return None
        label, source = json.loads(stored)
        return label, bytes.fromhex(source)

    async def save_policy(self, label: str, source: bytes, shown: dict[str, Any]) -> None:
        """Store a policy, unless it is the stored one. `shown` is what the audit log says of it."""
        value = json.dumps([label, source.hex()])

        def save(transaction: Transaction) -> None:
            if not exists(transaction, "SELECT 1 FROM switches WHERE name = 'policy' AND value = ?", value):
                set_switch(transaction, "policy", value)
                audit.write(transaction, "tackroom", "policy.changed", policy=shown)

        await self._transact(save)

    async def url(self) -> str | None:
        """The address of the server that last started on this store."""
        return await self._get("url")

    async def save_url(self, url: str) -> None:
        await self._transact(lambda transaction: set_switch(transaction, "url", url))

    async def is_claimed(self) -> bool:
        """Whether anybody has used a sign-in link."""
        return await self._get("claimed") is not None

    async def require_readable(self) -> None:
        await self._get("audit")

    async def _get(self, name: str) -> str | None:
        found = await self._database.fetch("SELECT value FROM switches WHERE name = ?", (name,))
        return found[0][0] if found else None
