"""What an operating system other than Linux needs in order to have a sandbox."""

import sys

from tackroom.core.errors import SandboxError

NO_SANDBOX_ON_WINDOWS = "Sandboxes and workspaces do not run on Windows itself."
GET_ONE_ON_WINDOWS = (
    "Run `wsl --install`, and install tackroom in that Linux. Or send the session to a Linux machine, with `--server`. "
    "An agent that has only Python tools needs no sandbox."
)
GET_ONE_ELSEWHERE = (
    'Start Docker Desktop, Colima or Podman, and use `--sandbox docker`, or sandbox="docker" in Python. Or send the '
    "session to a Linux machine, with `--server`. An agent that has only Python tools needs no sandbox."
)


def is_posix() -> bool:
    return sys.platform != "win32"


def require_posix() -> None:
    """Call it before any work on a workspace, whose files are reached by descriptors that Windows does not have."""
    if not is_posix():
        raise SandboxError(f"{NO_SANDBOX_ON_WINDOWS} {GET_ONE_ON_WINDOWS}")
