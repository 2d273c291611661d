"""Checking that the libraries of an optional extra are installed, and saying how to install them."""

import os
import sys
from importlib.util import find_spec

from tackroom.core.errors import UsageError
from tackroom.core.util.text import shell_word


def install_command(extra: str) -> str:
    """The command that installs an extra.

    It names this Python, since in any other a plain `pip` would look for a stranger's package of our name.
    """
    python = shell_word(sys.executable)
    if find_spec("pip"):
        installer = f"{python} -m pip install"
    elif os.path.exists(f"{sys.prefix}/pipx_metadata.json"):
        # pipx has made this with a uv that may be its own, and on no PATH.
        installer = f"pipx runpip {shell_word(os.path.basename(sys.prefix))} install"
    else:
        installer = f"uv pip install --python {python}"
    return f"{installer} {shell_word(f'tackroom[{extra}]')}"


def require(what: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise UsageError(f"{what} needs the `{extra}` extra.\nRun: {install_command(extra)}")
