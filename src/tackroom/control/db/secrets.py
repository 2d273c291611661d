"""Stored secrets, encrypted with AES-GCM. Each is bound to its project and name, so none can be moved to another."""

import os
import time

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tackroom.control.auth.keys import VARIABLE, ServerKeys
from tackroom.control.db.base import Repository
from tackroom.control.db.projects import require_project
from tackroom.control.errors import Conflict, NotFound
from tackroom.core.errors import UsageError
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction
from tackroom.journal.storage.store import Store

SECRETS_EACH = 500
_NONCE_BYTES = 12


class SecretRepository(Repository):
    def __init__(self, store: Store, keys: ServerKeys) -> None:
        super().__init__(store)
        self._keys = keys

    async def names(self, project: str) -> dict[str, float]:
        """Each secret's name, with the time at which it was last stored."""
        return dict(await self._database.fetch("SELECT name, updated FROM secrets WHERE project = ?", (project,)))

    async def values(self, project: str) -> dict[str, str]:
        """The decrypted secrets: all that a served manifest's `env` and `key_env` can name."""
        cipher = self._cipher()
        values = {}
        for name, sealed in await self._database.fetch(
            "SELECT name, sealed FROM secrets WHERE project = ?", (project,)
        ):
            try:
                value = cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], f"{project}/{name}".encode())
            except InvalidTag:
                raise UsageError(
                    f"The secret {name} of {project} was stored under another key. Give the server that key again, in "
                    f"{VARIABLE} or control/key.json, or store the secret anew."
                ) from None
            values[name] = value.decode()
        return values

    async def save(self, actor: str, project: str, name: str, value: str) -> float:
        """Store a secret, and give the time of that."""
        now = time.time()
        nonce = os.urandom(_NONCE_BYTES)
        sealed = nonce + self._cipher().encrypt(nonce, value.encode(), f"{project}/{name}".encode())

        def save(transaction: Transaction) -> None:
            require_project(transaction, project)
            sql = "SELECT COUNT(*) FROM secrets WHERE project = ? AND name <> ?"
            ((others,),) = transaction.execute(sql, (project, name)).fetchall()
            if others >= SECRETS_EACH:
                raise Conflict(f"{project} has {SECRETS_EACH} secrets, which is the limit. Delete some.")
            transaction.execute(
                "INSERT INTO secrets VALUES (?, ?, ?, ?) "
                "ON CONFLICT (project, name) DO UPDATE SET sealed = excluded.sealed, updated = excluded.updated",
                (project, name, sealed, now),
            )
            audit.write(transaction, actor, "secret.stored", project, name=name)

        await self._transact(save)
        return now

    async def delete(self, actor: str, project: str, name: str) -> None:
        def delete(transaction: Transaction) -> None:
            if not transaction.execute("DELETE FROM secrets WHERE project = ? AND name = ?", (project, name)).rowcount:
                raise NotFound(f"The project {project} has no secret {name}.")
            audit.write(transaction, actor, "secret.deleted", project, name=name)

        await self._transact(delete)

    def _cipher(self) -> AESGCM:
        return AESGCM(self._keys.derived("secrets"))
