"""`acp` and `agentcore`: serving an agent over another host's protocol."""

from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli import overrides as flags
from tackroom.cli.render.output import Printer, error_text
from tackroom.cli.services import load_app, open_local_service
from tackroom.core.errors import UsageError

if TYPE_CHECKING:
    from tackroom.config.overrides import Overrides


# There is no --trust: written in an editor's settings, it would trust each project that is ever opened.
@flags.with_flags(*flags.CONTRACT, *flags.AGENT, "budget", *flags.TURN_LIMITS, *flags.RULES, *flags.SANDBOX)
def acp(*, overrides: "Overrides", dirty: o.Dirty = False) -> None:
    """Be an editor's agent, over the Agent Client Protocol on stdin and stdout. The editor names the project."""
    from tackroom.acp.server import AcpSettings, serve

    o.wait(serve(AcpSettings(open_local_service(None, inline=True), overrides, dirty, error_text)))


def agentcore(
    app: Annotated[str, typer.Option(metavar="MODULE:ATTR", help="The Agent to serve.")],
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="In the container, give 0.0.0.0.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8080,
) -> None:
    """Serve a Python program's agent on AgentCore Runtime's container contract. It asks callers for no credentials."""
    from tackroom.agentcore import serve
    from tackroom.api.agent import Agent

    agent, *others = load_app(app)
    if others or not isinstance(agent, Agent):
        raise UsageError(f"--app {app} must name one Agent, and not a workflow or several.")
    o.wait(serve(agent, host, port, lambda url: Printer().line(f"Serving {agent.name} at {url}")))
