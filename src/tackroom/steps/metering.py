"""How large a request can be, and how much must be set aside for it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from tackroom.core.messages import AssistantMessage, Message, Part, Text, ToolCall
from tackroom.core.model import ModelInfo, Prompt
from tackroom.journal.state import State

# A token is at least a byte. Beyond that, providers wrap each message, and add a preamble where there are tools.
_PER_MESSAGE, _PREAMBLE = 32, 600
# A reply with less room than this could do nothing useful.
SMALLEST_OUTPUT = 128


@dataclass(frozen=True, slots=True)
class PromptSize:
    """Tokens that the provider has counted, and bytes that it has not."""

    counted: int
    uncounted_bytes: int

    @property
    def at_most(self) -> int:
        return self.counted + self.uncounted_bytes

    @property
    def likely(self) -> int:
        return self.counted + self.uncounted_bytes // 3


def prompt_size(state: State, model: str) -> PromptSize:
    if state.measured and state.last_model == model and not state.measured[0].estimated:
        usage, count = state.measured
        # Reasoning that was never shown can come back as input, so the last output counts beside its own bytes.
        return PromptSize(usage.input_tokens + usage.output_tokens, _messages_bytes(state.messages[count:]))
    return PromptSize(0, _PREAMBLE + prompt_bytes(state.prompt) + _messages_bytes(state.messages))


def reserve(info: ModelInfo, size: PromptSize, left: float) -> tuple[int, float | None] | None:
    """The output cap, lowered to what the window and the budget still hold, and the most that the request can cost."""
    cap = info.max_output
    if info.context_window:
        cap = min(cap, max(info.context_window - size.likely, SMALLEST_OUTPUT * 4))
    if info.price is None:
        return cap, None
    per_input, per_output = info.price.dearest(size.at_most)
    room = left - size.at_most * per_input
    if room < min(cap, SMALLEST_OUTPUT) * per_output:
        return None
    if room < cap * per_output:
        cap = int(room / per_output)
    return cap, size.at_most * per_input + cap * per_output


def prompt_bytes(prompt: Prompt) -> int:
    tools = sum(_bytes(tool.name + tool.description + json.dumps(tool.parameters)) for tool in prompt.tools)
    return _bytes(prompt.system + prompt.instructions) + tools + _PER_MESSAGE * len(prompt.tools)


def _messages_bytes(messages: Sequence[Message]) -> int:
    return sum(
        sum(map(_part_bytes, message.parts)) if isinstance(message, AssistantMessage) else _bytes(message.text)
        for message in messages
    ) + _PER_MESSAGE * len(messages)


def _part_bytes(part: Part) -> int:
    if isinstance(part, ToolCall):
        return _bytes(part.name + part.arguments) + _PER_MESSAGE
    return _bytes(part.text if isinstance(part, Text) else part.payload)


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
