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


def _run(words: list[str]) -> None:
    from tackroom.cli.app import build_app
    from tackroom.cli.render.output import print_json

    # Only `--server` may stand before a command's name.
    first = words[0] if words else ""
    position = 0
    if first == "--server":
        position = 2
    elif first.startswith("--server="):
        position = 1
    name = words[position] if position < len(words) else ""
    if name == "approve" and "--always" in words:
        # typer has no flag whose value may be left out.
        at = words.index("--always")
        words[at] = "--always" if words[at + 1 : at + 2] in (["project"], ["session"]) else "--always=session"
    try:
        build_app(name)(words, prog_name="tackroom")
    except SystemExit as leaving:
        # typer has reported a wrong flag by itself, on stderr.
        if "--json" in words and (message := getattr(leaving.__context__, "format_message", None)):
            print_json({"error": message()})
        raise
