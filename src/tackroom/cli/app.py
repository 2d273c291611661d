"""Every command, in the order and the groups that `--help` shows."""

from typing import Annotated

import typer
from typer.models import CommandInfo

from tackroom.cli import chat, options
from tackroom.cli.commands import (
    answers,
    batch,
    changes,
    connectors,
    demo,
    evaluate,
    execute,
    knowledge,
    memory,
    policy,
    prices,
    protocols,
    record,
    run,
    serve,
    sessions,
    setup,
    store,
    worker,
)
from tackroom.cli.server_url import on_this_machine, take_flag
from tackroom.core import VERSION

app = typer.Typer(
    help="Run an AI agent in its own sandbox and git branch, and get back a checked change request.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_GROUPS = {
    "Run": (run.run, chat.chat, run.resume, answers.send, answers.cancel, worker.worker),
    "In other hosts": (protocols.acp, protocols.agentcore),
    "Many at once": (batch.batch, serve.serve),
    "Look": (sessions.sessions, sessions.show, sessions.events, sessions.cost),
    "The record": (record.why, record.verify, record.export, record.fork, record.replay),
    "Answer": (answers.pending, answers.approve, answers.deny, answers.answer, answers.settle),
    "Set up": (setup.init, setup.validate, setup.trust, setup.doctor, setup.guests, store.prune, demo.demo),
}
for title, commands in _GROUPS.items():
    for command in commands:
        app.command(rich_help_panel=title)(command)
app.command("eval", rich_help_panel="Many at once")(evaluate.evaluate)
app.command("exec", rich_help_panel="Run", context_settings={"allow_interspersed_args": False})(execute.execute)
app.add_typer(changes.app, name="changes", rich_help_panel="Review")
app.add_typer(policy.app, name="policy", rich_help_panel="Review")
for part in (connectors, memory, knowledge, prices, store):
    app.add_typer(part.app, name=part.__name__.rpartition(".")[2], rich_help_panel="Set up")

# These touch no session and nothing that sessions remember, so they work while TACKROOM_SERVER is set.
_ABOUT_THIS_MACHINE = ("init", "validate", "doctor", "guests", "demo", "serve", "exec", "why", "verify", "connectors")
_ABOUT_THE_MANIFEST = ("policy check", "policy diff")


def _name_of(command: CommandInfo) -> str:
    assert command.callback
    return command.name or command.callback.__name__


def keep_only(name: str) -> None:
    """typer prepares the flags of every command before it runs one, which is a tenth of a quick command's time."""
    commands = [each for each in app.registered_commands if _name_of(each) == name]
    groups = [each for each in app.registered_groups if each.name == name]
    if commands or groups:
        app.registered_commands = commands
        app.registered_groups = groups


def _keep_from_servers(group: typer.Typer, above: str = "") -> None:
    """A command that takes no `--server` must not act here while the user means a server."""
    for each in group.registered_commands:
        assert each.callback
        name = above + _name_of(each)
        if "server" not in each.callback.__annotations__:
            harmless = name.split()[0] in _ABOUT_THIS_MACHINE or name in _ABOUT_THE_MANIFEST
            each.callback = on_this_machine(name, each.callback, keeps_state=not harmless)
    for below in group.registered_groups:
        assert below.typer_instance
        _keep_from_servers(below.typer_instance, f"{below.name} ")


_keep_from_servers(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tackroom {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
    server: options.Server = None,
) -> None:
    take_flag(server)
