"""`init`, `validate`, `trust`, `doctor` and `guests`."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, as_typed, has_terminal, print_json
from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.text import plural
from tackroom.manifest import FILE_NAME

if TYPE_CHECKING:
    from tackroom.config.overrides import Overrides
    from tackroom.manifest.load import Manifest
    from tackroom.runtime.git.project import Project
    from tackroom.scaffold.trial import TrialResult


def init(
    check: Annotated[list[str] | None, typer.Option(metavar="CMD", help="A check to put in it. Repeatable.")] = None,
    trust: Annotated[bool, typer.Option("--trust", help="Trust what it reaches, with no question.")] = False,
    run_checks: Annotated[bool, typer.Option("--run-checks/--no-run-checks", help="Run the checks once.")] = True,
    repo: o.Repo = None,
    as_json: o.Json = False,
) -> None:
    """Write a tackroom.yaml with the project's setup, services and checks, and run the checks once.

    It goes by the lock file and a devcontainer.json. The servers of an .mcp.json become its connectors.
    """
    from tackroom.cli.render.trial import print_trial
    from tackroom.scaffold.new_manifest import draft_manifest

    project = o.project_of(repo)
    path = project.root / FILE_NAME
    if os.path.lexists(path):
        raise UsageError(f"{path} is there already, and is left as it is.", Hint("Try it with", "doctor --checks"))
    printer = Printer(stderr=as_json)
    draft = draft_manifest(project.root, check or [])
    path.write_text(draft.text, encoding="utf-8")
    printer.line(f"Wrote {path}.")
    for kind, texts in (
        ("check", draft.checks or ["none yet; put your test command there"]),
        ("setup", draft.setup),
        ("service", draft.services),
        ("connector", draft.connectors),
    ):
        for text in texts:
            printer.line(f"  {kind}: {text}")
    for note in draft.notes:
        printer.note(note)
    printer.line()
    wants_trial = run_checks and bool(draft.checks)
    is_trusted = _offer_trust(repo, printer, given=trust, may_ask=wants_trial and not as_json)
    results = _first_trial(repo, printer, is_trusted=is_trusted) if wants_trial else []
    print_trial(printer, results)
    next_steps = [] if is_trusted else [("trust", "see what it runs and reaches, and allow that")]
    if draft.checks and not (results and all(result.passed for result in results)):
        next_steps.append(("doctor --checks", "run the checks in the sandbox"))
    printer.suggest(*next_steps, ('run "what to do"', "give the agent a task"))
    if as_json:
        print_json({"manifest": str(path), "connectors": draft.connectors, "notes": draft.notes, "checks": results})


def _offer_trust(repo: Path | None, printer: Printer, *, given: bool, may_ask: bool) -> bool:
    """Whether the new manifest is trusted. It is made from the repository's files, so writing it grants nothing."""
    from tackroom.config import trust as trusting
    from tackroom.core.util.home import tackroom_home

    project, found = _manifest(repo, None)
    home = tackroom_home()
    grants = trusting.grants_of(found, project.root)
    if not trusting.untrusted(home, found, grants):
        return True
    if not given and not (may_ask and has_terminal()):
        return False
    printer.line((f"{found.label} asks to:", "bold"))
    for grant in grants:
        printer.line(f"  {grant}")
    if not given and not typer.confirm("Trust it, and run the checks?", err=True):
        return False
    trusting.trust(home, found, grants)
    printer.line("Trusted.")
    if found.keys.connectors:
        _update_pins(project, found, printer, revoke=False)
    return True


def _first_trial(repo: Path | None, printer: Printer, *, is_trusted: bool) -> "list[TrialResult]":
    from tackroom.config.load import declared_config
    from tackroom.config.overrides import NO_OVERRIDES
    from tackroom.core.util.home import tackroom_home
    from tackroom.scaffold.trial import try_checks, without_grants

    project, found = _manifest(repo, None)
    declared = declared_config(project, found, NO_OVERRIDES)
    config = declared if is_trusted else without_grants(declared)
    if config is None:
        printer.line("The checks have not run, since their setup reaches hosts that you have not trusted it to.")
        return []
    if not is_trusted:
        printer.line("The checks run without what needs your trust.")
    return o.wait(try_checks(tackroom_home(), project, declared, lambda text: printer.line((text, "dim")), config))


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
        sys.stdout.write(SCHEMA_FILE.read_text("utf-8"))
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
    checks: Annotated[
        bool, typer.Option("--checks", help="Only run setup and the checks, and say what the sandbox lacks.")
    ] = False,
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

    overrides = Overrides(manifest=manifest, agent=agent, model=model, sandbox=sandbox)
    if checks:
        raise typer.Exit(0 if _checks_pass(repo, overrides, as_json=as_json) else 1)
    findings = o.wait(diagnose(tackroom_home(), repo or Path(), overrides))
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


def _checks_pass(repo: Path | None, overrides: "Overrides", *, as_json: bool) -> bool:
    from tackroom.cli.render.trial import print_trial
    from tackroom.config.load import configure
    from tackroom.core.util.home import tackroom_home
    from tackroom.scaffold.trial import try_checks

    project = o.project_of(repo)
    printer = Printer(stderr=as_json)
    config = configure(tackroom_home(), project, replace(overrides, model=""), printer.note)
    if not config.contract.checks or config.sandbox is None:
        raise UsageError(f"The agent has no checks to run. Name some under `contract` in {FILE_NAME}.")
    results = o.wait(try_checks(tackroom_home(), project, config, lambda text: printer.line((text, "dim"))))
    print_trial(printer, results)
    passed = all(result.passed for result in results)
    if as_json:
        print_json({"ok": passed, "checks": results})
    return passed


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
