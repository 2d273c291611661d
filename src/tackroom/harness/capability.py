"""A part that the built-in harness can be given: some tools, and what the model is told of them."""

from collections.abc import Sequence

from tackroom.core.frozen import frozen
from tackroom.core.harness import Use
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.tool import Tool, ToolSpec


@frozen
class CapabilityOffer:
    """What goes into the prompt. It must be the same each time, so that a resume keeps the provider's cache."""

    tools: tuple[ToolSpec, ...] = ()
    text: str = ""


class Capability:
    """The methods are those of a harness, for this part alone."""

    tools: Sequence[Tool] = ()

    async def offer(self, sandbox: SandboxHandle | None) -> CapabilityOffer:
        return CapabilityOffer(tuple(tool.spec for tool in self.tools))

    def openers(self, task: str) -> Sequence[Use]:
        return ()

    def route(self, name: str, arguments: str) -> Use | None:
        return None
