"""The console's style, script and icon. An address holds its file's digest, so a browser may keep it for good."""

from functools import cache
from importlib.resources import files

from fastapi import APIRouter, Response

from tackroom.control.errors import NotFound
from tackroom.core.util.ids import digest
from tackroom.record.page.rendering import stylesheet

router = APIRouter()
_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


@cache
def _asset(name: str) -> tuple[str, str]:
    text = files(__package__).joinpath("static", name).read_text(encoding="utf-8")
    if name == "console.css":
        text = str(stylesheet("style.css", "session.css")[0]) + text
    return text, digest(text)[:16]


def address_of(name: str) -> str:
    return f"/static/{name}?v={_asset(name)[1]}"


@router.get("/static/{name}")
async def asset(name: str, v: str = "") -> Response:
    if name not in _TYPES:
        raise NotFound("There is nothing at this address.")
    text, version = _asset(name)
    keeping = "public, max-age=31536000, immutable" if v == version else "no-cache"
    return Response(text, media_type=_TYPES[name], headers={"Cache-Control": keeping})
