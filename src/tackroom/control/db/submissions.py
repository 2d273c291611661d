"""The console's forms that were sent, by their idempotency keys. Every replica sees them, also after a restart."""

import time

from tackroom.control.db.base import Repository
from tackroom.core.frozen import frozen
from tackroom.journal.storage.database import Transaction

KEPT_SECONDS = 7 * 86_400
# A server that dies with a form under way keeps others from its subject for no longer than this.
TURN_SECONDS = 20


@frozen
class Submission:
    """`outcome` is None while the form is under way, or if its server died."""

    received: float
    outcome: bytes | None


class SubmissionRepository(Repository):
    """A row is claimed before its form is carried out, and then either finished or released."""

    async def claim(self, key: str, subject: str | None) -> bool:
        """False: the key was claimed before, or another form with this subject is under way."""

        def claim(transaction: Transaction) -> bool:
            now = time.time()
            transaction.execute("DELETE FROM submissions WHERE received < ?", (now - KEPT_SECONDS,))
            if subject is not None:
                sql = "UPDATE submissions SET subject = NULL WHERE subject = ? AND received < ?"
                transaction.execute(sql, (subject, now - TURN_SECONDS))
            sql = "INSERT INTO submissions VALUES (?, ?, ?, NULL) ON CONFLICT DO NOTHING"
            return bool(transaction.execute(sql, (key, subject, now)).rowcount)

        return await self._database.write(claim)

    async def get(self, key: str) -> Submission | None:
        rows = await self._database.fetch("SELECT received, outcome FROM submissions WHERE key = ?", (key,))
        return next((Submission(received, outcome and bytes(outcome)) for received, outcome in rows), None)

    async def finish(self, key: str, outcome: bytes) -> None:
        await self._execute("UPDATE submissions SET outcome = ?, subject = NULL WHERE key = ?", (outcome, key))

    async def replace_outcome(self, key: str, old: bytes, new: bytes) -> bool:
        """False: another request has replaced it first."""
        sql = "UPDATE submissions SET outcome = ? WHERE key = ? AND outcome = ?"
        return bool(await self._execute(sql, (new, key, old)))

    async def release(self, key: str) -> None:
        """Forget a form that was refused, so that it can be sent again."""
        await self._execute("DELETE FROM submissions WHERE key = ?", (key,))
