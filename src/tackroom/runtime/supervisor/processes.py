"""Starting a process so that all its descendants can be found, and ending them.

Each shell is a subreaper, which survives exec. So while it lives, whatever it started stays below it in the process
tree, however that forks or calls setsid.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_LINUX = sys.platform == "linux"
_prctl = ctypes.CDLL(None, use_errno=True).prctl if _LINUX else None

# The command comes on a descriptor, so that it may be of any length and `pkill -f` does not match its own shell. The
# last `exit` keeps bash from replacing itself with the command, so that it stays to reap orphans.
_SHELL = 'IFS= read -rd "" -u3 _command; exec 3<&-; eval "$_command"; exit'


def _set(option: int, value: int) -> None:
    if _prctl is not None and _prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def protect_self() -> None:
    """Commands share our user, and only this keeps them from our memory and our descriptors."""
    _set(_PR_SET_DUMPABLE, 0)
    _set(_PR_SET_CHILD_SUBREAPER, 1)


def fork(work: Callable[[], object], close: list[int]) -> tuple[int, int]:
    """Do `work` in a new process and session. Gives its id, and the descriptor that its output comes from."""
    source, sink = os.pipe()
    try:
        pid = os.fork()
    except OSError:
        os.close(source)
        os.close(sink)
        raise
    if pid == 0:
        status = 126
        try:
            os.dup2(sink, 1)
            os.dup2(sink, 2)
            for descriptor in close:
                os.close(descriptor)
            os.setsid()
            _set(_PR_SET_CHILD_SUBREAPER, 1)
            work()
            status = 0
        except BaseException as error:
            os.write(2, f"{error}\n".encode(errors="replace"))
        finally:
            os._exit(status)
    os.close(sink)
    os.set_blocking(source, False)
    return pid, source


def shell(bash: str, command: bytes, root: str, environment: dict[str, str]) -> tuple[int, int]:
    script = _anonymous_file()

    def become_bash() -> None:
        os.dup2(script, 3)
        os.set_inheritable(3, True)
        os.chdir(root)
        # Python ignores these, and a program inherits what is ignored.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execve(bash, ["bash", "--norc", "-c", _SHELL], environment)

    try:
        with open(script, "wb", closefd=False) as file:
            file.write(command)
        os.lseek(script, 0, os.SEEK_SET)
        return fork(become_bash, [])
    finally:
        os.close(script)


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("command")
    import tempfile

    descriptor, path = tempfile.mkstemp()
    os.unlink(path)
    return descriptor


def end_tree(leader: int) -> None:
    """Kill a process, its descendants and its session. All are stopped first, so that none can fork out of reach."""
    doomed: set[int] = set()
    found = {leader}
    while found:
        for pid in found - {os.getpid()}:
            _signal(pid, signal.SIGSTOP)
        doomed |= found
        found = {pid for pid, parent, session in _table() if parent in doomed or session == leader} - doomed
    for pid in doomed - {os.getpid()}:
        _signal(pid, signal.SIGKILL)
    if leader != os.getpid():
        _signal(-leader, signal.SIGKILL)


def end_session(leader: int) -> None:
    """Kill what a shell that has exited left behind. Its id is not reused while its session has a member."""
    table = _table()
    if all(pid != leader for pid, _, _ in table):
        for pid, _, session in table:
            if session == leader:
                end_tree(pid)


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, number)


def _table() -> list[tuple[int, int, int]]:
    """Each process with its parent and its session."""
    rows = []
    for name in os.listdir("/proc") if _LINUX else ():
        if name.isdigit():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
                rows.append((int(name), int(fields[1]), int(fields[3])))
    return rows
