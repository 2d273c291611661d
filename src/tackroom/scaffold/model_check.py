"""A smoke test of a model, with two or three real requests: a tool call, its result, and the prompt cache."""

import secrets
from collections.abc import AsyncIterator
from dataclasses import replace

from tackroom.core.backend import Finding
from tackroom.core.config.model_settings import ModelSettings
from tackroom.core.errors import ModelError
from tackroom.core.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import ModelBackend, ModelInfo, ModelRequest, Prompt, Reply
from tackroom.core.tool import ToolSpec
from tackroom.core.util.units import format_usd
from tackroom.steps.retries import REPAIRS

_TOOL = ToolSpec(
    "read_meter",
    "Read the meter in a room.",
    {"type": "object", "properties": {"room": {"type": "string"}}, "required": ["room"]},
)
_SYSTEM = "You read meters with your tool. Answer in one short sentence."
_TASK = "What does the meter in the cellar show?"
# Room for a model that reasons first.
_MAX_OUTPUT = 16_384
_FILLER_TOKENS = 5000


async def check_model(backend: ModelBackend, settings: ModelSettings) -> list[Finding]:
    """A finding for each step that was reached, and one for what they cost."""
    probe = _ModelProbe(backend, settings)
    findings = []
    try:
        async for finding in probe.steps():
            findings.append(finding)
    except ModelError as error:
        findings.append(Finding(probe.step, False, str(error)))
    findings += [Finding("model's request", True, repair) for repair in probe.repairs]
    return [*findings, _cost(backend.info, probe.replies)] if probe.replies else findings


class _ModelProbe:
    """The short conversation that tests one model. `step` names the check that is under way."""

    def __init__(self, backend: ModelBackend, settings: ModelSettings) -> None:
        self.step = "model"
        self.replies: list[Reply] = []
        self.repairs: list[str] = []
        self._backend = backend
        self._settings = settings
        self._messages: list[Message] = [UserMessage(_TASK)]
        info = backend.info
        self._may_cache = bool(info.cache_minimum or (info.price and info.price.cached is not None))
        # A short prompt is never cached. Each line has at least ten tokens.
        rooms = range(_FILLER_TOKENS // 10 if self._may_cache else 0)
        filler = "\n".join(f"The meter in room {number} was last read on day {number * 7}." for number in rooms)
        self._prompt = Prompt(_SYSTEM, filler, (_TOOL,))

    async def steps(self) -> AsyncIterator[Finding]:
        first = await self._ask()
        name = self._backend.info.name
        yield Finding(self.step, True, f"{name} answered with {self.replies[0].usage.output_tokens} tokens")

        if name.partition(":")[0] in ("local", "scripted"):
            # These have no provider to confirm.
            return

        self.step = "model's tool call"
        if _TOOL.name not in (call.name for call in first.calls):
            fix = "Choose a model that can call tools. On your own server, turn on its parser for tool calls."
            yield Finding(self.step, False, f"It did not call the tool. It said: {first.text[:200]!r}", fix)
            return
        yield Finding(self.step, True, "it called the tool that it was given")

        self.step = "model's second turn"
        # No model can guess it, so an answer that has it shows that the result arrived.
        reading = str(100 + secrets.randbelow(900))
        second = await self._ask(f"The meter shows {reading}.")
        if reading not in second.text:
            fix = "On your own server, check that the chat template keeps calls and their results."
            yield Finding(self.step, False, f"It did not use the tool's result. It said: {second.text[:200]!r}", fix)
            return
        yield Finding(self.step, True, "the provider took its own reply back, and the model used the tool's result")

        self.step = "model's cache"
        if self._may_cache and not self.replies[-1].usage.cached_tokens:
            # A provider may take a moment to store a prompt.
            await self._ask("Thank you.")
        yield self._cache()

    async def _ask(self, text: str | None = None) -> AssistantMessage:
        """Send this text, as the result of each open call or else as the user's message, and return the reply."""
        last = self._messages[-1]
        if text and isinstance(last, AssistantMessage):
            results: list[Message] = [ToolMessage(call.id, text) for call in last.calls]
            self._messages += results or [UserMessage(text)]
        cap = min(self._backend.info.max_output, _MAX_OUTPUT)
        step = len(self.replies) + 1
        request = ModelRequest(
            prompt=self._prompt,
            messages=tuple(self._messages),
            max_output=cap,
            session="doctor",
            step=step,
            settings=self._settings,
        )
        reply = await self._answer(request)
        self.replies.append(reply)
        if reply.stop == "refusal":
            raise ModelError(f"The model refused. {reply.stop_detail}".strip(), "request")
        if reply.stop == "length" and not self._backend.info.name.startswith("local"):
            raise ModelError(
                f"Its reply was cut off at {cap:,} tokens. Lower its effort, or raise `max_output`.", "request"
            )
        parts = (
            replace(part, id=f"call{step}{place:04}") if isinstance(part, ToolCall) else part
            for place, part in enumerate(self.replies[-1].parts)
        )
        message = AssistantMessage(tuple(parts))
        self._messages.append(message)
        return message

    async def _answer(self, request: ModelRequest) -> Reply:
        while True:
            try:
                return await self._backend.ask(request, lambda _: None)
            except ModelError as error:
                if not error.repaired or len(self.repairs) >= REPAIRS:
                    raise
                self.repairs.append(str(error))

    def _cache(self) -> Finding:
        usage = self.replies[-1].usage
        if usage.cached_tokens:
            return Finding(self.step, True, f"{usage.cached_tokens:,} of {usage.input_tokens:,} tokens were cached")
        if not self._backend.info.cache_minimum:
            return Finding(self.step, True, "no token was cached, and none is promised for this model")
        return Finding(
            self.step,
            False,
            f"None of {usage.input_tokens:,} tokens was cached, so each step will pay for its whole prompt.",
            "If a gateway stands between, have it pass on `cache_control` and the usage, and keep to one deployment.",
        )


def _cost(info: ModelInfo, replies: list[Reply]) -> Finding:
    if info.price is None:
        return Finding("model's price", True, "unknown, so it cannot have a budget")
    cost = sum(info.price.cost(reply.usage) for reply in replies)
    return Finding("model's price", True, f"this cost {format_usd(cost)}")
