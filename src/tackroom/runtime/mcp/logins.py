"""The stored OAuth login to one MCP server."""

from pathlib import Path
from typing import Any

from tackroom.core.util.ids import digest
from tackroom.runtime.private_files import read_private, write_private


class StoredLogin:
    """A login's file. It holds `tokens`, the `client` that they belong to, and the scopes that a session `wanted`."""

    def __init__(self, home: Path, url: str) -> None:
        self._home = home
        self._url = url
        self.path = home / "logins" / f"{digest(url)}.json"

    def read(self) -> dict[str, Any]:
        return read_private(self.path, "Delete it, and log in again.") or {}

    def update(self, **parts: Any) -> None:
        write_private(self._home, self.path, self.read() | parts | {"url": self._url})

    def forget(self) -> bool:
        existed = self.path.exists()
        self.path.unlink(missing_ok=True)
        return existed
