"""`exec`."""

from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.output import Printer, pasteable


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
    import asyncio
    import signal

    from tackroom.sessions.alone import sandbox_alone
    from tackroom.sessions.configure import Flags, configure
    from tackroom.sessions.home import tackroom_home

    def note(text: str) -> None:
        Printer(stderr=True).line((f"note: {pasteable(text)}", "yellow"))

    home, project = tackroom_home(), o.project_of(repo)
    flags = Flags(manifest, agent, "", sandbox, rules=o.rules_of(allow, None, deny), trust=trust, image=image)
    config = configure(home, project, flags, note)
    if config.sandbox == "none":
        note("NO SANDBOX: the command runs on this machine, with all of your rights.")

    async def run() -> int:
        if task := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        try:
            async with sandbox_alone(home, config, project, note, dirty=dirty) as alone:
                code = await alone.workspace.attach(command, stdin=0, stdout=1, stderr=2)
                for trouble in alone.gate.troubles:
                    note(alone.redact(trouble))
                return code
        except asyncio.CancelledError:
            return 130

    raise typer.Exit(asyncio.run(run()))
