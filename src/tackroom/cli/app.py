"""The table of commands, in the order and the groups that `--help` shows."""

from importlib import import_module
from typing import Annotated, NamedTuple

import typer

from tackroom.cli import options
from tackroom.cli.server_url import on_this_machine, take_flag
from tackroom.core import VERSION


class _Command(NamedTuple):
    """`target` is `MODULE:NAME` below `tackroom.cli`. It is a function, or a `typer.Typer` with subcommands."""

    name: str
    target: str
    panel: str


_COMMANDS = (
    _Command("run", "commands.run:run", "Run"),
    _Command("chat", "chat:chat", "Run"),
    _Command("resume", "commands.run:resume", "Run"),
    _Command("send", "commands.answers:send", "Run"),
    _Command("cancel", "commands.answers:cancel", "Run"),
    _Command("worker", "commands.worker:worker", "Run"),
    _Command("exec", "commands.execute:execute", "Run"),
    _Command("acp", "commands.protocols:acp", "In other hosts"),
    _Command("agentcore", "commands.protocols:agentcore", "In other hosts"),
    _Command("batch", "commands.batch:batch", "Many at once"),
    _Command("serve", "commands.serve:serve", "Many at once"),
    _Command("eval", "commands.evaluate:evaluate", "Many at once"),
    _Command("sessions", "commands.sessions:sessions", "Look"),
    _Command("show", "commands.sessions:show", "Look"),
    _Command("events", "commands.sessions:events", "Look"),
    _Command("cost", "commands.sessions:cost", "Look"),
    _Command("why", "commands.record:why", "The record"),
    _Command("verify", "commands.record:verify", "The record"),
    _Command("export", "commands.record:export", "The record"),
    _Command("fork", "commands.record:fork", "The record"),
    _Command("replay", "commands.record:replay", "The record"),
    _Command("pending", "commands.answers:pending", "Answer"),
    _Command("approve", "commands.answers:approve", "Answer"),
    _Command("deny", "commands.answers:deny", "Answer"),
    _Command("answer", "commands.answers:answer", "Answer"),
    _Command("settle", "commands.answers:settle", "Answer"),
    _Command("init", "commands.setup:init", "Set up"),
    _Command("validate", "commands.setup:validate", "Set up"),
    _Command("trust", "commands.setup:trust", "Set up"),
    _Command("doctor", "commands.setup:doctor", "Set up"),
    _Command("guests", "commands.setup:guests", "Set up"),
    _Command("prune", "commands.store:prune", "Set up"),
    _Command("demo", "commands.demo:demo", "Set up"),
    _Command("changes", "commands.changes:app", "Review"),
    _Command("policy", "commands.policy:app", "Review"),
    _Command("connectors", "commands.connectors:app", "Set up"),
    _Command("memory", "commands.memory:app", "Set up"),
    _Command("knowledge", "commands.knowledge:app", "Set up"),
    _Command("prices", "commands.prices:app", "Set up"),
    _Command("store", "commands.store:app", "Set up"),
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
    _keep_from_servers(app)
    return app


def _keep_from_servers(group: typer.Typer, prefix: str = "") -> None:
    """A command that takes no `--server` must not act here while the user means a server."""
    for command in group.registered_commands:
        assert command.callback
        name = prefix + (command.name or command.callback.__name__)
        if "server" not in command.callback.__annotations__:
            harmless = name.split()[0] in _ABOUT_THIS_MACHINE or name in _ABOUT_THE_MANIFEST
            command.callback = on_this_machine(name, command.callback, keeps_state=not harmless)
    for subgroup in group.registered_groups:
        assert subgroup.typer_instance
        _keep_from_servers(subgroup.typer_instance, f"{subgroup.name} ")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tackroom {VERSION}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
    server: options.Server = None,
) -> None:
    take_flag(server)
