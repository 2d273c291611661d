"""The `tackroom` command. It sends commands and renders events, and decides nothing.

Each command imports what it needs when it runs, so that `--help` and completion stay quick.
"""

import atexit
import gc
import os
import sys


def main() -> None:
    # Imports make tens of thousands of objects and no garbage, and the collector would search them at every 700.
    gc.set_threshold(50_000)
    # It would also search them several times over as Python exits.
    atexit.register(gc.freeze)
    if sys.platform == "win32":
        # Into a pipe or a file Windows would write its legacy code page, which lacks most characters.
        for stream in (sys.stdout, sys.stderr):
            if reconfigure := getattr(stream, "reconfigure", None):
                reconfigure(encoding="utf-8", errors="replace")
    if debugging := os.environ.get("TACKROOM_DEBUG"):
        import logging

        logging.basicConfig()
        logging.getLogger("tackroom").setLevel(logging.DEBUG)
    try:
        _run(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if debugging:
            raise
        from tackroom.cli.render.output import report_error

        sys.exit(report_error(error))


def _run(argv: list[str]) -> None:
    from tackroom.cli.app import build_app
    from tackroom.cli.render.output import own_command, print_json

    # Only `--server` may stand before a command's name.
    first = argv[0] if argv else ""
    position = 0
    if first == "--server":
        position = 2
    elif first.startswith("--server="):
        position = 1
    name = argv[position] if position < len(argv) else ""
    if name == "approve" and "--always" in argv:
        # typer has no flag whose value may be left out.
        at = argv.index("--always")
        if argv[at + 1 : at + 2] not in (["project"], ["session"]):
            argv[at] = "--always=session"
    try:
        build_app(name)(argv, prog_name=own_command() if sys.argv[0].endswith("__main__.py") else "tackroom")
    except SystemExit as exit_error:
        # typer has reported a wrong flag by itself, on stderr.
        if "--json" in argv and (message := getattr(exit_error.__context__, "format_message", None)):
            print_json({"error": message()})
        raise
