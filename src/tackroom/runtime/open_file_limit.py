"""Room for many sessions in one process."""

import resource

_MOST_FILES = 65_536


def allow_many_files() -> None:
    """A running session holds about ten, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_FILES)), hard))
