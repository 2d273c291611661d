"""The guard: the first code of a container's process 1, which loads the seccomp filter and then execs the supervisor.

Podman's profile allows user namespaces, and a profile sent over the API would replace the engine's own. A filter that
is added from inside stacks on top of it, and no descendant can shed it.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys

READY = b"\x06"

_CLONE_NEWUSER = 0x10000000
_PR_SET_DUMPABLE = 4
_PR_SET_SECCOMP = 22
_PR_SET_CHILD_SUBREAPER = 36
_FILTER = 2

_libc = ctypes.CDLL(None, use_errno=True)


def protect_self(program: bytes) -> None:
    """Load a seccomp filter, and make this process undumpable.

    An emulated processor takes no filter, so `user_namespaces_refused` is what says whether this worked.
    """
    if program:
        held = ctypes.create_string_buffer(program)
        _libc.prctl(_PR_SET_SECCOMP, _FILTER, struct.pack("HP", len(program) // 8, ctypes.addressof(held)), 0, 0)
    _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def user_namespaces_refused() -> bool:
    child = os.fork()
    if child == 0:
        os._exit(_libc.unshare(_CLONE_NEWUSER) == 0)
    return os.waitpid(child, 0)[1] == 0


def can_reap() -> bool:
    """Whether the kernel has subreapers. The supervisor needs each shell to be one, to find all that it started."""
    return bool(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)


def main() -> None:
    if os.getpid() != 1:
        sys.exit("the engine gave it no process namespace of its own, or put an init program in front of it")
    protect_self(bytes.fromhex(sys.argv[1]))
    os.write(1, READY)
    # Whatever variables the engine has added end here.
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    os.execve(sys.executable, [sys.executable, *sys.argv[2:]], kept)


if __name__ == "__main__":
    main()
