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
    from collections.abc import Callable, Sequence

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


def fork(work: Callable[[], object], stdio: Sequence[int]) -> int:
    """Do `work` in a new process and session, with these as its descriptors 0, 1 and 2."""
    pid = os.fork()
    if pid == 0:
        status = 126
        try:
            signal.set_wakeup_fd(-1)
            for number, descriptor in enumerate(stdio):
                os.dup2(descriptor, number)
            os.setsid()
            _set(_PR_SET_CHILD_SUBREAPER, 1)
            work()
            status = 0
        except BaseException as error:
            os.write(2, f"{error}\n".encode(errors="replace"))
        finally:
            os._exit(status)
    return pid


def capture(work: Callable[[], object]) -> tuple[int, int]:
    """Fork with no input. Gives the process, and the descriptor that its output comes from."""
    source, sink = os.pipe()
    try:
        pid = fork(work, (0, sink, sink))
    except OSError:
        os.close(source)
        raise
    finally:
        os.close(sink)
    os.set_blocking(source, False)
    return pid, source


def close_the_rest() -> None:
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd" if _LINUX else "/dev/fd"))) + 1)


def _enter(root: str) -> None:
    os.chdir(root)
    # Python ignores these, and a program inherits what is ignored.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)


def become(argv: list[str], root: str, environment: dict[str, str]) -> None:
    """Replace this process, or end it with the code that a shell would give."""
    _enter(root)
    try:
        os.execvpe(argv[0], argv, {**environment, "PWD": root})
    except OSError as error:
        missing = isinstance(error, (FileNotFoundError, NotADirectoryError))
        os.write(2, os.fsencode(f"{argv[0]}: {'not found in the sandbox' if missing else error.strerror}\n"))
        os._exit(127 if missing else 126)


def shell(bash: str, command: bytes, root: str, environment: dict[str, str]) -> tuple[int, int]:
    script = _anonymous_file()

    def become_bash() -> None:
        os.dup2(script, 3)
        os.set_inheritable(3, True)
        _enter(root)
        os.execve(bash, ["bash", "--norc", "-c", _SHELL], environment)

    try:
        with open(script, "wb", closefd=False) as file:
            file.write(command)
        os.lseek(script, 0, os.SEEK_SET)
        return capture(become_bash)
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
