"""`init`, `validate`, `trust`, `doctor` and `guests`."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, as_typed, has_terminal, print_json
from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.text import plural
from tackroom.manifest import FILE_NAME

if TYPE_CHECKING:
    from tackroom.manifest.load import Manifest
    from tackroom.runtime.git.project import Project


def init(
    check: Annotated[list[str] | None, typer.Option(metavar="CMD", help="A check to put in it. Repeatable.")] = None,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Write a tackroom.yaml, with setup and checks proposed for a Python, Node, Rust or Go project.

    The servers of an .mcp.json become its connectors.
    """
    from tackroom.manifest.template import starter
    from tackroom.scaffold.detection import propose
    from tackroom.scaffold.mcp_json import import_servers

    path = o.project_of(repo).root / FILE_NAME
    if os.path.lexists(path):
        raise UsageError(f"{path} is there already, and is left as it is.", Hint("Check it with", "validate"))
    proposals = propose(path.parent)
    printer = Printer(stderr=as_json)
    imported = import_servers(path.parent)
    path.write_text(starter(check or [], proposals, imported), encoding="utf-8")
    checks = check or [proposal.check for proposal in proposals if proposal.check]
    # As in the file, where all steps are comments unless one is needed.
    steps = [each for each in proposals if each.run]
    if all(step.installed for step in steps):
        steps = []
    printer.line(f"Wrote {path}.")
    for kind, texts in (
        ("check", checks or ["none yet; put your test command there"]),
        ("setup", [step.run for step in steps]),
        ("connector", [*imported.connectors]),
    ):
        for text in texts:
            printer.line(f"  {kind}: {text}")
    for note in imported.notes:
        printer.line((f"note: {note}", "yellow"))
    trusting = [("trust", "see what it runs and reaches, and allow that")] if steps or imported.connectors else []
    trials = [(f"exec -- {_as_arguments(each)}", "try the check in the sandbox") for each in checks]
    printer.line()
    printer.suggest(*trusting, *trials, ('run "what to do"', "give the agent a task"))
    if as_json:
        print_json({"manifest": str(path), "connectors": [*imported.connectors], "notes": imported.notes})


def _as_arguments(command: str) -> str:
    """A check as arguments of `exec`, which starts a program. A check is a line for bash."""
    return command if re.fullmatch(r"[\w ./-]+", command) else f"bash -c {shlex.quote(command)}"


def validate(
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema, for your editor.")] = False,
    as_json: o.Json = False,
) -> None:
    """Check tackroom.yaml, and name the line of each mistake."""
    from tackroom.config.lint import warnings
    from tackroom.config.model_settings import require_supported_settings
    from tackroom.config.trust import grants_of, untrusted
    from tackroom.core.util.home import tackroom_home
    from tackroom.manifest.template import SCHEMA_FILE

    if schema:
        sys.stdout.write(SCHEMA_FILE.read_text())
        return
    project, found = _manifest(repo, manifest)
    for name in found.agents:
        found.read_instructions(name)
        require_supported_settings(found.config(name), None)
    waiting = untrusted(tackroom_home(), found, grants_of(found, project.root))
    printer = Printer(stderr=as_json)
    printer.line(f"{found.label} is valid, with {plural(len(found.agents), 'agent')}: {', '.join(found.agents)}.")
    notes = [warning for name in found.agents for warning in warnings(found.config(name))]
    if found.keys.connectors:
        from tackroom.sessions.connectors.warnings import manifest_warnings

        notes += manifest_warnings(tackroom_home(), project, found)
    for warning in notes:
        printer.line((f"note: {warning}", "yellow"))
    if waiting:
        printer.line(f"It reaches beyond the sandbox. See how, and allow it, with: {as_typed('trust')}")
    if as_json:
        agents = list(found.agents)
        print_json({"valid": True, "manifest": str(found.path), "agents": agents, "untrusted": waiting, "notes": notes})


def trust(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take all trust in this manifest back.")] = False,
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    sandbox: o.SandboxKind = None,
    as_json: o.Json = False,
) -> None:
    """Allow what the manifest reaches beyond the sandbox. A grant that is added later must be trusted too."""
    from tackroom.config import trust as trusting
    from tackroom.core.util.home import tackroom_home

    project, found = _manifest(repo, manifest)
    home = tackroom_home()
    printer = Printer(stderr=as_json)
    grants = [] if revoke else trusting.grants_of(found, project.root, sandbox)
    new = trusting.untrusted(home, found, grants)
    if grants:
        printer.line((f"{found.label} asks to:", "bold"))
    for grant in grants:
        status = ("  (new)", "yellow") if grant in new else ("  (trusted)", "dim")
        printer.line(f"  {grant}", status)
    if new and not yes and not (has_terminal() and typer.confirm("Trust it?", err=True)):
        raise UsageError("Nothing was trusted. To trust it with no question, add --yes.")
    trusting.trust(home, found, grants)
    if revoke:
        printer.line("Trust is taken back.")
    elif grants:
        printer.line("Trusted.")
    else:
        printer.line(f"{found.label} reaches nothing beyond the sandbox, so it needs no trust.")
    if found.keys.connectors:
        _update_pins(project, found, printer, revoke=revoke)
    if as_json:
        print_json({"manifest": str(found.path), "trusted": grants})


