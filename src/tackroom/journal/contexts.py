"""A session's context, which says whose it is, and the marks by which it knows its own `deps` again."""

import json
from typing import Literal

from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest

DepsOrigin = Literal["agent", "run", "context"]


@frozen
class DepsMark:
    """Salted digests of the fingerprint of some `deps`. No value can be read from them.

    `holder` is empty for the agent's own `deps`, or else names a tool or a subagent. Those that were built from the
    context have no digests.
    """

    holder: str
    origin: DepsOrigin
    type: str = ""
    salt: str = ""
    values: str = ""
    instance: str = ""


def context_terms(context: str) -> list[str]:
    """What a context, in JSON, is found by: each entry of a mapping, or else its whole value.

    A filter matches a context that has all of the filter's terms.
    """
    value = json.loads(context)
    if not (value and isinstance(value, dict)):
        return [digest(json.dumps(value, sort_keys=True))]
    return [digest(json.dumps({name: each}, sort_keys=True)) for name, each in value.items()]
