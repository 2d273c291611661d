"""`chat`: an interactive session in the terminal."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli import overrides as flags
from tackroom.cli.services import load_agent, open_local_service
from tackroom.core.errors import Hint, UsageError

if TYPE_CHECKING:
    from tackroom.config.overrides import Overrides

_ONLY_AT_THE_START = ("manifest", "agent", "sandbox", "image", "trust", "guest", "guest_login")


@flags.with_flags(*flags.CONTRACT, *flags.AGENT, "budget", *flags.TURN_LIMITS, *flags.RULES, *flags.SANDBOX, "trust")
def chat(
    message: Annotated[str | None, typer.Argument(help="The first message.")] = None,
    *,
    resume: Annotated[str | None, typer.Option(metavar="ID", help="Go on with this session, or `last`.")] = None,
    attach: o.Attach = None,
    overrides: "Overrides",
    repo: o.Repo = None,
    dirty: o.Dirty = False,
    base: o.Base = None,
    branch: o.Branch = None,
) -> None:
    """Work with an agent in a conversation. As with `run`, it has a sandbox and leaves a branch."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise UsageError(
            "chat needs a terminal.",
            Hint("Without one, use", 'run "TASK"'),
            Hint("For a follow-up", 'resume last "MESSAGE"'),
        )
    from tackroom.cli.chat.app import ChatApp
    from tackroom.cli.render.output import Printer
    from tackroom.cli.render.timeline import Timeline
    from tackroom.core.workspace import BranchOptions
    from tackroom.sessions.interactive.session import InteractiveSession

    service = open_local_service(repo, inline=True)
    if resume is None:
        spec = load_agent(service, overrides, Timeline(Printer()).note)
        session = InteractiveSession.new(service, spec, dirty=dirty, branches=BranchOptions(base=base, branch=branch))
    else:
        fixed = {name.replace("_", "-"): getattr(overrides, name) for name in _ONLY_AT_THE_START}
        fixed |= {"dirty": dirty, "base": base, "branch": branch}
        if name := next((name for name, given in fixed.items() if given), None):
            raise UsageError(f"--{name} applies when a session starts, so it cannot go with --resume. Leave one out.")
        session = o.wait(InteractiveSession.resumed(service, o.wait(service.find(resume)), overrides))
    o.wait(ChatApp(session).open(message, attach or []))
