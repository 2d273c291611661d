"""The home directory in which tackroom keeps its state, and the user who runs it."""

import os
from pathlib import Path


def tackroom_home() -> Path:
    if chosen := os.environ.get("TACKROOM_HOME"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("tackroom", appauthor=False)


def current_user() -> str:
    """The operating system's user name, which is recorded where a front end does not say who acted."""
    import getpass

    try:
        return getpass.getuser()
    except (ImportError, KeyError, OSError):
        return f"uid {os.getuid()}" if hasattr(os, "getuid") else "unknown"