def _update_pins(project: "Project", manifest: "Manifest", printer: Printer, *, revoke: bool) -> None:
    """Pin new connectors' tools, or forget all pins. A changed tool is accepted only by someone who was shown it."""
    from tackroom.config import connector_pins
    from tackroom.core.util.home import tackroom_home
    from tackroom.sessions.connectors.warnings import connectors_in

    home = tackroom_home()
    root = str(project.root)
    if revoke:
        for name in manifest.keys.connectors:
            connector_pins.forget(home, root, name)
        return
    used = [(each, agent) for each, agent in connectors_in(manifest).values() if agent]
    if unpinned := [(each, agent) for each, agent in used if connector_pins.pins_of(home, root, each) is None]:
        from tackroom.sessions.connectors.commands import inspect_servers

        for each in o.wait(inspect_servers(home, project, unpinned, lambda text: printer.line((text, "dim")))):
            if each.error and not each.revision:
                printer.line((f"note: {each.name} will be pinned at its first use. {each.error}", "yellow"))
            else:
                printer.line(f"Pinned {plural(len(each.tools), 'tool')} of {each.name}.")
                if each.error:
                    printer.line(("error: ", "bold red"), each.error)
            for note in each.notes:
                printer.line((f"note: {note}", "yellow"))


def doctor(
    model: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER:NAME", help="Try a tool call, a second turn and the cache, with real requests."),
    ] = None,
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    agent: o.AgentName = None,
    sandbox: o.SandboxKind = None,
    as_json: o.Json = False,
) -> None:
    """Check that this machine can run a session, and say how to fix what is wrong."""
    from tackroom.config.overrides import Overrides
    from tackroom.core.util.home import tackroom_home
    from tackroom.scaffold.doctor import diagnose

    findings = o.wait(
        diagnose(
            tackroom_home(), repo or Path(), Overrides(manifest=manifest, agent=agent, model=model, sandbox=sandbox)
        )
    )
    healthy = all(finding.ok for finding in findings)
    printer = Printer()
    if as_json:
        print_json({"ok": healthy, "findings": findings})
    else:
        for finding in findings:
            mark = ("ok      ", "green") if finding.ok else ("problem ", "bold red")
            printer.line(mark, (f"{finding.name}: ", "bold"), finding.detail)
            if finding.fix:
                printer.line(f"        {finding.fix}")
    raise typer.Exit(0 if healthy else 1)


def _manifest(repo: Path | None, chosen: Path | None) -> "tuple[Project, Manifest]":
    from tackroom.config.load import find_manifest

    project = o.project_of(repo)
    if (found := find_manifest(project, chosen)) is None:
        raise UsageError(f"There is no {FILE_NAME} in {project.root}.", Hint("None is needed; to make one", "init"))
    return project, found


def guests(
    install: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Install it now, and not at its first run. Repeatable.")
    ] = None,
    image: o.Image = None,
    as_json: o.Json = False,
) -> None:
    """List the third-party agents that `run --guest` knows by name."""
    from tackroom.cli.render.output import Printer, print_json
    from tackroom.core.config.agent import AgentConfig
    from tackroom.core.grants import Grants
    from tackroom.core.util.home import tackroom_home
    from tackroom.manifest.guests import guest_given, presets
    from tackroom.sessions.assembly.guest_install import install_directory, installed

    home = tackroom_home()
    printer = Printer(stderr=as_json)
    config = AgentConfig("", sandbox="docker" if image else "bwrap", grants=Grants(image=image))
    for guest in [guest_given(name, "--install") for name in install or ()]:
        o.wait(installed(home, guest, config, printer.line))
    facts = []
    rows = []
    for guest in presets().values():
        package = (*guest.npm, *guest.pip)[0]
        there = install_directory(home, guest, config).is_dir()
        facts.append({"name": guest.name, "package": package, "speaks": guest.speaks, "installed": there})
        rows.append((guest.name, ", ".join(guest.speaks), "yes" if there else "no", package))
    if as_json:
        print_json(facts)
    else:
        printer.table(("NAME", "SPEAKS", "INSTALLED", "PACKAGE"), rows)
