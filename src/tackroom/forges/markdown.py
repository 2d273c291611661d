"""Text for a forge that reads as it was written, and does nothing: no mention, reference, command, HTML or image.

Forges parse Markdown in different ways, so a model's is never passed on. It is parsed, and written again in a plain
form on which they agree. Closing keywords, slash commands and our own marks are also looked for in the raw text, and
a description can become a commit's message, where a code span protects nothing. So those are broken in code too.

What would act is broken by a word joiner (U+2060), which takes no room. Nothing may strip or escape it afterwards.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from tackroom.forges.hidden_text import without_hidden_text, without_invisibles
from tackroom.forges.parsing import markdown_parser
from tackroom.runtime.git.commits.inert import inert_words, without_controls

__all__ = ["inert_block", "inert_code", "inert_markdown", "inert_title", "shortened", "without_hidden_text"]

_JOINER = "\u2060"
_PARSER = markdown_parser(html=False).enable("table")

# Each of these patterns matches what a joiner is put after.
_REFERENCE_PAGES = "issues|pulls?|merge_requests|work_items|discussions|epics"
_ACTS_ANYWHERE = re.compile(
    rf"[#!](?=\d+(?![a-z\d]))|\bgh-(?=\d)|/(?:{_REFERENCE_PAGES}|incident)/(?=\d)|\[(?=(?:issue|work_item|epic):)|<(?=!--)",
    re.IGNORECASE,
)
# Mentions, GitLab's epics, links, footnotes, wiki links, and the addresses that a forge would make links of.
_ACTS_IN_PROSE = re.compile(r"@(?!\s)|[#!&](?=\d)|\](?=[(\[:]|\Z)|\[(?=[\[^])|:(?=//)|www(?=\.)", re.IGNORECASE)
# A slash command, and GitLab's quote of several lines.
_ACTS_ON_A_LINE = re.compile(r"^[^\S\n]*+(?=/[\w-]+(?![\w/.-])|>>>[^\S\n]*$)", re.MULTILINE)
# `inert_words` deletes these as git's scissors, which would change code such as `n -->8`.
_SCISSORS = re.compile(r">(?=[8%])|[8%](?=<)")

# Whatever opens a block, a quick action or a directive is a sign or a number.
_OPENS_A_BLOCK = re.compile(r"(?!\[[ xX]\] )[-+=#>~:;|/\[]|\d+[.)](?!\S)")
_NEEDS_A_BACKSLASH = re.compile(r"[\\`*$|]|(?<![^\W_])_|_(?![^\W_])")
_ADDRESS = re.compile(r"(https?://[^\s<>]*[^\s<>.,:;!?'\")\]])", re.IGNORECASE)
_PLAIN_ADDRESS = re.compile(rf"https?://(?!.*/(?:{_REFERENCE_PAGES})/)[\w./:?=&#+~,-]+", re.IGNORECASE | re.ASCII)
# A forge runs or draws the blocks of some other languages, such as suggestion, mermaid and plantuml.
_LANGUAGES = re.compile(
    r"(ba|z)?sh|shell|console|text|diff|py(thon)?|[jt]sx?|(java|type)script|json|ya?ml|toml|ini|xml|html|css|sql|go|"
    r"rust|java|kotlin|swift|c|cpp|csharp|ruby|php|dockerfile|makefile"
)
# Parsers give up on long runs of backticks, each at its own length, so none in code is longer than this.
_LONG_RUN = re.compile(r"`{6}(?=`)")

_SHORTENED = "\n\n*(Shortened to fit.)*"
_FENCE_ROOM = 8
# An escape, a code span, a tag, or one character. It fails at a code span or a tag that is not closed.
_UNBREAKABLE = re.compile(r"\\.|(`++).*?(?<!`)\1(?!`)|<\S[^>]*>|<(?=\s)|[^`<]")


def inert_markdown(text: str) -> str:
    """A model's Markdown, as blocks to post. HTML is shown as text, an image as its caption, and a link's address."""
    return _blocks(SyntaxTreeNode(_PARSER.parse(_cleaned(text))).children)


def inert_title(text: str) -> str:
    """One line of plain text, for a title or a status. It is not Markdown."""
    line = _broken(_ACTS_IN_PROSE, _disarmed(" ".join(_cleaned(text).split())))
    return _broken(_ACTS_ON_A_LINE, re.sub(r"<(?=[A-Za-z/?!])", f"<{_JOINER}", line))


def inert_code(text: str) -> str:
    """A code span on one line. A `|` stands between two spans, where it shows the same in a table and outside."""
    parts = re.sub(r"[^\S ]", " ", _cleaned(text)).split("|")
    return r"\|".join(_span(part) for part in parts) or "` `"


def inert_block(text: str) -> str:
    """A fenced block, which must begin a line."""
    return _fenced(_cleaned(text), "")


def shortened(markdown: str, characters: int) -> str:
    """The start of inert Markdown, and a note that it was cut, in at most so many characters."""
    if len(markdown) <= characters:
        return markdown
    room = characters - len(_SHORTENED) - _FENCE_ROOM
    if room <= 0:
        return "…"[: max(characters, 0)]
    start = markdown.rfind("\n", 0, room) + 1
    end = _last_break(markdown[: room + 1], start)
    # A list's marker with nothing after it is read in different ways.
    if not any(map(str.isalpha, markdown[start:end])):
        end = start
    kept = markdown[:end].rstrip()
    # A fence in a list or a quote ends with that. Any other would take in the note, and all that follows.
    last = _PARSER.parse(kept + _SHORTENED)[-1]
    if last.type == "fence":
        kept += f"\n{last.markup}"
    if len(kept + _SHORTENED) > characters:
        return shortened(markdown, characters - len(last.markup))
    return (kept + _SHORTENED).lstrip("\n")


def _last_break(text: str, start: int) -> int:
    """Where a last line can be cut: not in a code span, and not in a word, whose start could be a command."""
    found = start
    position = start
    while piece := _UNBREAKABLE.match(text, position):
        if piece[0] == " " or (piece[0].isalpha() and not piece[0].isascii() and not text[position - 1].isascii()):
            found = position
        position = piece.end()
    return found


def _cleaned(text: str) -> str:
    return without_invisibles(without_controls(re.sub(r"\r\n?", "\n", text)))


def _broken(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(rf"\g<0>{_JOINER}", text)


def _disarmed(text: str) -> str:
    """Without what acts in raw text."""
    return _broken(_ACTS_ANYWHERE, inert_words(_broken(_SCISSORS, text), ""))


def _delimited(code: str, shortest: int) -> tuple[str, str]:
    """Code, and a run of backticks that is longer than any in it."""
    code = _broken(_LONG_RUN, _disarmed(code))
    return code, "`" * max(shortest, 1 + max(map(len, re.findall("`+", code)), default=0))


def _span(code: str) -> str:
    if not code:
        return ""
    code, ticks = _delimited(code, 1)
    if code.strip(" ") and (code[0] in "` " or code[-1] in "` "):
        code = f" {code} "
    return ticks + code + ticks


def _fenced(code: str, language: str) -> str:
    code, fence = _delimited(code.rstrip("\n"), 3)
    if not _LANGUAGES.fullmatch(language):
        language = ""
    return f"{fence}{language}\n{_broken(_ACTS_ON_A_LINE, code)}\n{fence}"


def _blocks(nodes: Sequence[SyntaxTreeNode]) -> str:
    written = ""
    follows_tight_text = False
    for node in nodes:
        if block := _block(node):
            # Only such a list can begin right under a paragraph.
            is_tight = follows_tight_text and block.startswith(("- ", "1. "))
            if written:
                written += "\n" if is_tight else "\n\n"
            written += block
            follows_tight_text = node.type == "paragraph" and node.hidden
    return written


def _block(node: SyntaxTreeNode) -> str:
    match node.type:
        case "paragraph":
            return _inline(node)
        case "heading":
            return f"{'#' * int(node.tag[1])} {_inline(node, is_one_line=True)}".rstrip()
        case "fence" | "code_block":
            return _fenced(node.content, node.info.strip().lower())
        case "blockquote":
            return _indented(_blocks(node.children), "> ", "> ")
        case "bullet_list" | "ordered_list":
            return _list(node)
        case "table":
            return _table(node)
        case _:
            return "***"


def _indented(text: str, first: str, others: str) -> str:
    if not text:
        return ""
    head, *rest = text.split("\n")
    return "\n".join([first + head, *(others + line if line else others.rstrip() for line in rest)])


def _list(node: SyntaxTreeNode) -> str:
    items = []
    for number, item in enumerate(node.children, start=int(node.attrs.get("start", 1))):
        # A marker has nine digits at most.
        marker = f"{number % 10**9}. " if node.type == "ordered_list" else "- "
        items.append(_indented(_blocks(item.children), marker, " " * len(marker)))
    return "\n".join(filter(None, items))


def _table(node: SyntaxTreeNode) -> str:
    rows = [
        [_inline(cell, is_one_line=True) for cell in row.children] for part in node.children for row in part.children
    ]
    rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _inline(node: SyntaxTreeNode, *, is_one_line: bool = False) -> str:
    """The text of a paragraph, a heading or a cell."""
    token = node.children[0].token
    assert token
    written: list[str] = []
    for kind, pieces in groupby(_pieces(token.children or ()), key=lambda piece: piece[0]):
        # Texts that come to stand together are escaped together, since they could form something new.
        content = "".join(text for _, text in pieces)
        starts_a_line = not written or written[-1] == "\n"
        if kind == "text":
            parts = _prose(content, starts_a_line=starts_a_line and not is_one_line)
        elif kind == "code":
            parts = [inert_code(content) if is_one_line else _span(content)]
        elif kind == "address":
            parts = [_address(content)]
        elif kind == "break":
            parts = [] if starts_a_line else [" " if is_one_line else "\n"]
        else:
            parts = [content]
        for part in filter(None, parts):
            if written and written[-1].endswith("`") and part.startswith("`"):
                written.append(_JOINER)
            written.append(part)
    return "".join(written).strip()


def _pieces(tokens: Sequence[Token]) -> Iterator[tuple[str, str]]:
    """Each piece's kind and its content."""
    opened = 0
    for index, token in enumerate(tokens):
        match token.type:
            case "code_inline":
                yield "code", token.content
            case "softbreak" | "hardbreak":
                yield "break", ""
            case "em_open" | "em_close" | "strong_open" | "strong_close":
                yield "emphasis", "*" * len(token.markup)
            case "image":
                yield from _pieces(token.children or ())
            case "link_open":
                opened = index
            case "link_close":
                address = str(tokens[opened].attrs["href"])
                if address and tokens[opened].markup != "autolink" and address != tokens[index - 1].content:
                    yield from (("text", " ("), ("address", address), ("text", ")"))
            case _ if token.content:
                yield "text", token.content


def _prose(text: str, *, starts_a_line: bool) -> list[str]:
    # The parser has decoded entities, which may stand for line breaks and invisible characters.
    text = re.sub(r"\s+", " ", _cleaned(text))
    if starts_a_line:
        text = text.lstrip()
    parts = _ADDRESS.split(text)
    parts[::2] = map(_escaped, parts[::2])
    parts[1::2] = map(_address, parts[1::2])
    if starts_a_line and _OPENS_A_BLOCK.match(parts[0]):
        parts[0] = _JOINER + parts[0]
    return parts


def _escaped(text: str) -> str:
    text = _NEEDS_A_BACKSLASH.sub(r"\\\g<0>", _broken(_ACTS_IN_PROSE, _disarmed(text)))
    return re.sub(r"<(?!\s)", "&lt;", re.sub(r"&(?=#?\w+;)", "&amp;", text))


def _address(address: str) -> str:
    """A link that shows where it leads. One that could be a reference, or could mislead, is only shown."""
    if _PLAIN_ADDRESS.fullmatch(address) and _disarmed(address) == address:
        return f"<{address}>"
    return inert_code(address)
