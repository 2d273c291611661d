"""How large a request can be, and how much must be set aside for it."""

from collections.abc import Sequence

from tackroom.core.frozen import frozen
from tackroom.core.messages import Message
from tackroom.core.model import ModelInfo, Prompt
from tackroom.core.sizes import BYTES_PER_TOKEN, messages_bytes, prompt_bytes
from tackroom.journal.state import State

# What providers add where there are tools.
PREAMBLE = 600
# A reply with less room than this could do nothing useful.
SMALLEST_OUTPUT = 128


@frozen
class PromptSize:
    """Tokens that the provider has counted, and bytes that it has not."""

    counted: int
    uncounted_bytes: int

    @property
    def at_most(self) -> int:
        return self.counted + self.uncounted_bytes

    @property
    def likely(self) -> int:
        return self.counted + self.uncounted_bytes // BYTES_PER_TOKEN


def prompt_size(state: State, model: str) -> PromptSize:
    if state.measured and state.last_model == model and not state.measured[0].estimated:
        usage, count = state.measured
        # Reasoning that was never shown can come back as input, so the last output counts beside its own bytes.
        return PromptSize(usage.input_tokens + usage.output_tokens, messages_bytes(state.messages[count:]))
    return unmeasured(state.prompt, state.messages)


def unmeasured(prompt: Prompt, messages: Sequence[Message]) -> PromptSize:
    return PromptSize(0, PREAMBLE + prompt_bytes(prompt) + messages_bytes(messages))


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
