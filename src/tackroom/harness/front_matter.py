"""The front matter of a SKILL.md.

Much of what people write there is not valid YAML, such as `description: Use when: ...` or `argument-hint: [a] [b]`.
So each top-level key is taken by itself, and a value that is neither quoted nor a block is the text as it stands.
"""

import re
from contextlib import suppress

from tackroom.core.errors import UsageError

_FENCED = re.compile(r"\s*+---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"^[\"']?([\w-]+)[\"']?[ \t]*:", re.MULTILINE)


def split_front_matter(text: str, wanted: tuple[str, ...]) -> tuple[dict[str, str], str]:
    """The wanted keys, each on one line, and the body. Raises ValueError with what is wrong."""
    fenced = _FENCED.match(text := text.replace("\r\n", "\n").replace("\r", "\n"))
    if fenced is None:
        raise ValueError("it does not start with front matter between two lines of ---")
    _, *parts = _KEY.split(fenced[1])
    written = {key.lower(): value for key, value in zip(parts[::2], parts[1::2], strict=True)}
    return {key: _text_of(written[key]) for key in wanted if key in written}, text[fenced.end() :].strip()


def _text_of(value: str) -> str:
    value = re.sub(r"(?m)^#.*", "", value)
    if value.lstrip().startswith(("'", '"', "|", ">")):
        from tackroom.core.yaml_reader import parse_yaml

        with suppress(UsageError):
            if isinstance(parsed := parse_yaml(f"key: {value}", "front matter", with_lines=False)["key"], str):
                value = parsed
    return " ".join(value.split())
