"""`serve`: running the control plane."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, print_json
from tackroom.core.errors import UsageError
from tackroom.core.util.extras import require
from tackroom.core.util.units import parse_duration
from tackroom.server.settings import Oidc, ServerSettings

_DEFAULTS = ServerSettings()
_OIDC_DEFAULTS = Oidc("", "", None)
_EXTRA = (
    "authlib",
    "fastapi",
    "itsdangerous",
    "prometheus_client",
    "python_multipart",
    "segno",
    "standardwebhooks",
    "uvicorn",
)
_OIDC = "Single sign-on (SSO) with OIDC"


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = _DEFAULTS.host,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 is any that is free.")] = _DEFAULTS.port,
    url: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where people reach it, such as https://agents.example.com.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another name for it. Repeatable.")
    ] = None,
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="The organisation's policy.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Sessions at once.")] = _DEFAULTS.concurrency,
    drain: Annotated[str, typer.Option(metavar="30s", help="How long steps may take to end, on SIGTERM.")] = "30s",
    rate: Annotated[int, typer.Option(min=1, metavar="N", help="Requests a second, for each caller.")] = _DEFAULTS.rate,
    streams: Annotated[
        int, typer.Option(min=1, metavar="N", help="Open streams, for each caller.")
    ] = _DEFAULTS.streams,
    oidc_issuer: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The provider.", rich_help_panel=_OIDC)
    ] = None,
    oidc_client_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Its secret is in TACKROOM_OIDC_SECRET.", rich_help_panel=_OIDC)
    ] = None,
    oidc_groups: Annotated[
        str, typer.Option(metavar="CLAIM", help="What lists a person's groups.", rich_help_panel=_OIDC)
    ] = _OIDC_DEFAULTS.groups_claim,
    oidc_scopes: Annotated[
        str, typer.Option(metavar="TEXT", help="What to ask the provider for.", rich_help_panel=_OIDC)
    ] = _OIDC_DEFAULTS.scopes,
    oidc_max_age: Annotated[
        str,
        typer.Option(metavar="30d", help="How long groups and tokens last after a sign-in.", rich_help_panel=_OIDC),
    ] = "30d",
    admin_link: Annotated[bool, typer.Option("--admin-link", help="Only print a new link for the admin.")] = False,
    as_json: o.Json = False,
) -> None:
    """Run the control plane: an API and a console, for many people and agents."""
    require("`serve`", "server", *_EXTRA)
    if (oidc_issuer is None) != (oidc_client_id is None):
        raise UsageError("SSO with OIDC needs both --oidc-issuer and --oidc-client-id.")
    from tackroom.control.background import FleetReplica, SingleServer
    from tackroom.server import serving
    from tackroom.sessions.opening import temporal_address

    secret = os.environ.get("TACKROOM_OIDC_SECRET", "").strip() or None
    oidc = None
    if oidc_issuer and oidc_client_id:
        oidc = Oidc(
            issuer=oidc_issuer,
            client_id=oidc_client_id,
            client_secret=secret,
            groups_claim=oidc_groups,
            scopes=oidc_scopes,
        )
    settings = ServerSettings(
        host=host,
        port=port,
        url=url,
        hosts=tuple(allow_host or ()),
        policy=policy,
        concurrency=concurrency,
        drain_seconds=parse_duration(drain),
        rate=rate,
        streams=streams,
        oidc=oidc,
        oidc_max_age=parse_duration(oidc_max_age),
    )

    def announce(address: str, link: str | None) -> None:
        if as_json:
            print_json({"url": address, "admin_link": link}, indent=None)
            return
        printer = Printer()
        if not admin_link:
            printer.line("tackroom is serving at ", (address, "bold"))
        if link:
            printer.line("Sign in as its admin with this link. It works once, within a day:")
            printer.line((f"  {link}", "cyan"))

    store = o.open_store()
    if admin_link:
        o.wait(serving.new_admin_link(store, settings, announce))
    elif temporal_address():
        # It needs the `fleet` extra, which a single server does not have.
        from tackroom.fleet.connection import WorkerProbe

        o.wait(serving.serve(store, settings, FleetReplica(WorkerProbe()), announce))
    else:
        o.wait(serving.serve(store, settings, SingleServer(concurrency), announce))
