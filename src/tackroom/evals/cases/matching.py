"""Whether a value fits what a case wrote for it."""

import json
from typing import Any

from tackroom.policy.wildcards import wildcard_match

_SHOWN = 200


def misfit(value: Any, pattern: Any, name: str = "it") -> str | None:
    """The first difference. Only the keys that a pattern names count, and in its text `*` stands for any."""
    if isinstance(pattern, dict) and isinstance(value, dict):
        found = (
            misfit(value[key], each, f"{name}.{key}") if key in value else f"{name} has no {key}"
            for key, each in pattern.items()
        )
        return next(filter(None, found), None)
    if isinstance(value, list) and isinstance(pattern, dict) and pattern.keys() == {"includes"}:
        wanted = pattern["includes"] if isinstance(pattern["includes"], list) else [pattern["includes"]]
        lacking = [each for each in wanted if all(misfit(item, each) for item in value)]
        return f"{name} is {shown(value)}, without {shown(lacking[0])}" if lacking else None
    if isinstance(pattern, list) and isinstance(value, list) and len(pattern) == len(value):
        pairs = enumerate(zip(value, pattern, strict=True))
        return next(filter(None, (misfit(item, each, f"{name}[{index}]") for index, (item, each) in pairs)), None)
    if isinstance(pattern, str) and isinstance(value, str):
        fits = wildcard_match(value.strip(), pattern.strip())
    else:
        fits = value == pattern and isinstance(value, bool) == isinstance(pattern, bool)
    return None if fits else f"{name} is {shown(value)}, not {shown(pattern)}"


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN - 3]}..."
