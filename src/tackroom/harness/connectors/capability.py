"""The capability that offers the tools of an agent's connectors (MCP servers), and routes the calls to them."""

import json
from collections.abc import Callable, Sequence

from tackroom.core.harness import Use
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.tool import Tool, ToolSpec
from tackroom.harness.base import Capability, CapabilityOffer
from tackroom.harness.connectors.tool_search import FindTools, UseTool
from tackroom.harness.connectors.tools import Catalogue

# Up to these, definitions go into every request. Past them, the largest connectors' are found on demand.
DIRECT_TOOLS = 40
DIRECT_BYTES = 24_000
_NAMES_BYTES = 1200


class Connectors(Capability):
    """The tools of an agent's connectors, offered directly or on demand.

    Tools that are `denied` whatever their arguments are not worth their room in a prompt.
    """

    def __init__(self, catalogues: Sequence[Catalogue], denied: Callable[[str], bool]) -> None:
        served = [tool for catalogue in catalogues for tool in catalogue.tools]
        self._real_names = {name: tool.name for tool in served for name in (tool.alias, tool.name)}
        self._shown = {
            catalogue.connector.name: [tool.shown for tool in catalogue.tools if tool.pinned and not denied(tool.name)]
            for catalogue in catalogues
        }
        self._deferred = self._to_defer({each.connector.name: each.connector.on_demand for each in catalogues})
        found = [spec for name in self._deferred for spec in self._shown[name]]
        self._search_tools: list[Tool] = [FindTools(found), UseTool(found)] if found else []
        self.tools = [*served, *self._search_tools]

    def _to_defer(self, on_demand: dict[str, bool | None]) -> list[str]:
        """Return the connectors whose tools are found on demand, given the `on_demand` setting of each."""
        sizes = {name: sum(map(_size, specs)) for name, specs in self._shown.items()}
        direct = {name for name, setting in on_demand.items() if not setting}
        for name in sorted(
            (name for name, setting in on_demand.items() if setting is None), key=lambda name: -sizes[name]
        ):
            count = sum(len(self._shown[each]) for each in direct)
            if count > DIRECT_TOOLS or sum(sizes[each] for each in direct) > DIRECT_BYTES:
                direct.remove(name)
        return [name for name in on_demand if name not in direct and self._shown[name]]

    async def offer(self, sandbox: SandboxHandle | None) -> CapabilityOffer:
        direct = [spec for name, specs in self._shown.items() if name not in self._deferred for spec in specs]
        listed = "".join(f"\n- {name}: {_names(name, self._shown[name])}" for name in self._deferred)
        text = ""
        if listed:
            text = f"These connectors have more tools. Get them with find_tools, and call them with use_tool:{listed}"
        return CapabilityOffer((*direct, *(tool.spec for tool in self._search_tools)), text)

    def route(self, name: str, arguments: str) -> Use | None:
        if name == "use_tool" and self._search_tools:
            return self._unwrapped(arguments)
        real = self._real_names.get(name, name)
        return Use(real, arguments) if real != name else None

    def _unwrapped(self, arguments: str) -> Use | None:
        try:
            call = json.loads(arguments)
            real = self._real_names[call["name"]]
            inner = call.get("arguments") or {}
            if call.keys() - {"name", "arguments"}:
                return None
            # Some models can only write a free-form object as text.
            return Use(real, inner if isinstance(inner, str) else json.dumps(inner, ensure_ascii=False))
        except (ValueError, TypeError, KeyError, RecursionError):
            return None


def _size(spec: ToolSpec) -> int:
    return len(json.dumps([spec.name, spec.description, spec.parameters]))


def _names(connector: str, specs: Sequence[ToolSpec]) -> str:
    names = " ".join(spec.name.removeprefix(f"{connector}__") for spec in specs)
    return names if len(names) <= _NAMES_BYTES else f"{len(specs)} tools, such as {names[:300].rpartition(' ')[0]}"
