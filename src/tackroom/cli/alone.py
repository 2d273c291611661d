"""Running a command for `exec`. Nothing here needs typer."""

import asyncio
import signal
from pathlib import Path

from tackroom.cli.output import Printer, pasteable
from tackroom.runtime.project import find_project
from tackroom.sessions.alone import sandbox_alone
from tackroom.sessions.configure import Flags, configure
from tackroom.sessions.home import tackroom_home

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
