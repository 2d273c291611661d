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
    found = [
        (guest, (*guest.npm, *guest.pip)[0], folder_of(home, guest, config).is_dir()) for guest in presets().values()
    ]
    if as_json:
        print_json(
            [
                {"name": g.name, "package": package, "speaks": g.speaks, "installed": there}
                for g, package, there in found
            ]
        )
    else:
        rows = [(g.name, ", ".join(g.speaks), "yes" if there else "no", package) for g, package, there in found]
        printer.table(("NAME", "SPEAKS", "INSTALLED", "PACKAGE"), rows)
