"""The server's one key, from which it derives a key for each purpose."""

import hmac
import os
from dataclasses import field
from typing import Self

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.journal.storage.store import Store
from tackroom.runtime.private_files import read_private, write_private

VARIABLE = "TACKROOM_SECRET_KEY"
_SHORTEST = 32


@frozen
class ServerKeys:
    """The root key. A shared store has none unless the environment gives it."""

    _root: bytes | None = field(repr=False)

    @classmethod
    def of(cls, store: Store) -> Self:
        """The key in the environment, or else in a file beside the journal: a copy of the journal opens nothing."""
        if given := os.environ.get(VARIABLE, "").strip():
            if len(given) < _SHORTEST:
                raise UsageError(f"{VARIABLE} needs {_SHORTEST} characters or more. Make one: openssl rand -hex 32")
            return cls(os.fsencode(given))
        if store.shared:
            return cls(None)
        path = store.home / "control/key.json"
        stored = read_private(path, "Restore it from a backup.")
        if stored is None:
            stored = {"key": os.urandom(32).hex()}
            write_private(store.home, path, stored)
        return cls(stored["key"].encode())

    def derived(self, purpose: str) -> bytes:
        """The key for one purpose. A worker that runs no served session never needs one."""
        if self._root is None:
            raise UsageError(
                f"A fleet's servers and workers need one key, in {VARIABLE}. Make it: openssl rand -hex 32"
            )
        return hmac.digest(self._root, purpose.encode(), "sha256")
