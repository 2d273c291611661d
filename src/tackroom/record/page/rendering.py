"""Rendering pages with Jinja. Whatever a template prints is escaped, and has its control characters spelled out."""

import base64
import hashlib
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tackroom.core.util.text import plural, visible
from tackroom.record.formatting import shortened
from tackroom.record.page.characters import as_written
from tackroom.record.page.view import Page

TEXT_CHARACTERS = 8000


def environment_of(package: str, directory: str, shown: Callable[[str], str] = visible) -> Environment:
    """Return the Jinja environment for any of tackroom's pages.

    Each text that is not yet markup goes through `shown`, and is escaped.
    """

    def printable(value: object) -> object:
        return shown(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    environment = Environment(
        loader=PackageLoader(package, directory),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["plural"] = plural
    environment.filters["as_written"] = as_written
    return environment


@cache
def templates() -> Environment:
    return environment_of(__package__, "templates", _within_bounds)


def _within_bounds(text: str) -> str:
    return visible(shortened(text, TEXT_CHARACTERS).replace("\r\n", "\n"))


@cache
def stylesheet(*names: str) -> tuple[Markup, str]:
    """Return the style to put in a page, and a content security policy that allows that style and nothing else."""
    style = "".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return Markup(style), f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"


def render(page: Page) -> str:
    style, policy = stylesheet("style.css", "session.css")
    return templates().get_template("session.html").render(page=page, style=style, policy=policy) + "\n"
