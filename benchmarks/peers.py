"""Each peer in an environment of its own, at a pinned version. tackroom has one too, with no extra and no test tool."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).with_name(".peers")
_CHECKOUT = Path(__file__).resolve().parents[1]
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


def python_of(client: str) -> str:
    if client == "tackroom":
        wanted = (_CHECKOUT / "constraints.txt").read_text()
        words = ["--constraint", _CHECKOUT / "constraints.txt", "--editable", _CHECKOUT]
    else:
        wanted = f"{PYTHON_PEERS[client]} {SHARED}"
        words = wanted.split()
    folder = FOLDER / client.lower()
    stamp, python = folder / "installed", folder / "bin/python"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {client}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True)
        install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python, *words]
        subprocess.run(install, check=True, stdout=sys.stderr)
        stamp.write_text(wanted)
    return str(python)


def tackroom_command() -> str:
    return str(Path(python_of("tackroom")).with_name("tackroom"))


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
    program = Path(__file__).with_name("clients") / f"{kind}_{client.lower().replace('-', '_')}.py"
    return await asyncio.create_subprocess_exec(
        python_of(client), program, *arguments, cwd=home, env=bare_environment(home), stdout=subprocess.PIPE
    )
