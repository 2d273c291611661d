"""`prices`: updating the list of models' prices."""

import os
from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, print_json
from tackroom.core.util.home import tackroom_home
from tackroom.core.util.text import plural

app = typer.Typer(help="The price list that costs and budgets go by.", no_args_is_help=True)

_Source = Annotated[
    str | None,
    typer.Option("--from", metavar="FILE_OR_URL", help="A list in genai-prices' format, in place of its own."),
]


@app.command()
def update(source: _Source = None, as_json: o.Json = False) -> None:
    """Fetch the newest prices and context windows from genai-prices, for sessions that start or resume later."""
    from tackroom.models.price_tables import updated_path
    from tackroom.models.price_update import update_prices
    from tackroom.runtime.private_files import make_private

    make_private(tackroom_home())
    count = update_prices(source, os.environ)
    Printer(stderr=as_json).line(f"Stored the prices of {plural(count, 'model')} in {updated_path()}.")
    if as_json:
        print_json({"models": count, "path": str(updated_path())})
