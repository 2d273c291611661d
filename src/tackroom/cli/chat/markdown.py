"""A model's Markdown, printed a block at a time as it comes."""

from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement
from rich.syntax import Syntax
from rich.theme import Theme

from tackroom.cli.render.output import Printer
from tackroom.core.util.text import visible

# With HTML on, the `<T>` of a `List<T>` would be taken for a tag, and not be shown.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
# No backgrounds, so that it reads on a light terminal too.
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none", "markdown.h1": "bold underline"})


class _LeftHeading(Heading):
    """A heading that is aligned left, and not centred."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _BareCode(CodeBlock):
    """A code block with no margin, so that it can be copied as it stands."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme=self.theme, word_wrap=True)


class _Document(Markdown):
    """Markdown as the chat renders it."""

    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _LeftHeading,
        "fence": _BareCode,
        "code_block": _BareCode,
    }

    def __init__(self, text: str) -> None:
        # A link's address is printed, and not hidden behind text that the model chose.
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)
        self.parsed = _PARSER.parse(text)


class MarkdownStream:
    """Prints streamed Markdown. `unfinished` is the last block, to which more may yet be added."""

    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self.unfinished = ""

    def add(self, text: str) -> None:
        self.unfinished += text
        in_code = self.unfinished.lstrip("\n").startswith("```") and self.unfinished.count("```") == 1
        if "\n" not in text or in_code:
            return
        lines = self.unfinished.replace("\r\n", "\n").split("\n")
        # A block can only be known to have ended from whole lines, and is looked for only after an empty one.
        if "" not in lines[-text.count("\n") - 2 : -1]:
            return
        tokens = _PARSER.parse(visible("\n".join(lines[:-1])))
        if last := max((token.map[0] for token in tokens if token.map and token.level == 0), default=0):
            self._print("\n".join(lines[:last]))
            self.unfinished = "\n".join(lines[last:])

    def end(self) -> None:
        text = self.unfinished
        self.unfinished = ""
        self._print(text)

    def _print(self, text: str) -> None:
        if not text.strip():
            return
        console = self._printer.console
        source = visible(text.replace("\r\n", "\n"))
        with console.use_theme(_THEME):
            rendered = console.render_lines(_Document(source), pad=False)
        # Every piece goes through `line`, since parsing turns an entity such as &#x202e; into the character itself.
        lines = [[(piece.text, str(piece.style or "")) for piece in line] for line in rendered]
        for line in lines:
            while line and not line[-1][0].strip():
                line.pop()
        filled = [number for number, line in enumerate(lines) if line]
        self._printer.line()
        trimmed = lines[filled[0] : filled[-1] + 1] if filled else [[(source, "")]]
        for line in trimmed:
            self._printer.line("", *line)
        self._printer.line()
