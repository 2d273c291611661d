"""The base classes of a harness and of a capability, with their default behaviour."""

from collections.abc import Sequence

from tackroom.core.frozen import frozen
from tackroom.core.harness import Clear, Summarise, Topic, Use
from tackroom.core.messages import Message
from tackroom.core.model import Prompt
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.tool import Tool, ToolSpec
from tackroom.core.util.excerpts import failure_excerpt
from tackroom.harness.wording import WORDING


class Harness:
    """The base class of a harness: the prompt and the tools that a model is given.

    Subclass it, and give it `tools` and a `prompt`. `tackroom.core.harness` says what each method must do.
    """

    tools: Sequence[Tool] = ()
    # How many characters of a failed check's output the model is shown.
    _check_output_characters = 16_000

    @property
    def result_reader(self) -> Tool | None:
        from tackroom.harness.tools.reading import READ_RESULT

        return READ_RESULT

    async def prompt(self, sandbox: SandboxHandle | None) -> Prompt:
        return Prompt("", tools=tuple(tool.spec for tool in self.tools))

    def openers(self, task: str) -> Sequence[Use]:
        return ()

    def route(self, name: str, arguments: str) -> Use | None:
        return None

    def shrink(self, messages: Sequence[Message], room: int, *, wholly: bool = False) -> Clear | Summarise | None:
        from tackroom.harness.context import shrink

        return shrink(messages, room, wholly=wholly)

    def word(self, topic: Topic, **facts: str) -> str:
        if topic.startswith("failed_") and "output" in facts:
            facts["output"] = failure_excerpt(facts["output"], characters=self._check_output_characters)
        return WORDING[topic].format(**facts).rstrip(" ")


@frozen
class CapabilityOffer:
    """What a capability adds to the prompt.

    It must be the same each time, so that a resume keeps the provider's cache.
    """

    tools: tuple[ToolSpec, ...] = ()
    text: str = ""


class Capability:
    """An optional part of the built-in harness: some tools, and the prompt's text about them.

    The methods are those of a harness, for this part alone.
    """

    tools: Sequence[Tool] = ()

    async def offer(self, sandbox: SandboxHandle | None) -> CapabilityOffer:
        return CapabilityOffer(tuple(tool.spec for tool in self.tools))

    def openers(self, task: str) -> Sequence[Use]:
        return ()

    def route(self, name: str, arguments: str) -> Use | None:
        return None
