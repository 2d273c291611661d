"""Each peer in an environment of its own, at a pinned version."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).with_name(".peers")
# Every peer talks to the model through the OpenAI SDK, which is a large part of its cost.
SHARED = "openai[aiohttp]==3.76.1 pydantic==2.14.4"
LANGGRAPH = (
    "langgraph==1.3.6 langgraph-checkpoint-sqlite==3.2.0 "
    "langchain==1.7.1 langchain-core==1.9.7 langchain-openai==1.8.11"
)
PYTHON_PEERS = {
    "openai-agents": "openai-agents==0.28.0",
    "LangGraph": LANGGRAPH,
    "pydantic-ai": "pydantic-ai-slim[openai,dbos]==2.84.0 dbos==3.9.0",
    "Strands": "strands-agents[openai]==1.70.0",
    "deepagents": f"deepagents==0.7.32 {LANGGRAPH}",
}
CLIENTS = ["tackroom", *PYTHON_PEERS]
SANDBOX_RUNTIME = "@anthropic-ai/sandbox-runtime@0.0.84"


def python_of(peer: str) -> str:
    folder, wanted = FOLDER / peer.lower(), f"{PYTHON_PEERS[peer]} {SHARED}"
    stamp, python = folder / "installed", folder / "bin/python"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {wanted}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted.split()], check=True, stdout=sys.stderr)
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


async def start_client(kind: str, client: str, home: str, *arguments: str) -> asyncio.subprocess.Process:
    """Start `clients/KIND_CLIENT.py` in the folder `home`, with its output in a pipe."""
    python = sys.executable if client == "tackroom" else python_of(client)
    program = Path(__file__).with_name("clients") / f"{kind}_{client.lower().replace('-', '_')}.py"
    return await asyncio.create_subprocess_exec(
        python, program, *arguments, cwd=home, env=bare_environment(home), stdout=subprocess.PIPE
    )
