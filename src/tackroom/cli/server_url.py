"""Choosing the server that a command is meant for, if any."""

import os
import shlex
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from tackroom.core.errors import UsageError

SERVER = "TACKROOM_SERVER"

_flag: ContextVar[str | None] = ContextVar("server", default=None)


def take_flag(url: str | None) -> None:
    """Note the value of `--server`, which may stand before the command's name or after it."""
    if url is None:
        return
    if not url.strip():
        # As from a shell variable that a script forgot to set. To act on this machine's sessions would be a surprise.
        raise UsageError("--server is empty. Give the server's address, such as https://tackroom.example.com")
    _flag.set(url.strip())


def chosen_server() -> str | None:
    return _flag.get() or _from_environment()


def _from_environment() -> str | None:
    return os.environ.get(SERVER, "").strip() or None


def server_flag() -> str:
    """What a suggested command must carry to reach the same server."""
    url = _flag.get()
    if url and url != _from_environment():
        return f" --server {shlex.quote(url)}"
    return ""


def not_on_a_server(what: str) -> UsageError:
    way = "leave out --server" if _flag.get() else f"unset {SERVER}"
    return UsageError(f"{what} works on this machine alone, and not on {chosen_server()}. To do it here, {way}.")


def local_only(name: str, command: Callable[..., Any], *, keeps_state: bool) -> Callable[..., Any]:
    """Wrap a command that has no server form, so that it refuses `--server`.

    The environment variable stays set for a whole shell, so that stops it only if it `keeps_state`.
    """

    @wraps(command)
    def guarded(*arguments: Any, **options: Any) -> Any:
        if _flag.get() or (keeps_state and chosen_server()):
            raise not_on_a_server(f"`{name}`")
        return command(*arguments, **options)

    return guarded
