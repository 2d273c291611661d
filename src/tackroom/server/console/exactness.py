"""Values that a person agrees to, shown so that nothing in them is hidden. Each is a filter of the templates."""

import json
from typing import Any

from markupsafe import Markup

from tackroom.record.page.characters import as_written, deceptive


def exact(text: str) -> Markup:
    """What could deceive is spelled out, and marked to differ from a backslash."""
    return as_written(text, strict=True)


def as_json(value: Any) -> str:
    """JSON that reads back as the same value, and hides nothing."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    characters = list(text)
    for place in deceptive(text, strict=True):
        characters[place] = json.dumps(text[place])[1:-1]
    return "".join(characters)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)
