"""`connectors`."""

import typer

app = typer.Typer(help="MCP servers: their tools, and signing in to them.", no_args_is_help=True)
