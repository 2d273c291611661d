"""The commands that have a meaning only on a server."""

from typing import TYPE_CHECKING

from tackroom.cli.server_url import SERVER, chosen_server, take_flag
from tackroom.core.errors import UsageError

if TYPE_CHECKING:
    from tackroom.client.http import HttpClient


def open_client(server: str | None, command: str) -> "HttpClient":
    from tackroom.client.http import HttpClient

    take_flag(server)
    if (url := chosen_server()) is None:
        raise UsageError(f"`{command}` works on a server. Add --server URL, or set {SERVER}.")
    return HttpClient(url)
