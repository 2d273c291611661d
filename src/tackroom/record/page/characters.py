"""Text as HTML that shows it as it was written, and in which it cannot pass for other text.

A character that draws nothing, or looks like another, is spelled out and marked, unless it stands where its script or
its emoji needs it. Each run of right-to-left text is isolated, so that it cannot reorder the code around it.

`strict` is for what a person approves, such as a command. There a space that no shell takes for one is honest in fewer
places, and right-to-left words keep the order of their arguments.
"""

import re
from collections.abc import Iterator, Sequence
from html import escape
from itertools import pairwise

from markupsafe import Markup

# A range of a text, and the CSS class that it is drawn with.
Style = tuple[int, int, str]

_NOT_PLAIN = re.compile(r"[^\n\t -~]")
# Python counts these as printable, and yet they draw nothing.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_SPACES = "\u00a0\u2007\u2009\u202f\u3000"
_RTL = "\u0590-\u061b\u061d-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"  # Whole blocks.
# The scripts in which a joiner is part of the spelling: Arabic, Syriac, N'Ko, those of India, Myanmar and Khmer.
_JOINING = "\u0620-\u07ff\u0840-\u0dff\u1000-\u109f\u1780-\u17b3\u17b6-\u17ff"
_VIRAMAS = "\u094d\u09cd\u0a4d\u0acd\u0b4d\u0bcd\u0c4d\u0ccd\u0d4d\u0dca"
_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_EMOJI = "\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u27bf\u2934\u2935\u2b05-\u2b55\u3030\u303d\u3297\u3299"
_EMOJI += "\U0001f000-\U0001faff"
_FLAGS = ("".join(chr(0xE0000 + ord(letter)) for letter in region) for region in ("gbeng", "gbsct", "gbwls"))
_ALWAYS_HONEST = (
    f"(?<=[{_JOINING}])[\u200c\u200d](?=[{_JOINING}])",
    f"(?<=[{_VIRAMAS}])[\u200c\u200d]",
    f"(?<=[{_EMOJI}])(?:\ufe0f?\u200d(?=[{_EMOJI}])|[\ufe0e\ufe0f])",
    "(?<=[0-9#*])\ufe0f(?=\u20e3)",
    f"(?<=\U0001f3f4)(?:{'|'.join(_FLAGS)})\U000e007f",
    # Emoji that are newer than this Python.
    "[\U0001f300-\U0001faff]",
    f"(?<=[{_HAN}])[\ufe00-\ufe02\U000e0100-\U000e01ef]",
    "(?<=[\u1820-\u18aa])[\u180b-\u180f]",
    # French punctuation and numbers, and the space of Chinese and Japanese.
    f"(?<=[\\w»)%€.!?…])[{_SPACES}](?=[!?:;»%€])|(?<=«)[{_SPACES}](?!#)|(?<=\\d)\u202f(?=\\d)",
    "(?<=[^\x00-\x7f])\u3000+(?=[^\x00-\x7f])",
)
_HONEST_IN_FILES = (
    f"(?<=[\\w.,:;!?°§\u2013\u2014])[{_SPACES}](?=[\\w«$£°\u2013\u2014])",
    "(?<=[^\x00-\x7f])\u3000+(?!#)|\u3000+(?=[^\x00-\x7f])",
    f"(?<=[{_RTL}])[\u061c\u200e\u200f]|[\u061c\u200e\u200f](?=[{_RTL}])",
)
_HONEST = {
    True: re.compile("|".join(_ALWAYS_HONEST)),
    False: re.compile("|".join((*_HONEST_IN_FILES, *_ALWAYS_HONEST))),
}
# The Cyrillic and Greek letters that look like Latin ones. Among those, they make one name pass for another.
_LOOKALIKES = (
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0455\u0456\u0458\u04bb\u0501\u0405\u0406\u0408\u0410\u0412\u0415"
    "\u041a\u041c\u041d\u041e\u0420\u0421\u0422\u0425\u03bf\u0391\u0392\u0395\u0396\u0397\u0399\u039a\u039c\u039d"
    "\u039f\u03a1\u03a4\u03a5\u03a7"
)
_LATIN_LOOKING = re.compile(rf"(?<![^\W\d_])(?<!\\)[A-Za-z{_LOOKALIKES}]++(?![^\W\d_])")
_RTL_WORD = f"[\u061c\u200f]?[{_RTL}][{_RTL}\u061c\u200c\u200d\u200f\u0300-\u036f]*"
_RTL_WORDS = re.compile(_RTL_WORD)
# Prose goes on past a sentence's end, and past a number that stands between its words. Code has neither.
_RTL_PHRASE = re.compile(f"{_RTL_WORD}(?:(?:[.!]? (?:[0-9]+ )?|[ \u00a0«»]+){_RTL_WORD})*")
# After a backslash, a carriage return keeps a command from going on in the next line.
_LINE_ENDING = re.compile(r"(?<![\\\r\s])[ \t]*(\r)(?=\n|\Z)|^[ \t]*(\r)(?=\n|\Z)", re.MULTILINE)
_CARRIAGE_RETURN = '<span class="nonprinting" title="This line ends with a carriage return">CR</span>'
_BYTE_ORDER_MARK = '<span class="nonprinting" title="The file begins with a byte order mark">BOM</span>'


