"""Where state lives."""

import os
from pathlib import Path


def tackroom_home() -> Path:
    if chosen := os.environ.get("TACKROOM_HOME"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("tackroom")


def current_user() -> str:
    """Who answered, where a front end does not say."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
