"""A model's Markdown as HTML. It can format its text, and do nothing else."""

from functools import cache

from markdown_it import MarkdownIt
from markupsafe import Markup

from tackroom.core.util.text import visible

# A longer text is shown as it was written.
MOST_CHARACTERS = 100_000


@cache
def _parser() -> MarkdownIt:
    """A link's words could hide where it leads, a reference is not drawn at all, and an entity could be any character.

    So those stay as they were written, like HTML and images.
    """
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
    return parser.disable(["link", "image", "autolink", "reference", "entity"])


def markdown(text: str) -> Markup:
    text = visible(text.replace("\r\n", "\n"))
    parser = _parser()
    tokens = parser.parse(text) if len(text) <= MOST_CHARACTERS else None
    # The parser drops what is nested deeper than its limit.
    if tokens is None or any(token.level >= parser.options["maxNesting"] - 1 for token in tokens):
        return Markup('<p class="prose">{}</p>').format(text)
    for token in tokens:
        # The page's own headings are its outline, and its policy allows no inline style, which aligns a table's cells.
        if token.type in ("heading_open", "heading_close"):
            token.tag = "p"
            token.attrs = {"class": "heading"} if token.nesting > 0 else {}
        token.attrs.pop("style", None)
    return Markup(parser.renderer.render(tokens, parser.options, {}))
