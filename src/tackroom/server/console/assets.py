"""The console's style, scripts and icon. An address holds the digest of them all, so a browser may keep it for good."""

from functools import cache
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response

from tackroom.control.errors import NotFound
from tackroom.core.util.ids import digest
from tackroom.record.page.rendering import stylesheet

router = APIRouter()
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def _assets() -> dict[str, str]:
    found = [each for each in files(__package__).joinpath("static").iterdir() if PurePath(each.name).suffix in _TYPES]
    assets = {each.name: each.read_text(encoding="utf-8") for each in found}
    assets["console.css"] = str(stylesheet("style.css", "session.css")[0]) + assets["console.css"]
    return assets


@cache
def _version() -> str:
    return digest(repr(sorted(_assets().items())))[:16]


def address_of(name: str) -> str:
    """The version is a directory, so that a script's relative imports have it too."""
    return f"/static/{_version()}/{name}"


@router.get("/static/{version}/{name}")
async def asset(version: str, name: str) -> Response:
    if name not in _assets():
        raise NotFound("There is nothing at this address.")
    keeping = "public, max-age=31536000, immutable" if version == _version() else "no-cache"
    return Response(_assets()[name], media_type=_TYPES[PurePath(name).suffix], headers={"Cache-Control": keeping})
