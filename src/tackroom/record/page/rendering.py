"""The templates. Whatever they print is escaped, and has its control characters spelled out."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tackroom.core.words import plural, visible
from tackroom.record.page.view import Page
from tackroom.record.showing import shortened

TEXT_CHARACTERS = 8000


def _printable(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(shortened(value, TEXT_CHARACTERS).replace("\r\n", "\n"))
    return value


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plural"] = plural
    return environment


def stylesheet(*names: str) -> tuple[Markup, str]:
    """The style to put in a page, and a content security policy that allows that style and nothing else."""
    style = "".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return Markup(style), f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"


def render(page: Page) -> str:
    style, policy = stylesheet("style.css", "session.css")
    return templates().get_template("session.html").render(page=page, style=style, policy=policy) + "\n"
