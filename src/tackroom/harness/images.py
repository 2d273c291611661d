"""Validating and scaling an image, so that every provider accepts it.

A provider refuses a whole request for one bad image, and the image stays in the history. So each is decoded here,
once, before it is journalled.
"""

import base64
import io
import math
import warnings
import zlib
from typing import TYPE_CHECKING, Literal

from tackroom.core.messages import Image

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage

SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_PNG = b"\x89PNG\r\n\x1a\n"
MAX_FILE_BYTES = 32 * 2**20
MAX_PIXELS = 50_000_000  # Decoded, that is 200 MB. A JPEG is decoded at a smaller scale, so it may have more.

# Providers scale down to about this themselves. It keeps an image within the tokens that `core.model` counts for one.
_SENT_EDGE = 1568
_SENT_PIXELS = 1_150_000
_SENT_BYTES = 2**20

# The bytes may come from the sandbox, so none of Pillow's other decoders gets to see them.
_TYPES: dict[str, Literal["image/png", "image/jpeg", "image/gif", "image/webp"]] = {
    "PNG": "image/png",
    "JPEG": "image/jpeg",
    "GIF": "image/gif",
    "WEBP": "image/webp",
}


def image_of(data: bytes) -> Image:
    """Decode an image, and scale it down if it is large. Raises `ValueError` with a reason that starts "it ..."."""
    from PIL import Image as Pillow
    from PIL import UnidentifiedImageError

    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is over the {MAX_FILE_BYTES // 2**20} MiB that an image may have")
    data = _without_damaged_chunks(data)
    try:
        with warnings.catch_warnings(action="ignore"), Pillow.open(io.BytesIO(data), formats=list(_TYPES)) as picture:
            return _fit_to_send(picture, data)
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG, GIF or WebP image") from None
    except Pillow.DecompressionBombError:
        raise ValueError(f"it has over the {MAX_PIXELS // 10**6} million pixels that an image may have") from None
    except Exception as error:  # What a decoder raises for damaged data is of no one type.
        raise ValueError(f"it is a damaged image ({error})") from None


def left_out_of(image: Image, data: bytes) -> list[str]:
    """Return what the `image` that was made of `data` does not show, in sentences for the model."""
    from PIL import Image as Pillow

    notes = []
    with (
        warnings.catch_warnings(action="ignore"),
        Pillow.open(io.BytesIO(_without_damaged_chunks(data)), formats=list(_TYPES)) as original,
        Pillow.open(io.BytesIO(base64.b64decode(image.data)), formats=list(_TYPES)) as sent,
    ):
        if max(sent.size) < max(original.size):
            notes.append(f"It has {original.width}x{original.height} pixels, and is shown smaller.")
        if getattr(original, "is_animated", False):
            notes.append("Only its first frame is shown.")
    return notes


def _fit_to_send(picture: "PillowImage", data: bytes) -> Image:
    from PIL import Image as Pillow
    from PIL import ImageOps

    width, height = picture.size
    scale = min(1, _SENT_EDGE / max(width, height), math.sqrt(_SENT_PIXELS / (width * height)))
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    picture.draft(None, size)
    if picture.width * picture.height > MAX_PIXELS:
        raise Pillow.DecompressionBombError
    picture.load()

    # EXIF data says which way is up, which providers ignore, and where a photo was taken, which they need not know.
    is_plain = not getattr(picture, "is_animated", False) and not picture.getexif() and picture.mode != "CMYK"
    if is_plain and scale == 1 and len(data) <= _SENT_BYTES and picture.format in _TYPES:
        return Image(_TYPES[picture.format], base64.b64encode(data).decode())

    small = ImageOps.exif_transpose(_in_colour(picture).resize(size, Pillow.Resampling.LANCZOS))
    small.info.clear()
    # Screenshots and diagrams keep their sharp edges, if that fits.
    if picture.format in ("PNG", "GIF"):
        lossless = _encode(small, "PNG")
        if len(lossless) <= _SENT_BYTES:
            return Image("image/png", base64.b64encode(lossless).decode())
    flat = Pillow.new("RGB", small.size, "white")
    flat.paste(small, mask=small if small.mode == "RGBA" else None)
    return Image("image/jpeg", base64.b64encode(_encode(flat, "JPEG")).decode())


def _in_colour(picture: "PillowImage") -> "PillowImage":
    if picture.mode == "I;16":  # Converting clips each value to 255, which would leave a white page.
        picture = picture.point(lambda value: value / 256)
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _encode(picture: "PillowImage", kind: str) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, quality=85)
    return file.getvalue()


def _without_damaged_chunks(data: bytes) -> bytes:
    """Drop the optional PNG chunks that have a wrong checksum.

    Browsers ignore them, so servers ship such files, but Pillow refuses them.
    """
    if not data.startswith(_PNG):
        return data
    kept = [_PNG]
    at = len(_PNG)
    while True:
        kind = data[at + 4 : at + 8]
        if not kind.isalpha() or kind == b"IDAT":
            break
        chunk = data[at : at + 12 + int.from_bytes(data[at : at + 4])]
        if kind[:1].isupper() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept.append(chunk)
        at += len(chunk)
    return b"".join([*kept, data[at:]])
