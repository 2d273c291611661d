"""Every command, in the order and the groups that `--help` shows."""

import logging
import os
from typing import Annotated

import typer

from tackroom.cli import (
    answers,
    batch,
    changes,
    chat,
    connectors,
    demo,
    evaluate,
    execute,
    guests,
    hosts,
    knowledge,
    looking,
    memory,
    policy,
    prune,
    record,
    running,
    serve,
    setup,
    worker,
)
from tackroom.core import VERSION

app = typer.Typer(
    help="Run an AI agent in its own sandbox and git branch, and get back a checked change request.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_GROUPS = {
    "Run": (running.run, chat.chat, running.resume, answers.send, answers.cancel, worker.worker),
    "In other hosts": (hosts.acp, hosts.agentcore),
    "Many at once": (batch.batch, serve.serve),
    "Look": (looking.sessions, looking.show, looking.events, looking.cost),
    "The record": (record.why, record.verify, record.export, record.fork, record.replay),
    "Answer": (answers.pending, answers.approve, answers.deny, answers.answer, answers.settle),
    "Set up": (setup.init, setup.validate, setup.trust, setup.doctor, guests.guests, prune.prune, demo.demo),
}
for title, commands in _GROUPS.items():
    for command in commands:
        app.command(rich_help_panel=title)(command)
app.command("eval", rich_help_panel="Many at once")(evaluate.evaluate)
app.command("exec", rich_help_panel="Run", context_settings={"allow_interspersed_args": False})(execute.execute)
app.add_typer(changes.app, name="changes", rich_help_panel="Review")
app.add_typer(policy.app, name="policy", rich_help_panel="Review")
for part in (connectors, memory, knowledge):
    app.add_typer(part.app, name=part.__name__.rpartition(".")[2], rich_help_panel="Set up")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tackroom {VERSION}")
        raise typer.Exit


@app.callback()
def _before_any(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    if os.environ.get("TACKROOM_DEBUG"):
        logging.basicConfig()
        logging.getLogger("tackroom").setLevel(logging.DEBUG)
