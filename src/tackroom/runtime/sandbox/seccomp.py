"""A seccomp filter against the system calls that no build or test needs, and that most kernel attacks begin with.

It is a deny-list, as a classic BPF program. It also keeps commands from making user namespaces, which would give them
back the capabilities that those calls ask for.
"""

import errno
import functools
import struct

# Each call's number on x86_64 and on aarch64.
_DENIED = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "bpf": (321, 280),
    "userfaultfd": (323, 282),
    "perf_event_open": (298, 241),
    "fanotify_init": (300, 262),
    "unshare": (272, 97),
    "setns": (308, 268),
    "chroot": (161, 51),
    "pivot_root": (155, 41),
    "mount": (165, 40),
    "umount2": (166, 39),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fspick": (433, 433),
    "mount_setattr": (442, 442),
    "open_tree_attr": (467, 467),
    "open_by_handle_at": (304, 265),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
    "kexec_load": (246, 104),
    "kexec_file_load": (320, 294),
    "reboot": (169, 142),
    "syslog": (103, 116),
    "swapon": (167, 224),
    "swapoff": (168, 225),
    "acct": (163, 89),
    "quotactl": (179, 60),
    "quotactl_fd": (443, 443),
}
_CLONE = (56, 220)
_CLONE3 = (435, 435)
_IOCTL = (16, 29)
_SOCKET = (41, 198)
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

_CLONE_NEWUSER = 0x10000000
_X32 = 0x40000000
# TIOCSTI and TIOCLINUX type into a terminal.
_TYPING = (0x5412, 0x541C)
# AF_UNIX, AF_INET, AF_INET6 and AF_NETLINK. Some others, such as AF_VSOCK, reach past a network namespace.
_FAMILIES = (1, 2, 10, 16)

_LOAD = 0x20
_EQUALS = 0x15
_AT_LEAST = 0x35
_HAS_BIT = 0x45
_RETURN = 0x06
# Places in `struct seccomp_data`. Of an argument the kernel heeds only the low half here, and so does the filter.
_NUMBER = 0
_ARCHITECTURE = 4
_FIRST = 16
_SECOND = 24
_ALLOW = 0x7FFF0000
_KILL = 0x80000000
_FAIL = 0x00050000


def _step(code: int, value: int, skip_unless: int = 0, skip_if: int = 0) -> bytes:
    return struct.pack("<HBBI", code, skip_if, skip_unless, value)


def _when(test: int, value: int, *steps: bytes) -> bytes:
    body = b"".join(steps)
    return _step(test, value, skip_unless=len(body) // 8) + body


@functools.cache
def program(machine: str) -> bytes | None:
    """The filter, or None for a kind of processor whose numbers are not known here."""
    if machine not in _MACHINES:
        return None
    column, architecture = _MACHINES[machine]
    allow, refuse, unknown = (_step(_RETURN, end) for end in (_ALLOW, _FAIL | errno.EPERM, _FAIL | errno.ENOSYS))
    families = (_when(_EQUALS, family, allow) for family in _FAMILIES)
    typing = (_when(_EQUALS, request, refuse) for request in _TYPING)
    steps = (
        # A 32-bit program numbers its calls differently, and would pass by all that follows.
        *(_step(_LOAD, _ARCHITECTURE), _step(_EQUALS, architecture, skip_if=1), _step(_RETURN, _KILL)),
        *(_step(_LOAD, _NUMBER), _when(_AT_LEAST, _X32, unknown)),
        _when(_EQUALS, _IOCTL[column], _step(_LOAD, _SECOND), *typing, allow),
        _when(_EQUALS, _CLONE[column], _step(_LOAD, _FIRST), _when(_HAS_BIT, _CLONE_NEWUSER, refuse), allow),
        # Its flags are in memory, which a filter cannot read. Told that it is missing, libraries use `clone`.
        _when(_EQUALS, _CLONE3[column], unknown),
        _when(_EQUALS, _SOCKET[column], _step(_LOAD, _FIRST), *families, _step(_RETURN, _FAIL | errno.EAFNOSUPPORT)),
        *(_when(_EQUALS, numbers[column], refuse) for numbers in _DENIED.values()),
        allow,
    )
    return b"".join(steps)
