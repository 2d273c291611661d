"""The `tackroom` command. It sends commands and renders events, and decides nothing.

Each command imports what it needs when it runs, so that `--help` and completion stay quick.
"""

import os
import sys


def main() -> None:
    from tackroom.cli.app import app
    from tackroom.cli.output import report_error

    try:
        # typer has no flag whose value may be left out.
        app(["--always=session" if word == "--always" else word for word in sys.argv[1:]], prog_name="tackroom")
    except Exception as error:
        if os.environ.get("TACKROOM_DEBUG"):
            raise
        sys.exit(report_error(error))
