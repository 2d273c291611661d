"""`exec`: one command in a sandbox, with no model.

Running a command for `exec`. Nothing here needs typer.
"""

import asyncio
import signal
from pathlib import Path
from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, pasteable
from tackroom.config.load import Flags, configure
from tackroom.core.util.home import tackroom_home
from tackroom.runtime.git.project import find_project
from tackroom.sessions.assembly.standalone import sandbox_alone


def execute(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", help="A program and its arguments.")],
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    agent: o.AgentName = None,
    allow: o.Allow = None,
    deny: o.Deny = None,
    sandbox: o.SandboxKind = None,
    image: o.Image = None,
    dirty: o.Dirty = False,
    trust: o.Trust = False,
) -> None:
    """Run any command in an agent's sandbox, with no model. It works on a private copy, which is then thrown away."""
    from tackroom.config.load import Flags

    flags = Flags(manifest, agent, "", sandbox, rules=o.rules_of(allow, None, deny), trust=trust, image=image)
    raise typer.Exit(run_alone(command, repo, flags, dirty=dirty))


_NO_FLAGS = Flags(model="")


def run_alone(command: list[str], repo: Path | None = None, flags: Flags = _NO_FLAGS, *, dirty: bool = False) -> int:
    """Gives the command's exit code."""
    home, project = tackroom_home(), find_project(repo or Path())
    config = configure(home, project, flags, _note)
    if config.sandbox == "none":
        _note("NO SANDBOX: the command runs on this machine, with all of your rights.")

    async def run() -> int:
        if task := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        try:
            async with sandbox_alone(home, config, project, _note, dirty=dirty) as alone:
                code = await alone.workspace.attach(command, stdin=0, stdout=1, stderr=2)
                for trouble in alone.gate.troubles:
                    _note(alone.redact(trouble))
                return code
        except asyncio.CancelledError:
            return 130

    return asyncio.run(run())


def _note(text: str) -> None:
    Printer(stderr=True).line((f"note: {pasteable(text)}", "yellow"))
