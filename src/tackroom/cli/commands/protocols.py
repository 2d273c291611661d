"""`acp` and `agentcore`: serving an agent over another host's protocol."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.agent_specs import load_app, spec_from
from tackroom.cli.render.output import Printer, error_text
from tackroom.core.errors import UsageError

if TYPE_CHECKING:
    from tackroom.sessions.assembly.spec import AgentSpec


def acp(
    check: o.Check = None,
    protect: o.Protect = None,
    may_change: o.MayChange = None,
    model: o.ModelName = None,
    effort: o.Effort = None,
    manifest: o.ManifestFile = None,
    agent: o.AgentName = None,
    guest: o.Guest = None,
    guest_login: o.GuestLogin = None,
    budget: o.Budget = None,
    max_steps: o.MaxSteps = None,
    timeout: o.Timeout = None,
    allow: o.Allow = None,
    ask: o.Ask = None,
    deny: o.Deny = None,
    sandbox: o.SandboxKind = None,
    image: o.Image = None,
    dirty: o.Dirty = False,
) -> None:
    """Be an editor's agent, over the Agent Client Protocol on stdin and stdout. The editor names the project."""
    # There is no --trust: written in an editor's settings, it would trust each project that is ever opened.
    from tackroom.acp.server import AcpSettings, serve
    from tackroom.config.load import Flags
    from tackroom.config.overrides import Changes

    limits, rules = Changes(None, o.dollars(budget), max_steps, timeout), o.rules_of(allow, ask, deny)
    flags = Flags(manifest, agent, model, sandbox, tuple(check or ()), tuple(protect or ()), rules, False, image)
    flags = replace(flags, guest=guest, guest_login=guest_login, may_change=tuple(may_change or ()))
    flags = replace(flags, effort=o.effort_of(effort))
    store = o.open_store(hand_over=False)

    def spec_at(folder: Path, note: Callable[[str], None]) -> "AgentSpec":
        return spec_from(store, folder, flags, limits, note)

    added = Changes(rules=rules, protect=flags.protect, may_change=flags.may_change)
    o.wait(serve(AcpSettings(store, spec_at, dirty, added, error_text)))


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
