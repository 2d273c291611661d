"""Raising the limit on open files, for a process that runs many sessions."""

import resource

_MOST_FILES = 65_536


def allow_many_files() -> None:
    """Raise the soft limit on open files. A running session holds about ten, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_FILES)), hard))
