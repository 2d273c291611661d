"""Converting a session to a dialogue that a small model can follow, and the model's text back to tool calls.

These models make no reliable native tool calls. So an agent with a shell gets one command a reply, or one whole
file, after worked examples. Any other agent with tools gets JSON that is constrained to their schemas.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tackroom.core.frozen import frozen
from tackroom.core.messages import AssistantMessage, Message, Text, ToolCall, ToolMessage, UserMessage, legal_arguments
from tackroom.core.model import DialogueTurn, Grammar, Prompt
from tackroom.core.util.text import well_formed
from tackroom.harness.small.examples import (
    COMMAND_RULES,
    COMMANDS,
    FEW,
    FILE_RULES,
    SHELL_RULES,
    WITH_FILES,
    Example,
    examples_for,
)
from tackroom.harness.small.grammars import (
    is_copy,
    known_files,
    quoting_command,
    read_rewrite,
    rewrite,
    rewrite_pattern,
)

Schema = Mapping[str, Any]

# Characters of one tool result. The context window is small, and a CPU reads a few hundred tokens a second at best.
_RESULT_LIMIT = 3000
# A command starts as the name or path of a program does, which rules out prose and code fences.
_ANY_COMMAND = r"[a-z./][^\n]+"


class PromptStyle(Protocol):
    """A prompt format for a small model: how calls and answers are written as text, and read back."""

    def opening(self) -> list[DialogueTurn]:
        """Return the turns that come before the session's own: the rules and the examples."""

    def grammar(self, *, closing: bool) -> Grammar | None:
        """Return the grammar that constrains a reply. With `closing`, it may only be the final answer."""

    def write(self, part: Text | ToolCall) -> str: ...

    def read(self, text: str) -> Text | ToolCall: ...


def style_for(
    prompt: Prompt, messages: Sequence[Message] = (), *, output: Schema | None = None, tiny: bool = False
) -> PromptStyle:
    """Choose the style that suits an agent's tools. `output` is the JSON Schema of the final answer, if any."""
    takes = {(tool.name, name) for tool in prompt.tools for name in tool.parameters.get("properties", ())}
    if ("shell", "command") not in takes:
        return JsonStyle(prompt, output) if prompt.tools else PlainStyle(prompt, output)
    if not tiny and {("write", "path"), ("write", "content")} <= takes:
        # It gets `sed` wrong far more often than a whole file. It may replace only a file that it has seen.
        actions = "|".join(filter(None, [_ANY_COMMAND, rewrite_pattern(known_files(messages))]))
        return ShellStyle(prompt, WITH_FILES, actions, FILE_RULES)
    if not tiny:
        return ShellStyle(prompt, FEW, _ANY_COMMAND)
    # The first task orders the examples, so that the start of the prompt stays cached.
    task = next((message.text for message in messages if isinstance(message, UserMessage)), "")
    return ShellStyle(prompt, examples_for(task), quoting_command(messages) or _ANY_COMMAND)


def command_only_request(
    part: Text | ToolCall, prompt: Prompt, messages: Sequence[Message]
) -> tuple[list[DialogueTurn], Grammar] | None:
    """Return the turns and the grammar that ask for a command from the task alone, or None if the reply is to stand.

    Among files and examples of writing them, the model acts on every name that it sees, and copies where it should
    move. So this replaces a first action that is a command or a copy, and a file that it writes again once rejected.
    """
    if not isinstance(part, ToolCall):
        return None
    replies = [message for message in messages if isinstance(message, AssistantMessage)]
    if replies:
        last = messages[-1]
        rejected = isinstance(last, UserMessage) and last.source == "harness"
        tried = {call.arguments for reply in replies for call in reply.calls}
        doubtful = rejected and part.name == "write" and part.arguments in tried
    else:
        doubtful = part.name != "write" or is_copy(part, messages)
    if not doubtful:
        return None
    user_messages = [message for message in messages if isinstance(message, UserMessage) and message.source == "user"]
    style = ShellStyle(prompt, COMMANDS, _ANY_COMMAND, COMMAND_RULES)
    return turns_for(style, user_messages[-1:]), Grammar("regex", _ANY_COMMAND)


def turns_for(style: PromptStyle, messages: Sequence[Message], *, whole: bool = False) -> list[DialogueTurn]:
    """Convert a session's messages to dialogue turns.

    With `whole`, the harness's messages are not cut: a request for a summary holds all that is to be summarised.
    """
    turns = style.opening()
    task = ""
    for message in messages:
        if isinstance(message, AssistantMessage):
            parts: Sequence[Text | ToolCall] = message.calls or [Text(message.text)]
            turn = DialogueTurn("assistant", "\n".join(map(style.write, parts)))
        elif isinstance(message, ToolMessage):
            turn = DialogueTurn("user", _clipped(message.text))
        elif message.source == "user":
            task = message.text
            turn = DialogueTurn("user", task)
        else:
            # A small model acts on the last thing that it read, so the task is repeated.
            text = message.text if whole or message.source == "summary" else _clipped(message.text)
            turn = DialogueTurn("user", _joined(text, task))
            if task and turns[-1].role == "user" and turns[-1].text.endswith(task):
                turn = DialogueTurn("user", _joined(turns.pop().text.removesuffix(task).rstrip("\n"), turn.text))
        # Many chat templates refuse two turns of one role in a row.
        if turns and turns[-1].role == turn.role:
            turn = DialogueTurn(turn.role, _joined(turns.pop().text, turn.text))
        turns.append(turn)
    return [DialogueTurn(turn.role, well_formed(turn.text)) for turn in turns]


