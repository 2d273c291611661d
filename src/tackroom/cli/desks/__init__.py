"""Where the session commands are carried out: in this machine's store, or on a server."""

from pathlib import Path
from typing import TYPE_CHECKING

from tackroom.cli.server_url import chosen_server, take_flag
from tackroom.core.errors import UsageError

if TYPE_CHECKING:
    from tackroom.cli.desks.desk import Desk


def open_desk(server: str | None, repo: Path | None = None, project: str | None = None) -> "Desk":
    take_flag(server)
    if url := chosen_server():
        from tackroom.cli.desks.remote import RemoteDesk
        from tackroom.client.http import HttpClient

        return RemoteDesk(HttpClient(url), repo, project)
    if project is not None:
        raise UsageError("--project names a project on a server. Add --server URL, or name a folder with --repo.")
    from tackroom.cli.desks.local import LocalDesk

    return LocalDesk(repo)
