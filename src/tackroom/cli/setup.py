"""`init`, `validate`, `trust` and `doctor`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.output import Printer, pasteable, plural, print_json
from tackroom.core.errors import UsageError
from tackroom.manifest import FILE_NAME

if TYPE_CHECKING:
    from tackroom.manifest.load import Manifest
    from tackroom.runtime.project import Project


def init(
    check: Annotated[list[str] | None, typer.Option(metavar="CMD", help="A check to put in it. Repeatable.")] = None,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Write a tackroom.yaml, with setup and checks proposed for a Python, Node, Rust or Go project."""
    from tackroom.manifest.template import starter
    from tackroom.sessions.proposals import propose

    path = o.project_of(repo).root / FILE_NAME
    if os.path.lexists(path):
        raise UsageError(f"{path} is there already, and is left as it is. Check it with: tackroom validate")
    proposals, printer = propose(path.parent), Printer(stderr=as_json)
    path.write_text(starter(check or [], proposals), encoding="utf-8")
    checks = check or [proposal.check for proposal in proposals if proposal.check]
    printer.line(
        f"Wrote {path}.", *(f"\n  check: {each}" for each in checks or ["none yet; put your test command there"])
    )
    if any(proposal.run and not proposal.installed for proposal in proposals):
        printer.line(*(f"  setup: {proposal.run}\n" for proposal in proposals if proposal.run))
        printer.suggest(("trust", "see the hosts that setup reaches, and allow them"))
    if as_json:
        print_json({"manifest": str(path)})


def validate(
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema, for your editor.")] = False,
    as_json: o.Json = False,
) -> None:
    """Check tackroom.yaml, and name the line of each mistake."""
    from tackroom.manifest.template import SCHEMA_FILE
    from tackroom.sessions.home import tackroom_home
    from tackroom.sessions.lint import doubts
    from tackroom.sessions.trust import grants_of, untrusted

    if schema:
        sys.stdout.write(SCHEMA_FILE.read_text())
        return
    project, found = _manifest(repo, manifest)
    for name in found.agents:
        found.read_instructions(name)
    waiting = untrusted(tackroom_home(), found, grants_of(found, project.root))
    printer = Printer(stderr=as_json)
    printer.line(f"{found.label} is valid, with {plural(len(found.agents), 'agent')}: {', '.join(found.agents)}.")
    for doubt in (doubt for name in found.agents for doubt in doubts(found.config(name))):
        printer.line((f"note: {doubt}", "yellow"))
    if waiting:
        printer.line(pasteable("It reaches beyond the sandbox. See how, and allow it, with: tackroom trust"))
    if as_json:
        print_json({"valid": True, "manifest": str(found.path), "agents": list(found.agents), "untrusted": waiting})


def trust(
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take all trust in this manifest back.")] = False,
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    sandbox: o.SandboxKind = None,
    as_json: o.Json = False,
) -> None:
    """Allow what the manifest reaches beyond the sandbox. A grant that is added later must be trusted too."""
    from tackroom.cli.live import has_terminal
    from tackroom.sessions import trust as trusting
    from tackroom.sessions.home import tackroom_home

    project, found = _manifest(repo, manifest)
    home, printer = tackroom_home(), Printer(stderr=as_json)
    grants = [] if revoke else trusting.grants_of(found, project.root, sandbox)
    new = trusting.untrusted(home, found, grants)
    if grants:
        printer.line((f"{found.label} asks to:", "bold"))
    for grant in grants:
        printer.line(f"  {grant}", ("  (new)" if grant in new else "  (trusted)", "yellow" if grant in new else "dim"))
    if new and not yes and not (has_terminal() and typer.confirm("Trust it?", err=True)):
        raise UsageError("Nothing was trusted. To trust it with no question, add --yes.")
    trusting.trust(home, found, grants)
    nothing = f"{found.label} reaches nothing beyond the sandbox, so it needs no trust."
    printer.line("Trust is taken back." if revoke else "Trusted." if grants else nothing)
    if as_json:
        print_json({"manifest": str(found.path), "trusted": grants})


def doctor(
    model: Annotated[str | None, typer.Option(metavar="PROVIDER:NAME", help="Send it one real request.")] = None,
    repo: o.Repo = None,
    manifest: o.ManifestFile = None,
    agent: o.AgentName = None,
    sandbox: o.SandboxKind = None,
    as_json: o.Json = False,
) -> None:
    """Check that this machine can run a session, and say how to fix what is wrong."""
    from tackroom.sessions.configure import Flags
    from tackroom.sessions.doctor import diagnose
    from tackroom.sessions.home import tackroom_home

    findings = o.wait(diagnose(tackroom_home(), repo or Path(), Flags(manifest, agent, model, sandbox)))
    healthy, printer = all(finding.ok for finding in findings), Printer()
    if as_json:
        print_json({"ok": healthy, "findings": findings})
    for finding in () if as_json else findings:
        mark = ("ok      ", "green") if finding.ok else ("problem ", "bold red")
        printer.line(mark, (f"{finding.name}: ", "bold"), pasteable(finding.detail))
        if finding.fix:
            printer.line(f"        {finding.fix}")
    raise typer.Exit(0 if healthy else 1)


def _manifest(repo: Path | None, chosen: Path | None) -> "tuple[Project, Manifest]":
    from tackroom.sessions.configure import find_manifest

    project = o.project_of(repo)
    if (found := find_manifest(project, chosen)) is None:
        raise UsageError(f"There is no {FILE_NAME} in {project.root}. None is needed; to make one: tackroom init")
    return project, found
