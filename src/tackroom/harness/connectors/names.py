"""MCP allows names that models' APIs refuse, and they are unique only within one server."""

import re

from tackroom.core.ids import digest

_LONGEST, _MARK = 64, 8


def name_for_model(connector: str, tool: str) -> str:
    """It depends on these two alone, so that no tool's name changes when another comes or goes."""
    joined = f"{connector}__{tool}"
    if (
        re.fullmatch(r"[A-Za-z][\w-]*", joined, re.ASCII)
        and len(joined) <= _LONGEST
        and joined.index("__") == len(connector)
    ):
        return joined
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", joined if joined[0].isalpha() else f"_{joined}")
    return f"{legal[: _LONGEST - _MARK - 1]}_{digest(f'{connector}.{tool}')[:_MARK]}"
