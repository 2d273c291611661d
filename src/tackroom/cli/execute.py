"""`exec`."""

from typing import Annotated

import typer

from tackroom.cli import options as o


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
    from tackroom.cli.alone import run_alone
    from tackroom.sessions.configure import Flags

    flags = Flags(manifest, agent, "", sandbox, rules=o.rules_of(allow, None, deny), trust=trust, image=image)
    raise typer.Exit(run_alone(command, repo, flags, dirty=dirty))
