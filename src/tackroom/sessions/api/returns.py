"""What a program's tool returns, as the model gets it."""

import io
import sys
from contextlib import suppress

from pydantic_core import to_json

from tackroom.core.messages import Image
from tackroom.core.tool import ToolResult
from tackroom.harness.images import image_of


def result_of(value: object) -> ToolResult:
    """A Pillow image, or the bytes of an image file, is shown as an image: alone, or in a list beside other values."""
    items = value if isinstance(value, list | tuple) else [value]
    shown = [_image_in(item) for item in items]
    if not any(shown):
        return ToolResult(_text(value))
    lines, images = [], list[Image]()
    for item, image in zip(items, shown, strict=True):
        if isinstance(image, Image):
            images.append(image)
        lines.append(f"[Image {len(images)}]" if isinstance(image, Image) else image or _text(item))
    return ToolResult("\n".join(lines), images=tuple(images))


def _image_in(value: object) -> Image | str | None:
    """The image, or a note in its place, or None for a value that is no picture at all."""
    pillow = sys.modules.get("PIL.Image")
    try:
        if pillow and isinstance(value, pillow.Image):
            file = io.BytesIO()
            (value if value.mode in ("RGB", "I;16") else value.convert("RGBA")).save(file, "PNG", compress_level=1)
            return image_of(file.getvalue())
        if isinstance(value, bytes):
            with suppress(UnicodeDecodeError):
                value.decode()
                return None
            return image_of(value)
    except (OSError, ValueError) as error:
        return f"[What the tool returned cannot be shown: {error}.]"
    return None


def _text(value: object) -> str:
    """The tool has had its effect, so a value that JSON cannot hold must not turn it into a failure."""
    try:
        return value if isinstance(value, str) else to_json(value, fallback=str).decode()
    except ValueError:
        return repr(value)
