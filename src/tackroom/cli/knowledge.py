"""`knowledge`."""

import typer

app = typer.Typer(help="Collections of documents that agents can look things up in.", no_args_is_help=True)
