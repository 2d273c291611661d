"""An MCP result as text and images."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from tackroom.core.messages import Image
from tackroom.core.tool import ToolResult

MAX_IMAGES = 8


def result_of(result: Mapping[str, Any]) -> ToolResult:
    images: list[Image] = []
    blocks = result.get("content", ())
    lines = [_worded(block, images) for block in blocks]
    # A server that gives structured content should give the same as text, so it counts only where there is none.
    if "structuredContent" in result and not any(block["type"] == "text" for block in blocks):
        lines.append(json.dumps(result["structuredContent"], ensure_ascii=False))
    return ToolResult("\n".join(lines) or "[No content]", failed=bool(result.get("isError")), images=tuple(images))


def _worded(block: Mapping[str, Any], images: list[Image]) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "data": str(data)}:
            return _image(data, images)
        case {"type": "resource", "resource": {"uri": uri, "text": str(text)}}:
            return f"[{uri}]\n{text}"
        case {"type": "resource", "resource": {"blob": str(data), "mimeType": str(kind)}} if kind.startswith("image/"):
            return _image(data, images)
        case {"type": "resource", "resource": {"uri": uri}}:
            return f"[{uri} is binary, and is left out]"
        case {"type": "resource_link", "uri": uri}:
            return f"[Link: {' '.join(filter(None, (uri, block.get('name'), block.get('description'))))}]"
    return f"[Content of the type {block['type']} is left out]"


def _image(data: str, images: list[Image]) -> str:
    from tackroom.harness.images import image_of

    if len(images) >= MAX_IMAGES:
        return f"[An image is left out: a result may have {MAX_IMAGES}]"
    try:
        images.append(image_of(base64.b64decode(data)))
    except ValueError as error:
        return f"[An image is left out: {error}]"
    return f"[Image {len(images)}]"
