"""The queue of webhooks' deliveries that wait for their project's source."""

import json
import time
from dataclasses import KW_ONLY
from typing import Any

from tackroom.control.db import firings
from tackroom.control.db.base import Repository, exists
from tackroom.control.db.projects import require_project
from tackroom.control.errors import QueueFull
from tackroom.core.frozen import frozen
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction

DELIVERIES_EACH = 1000
BYTES_EACH = 64 * 2**20
_ONE = "FROM deliveries WHERE project = ? AND key = ?"


@frozen
class DeliveryRow:
    """A delivery whose signature held. `secret` names the one that it was signed with."""

    _: KW_ONLY
    project: str
    # The idempotency key of its session.
    key: str
    trigger: str
    secret: str
    received: float
    # The names by which a trigger's `events` can ask for it.
    kinds: tuple[str, ...]
    input: Any


class DeliveryRepository(Repository):
    """No replica claims a delivery. Two may try the same one, and its key lets only one of them start a session."""

    async def add(self, delivery: DeliveryRow) -> bool:
        """It is on disk when this returns. False: it was there already. Raises `QueueFull`."""
        project = delivery.project
        kinds = json.dumps(delivery.kinds)
        input = json.dumps(delivery.input, ensure_ascii=False)
        size = len(kinds) + len(input.encode())

        def add(transaction: Transaction) -> bool:
            require_project(transaction, project)
            if exists(transaction, f"SELECT 1 {_ONE}", project, delivery.key):
                return False
            sql = "SELECT COUNT(*), COALESCE(SUM(size), 0) FROM deliveries WHERE project = ?"
            ((count, held),) = transaction.execute(sql, (project,)).fetchall()
            if count >= DELIVERIES_EACH or held + size > BYTES_EACH:
                raise QueueFull(
                    f"The source of {project} does not answer, and {count:,} deliveries wait for it. The limit is "
                    f"{DELIVERIES_EACH:,}, or {BYTES_EACH >> 20} MiB. Send this one again later."
                )
            transaction.execute(
                "INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (project, delivery.key, delivery.trigger, delivery.secret, delivery.received, size, kinds, input),
            )
            return True

        return await self._transact(add)

    async def has(self, delivery: DeliveryRow) -> bool:
        return bool(await self._database.fetch(f"SELECT 1 {_ONE}", (delivery.project, delivery.key)))

    async def projects(self) -> list[str]:
        """Those that have any."""
        return [project for (project,) in await self._database.fetch("SELECT DISTINCT project FROM deliveries")]

    async def oldest(self, project: str, limit: int) -> list[DeliveryRow]:
        rows = await self._database.fetch(
            "SELECT key, name, secret, received, kinds, input FROM deliveries "
            "WHERE project = ? ORDER BY received LIMIT ?",
            (project, limit),
        )
        return [
            DeliveryRow(
                project=project,
                key=key,
                trigger=trigger,
                secret=secret,
                received=received,
                kinds=tuple(json.loads(kinds)),
                input=json.loads(input),
            )
            for key, trigger, secret, received, kinds, input in rows
        ]

    async def delete(self, delivery: DeliveryRow) -> None:
        await self._execute(f"DELETE {_ONE}", (delivery.project, delivery.key))

    async def refuse(self, delivery: DeliveryRow, why: str) -> None:
        """Delete it, and record why, unless another replica has dealt with it."""
        firing = firings.FiringRow(
            project=delivery.project,
            trigger=delivery.trigger,
            key=delivery.key,
            fired=time.time(),
            cause="webhook",
            outcome="refused",
            reason=why,
        )

        def refuse(transaction: Transaction) -> None:
            if transaction.execute(f"DELETE {_ONE}", (delivery.project, delivery.key)).rowcount:
                firings.record(transaction, firing)
                project = delivery.project
                audit.write(transaction, "tackroom", "refused.trigger", project, trigger=delivery.trigger, why=why)

        await self._transact(refuse)
