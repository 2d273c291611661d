import errno
import json
import os
import shlex
import struct

import pytest

from tackroom.runtime.sandbox import seccomp
from tests.runtime.helpers import sh

# Every call has arguments that are wrong, so with no filter it would fail with another error and do nothing.
PROBE = """
import ctypes, errno, json, sys, threading
libc = ctypes.CDLL(None, use_errno=True)
def error(*call):
    return errno.errorcode[ctypes.get_errno()] if libc.syscall(*map(ctypes.c_long, call)) < 0 else "ok"
threading.Thread(target=print, args=[json.dumps([error(*call, 0, 0, 0) for call in json.loads(sys.argv[1])])]).start()
"""
CALLS = [
    ("keyctl", (250, 219), [-1], "EPERM"),
    ("bpf", (321, 280), [-1], "EPERM"),
    ("perf_event_open", (298, 241), [0, 0, 0, -1, -1], "EPERM"),
    ("io_uring_setup", (425, 425), [0], "EPERM"),
    ("unshare", (272, 97), [1], "EPERM"),
    ("setns", (308, 268), [-1], "EPERM"),
    ("clone with CLONE_NEWUSER", (56, 220), [0x10000200], "EPERM"),
    ("clone3", (435, 435), [0], "ENOSYS"),
    ("TIOCSTI", (16, 29), [-1, 0x5412], "EPERM"),
    ("TIOCSTI with high bits", (16, 29), [-1, 1 << 32 | 0x5412], "EPERM"),
    ("another ioctl", (16, 29), [-1, 0x541B], "EBADF"),
    ("AF_VSOCK", (41, 198), [40, -1], "EAFNOSUPPORT"),
    ("AF_INET", (41, 198), [2, -1], "EINVAL"),
]


async def test_dangerous_calls_are_refused_and_threads_still_start(workspaces, repository):
    column = ["x86_64", "aarch64"].index(os.uname().machine)
    calls = json.dumps([[numbers[column], *arguments] for _, numbers, arguments, _ in CALLS])
    seen = await sh(await workspaces.create(repository), shlex.join(["python3", "-c", PROBE, calls]))
    assert json.loads(seen) == [expected for *_, expected in CALLS]


def verdict(program, architecture, number, *arguments):
    """What the kernel would make of the filter."""
    data, at, value = struct.pack("<IIQ6q", number, architecture, 0, *[*arguments, *[0] * 6][:6]), 0, 0
    while True:
        code, yes, no, constant = struct.unpack_from("<HBBI", program, at)
        at += 8
        if code == 0x06:
            return {0x7FFF0000: "allow", 0x80000000: "kill"}.get(constant) or errno.errorcode[constant & 0xFFFF]
        if code == 0x20:
            (value,) = struct.unpack_from("<I", data, constant)
        else:
            at += 8 * (yes if {0x15: value == constant, 0x35: value >= constant, 0x45: value & constant}[code] else no)


@pytest.mark.parametrize(("machine", "column", "own"), [("x86_64", 0, 0xC000003E), ("aarch64", 1, 0xC00000B7)])
def test_both_filters_decide_alike_and_shut_out_other_calling_conventions(machine, column, own):
    program = seccomp.program(machine)
    verdicts = [verdict(program, own, numbers[column], *arguments) for _, numbers, arguments, _ in CALLS]
    assert verdicts == ["allow" if expected in ("EBADF", "EINVAL") else expected for *_, expected in CALLS]
    assert [verdict(program, 0x40000003, 1), verdict(program, own, 0x40000000 | 272)] == ["kill", "ENOSYS"]
