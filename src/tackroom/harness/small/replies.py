"""Getting a reply out of a small model: its text under a grammar, and a second try where the first is doubtful."""

from collections.abc import Callable, Sequence

from tackroom.core.messages import AssistantMessage, Message, Text, ToolCall, ToolMessage
from tackroom.core.model import ModelRequest, Reply, TextGenerator, Usage
from tackroom.harness.small.dialogue import (
    PlainStyle,
    ShellStyle,
    answer_grammar,
    command_only_request,
    style_for,
    turns_for,
)

_MAX_SUMMARY = 256


async def converse(model: TextGenerator, request: ModelRequest, on_text: Callable[[str], None], *, tiny: bool) -> Reply:
    """Return the model's reply, as text or as one ordinary call.

    A `tiny` model gets more examples and a stricter grammar.
    """
    if request.purpose == "summary":
        return await _summarise(model, request)
    style = style_for(request.prompt, request.messages, output=request.output, tiny=tiny)
    turns = turns_for(style, request.messages)
    grammar = style.grammar(closing=False)
    # Under a grammar, what is text for the user is known only at the end.
    generated = await model.generate(turns, grammar, request.max_output, None if grammar else on_text)
    part = style.read(generated.text)
    usage = generated.usage
    left = request.max_output - usage.output_tokens
    # No one grammar holds both a command and a schema, so there "Done." only says that the answer is due.
    output_grammar = answer_grammar(request.output) if isinstance(style, ShellStyle) else None
    retry_grammar = None
    # At temperature 0 it would repeat a call for ever, and an append would land each time.
    if just_succeeded(part, request.messages) or (output_grammar and isinstance(part, Text)):
        retry_grammar = output_grammar or style.grammar(closing=True)
    elif isinstance(style, ShellStyle) and style.writes_files:
        turns, retry_grammar = command_only_request(part, request.prompt, request.messages) or (turns, None)
    if retry_grammar and left > 0:
        generated = await model.generate(turns, retry_grammar, left, None)
        part = Text(generated.text) if retry_grammar is output_grammar else style.read(generated.text)
        usage = Usage(usage.input_tokens, usage.output_tokens + generated.usage.output_tokens)
    if generated.cut:
        # Half a command may still be a command, and a different one.
        part = Text(generated.text)
    if grammar and isinstance(part, Text) and part.text:
        on_text(part.text)
    return Reply(() if part == Text("") else (part,), "length" if generated.cut else "end", usage)


async def _summarise(model: TextGenerator, request: ModelRequest) -> Reply:
    turns = turns_for(PlainStyle(request.prompt), request.messages, whole=True)
    generated = await model.generate(turns, None, min(request.max_output, _MAX_SUMMARY), None)
    # A small model seldom ends a summary by itself: it starts to repeat. What it has written by then has to do.
    text = "\n".join(dict.fromkeys(generated.text.strip().split("\n")))
    return Reply((Text(text),) if text else (), "end", generated.usage)


def just_succeeded(part: Text | ToolCall, messages: Sequence[Message]) -> bool:
    """Return whether this is the call that the model has just made, with success."""
    match part, messages[-2:]:
        case ToolCall(name, arguments), [AssistantMessage() as last, ToolMessage(failed=False)]:
            return any((call.name, call.arguments) == (name, arguments) for call in last.calls)
    return False