@frozen
class ShellStyle:
    """The style of an agent with a shell: each reply is one command, or one whole file."""

    prompt: Prompt
    examples: Sequence[Example]
    action: str  # A regular expression.
    rules: str = SHELL_RULES

    @property
    def writes_files(self) -> bool:
        return self.rules == FILE_RULES

    def opening(self) -> list[DialogueTurn]:
        turns = _system(self.rules, self.prompt.instructions)
        for example in self.examples:
            turns.append(DialogueTurn("user", example.task))
            for command, result in example.steps:
                turns += [DialogueTurn("assistant", command), DialogueTurn("user", result)]
            turns.append(DialogueTurn("assistant", example.answer))
        return turns

    def grammar(self, *, closing: bool) -> Grammar:
        answer = r"Done\.[^\n]*"
        return Grammar("regex", answer if closing else f"{answer}|{self.action}")

    def write(self, part: Text | ToolCall) -> str:
        if isinstance(part, Text):
            return part.text
        match part.name, legal_arguments(part.arguments):
            case "shell", {"command": str(command)}:
                return command
            case "write", {"path": str(path), "content": str(content)}:
                return rewrite(path, content)
        return f"{part.name} {part.arguments}"

    def read(self, text: str) -> Text | ToolCall:
        # Under the grammar, only "Done." starts so. It may have been cut short.
        if text.startswith("D"):
            return Text(text)
        return read_rewrite(text) or ToolCall("shell", json.dumps({"command": text.strip()}))


@frozen
class JsonStyle:
    """The style of an agent with other tools: each reply is one JSON object."""

    prompt: Prompt
    output: Schema | None = None

    def opening(self) -> list[DialogueTurn]:
        answer = "JSON" if self.output else "TEXT"
        rules = (
            'Reply with one JSON object. To use a tool: {"tool": NAME, "arguments": {...}}. You then get its result. '
            f'When the task is done: {{"answer": {answer}}}. The tools are:'
        )
        tools = (f"- {tool.name}: {tool.description} {json.dumps(tool.parameters)}" for tool in self.prompt.tools)
        return _system(self.prompt.instructions, "\n".join([rules, *tools]))

    def grammar(self, *, closing: bool) -> Grammar:
        answer = _rebased(self.output, "#/anyOf/0/properties/answer") if self.output else {"type": "string"}
        choices = [_object(answer=answer)]
        tools = () if closing else self.prompt.tools
        for tool in tools:
            # A small model invents arguments wherever a schema leaves room for them.
            parameters = {"additionalProperties": False} | tool.parameters
            arguments = _rebased(parameters, f"#/anyOf/{len(choices)}/properties/arguments")
            choices.append(_object(tool={"const": tool.name}, arguments=arguments))
        return _json_grammar({"anyOf": choices})

    def write(self, part: Text | ToolCall) -> str:
        if isinstance(part, Text):
            return f'{{"answer": {part.text if self.output else json.dumps(part.text, ensure_ascii=False)}}}'
        return json.dumps({"tool": part.name, "arguments": legal_arguments(part.arguments)}, ensure_ascii=False)

    def read(self, text: str) -> Text | ToolCall:
        fields = legal_arguments(text)
        if "tool" in fields:
            return ToolCall(fields["tool"], json.dumps(fields["arguments"]))
        if "answer" in fields and self.output:
            return Text(json.dumps(fields["answer"], ensure_ascii=False))
        return Text(fields.get("answer", text))


@frozen
class PlainStyle:
    """The style of an agent with no tools."""

    prompt: Prompt
    output: Schema | None = None

    def opening(self) -> list[DialogueTurn]:
        return _system(self.prompt.system, self.prompt.instructions)

    def grammar(self, *, closing: bool) -> Grammar | None:
        return answer_grammar(self.output)

    def write(self, part: Text | ToolCall) -> str:
        return part.text if isinstance(part, Text) else f"{part.name} {part.arguments}"

    def read(self, text: str) -> Text:
        return Text(text)


def answer_grammar(schema: Schema | None) -> Grammar | None:
    """Return the grammar of the structured output, if there is a schema."""
    return _json_grammar(schema) if schema else None


def _json_grammar(schema: Schema) -> Grammar:
    # Lenient: a keyword that the grammar cannot express is left to the validation that follows.
    options = {"lenient": True, "whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    return Grammar("json_schema", json.dumps({**schema, "x-guidance": options}))


def _system(*texts: str) -> list[DialogueTurn]:
    text = _joined(*texts)
    return [DialogueTurn("system", text)] if text else []


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _clipped(text: str) -> str:
    if len(text) <= _RESULT_LIMIT:
        return text
    half = _RESULT_LIMIT // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def _object(**properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _rebased(schema: Any, root: str) -> Any:
    """Rewrite a schema so that its references still resolve once it is nested at `root`."""
    if isinstance(schema, list):
        return [_rebased(item, root) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    return {
        key: re.sub("^#", root, value) if key == "$ref" and isinstance(value, str) else _rebased(value, root)
        for key, value in schema.items()
    }
