"""`guests`."""

from typing import Annotated

import typer

from tackroom.cli import options as o


def guests(
    install: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Install it now, and not at its first run. Repeatable.")
    ] = None,
    image: o.Image = None,
    as_json: o.Json = False,
) -> None:
    """The agents that `run --guest` knows by name."""
    from tackroom.cli.output import Printer, print_json
    from tackroom.core.config import AgentConfig
    from tackroom.core.grants import Grants
    from tackroom.manifest.guests import guest_given, presets
    from tackroom.sessions.guest_install import folder_of, installed
    from tackroom.sessions.home import tackroom_home

    home, printer = tackroom_home(), Printer(stderr=as_json)
    config = AgentConfig("", sandbox="docker" if image else "bwrap", grants=Grants(image=image))
    for guest in [guest_given(name, "--install") for name in install or ()]:
        o.wait(installed(home, guest, config, printer.line))
    facts, rows = [], []
    for guest in presets().values():
        package, there = (*guest.npm, *guest.pip)[0], folder_of(home, guest, config).is_dir()
        facts.append({"name": guest.name, "package": package, "speaks": guest.speaks, "installed": there})
        rows.append((guest.name, ", ".join(guest.speaks), "yes" if there else "no", package))
    if as_json:
        print_json(facts)
    else:
        printer.table(("NAME", "SPEAKS", "INSTALLED", "PACKAGE"), rows)
