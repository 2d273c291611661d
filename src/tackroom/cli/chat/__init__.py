"""`chat`."""

import os
import sys
from dataclasses import replace
from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.agent_specs import spec_from
from tackroom.core.errors import UsageError


def chat(
    message: Annotated[str | None, typer.Argument(help="The first thing to say.")] = None,
    resume: Annotated[str | None, typer.Option(metavar="ID", help="Go on with this session, or `last`.")] = None,
    check: o.Check = None,
    protect: o.Protect = None,
    may_change: o.MayChange = None,
    attach: o.Attach = None,
    model: o.ModelName = None,
    effort: o.Effort = None,
    repo: o.Repo = None,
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
    trust: o.Trust = False,
) -> None:
    """Work with an agent in a conversation. As with `run`, it has a sandbox and leaves a branch."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise UsageError(
            'chat needs a terminal. Without one, use: tackroom run "TASK", and for a follow-up: tackroom resume last '
            '"MESSAGE"'
        )
    from tackroom.cli.chat.app import ChatApp
    from tackroom.cli.render.output import Printer
    from tackroom.cli.render.timeline import Timeline
    from tackroom.config.load import Flags
    from tackroom.config.overrides import Changes
    from tackroom.sessions.interactive.session import InteractiveSession

    changes, rules = Changes(None, o.dollars(budget), max_steps, timeout), o.rules_of(allow, ask, deny)
    checks, protected = tuple(check or ()), tuple(protect or ())
    if resume is None:
        store = o.open_store(hand_over=False)
        flags = Flags(manifest, agent, model, sandbox, checks, protected, rules, trust, image)
        flags = replace(flags, guest=guest, guest_login=guest_login, may_change=tuple(may_change or ()))
        flags = replace(flags, effort=o.effort_of(effort))
        line = InteractiveSession.new(
            store, spec_from(store, repo, flags, changes, Timeline(Printer()).note), dirty=dirty
        )
    else:
        fixed = {"manifest": manifest, "agent": agent, "sandbox": sandbox, "image": image, "dirty": dirty}
        fixed |= {"trust": trust, "guest": guest, "guest-login": guest_login}
        if name := next((name for name, given in fixed.items() if given), None):
            raise UsageError(f"--{name} applies when a session starts, so it cannot go with --resume. Leave one out.")
        changes = replace(changes, checks=checks, protect=protected, rules=rules, may_change=tuple(may_change or ()))
        changes = replace(changes, effort=o.effort_of(effort))
        line = o.wait(InteractiveSession.resumed(*o.locate(resume, repo), changes, model))
    o.wait(ChatApp(line).open(message, attach or []))
