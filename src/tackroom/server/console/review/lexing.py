"""The program that `highlighting` runs. It imports nothing of tackroom's, so that it starts fast.

It reads a JSON list of file names and texts. For each it prints one line of JSON: the styles of each of its lines.
"""

import json
import posixpath
import sys

from pygments.lexers import get_lexer_for_filename
from pygments.token import Token
from pygments.util import ClassNotFound

# The first that fits holds. The classes are those of review.css.
_CLASSES = (
    (Token.Comment.Preproc, "k"),
    (Token.Comment, "c"),
    (Token.Keyword.Constant, "n"),
    (Token.Keyword, "k"),
    (Token.Operator.Word, "k"),
    (Token.Literal.String, "s"),
    (Token.Literal.Number, "n"),
    (Token.Name.Builtin, "n"),
    (Token.Name.Constant, "n"),
    (Token.Name.Attribute, "n"),
    (Token.Name.Function, "f"),
    (Token.Name.Class, "f"),
    (Token.Name.Decorator, "f"),
    (Token.Name.Tag, "t"),
    (Token.Generic.Heading, "f"),
    (Token.Generic.Subheading, "f"),
)


def styles_of(name: str, text: str) -> list[list[tuple[int, int, str]]]:
    try:
        lexer = get_lexer_for_filename(posixpath.basename(name))
    except ClassNotFound:
        return []
    lines: list[list[tuple[int, int, str]]] = [[]]
    classes: dict[object, str] = {}
    column = 0
    for _, kind, value in lexer.get_tokens_unprocessed(text):
        if kind not in classes:
            classes[kind] = next((style for family, style in _CLASSES if kind[: len(family)] == family), "")
        for number, piece in enumerate(value.split("\n")):
            if number:
                lines.append([])
                column = 0
            styles = lines[-1]
            if styles and styles[-1][1:] == (column, classes[kind]):
                styles[-1] = (styles[-1][0], column + len(piece), classes[kind])
            elif piece and classes[kind]:
                styles.append((column, column + len(piece), classes[kind]))
            column += len(piece)
    return lines


if __name__ == "__main__":
    for name, text in json.load(sys.stdin):
        print(json.dumps(styles_of(name, text)), flush=True)
