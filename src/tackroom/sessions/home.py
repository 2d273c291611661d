"""Where state lives."""

import os

from tackroom.core.home import tackroom_home as tackroom_home


def current_user() -> str:
    """Who answered, where a front end does not say."""
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
