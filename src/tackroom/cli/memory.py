"""`memory`."""

import typer

app = typer.Typer(help="What agents remember from one session to the next.", no_args_is_help=True)
