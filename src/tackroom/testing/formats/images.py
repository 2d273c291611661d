"""Extracting the images in a request, and checking them by the tightest limits that a large provider has."""

import base64
import io
from collections.abc import Iterator

from tackroom.core.frozen import frozen
from tackroom.testing.formats.rules import Json, Rejected

MAX_ENCODED = 5 * 2**20
MAX_EDGE = 8000
_FORMATS = {"image/png": "PNG", "image/jpeg": "JPEG", "image/gif": "GIF", "image/webp": "WEBP"}


@frozen
class ReceivedImage:
    """An image that a request held."""

    media_type: str
    size: tuple[int, int]
    data: bytes

    @property
    def tokens(self) -> int:
        return min(-(-self.size[0] * self.size[1] // 750), 1600)


def images_in(history: str | list[Json]) -> tuple[ReceivedImage, ...]:
    """Return the images in a history.

    The request has been checked against its format's types, so an image stands only where that format has them.
    """
    return tuple(_checked(*source) for source in _sources(history))


def _sources(blocks: object) -> Iterator[tuple[str, str]]:
    if not isinstance(blocks, list):
        return
    for block in blocks:
        match block:
            case {"type": "image", "source": {"media_type": media_type, "data": data}}:
                yield media_type, data
            case {"type": "image_url", "image_url": {"url": url}} | {"type": "input_image", "image_url": url}:
                media_type, _, data = str(url).removeprefix("data:").partition(";base64,")
                yield media_type, data
            case {"type": "image" | "input_image"}:
                raise Rejected("An image is not in the request itself, and this server fetches nothing.")
            case _:
                yield from _sources(block.get("content") or block.get("output"))


def _checked(media_type: str, encoded: str) -> ReceivedImage:
    from PIL import Image

    if media_type not in _FORMATS:
        raise Rejected(f"An image must be in base64, with one of the types {', '.join(_FORMATS)}.")
    if len(encoded) > MAX_ENCODED:
        raise Rejected(f"An image has {len(encoded)} bytes in base64, which is over {MAX_ENCODED}.")
    try:
        data = base64.b64decode(encoded, validate=True)
        picture = Image.open(io.BytesIO(data), formats=[_FORMATS[media_type]])
        if max(picture.size) > MAX_EDGE:
            raise Rejected(f"An image has a side of over {MAX_EDGE} pixels.")
        if getattr(picture, "is_animated", False):
            raise Rejected("An image is animated.")
        picture.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise Rejected(f"An image is not a valid {media_type}.") from None
    return ReceivedImage(media_type, picture.size, data)
