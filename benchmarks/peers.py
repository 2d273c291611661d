"""Each peer in an environment of its own, at a pinned version."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).with_name(".peers")
PYTHON_PEERS = {"openai-agents": "openai-agents==0.28.0"}
SANDBOX_RUNTIME = "@anthropic-ai/sandbox-runtime@0.0.84"


def python_of(peer: str) -> str:
    folder, wanted = FOLDER / peer, PYTHON_PEERS[peer]
    stamp, python = folder / "installed", folder / "bin/python"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {wanted}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", wanted], check=True, stdout=sys.stderr)
        stamp.write_text(wanted)
    return str(python)


def sandbox_runtime() -> str | None:
    """Its command, `srt`. It needs npm to install, and socat and ripgrep to run."""
    folder = FOLDER / SANDBOX_RUNTIME.rpartition("/")[2]
    command = folder / "node_modules/.bin/srt"
    if not all(map(shutil.which, ("npm", "socat", "rg"))):
        return None
    if not command.exists():
        subprocess.run(
            ["npm", "install", "--silent", "--prefix", folder, SANDBOX_RUNTIME], check=True, stdout=sys.stderr
        )
    return str(command)


def bare_environment(home: str) -> dict[str, str]:
    """No key or setting of the machine's reaches what is measured."""
    return {"PATH": os.environ["PATH"], "HOME": home, "TACKROOM_HOME": f"{home}/tackroom", "LANG": "C.UTF-8"}
