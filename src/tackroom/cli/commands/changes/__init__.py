"""`changes`: reviewing what a session made."""

import typer

from tackroom.cli.commands.changes import merging, pushing, reading, revising, working_files

app = typer.Typer(help="Review change requests. Each has its session's id.", no_args_is_help=True)
app.command("list")(reading.list_changes)
app.command()(reading.show)
app.command()(reading.check)
app.command()(working_files.checkout)
app.command()(merging.merge)
app.command()(working_files.apply)
app.command()(pushing.push)
app.command()(revising.update)
app.command()(revising.revise)
app.command()(revising.reject)
app.command()(revising.reopen)
