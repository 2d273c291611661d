"""Process 1 of a pod, until it becomes the guard; and the relay that brings it the pipe.

Kubernetes writes a container's own output to the node's log, which would then hold all that crosses the pipe. The
output of an `exec` is not logged. So the relay is started by one, and passes its stdio to process 1 over a socket. It
must then stay, since an `exec` ends with its process.

This source is an argument of the container's command, in which Kubernetes would expand a dollar sign.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import json
import os
import signal
import socket
import struct
import sys
import time

SIZE = struct.Struct("!I")

_ADDRESS = "\0tackroom-pipe"
_NAME = b"tackroom-pipe"
_WAIT_SECONDS = 300
_PR_SET_NAME = 15


def _receive_stdio() -> None:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(_ADDRESS)
        listener.listen(1)
        # A driver that dies before it comes must not leave a pod running for good.
        listener.settimeout(_WAIT_SECONDS)
        try:
            relay, _ = listener.accept()
        except OSError:
            sys.exit(0)
    with relay:
        _, ((_, _, descriptors),), _, _ = relay.recvmsg(1, socket.CMSG_SPACE(64))
    for number, descriptor in enumerate(array.array("i", descriptors)):
        os.dup2(descriptor, number)
        os.close(descriptor)


def _read(size: int) -> bytes:
    """Read exactly `size` bytes, unbuffered, since what follows the last request is the supervisor's."""
    data = b""
    while len(data) < size:
        more = os.read(0, size - len(data))
        if not more:
            sys.exit(0)
        data += more
    return data


def _reply(**fields: object) -> None:
    text = json.dumps(fields).encode()
    sys.stdout.buffer.write(SIZE.pack(len(text)) + text)
    sys.stdout.buffer.flush()


def _reach(host: str, port: int, seconds: float) -> str | None:
    """Connect to a host, and return what it sends, or None if no connection was made."""
    try:
        connection = socket.create_connection((host, port), seconds)
    except OSError:
        return None
    with connection, contextlib.suppress(OSError):
        connection.settimeout(10)
        return connection.recv(64).decode(errors="replace")
    return ""


def pod_init() -> None:
    _receive_stdio()
    _reply(machine=os.uname().machine, variables=dict(os.environ))
    while True:
        request = json.loads(_read(SIZE.unpack(_read(SIZE.size))[0]))
        if "become" in request:
            os.execv(sys.executable, [sys.executable, *request["become"]])
        _reply(received=_reach(*request["reach"]))


def _rename() -> None:
    """Change this process's name. A command's `pkill python` is not meant for the relay, and would end the sandbox."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, _NAME, 0, 0, 0)
    with open("/proc/self/stat") as file:
        places = file.read().rpartition(")")[2].split()[45:47]
    # These bound the command line. gVisor gives zeros.
    size = int(places[1]) - int(places[0]) if len(places) == 2 else 0
    if size > len(_NAME):
        ctypes.memmove(int(places[0]), _NAME.ljust(size, b"\0"), size)


def relay() -> None:
    _rename()
    with socket.socket(socket.AF_UNIX) as connection:
        while connection.connect_ex(_ADDRESS):
            time.sleep(0.02)
        connection.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", range(3)))])
    os.closerange(0, 3)
    while True:
        signal.pause()


if __name__ == "__main__":
    {"init": pod_init, "relay": relay}[sys.argv[1]]()
