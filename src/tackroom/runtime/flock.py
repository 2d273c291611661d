"""`flock`, for workspaces and sandboxes. They lock directories and share locks, which only POSIX systems can.

What an agent without a sandbox also needs is locked by `core/util/file_locks.py`.
"""

from typing import IO, Any

from tackroom.runtime.host import require_posix


def flock(file: int | IO[Any], *, shared: bool = False, wait: bool = True) -> None:
    """Lock an open file until it is closed. Without `wait`, raises `BlockingIOError` if another has the lock."""
    require_posix()
    import fcntl

    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    fcntl.flock(file, operation if wait else operation | fcntl.LOCK_NB)
