"""`sign-in`: getting into a server's console with one's own API token."""

from tackroom.cli import options as o
from tackroom.cli.commands.remote import open_client
from tackroom.cli.render.output import Printer, print_json
from tackroom.core.frozen import frozen


@frozen
class _Link:
    principal: str
    secret: str
    expires: str


def sign_in(server: o.Server = None, as_json: o.Json = False) -> None:
    """Print a link that signs you in to a server's console. That sign-in never outlasts your token."""
    client = open_client(server, "sign-in")
    link = client.parsed(_Link, o.wait(client.post("/me/links", {})))
    if as_json:
        print_json({"principal": link.principal, "link": link.secret, "expires": link.expires})
        return
    printer = Printer()
    printer.line(f"Sign in as {link.principal} with this link. It works once, within ten minutes:")
    printer.line((f"  {link.secret}", "cyan"))
