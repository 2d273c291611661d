"""The launcher: the first code of each process in a vendor's machine.

It starts as root, and runs Python with the arguments after its first, as nobody and as process 1 of namespaces of its
own.

The machine also holds the vendor's daemon, which runs commands as root and may publish whatever listens on loopback.
With a network of its own, the sandbox reaches neither that nor anything that the vendor's firewall lets through.

E2B's SDK decodes a process's output as UTF-8, so stdout is passed on as lines of base64.

As with the supervisor, this is sent as source to a Python that may be as old as 3.8: use the standard library alone.
"""

from __future__ import annotations

import base64
import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys

# How many bytes one line carries at most.
PIECE = 1 << 16

_NOBODY = 65534
_NEW_MOUNTS = 0x20000
_NEW_IPC = 0x8000000
_NEW_PIDS = 0x20000000
_NEW_NETWORK = 0x40000000
_ALL_PRIVATE = 0x44000
_NO_SUID_DEVICES_OR_PROGRAMS = 0xE
_PR_SET_PDEATHSIG = 1
_PR_SET_NO_NEW_PRIVS = 38
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def _enter_namespaces(directories: list[str]) -> None:
    _call("unshare", _NEW_MOUNTS | _NEW_IPC | _NEW_PIDS | _NEW_NETWORK)
    _call("mount", None, b"/", None, ctypes.c_ulong(_ALL_PRIVATE), None)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    # The egress listener may listen on any port. This is a setting of the new network alone.
    with contextlib.suppress(OSError), open("/proc/sys/net/ipv4/ip_unprivileged_port_start", "w") as setting:
        setting.write("0")
    os.umask(0o022)
    for directory in directories:
        os.makedirs(directory, exist_ok=True)
        os.lchown(directory, _NOBODY, _NOBODY)


def _exec_as_nobody(arguments: list[str]) -> None:
    _call("mount", b"proc", b"/proc", b"proc", ctypes.c_ulong(_NO_SUID_DEVICES_OR_PROGRAMS), None)
    os.chdir("/")
    os.setgroups([])
    os.setgid(_NOBODY)
    os.setuid(_NOBODY)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # A change of user clears this, so it comes after.
    _call("prctl", _PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    os.execv(sys.executable, [sys.executable, *arguments])


def main() -> None:
    try:
        _enter_namespaces(sys.argv[1].split(":"))
        source, sink = os.pipe()
        if os.fork() == 0:
            os.dup2(sink, 1)
            _exec_as_nobody(sys.argv[2:])
    except OSError as error:
        sys.exit(f"root cannot run {sys.executable} as nobody in new namespaces: {error}")
    os.close(0)
    os.close(sink)
    while data := os.read(source, PIECE):
        sys.stdout.buffer.write(base64.b64encode(data) + b"\n")
        sys.stdout.buffer.flush()
    os.wait()


if __name__ == "__main__":
    main()
