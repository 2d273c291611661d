"""Raising the limit on open files, for a process that runs many sessions."""

from contextlib import suppress

from tackroom.runtime.host import is_posix

_MOST_FILES = 65_536


def allow_many_files() -> None:
    """Raise the soft limit on open files. A running session holds about ten, and the usual limit is 1,024."""
    if not is_posix():
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS calls its hard limit infinite, and may still refuse.
    most = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