def deceptive(text: str, *, strict: bool) -> set[int]:
    """The places of the characters that could deceive a reader."""
    unusual = {found.start(): found[0] for found in _NOT_PLAIN.finditer(text)}
    places = {place for place, character in unusual.items() if not character.isprintable() or _BLANK.match(character)}
    if places:
        places.difference_update(*(range(*found.span()) for found in _HONEST[strict].finditer(text)))
    if any(character in _LOOKALIKES for character in unusual.values()):
        for word in _LATIN_LOOKING.finditer(text):
            foreign = [place for place in range(*word.span()) if place in unusual]
            if len(foreign) < len(word[0]):
                places.update(foreign)
    return places


def as_written(text: str, *, strict: bool = False, styles: Sequence[Style] = (), starts_file: bool = False) -> Markup:
    """The text as HTML. `styles` may overlap."""
    is_plain = not _NOT_PLAIN.search(text)
    if is_plain and not styles:
        return Markup(escape(text))
    replaced = {} if is_plain else dict(_replacements(text, strict))
    if starts_file and text.startswith("\ufeff"):
        replaced[0] = _BYTE_ORDER_MARK
    runs = {} if is_plain else dict(_right_to_left(text, strict))
    run_ends = set(runs.values())
    cuts = {0, len(text), *runs, *run_ends, *replaced, *(place + 1 for place in replaced)}
    cuts.update(min(place, len(text)) for style in styles for place in style[:2])
    places = sorted(cuts)
    index = {place: number for number, place in enumerate(places)}
    classes: list[list[str]] = [[] for _ in places]
    for start, end, name in styles:
        for number in range(index[min(start, len(text))], index[min(end, len(text))]):
            classes[number].append(name)
    pieces = []
    for (start, end), names in zip(pairwise(places), classes, strict=False):
        piece = replaced.get(start) or escape(text[start:end])
        if names:
            piece = f'<span class="{" ".join(names)}">{piece}</span>'
        if start in runs:
            piece = f'<bdi dir="rtl">{piece}'
        if end in run_ends:
            piece += "</bdi>"
        pieces.append(piece)
    return Markup("".join(pieces))


def _replacements(text: str, strict: bool) -> Iterator[tuple[int, str]]:
    """The HTML of each character that is not drawn as any other is, by its place. The last for a place holds."""
    for found in re.finditer(f"[{_SPACES}]", text):
        yield found.start(), f'<span class="space" title="U+{ord(found[0]):04X}, not a plain space">{found[0]}</span>'
    for place in deceptive(text, strict=strict):
        yield place, f"<mark>{_spelled(text[place])}</mark>"
    if "\r" in text:
        for found in _LINE_ENDING.finditer(text):
            yield found.end() - 1, _CARRIAGE_RETURN


def _spelled(character: str) -> str:
    # Python decodes a byte that is not UTF-8 as one of these.
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def _right_to_left(text: str, strict: bool) -> Iterator[tuple[int, int]]:
    """The runs to isolate. None holds a bracket, a quote or an operator of the code."""
    in_quotes = ""
    is_command = False
    at = 0
    for phrase in _RTL_PHRASE.finditer(text):
        for character in text[at : phrase.start()] if strict else "":
            if character == "\n":
                is_command = False
            elif character in "\"'" and in_quotes in ("", character):
                in_quotes = "" if in_quotes else character
            elif character.isascii() and character.isalpha():
                is_command = True
        at = phrase.end()
        if is_command and not in_quotes:
            # As one phrase, the two arguments of a `mv` would change places.
            yield from (word.span() for word in _RTL_WORDS.finditer(text, *phrase.span()))
        else:
            yield phrase.span()
