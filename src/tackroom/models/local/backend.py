"""`local`, `local:tiny` and `local:HUB_ID_OR_FOLDER` as a `ModelBackend`."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import AssistantMessage, Message, Text, ToolCall, ToolMessage
from tackroom.core.model import Model, ModelInfo, ModelRequest, Reply, Usage
from tackroom.core.util.extras import require
from tackroom.models.local.catalog import LOCAL_MODELS
from tackroom.models.local.dialogue import (
    PlainStyle,
    ShellStyle,
    answer_grammar,
    command_alone,
    style_for,
    turns_for,
)
from tackroom.models.local.engine import InferenceEngine, ModelSource
from tackroom.models.prices import FREE
from tackroom.models.repairs import Repairs, with_image_notes

_MAX_OUTPUT = 512
_MAX_SUMMARY = 256
_engines: dict[ModelSource, InferenceEngine] = {}


class LocalModel:
    """A session and its children may ask it at once. The engine takes them in turn."""

    def __init__(self, model: Model, environ: Mapping[str, str], *, progress: bool) -> None:
        source = _source(model.name)
        require(f"The model {model.name}", "local", "mistralrs", "huggingface_hub")
        choice = LOCAL_MODELS.get(model.name)
        window = choice.context_window if choice else None
        self._tiny = choice is not None and choice.tiny
        self.info = ModelInfo(
            model.name, model.max_output or _MAX_OUTPUT, model.context_window or window, model.price or FREE
        )
        self._repairs: dict[str, Repairs] = {}
        self._engine = _engines.get(source) or _engines.setdefault(
            source, InferenceEngine(source, environ, progress=progress)
        )

    async def ask(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        repairs = self._repairs.setdefault(request.session, Repairs(self.info.name))
        return await repairs.attempt(request, with_image_notes, lambda sent: self._attempt(sent, on_text))

    async def _attempt(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        if any(message.images for message in request.messages if not isinstance(message, AssistantMessage)):
            raise ModelError(f"{self.info.name} reads only text.", "request")
        if request.purpose == "summary":
            return await self._summarise(request)
        style = style_for(request.prompt, request.messages, tiny=self._tiny)
        turns, grammar = turns_for(style, request.messages), style.grammar(closing=False)
        # Under a grammar, what is text for a person is known only at the end.
        made = await self._engine.generate(turns, grammar, request.max_output, None if grammar else on_text)
        part, usage = style.read(made.text), made.usage
        left = request.max_output - usage.output_tokens
        # No one grammar holds both a shell line and a schema, so there "Done." only says that the answer is due.
        typed = answer_grammar(request.prompt) if isinstance(style, ShellStyle) else None
        again = None
        # At temperature 0 it would repeat a call for ever, and an append would land each time.
        if just_succeeded(part, request.messages) or (typed and isinstance(part, Text)):
            again = typed or style.grammar(closing=True)
        elif isinstance(style, ShellStyle) and style.writes_files:
            turns, again = command_alone(part, request.prompt, request.messages) or (turns, None)
        if again and left > 0:
            made = await self._engine.generate(turns, again, left, None)
            part = Text(made.text) if again is typed else style.read(made.text)
            usage = Usage(usage.input_tokens, usage.output_tokens + made.usage.output_tokens)
        if made.cut:
            # Half a command may still be a command, and a different one.
            part = Text(made.text)
        if grammar and isinstance(part, Text) and part.text:
            on_text(part.text)
        return Reply(() if part == Text("") else (part,), "length" if made.cut else "end", usage)

    async def _summarise(self, request: ModelRequest) -> Reply:
        turns = turns_for(PlainStyle(request.prompt), request.messages, whole=True)
        made = await self._engine.generate(turns, None, min(request.max_output, _MAX_SUMMARY), None)
        # A small model seldom ends a summary by itself: it starts to repeat. What it has said by then has to do.
        text = "\n".join(dict.fromkeys(made.text.strip().split("\n")))
        return Reply((Text(text),) if text else (), "end", made.usage)

    async def close(self) -> None:
        """The model stays loaded for the next session, until the process ends."""


def _source(name: str) -> ModelSource:
    if choice := LOCAL_MODELS.get(name):
        return ModelSource(name, choice.hub_id, choice.size)
    location = name.partition(":")[2]
    if os.path.isdir(folder := os.path.expanduser(location)):
        return ModelSource(name, str(Path(folder).resolve()))
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", location, re.ASCII):
        raise UsageError(
            f"'{location}' is neither a folder nor a Hugging Face id of the form OWNER/NAME. "
            f"Give one of those, or use {' or '.join(LOCAL_MODELS)}."
        )
    return ModelSource(name, location)


def just_succeeded(part: Text | ToolCall, messages: Sequence[Message]) -> bool:
    match part, messages[-2:]:
        case ToolCall(name, arguments), [AssistantMessage() as last, ToolMessage(failed=False) as result]:
            # A command's exit code is in its result, whether or not the call counts as failed.
            failed = re.search(r"\[exit code [1-9]\d*\]\s*$", result.text)
            return not failed and any((call.name, call.arguments) == (name, arguments) for call in last.calls)
    return False
