"""Where state lives."""

import os
from pathlib import Path


def tackroom_home() -> Path:
    if chosen := os.environ.get("TACKROOM_HOME"):
        return Path(chosen).expanduser().resolve()
    import platformdirs

    return platformdirs.user_data_path("tackroom")
