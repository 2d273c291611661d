"""The first code of a container's process 1. It shuts the way to user namespaces, and then becomes the supervisor.

Docker's seccomp profile refuses them, but Podman's does not, and a profile sent over the API would replace the
engine's own. A filter that is added from inside stacks on top of it, and no descendant can shed it.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import sys

READY = b"\x06"

_CLONE_NEWUSER = 0x10000000
_CLONE3 = 435
_X32 = 0x40000000
# The kernel's number for each architecture, with those of its `clone` and `unshare` calls.
_CALLS = {0xC000003E: (56, 272), 0x40000003: (120, 310), 0xC00000B7: (220, 97), 0x40000028: (120, 337)}
_LOAD, _AND, _IF_EQUAL, _IF_SET, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_CALL, _ARCHITECTURE, _FLAGS = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _FILTER = 4, 22, 2

_libc = ctypes.CDLL(None, use_errno=True)


def _program() -> bytes:
    steps = []
    for architecture, (clone, unshare) in _CALLS.items():
        # Each is an operation, how many steps to skip if it holds and if it does not, and a value.
        rules = [
            (_LOAD, 0, 0, _CALL),
            (_AND, 0, 0, _X32 - 1),
            # A filter cannot read the flags of clone3. Told that there is none, libc falls back on clone.
            (_IF_EQUAL, 0, 1, _CLONE3),
            (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
            (_IF_EQUAL, 1, 0, clone),
            (_IF_EQUAL, 0, 3, unshare),
            (_LOAD, 0, 0, _FLAGS),
            (_IF_SET, 0, 1, _CLONE_NEWUSER),
            (_RETURN, 0, 0, _FAIL | errno.EPERM),
            (_RETURN, 0, 0, _ALLOW),
        ]
        steps += [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 0, len(rules), architecture), *rules]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, (_RETURN, 0, 0, _ALLOW)))


def protect_self() -> None:
    """An emulated processor takes no filter, so `user_namespaces_refused` is what says whether this worked."""
    program = _program()
    held = ctypes.create_string_buffer(program)
    _libc.prctl(_PR_SET_SECCOMP, _FILTER, struct.pack("HP", len(program) // 8, ctypes.addressof(held)), 0, 0)
    _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def user_namespaces_refused() -> bool:
    child = os.fork()
    if child == 0:
        os._exit(_libc.unshare(_CLONE_NEWUSER) == 0)
    return os.waitpid(child, 0)[1] == 0


def main() -> None:
    if os.getpid() != 1:
        sys.exit("the engine gave it no process namespace of its own, or put an init program in front of it")
    protect_self()
    os.write(1, READY)
    # Whatever variables the engine has added end here.
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], kept)


if __name__ == "__main__":
    main()
