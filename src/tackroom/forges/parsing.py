"""A Markdown parser for text that anybody may have written."""

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock

_MOST_LAZY_LINES = 2000


def markdown_parser(*, html: bool) -> MarkdownIt:
    """CommonMark, whose blocks take linear time."""
    parser = MarkdownIt("commonmark", {"html": html})
    parser.block.ruler.before("paragraph", "lazy_lines", _ends_a_quote, {"alt": ["blockquote"]})
    return parser


def _ends_a_quote(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Each quote looks ahead over all lines with no `>` that might continue it, which can take quadratic time.

    So once a text has had more of those than people write, each such line ends its quote.
    """
    if not silent:
        return False
    state.env["lazy_lines"] = state.env.get("lazy_lines", 0) + 1
    return bool(state.env["lazy_lines"] > _MOST_LAZY_LINES)
