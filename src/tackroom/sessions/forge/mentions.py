"""Telling whether a comment calls the agent by name."""

import re

from markdown_it import MarkdownIt

_MARKDOWN = MarkdownIt("commonmark")


def mentions(text: str, name: str) -> bool:
    """Whether the author's own prose has `@name`. One in code, in a quotation or in an address calls nobody."""
    pattern = re.compile(rf"(?<![\w@/.+-])@{re.escape(name)}(?![\w/-]|\.\w)", re.IGNORECASE)
    if not pattern.search(text):
        return False
    quotations = 0
    for token in _MARKDOWN.parse(text):
        if token.type.startswith("blockquote_"):
            quotations += token.nesting
        elif not quotations and any(
            each.type == "text" and pattern.search(each.content) for each in token.children or ()
        ):
            return True
    return False
