"""What to say when an optional part's libraries are missing."""

import shlex
import sys
from importlib.util import find_spec

from tackroom.core.errors import TackroomError, UsageError


def install_command(extra: str) -> str:
    """It names this Python, since in any other a plain `pip` would look for a stranger's package of our name."""
    python = shlex.quote(sys.executable)
    installer = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    return f"{installer} 'tackroom[{extra}]'"


def require(what: str, extra: str, *modules: str, error: type[TackroomError] = UsageError) -> None:
    if not all(map(find_spec, modules)):
        raise error(f"{what} needs the `{extra}` extra.\nRun: {install_command(extra)}")
