"""`connectors`: listing MCP servers and their tools, accepting changed tools, and logging in."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, has_terminal, print_json
from tackroom.core.errors import UsageError
from tackroom.core.util.text import plural

if TYPE_CHECKING:
    from tackroom.config.overrides import Overrides
    from tackroom.runtime.git.project import Project
    from tackroom.sessions.connectors.commands import ToolChange

app = typer.Typer(help="MCP servers: their tools, and signing in to them.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="A connector's name.")]
NameOrUrl = Annotated[str, typer.Argument(metavar="NAME", help="A connector's name, or a server's URL.")]
_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red", "+": "green", "-": "red"}


def _locate(repo: Path | None, manifest: Path | None, agent: str | None = None) -> "tuple[Path, Project, Overrides]":
    from tackroom.config.overrides import Overrides
    from tackroom.core.util.home import tackroom_home

    return tackroom_home(), o.project_of(repo), Overrides(manifest=manifest, agent=agent)


@app.command("list")
def list_(repo: o.Repo = None, manifest: o.ManifestFile = None, as_json: o.Json = False) -> None:
    """List the manifest's connectors. No server is started."""
    from tackroom.sessions.connectors.commands import summaries

    found = summaries(*_locate(repo, manifest))
    rows = []
    for each in found:
        state = "not pinned yet" if each.pinned is None else f"{each.pinned} pinned"
        if each.differing:
            state += f", {len(each.differing)} changed or new"
        place = each.url or shlex.join(each.command)
        if each.url and each.logged_in:
            place += " (logged in)"
        rows.append((each.name, ", ".join(each.agents) or "none", state, place))
    if as_json:
        print_json(found)
    elif rows:
        Printer().table(("NAME", "AGENTS", "TOOLS", "SERVER"), rows)
    else:
        Printer().line("There are no connectors. They go under `connectors` in tackroom.yaml.")


@app.command()
def tools(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default, every connector.")] = None,
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    agent: o.AgentName = None,
    as_json: o.Json = False,
) -> None:
    """Start the servers and list their tools, each with what policy decides."""
    from tackroom.sessions.connectors.commands import inspect_servers, trusted_connectors

    home, project, overrides = _locate(repo, manifest, agent)
    stderr = Printer(stderr=True)
    used = trusted_connectors(home, project, overrides, name)
    found = o.wait(inspect_servers(home, project, used, lambda text: stderr.line((text, "dim"))))
    rows = [
        (tool.name, (tool.decision, _COLOURS[tool.decision]), tool.state, tool.description)
        for each in found
        for tool in each.tools
    ]
    if as_json:
        print_json(found)
    elif rows:
        Printer().table(("TOOL", "POLICY", "STATE", "DESCRIPTION"), rows)
    elif not any(each.error for each in found):
        Printer().line("There are no tools." if found else "No agent uses a connector.")
    for each in found:
        for note in each.notes:
            stderr.note(note)
        if each.error:
            stderr.line(("error: ", "bold red"), each.error)
    raise typer.Exit(1 if any(each.error for each in found) else 0)


@app.command()
def diff(name: Name, repo: o.Repo = None, manifest: o.ManifestFile = None, as_json: o.Json = False) -> None:
    """Show how a server's tools differ from those that were pinned."""
    from tackroom.sessions.connectors.commands import changes_in, unaccepted

    pins = o.wait(unaccepted(*_locate(repo, manifest), name, afresh=True))
    changes = [change for each in pins for change in changes_in(each)]
    if as_json:
        print_json(changes)
    else:
        _show(Printer(), name, changes)


@app.command()
def accept(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    as_json: o.Json = False,
) -> None:
    """Show a server's changed and new tools, and pin them as they were last seen."""
    from tackroom.sessions.connectors import commands

    home, project, overrides = _locate(repo, manifest)
    pins = o.wait(commands.unaccepted(home, project, overrides, name, afresh=False))
    printer = Printer(stderr=as_json)
    changes = [change for each in pins for change in commands.changes_in(each)]
    _show(printer, name, changes)
    if changes and not yes and not (has_terminal() and typer.confirm("Accept it?", err=True)):
        raise UsageError("Nothing was accepted. To accept it with no question, add --yes.")
    for each in pins:
        commands.accept(home, each)
    if changes:
        printer.line(f"Pinned {plural(len(changes), 'tool')} anew.")
    if as_json:
        print_json({"accepted": changes})


def _show(printer: Printer, name: str, changes: "Sequence[ToolChange]") -> None:
    for change in changes:
        printer.line((f"{change.tool} {'is new' if change.state == 'new' else 'has changed'}:", "bold"))
        for line in change.diff:
            printer.line((f"  {line}", _COLOURS.get(line[:1], "dim")))
    if not changes:
        printer.line(f"The tools of {name} are as they were pinned.")


@app.command()
def login(
    name: NameOrUrl,
    browser: Annotated[bool, typer.Option(help="Open the address in a browser, if there is a terminal.")] = True,
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    as_json: o.Json = False,
) -> None:
    """Sign in to a remote server with OAuth. Sessions then use and refresh the token."""
    from tackroom.sessions.connectors.commands import log_in, with_login

    home, project, overrides = _locate(repo, manifest)
    connector = with_login(home, project, overrides, name)
    printer = Printer(stderr=as_json)

    def show(address: str) -> None:
        printer.line("To log in, open this in a browser on this machine:\n  ", (address, "cyan"))
        # With no display, Python would start a browser in this terminal, and wait for it.
        if browser and has_terminal() and any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
            import threading
            import webbrowser

            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    done = o.wait(log_in(home, connector, show))
    printer.line(f"Logged in to {name}." if done else f"{name} has not asked for a login.")
    if as_json:
        print_json({"connector": name, "logged_in": done})


@app.command()
def logout(name: NameOrUrl, repo: o.Repo = None, manifest: o.ManifestFile = None, as_json: o.Json = False) -> None:
    """Delete a server's tokens from this machine."""
    from tackroom.sessions.connectors.commands import log_out, with_login

    home, project, overrides = _locate(repo, manifest)
    existed = log_out(home, with_login(home, project, overrides, name, trusted=False))
    Printer(stderr=as_json).line(f"Logged out of {name}." if existed else f"You were not logged in to {name}.")
    if as_json:
        print_json({"connector": name, "logged_out": existed})
