"""Getting a reply out of a small model: its text under a grammar, and a second try where the first is doubtful."""

from collections.abc import Callable, Sequence

from tackroom.core.messages import AssistantMessage, Message, Text, ToolCall, ToolMessage
from tackroom.core.model import ModelRequest, Reply, TextGenerator, Usage
from tackroom.harness.small.dialogue import PlainStyle, ShellStyle, answer_grammar, command_alone, style_for, turns_for

_MAX_SUMMARY = 256


async def converse(model: TextGenerator, request: ModelRequest, on_text: Callable[[str], None], *, tiny: bool) -> Reply:
    """The model's reply, as text or as one ordinary call. A `tiny` model gets more examples and a stricter grammar."""
    if request.purpose == "summary":
        return await _summarise(model, request)
    style = style_for(request.prompt, request.messages, output=request.output, tiny=tiny)
    turns = turns_for(style, request.messages)
    grammar = style.grammar(closing=False)
    # Under a grammar, what is text for a person is known only at the end.
    made = await model.generate(turns, grammar, request.max_output, None if grammar else on_text)
    part = style.read(made.text)
    usage = made.usage
    left = request.max_output - usage.output_tokens
    # No one grammar holds both a shell line and a schema, so there "Done." only says that the answer is due.
    typed = answer_grammar(request.output) if isinstance(style, ShellStyle) else None
    again = None
    # At temperature 0 it would repeat a call for ever, and an append would land each time.
    if just_succeeded(part, request.messages) or (typed and isinstance(part, Text)):
        again = typed or style.grammar(closing=True)
    elif isinstance(style, ShellStyle) and style.writes_files:
        turns, again = command_alone(part, request.prompt, request.messages) or (turns, None)
    if again and left > 0:
        made = await model.generate(turns, again, left, None)
        part = Text(made.text) if again is typed else style.read(made.text)
        usage = Usage(usage.input_tokens, usage.output_tokens + made.usage.output_tokens)
    if made.cut:
        # Half a command may still be a command, and a different one.
        part = Text(made.text)
    if grammar and isinstance(part, Text) and part.text:
        on_text(part.text)
    return Reply(() if part == Text("") else (part,), "length" if made.cut else "end", usage)


async def _summarise(model: TextGenerator, request: ModelRequest) -> Reply:
    turns = turns_for(PlainStyle(request.prompt), request.messages, whole=True)
    made = await model.generate(turns, None, min(request.max_output, _MAX_SUMMARY), None)
    # A small model seldom ends a summary by itself: it starts to repeat. What it has said by then has to do.
    text = "\n".join(dict.fromkeys(made.text.strip().split("\n")))
    return Reply((Text(text),) if text else (), "end", made.usage)


def just_succeeded(part: Text | ToolCall, messages: Sequence[Message]) -> bool:
    """Whether this is the call that the model has just made, with success."""
    match part, messages[-2:]:
        case ToolCall(name, arguments), [AssistantMessage() as last, ToolMessage(failed=False)]:
            return any((call.name, call.arguments) == (name, arguments) for call in last.calls)
    return False
