"""The table of commands, in the order and the groups that `--help` shows."""

from importlib import import_module
from typing import Annotated, NamedTuple

import typer

from tackroom.cli import options
from tackroom.cli.server_url import local_only, take_flag
from tackroom.core import VERSION


class _Command(NamedTuple):
    """One row of the table of commands."""

    name: str
    # `MODULE:NAME` below `tackroom.cli`. It is a function, or a `typer.Typer` with subcommands.
    target: str
    # The title under which `--help` lists it.
    panel: str


# The titles of the panels in `--help`.
_RUN = "Run agents"
_HOSTS = "Editors and AgentCore"
_SCALE = "Batches, evaluations and the control plane"
_INSPECT = "Inspect sessions and costs"
_RECORD = "Audit, export and replay a session's record"
_ANSWER = "Approvals and questions"
_SETUP = "Setup and maintenance"
_REVIEW = "Review changes and policy"

_COMMANDS = (
    _Command("run", "commands.run:run", _RUN),
    _Command("chat", "chat:chat", _RUN),
    _Command("resume", "commands.run:resume", _RUN),
    _Command("send", "commands.answers:send", _RUN),
    _Command("cancel", "commands.answers:cancel", _RUN),
    _Command("worker", "commands.worker:worker", _RUN),
    _Command("exec", "commands.execute:execute", _RUN),
    _Command("acp", "commands.protocols:acp", _HOSTS),
    _Command("agentcore", "commands.protocols:agentcore", _HOSTS),
    _Command("batch", "commands.batch:batch", _SCALE),
    _Command("serve", "commands.serve:serve", _SCALE),
    _Command("sign-in", "commands.remote.sign_in:sign_in", _SCALE),
    _Command("eval", "commands.evaluate:evaluate", _SCALE),
    _Command("sessions", "commands.sessions:sessions", _INSPECT),
    _Command("show", "commands.sessions:show", _INSPECT),
    _Command("events", "commands.sessions:events", _INSPECT),
    _Command("cost", "commands.sessions:cost", _INSPECT),
    _Command("why", "commands.record:why", _RECORD),
    _Command("verify", "commands.record:verify", _RECORD),
    _Command("export", "commands.record:export", _RECORD),
    _Command("fork", "commands.record:fork", _RECORD),
    _Command("replay", "commands.record:replay", _RECORD),
    _Command("pending", "commands.answers:pending", _ANSWER),
    _Command("approve", "commands.answers:approve", _ANSWER),
    _Command("deny", "commands.answers:deny", _ANSWER),
    _Command("answer", "commands.answers:answer", _ANSWER),
    _Command("settle", "commands.answers:settle", _ANSWER),
    _Command("init", "commands.setup:init", _SETUP),
    _Command("validate", "commands.setup:validate", _SETUP),
    _Command("trust", "commands.setup:trust", _SETUP),
    _Command("doctor", "commands.setup:doctor", _SETUP),
    _Command("guests", "commands.setup:guests", _SETUP),
    _Command("prune", "commands.store:prune", _SETUP),
    _Command("demo", "commands.demo:demo", _SETUP),
    _Command("changes", "commands.changes:app", _REVIEW),
    _Command("preview", "commands.changes.trying:preview", _REVIEW),
    _Command("shell", "commands.changes.trying:shell", _REVIEW),
    _Command("policy", "commands.policy:app", _REVIEW),
    _Command("triggers", "commands.remote.triggers:app", _SCALE),
    _Command("connectors", "commands.connectors:app", _SETUP),
    _Command("memory", "commands.memory:app", _SETUP),
    _Command("knowledge", "commands.knowledge:app", _SETUP),
    _Command("prices", "commands.prices:app", _SETUP),
    _Command("store", "commands.store:app", _SETUP),
)

# These touch no session and nothing that sessions remember, so they work while TACKROOM_SERVER is set.
_ABOUT_THIS_MACHINE = ("init", "validate", "doctor", "guests", "demo", "serve", "exec", "why", "verify", "connectors")
_ABOUT_THE_MANIFEST = ("policy check", "policy diff")


def build_app(only: str = "") -> typer.Typer:
    """The whole CLI, or with `only` just that command, which spares importing the others and preparing their flags."""
    app = typer.Typer(
        help="Run an AI agent in its own sandbox and git branch, and get back a checked change request.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_before_any_command)
    for command in [each for each in _COMMANDS if each.name == only] or _COMMANDS:
        module, _, attribute = command.target.partition(":")
        target = getattr(import_module(f"tackroom.cli.{module}"), attribute)
        if isinstance(target, typer.Typer):
            app.add_typer(target, name=command.name, rich_help_panel=command.panel)
            continue
        # What follows the program that `exec` runs is that program's own.
        settings = {"allow_interspersed_args": False} if command.name == "exec" else None
        app.command(command.name, rich_help_panel=command.panel, context_settings=settings)(target)
    _guard_local_commands(app)
    return app


def _guard_local_commands(group: typer.Typer, prefix: str = "") -> None:
    """Wrap each command that takes no `--server`, so that it does not act here while the user means a server."""
    for command in group.registered_commands:
        assert command.callback
        name = prefix + (command.name or command.callback.__name__)
        if "server" not in command.callback.__annotations__:
            harmless = name.split()[0] in _ABOUT_THIS_MACHINE or name in _ABOUT_THE_MANIFEST
            command.callback = local_only(name, command.callback, keeps_state=not harmless)
    for subgroup in group.registered_groups:
        assert subgroup.typer_instance
        _guard_local_commands(subgroup.typer_instance, f"{subgroup.name} ")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tackroom {VERSION}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
    server: options.Server = None,
) -> None:
    take_flag(server)
