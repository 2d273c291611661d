"""Dropping what a forge's page does not show, so that an agent reads what the person who asked for it has read.

Anybody can write this text, so the time is linear in its length: only blocks are left to the Markdown parser, and each
search here that fails is not made again. It knows the usual hiding places. What is left is still not to be trusted.
"""

import html
import re
from collections import defaultdict, deque

from tackroom.core.util.text import INVISIBLE
from tackroom.forges.parsing import markdown_parser

_PARSER = markdown_parser(html=True).disable(["reference", "inline", "text_join"])
# Emoji and some scripts need one or two of the second kind in a row. More can spell a message.
_SELECTORS = re.compile("[\U000e0100-\U000e01ef]|[\u00ad\u034f\u180e\u200c\u200d\ufe00-\ufe0f]{3,}")

_TITLE = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\((?:[^()\\]|\\.)*+\))"""
_DEFINITION = re.compile(
    r"[ \t]*+\[(?P<label>(?:[^\[\]\\]|\\.)++)\]:"
    rf"\s*+(?P<address><[^<>\n]*+>|\S++)(?:\s++{_TITLE})?[ \t]*+(?:\n|\Z)",
    re.DOTALL,
)
_FOOTNOTE = re.compile(r"[ \t]*+\[(?P<label>\^[^\[\]\s]++)\]:.*?(?:\n(?=\[\^)|\Z)", re.DOTALL)
_LABEL = re.compile(r"\[([^\[\]]++)\]")
_FENCE_INFO = re.compile(r"(```|~~~)([`~]*+[ \t]*+[\w+#:-]{0,30}).*")

_IN_HTML = (
    r"(?P<comment><!--|<\?|<!\[CDATA\[|<!(?=[A-Za-z]))|(?P<tag></?[A-Za-z][A-Za-z0-9-]*+)|(?P<entity>&#?\w{1,32};)"
)
_HTML = re.compile(_IN_HTML)
_INLINE = re.compile(
    rf"\\[!-/:-@\[-`{{-~]|(?P<ticks>`+)|{_IN_HTML}|(?P<image>!\[[^\[\]]*+\](?=\())"
    rf"|(?P<link>\]\([^\s()]*+)\s++{_TITLE}\s*+\)",
    re.DOTALL,
)
_CLOSERS = {"<!--": "-->", "<?": "?>", "<![CDATA[": "]]>", "<!": ">"}
_ATTRIBUTE = re.compile(r"""\s++([A-Za-z_:][\w.:-]*+)(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'=<>`]++))?""")
_TAG_END = re.compile(r"\s*+/?>")


def without_invisibles(text: str) -> str:
    return _SELECTORS.sub("", INVISIBLE.sub("", text))


def without_hidden_text(text: str) -> str:
    """Markdown without its HTML comments, invisible characters and unused link definitions.

    Nor has it the titles of links, the captions of images, or a tag's attributes other than its address. Code keeps
    all but its invisible characters.
    """
    lines = re.split(r"\r\n?|\n", text)
    shown: list[str] = []
    # By its place in `shown`, the label of each definition.
    labels: dict[int, str] = {}
    done = 0
    for token in _PARSER.parse("\n".join(lines)):
        if token.map is None or token.type not in ("inline", "html_block", "fence", "code_block"):
            continue
        start, end = token.map
        shown += _between_blocks(lines[done:start])
        done = end
        if token.type == "inline":
            for label, definition, length in _definitions(token.content):
                labels[len(shown)] = label
                shown.append(definition)
                start += length
            if start < end:
                shown.append(_Scanner("\n".join(lines[start:end]), _INLINE).visible())
        elif token.type == "html_block":
            scanner = _Scanner("\n".join(lines[start:end]), _HTML)
            shown.append(scanner.visible())
            if scanner.hides_the_rest:
                done = len(lines)
                break
        elif token.type == "fence":
            shown += [_FENCE_INFO.sub(r"\1\2", lines[start], count=1), *lines[start + 1 : end]]
        else:
            shown += lines[start:end]
    shown += _between_blocks(lines[done:])
    used = {_key(label) for place, part in enumerate(shown) if place not in labels for label in _LABEL.findall(part)}
    kept = []
    for place, part in enumerate(shown):
        if place not in labels or labels[place] in used:
            kept.append(part)
            # Only the first definition of a label counts.
            used.discard(labels.get(place, ""))
    return without_invisibles("\n".join(kept))


def _between_blocks(lines: list[str]) -> list[str]:
    """Blank lines and rules, and what is nested too deeply for the parser."""
    return [_Scanner("\n".join(lines), _HTML).visible()] if lines else []


def _key(label: str) -> str:
    return " ".join(label.casefold().split())


def _definitions(paragraph: str) -> list[tuple[str, str, int]]:
    """Those that open a paragraph. Each is its label, what it shows if it is used, and its number of lines."""
    found = []
    position = 0
    while match := _FOOTNOTE.match(paragraph, position) or _DEFINITION.match(paragraph, position):
        source = match[0].removesuffix("\n")
        if match.re is _FOOTNOTE:
            shown = _Scanner(source, _INLINE).visible()
        else:
            shown = f"[{match['label']}]: {match['address']}"
        found.append((_key(match["label"]), shown, source.count("\n") + 1))
        position = match.end()
    return found


class _Scanner:
    """One pass over a paragraph or a block of HTML. As in Markdown, whatever opens first wins."""

    def __init__(self, text: str, pattern: re.Pattern[str]) -> None:
        self._text = text
        self._pattern = pattern
        # A comment that is left open in a block of HTML takes in the rest of the page.
        self.hides_the_rest = False
        self._missing_closers: set[str] = set()
        self._no_tag_before = 0
        self._runs: defaultdict[int, deque[int]] = defaultdict(deque)
        for run in re.finditer("`+", text):
            self._runs[len(run[0])].append(run.end())

    def visible(self) -> str:
        parts = []
        position = 0
        while found := self._pattern.search(self._text, position):
            parts.append(self._text[position : found.start()])
            shown, position = self._read(found)
            parts.append(shown)
        return "".join(parts) + self._text[position:]

    def _read(self, found: re.Match[str]) -> tuple[str, int]:
        """What shows of the thing that opens here, and where it ends."""
        match found.lastgroup:
            case "ticks":
                return self._code_span(found)
            case "comment":
                return self._comment(found)
            case "tag":
                return self._tag(found)
            case "image":
                return "![]", found.end()
            case "link":
                return f"{found['link']})", found.end()
            case "entity" if not without_invisibles(html.unescape(found[0])):
                return "", found.end()
            case _:
                return found[0], found.end()

    def _code_span(self, found: re.Match[str]) -> tuple[str, int]:
        ends = self._runs[len(found[0])]
        while ends and ends[0] <= found.end():
            ends.popleft()
        end = ends[0] if ends else found.end()
        return self._text[found.start() : end], end

    def _comment(self, found: re.Match[str]) -> tuple[str, int]:
        closer = _CLOSERS[found[0]]
        if closer not in self._missing_closers:
            # `<!-->` is a whole comment.
            end = self._text.find(closer, found.start() + 2)
            if end >= 0:
                return "", end + len(closer)
            self._missing_closers.add(closer)
        if self._pattern is _HTML:
            self.hides_the_rest = True
            return "", len(self._text)
        return found[0], found.end()

    def _tag(self, found: re.Match[str]) -> tuple[str, int]:
        if found.start() < self._no_tag_before:
            return found[0], found.end()
        shown = found[0]
        position = found.end()
        while attribute := _ATTRIBUTE.match(self._text, position):
            if attribute[1].lower() in ("href", "src"):
                shown += attribute[0]
            position = attribute.end()
        if end := _TAG_END.match(self._text, position):
            return shown + end[0], end.end()
        self._no_tag_before = position
        return found[0], found.end()
