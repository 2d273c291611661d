"""What every harness gets unless it says otherwise."""

from collections.abc import Sequence

from tackroom.core.harness import Clear, Summarise, Topic, Use
from tackroom.core.messages import Message
from tackroom.core.model import Prompt
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.tool import Tool
from tackroom.harness.wording import WORDING


class Harness:
    """Subclass it, and give it `tools` and a `prompt`. `tackroom.core.harness` says what each method must do."""

    tools: Sequence[Tool] = ()

    @property
    def result_reader(self) -> Tool | None:
        from tackroom.harness.tools.results import READ_RESULT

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
        return WORDING[topic].format(**facts).rstrip(" ")
