"""Tool search: `find_tools` and `use_tool`, for tools that are loaded on demand.

A definition arrives as a result, so the request's prefix never changes.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tackroom.core.errors import did_you_mean
from tackroom.core.model import text_bytes
from tackroom.core.tool import CallContext, Effect, InvalidArguments, Tool, ToolResult, ToolSpec
from tackroom.harness.connectors.schemas import check_arguments

FOUND_AT_ONCE = 5
_NAME_WEIGHT = 3


def _words(text: str) -> set[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return {word.removesuffix("s") or word for word in re.findall(r"[^\W_]+", parted)}


class FindTools(Tool):
    """The `find_tools` tool, a keyword search over tool definitions."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self._specs = specs
        self._words = [(_words(spec.name), _words(spec.description)) for spec in specs]
        self._frequency = Counter(word for name, description in self._words for word in name | description)

    @property
    def spec(self) -> ToolSpec:
        query = {"type": "string", "description": "Keywords or a name. Empty lists every name."}
        parameters = {"type": "object", "properties": {"query": query}}
        return ToolSpec("find_tools", "Get the definitions of connectors' tools, to call with use_tool.", parameters)

    @property
    def effect(self) -> Effect:
        return "none"

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        check_arguments(self.spec.parameters, arguments)
        return arguments

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        query = arguments.get("query", "").strip()
        if not query:
            return ToolResult(" ".join(spec.name for spec in self._specs))
        found = [spec for spec in self._specs if spec.name == query] or self._ranked(_words(query))
        if not found:
            return ToolResult("No tool matches. Try other words, or an empty query for every name.")
        lines = list[str]()
        size = 0
        for spec in found[:FOUND_AT_ONCE]:
            whole = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
            line = json.dumps(whole, ensure_ascii=False, separators=(",", ":"))
            size += text_bytes(line)
            if size > context.room and lines:
                break
            lines.append(line)
        others = [spec.name for spec in found[len(lines) :][: 4 * FOUND_AT_ONCE]]
        if others:
            lines.append(f"Also: {' '.join(others)}")
        return ToolResult("\n".join(lines))

    def _ranked(self, query: set[str]) -> list[ToolSpec]:
        """Rank the tools for a query.

        A rare word counts for more than a common one, and a word of the name for more than one of the description.
        """

        def score(name: set[str], description: set[str]) -> float:
            return sum(
                math.log(1 + len(self._specs) / self._frequency[word]) * (_NAME_WEIGHT if word in name else 1)
                for word in sorted(query & (name | description))
            )

        scored = [(score(*words), spec) for words, spec in zip(self._words, self._specs, strict=True)]
        return [spec for points, spec in sorted(scored, key=lambda pair: -pair[0]) if points]


class UseTool(Tool):
    """The `use_tool` tool. A valid call of it is routed to the tool that it names, so this only reports errors."""

    def __init__(self, specs: Sequence[ToolSpec]) -> None:
        self._names = [spec.name for spec in specs]

    @property
    def spec(self) -> ToolSpec:
        properties = {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}}
        parameters = {"type": "object", "properties": properties, "required": ["name"]}
        return ToolSpec("use_tool", "Call a tool that find_tools has given.", parameters)

    @property
    def effect(self) -> Effect:
        return "none"

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        check_arguments(self.spec.parameters, arguments)
        name = arguments["name"]
        if name in self._names:
            raise InvalidArguments("give only `name` and `arguments`, with the tool's own arguments inside the latter")
        hint = did_you_mean(name, self._names)
        if not hint.startswith("Did you mean"):
            hint = "Look for it with find_tools"
        raise InvalidArguments(f"there is no tool called '{name[:100]}'. {hint}")

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        raise AssertionError("Its arguments are never valid.")
