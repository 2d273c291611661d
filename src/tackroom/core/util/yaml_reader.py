"""The only YAML parser, which is guarded against alias expansion (the "billion laughs" attack).

An alias is short to write and stands for a whole value, which may hold more aliases. So a few hundred bytes can stand
for billions of values, and whatever walks them never ends. A document is therefore measured while it is still a graph
of nodes, in which each alias is one edge, and is refused before any value is built.

Import this where it is needed: the YAML library is slow to load.
"""

import warnings
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen

MAX_DEPTH = 40
MAX_EXPANDED_DEPTH = 100
MAX_ALIASED_VALUES = 200_000
MAX_ALIASED_CHARACTERS = 16 << 20


def parse_yaml(
    source: bytes | str, label: str, *, with_lines: bool = True, max_aliased: int = MAX_ALIASED_VALUES
) -> Any:
    """The one document in `source`. Raises `UsageError`, which names it by `label`.

    With `with_lines`, mappings and lists know where their entries were written. Without, all values are plain ones.
    `max_aliased` is how many values all of its aliases together may stand for.
    """
    reader = YAML(typ="rt" if with_lines else "safe", pure=True)
    reader.max_depth = MAX_DEPTH
    try:
        with warnings.catch_warnings(action="ignore"):
            root = reader.compose(source)
            if root is None:
                return None
            _Expansion(label, max_aliased).measure(root)
            return reader.constructor.construct_document(root)
    except MaxDepthExceededError:
        raise UsageError(f"{label} is nested more than {MAX_DEPTH} deep, which is the limit.") from None
    except MarkedYAMLError as error:
        raise UsageError(_explain(error, source, label)) from None
    except ReaderError:
        raise UsageError(f"{label} is not plain UTF-8 text. Save it as UTF-8.") from None
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise UsageError(f"{label} has a value that YAML cannot read: {error}. Put it in quotes.") from None


def check_yaml_syntax(source: bytes) -> bool:
    """Raise the library's error for a fault of syntax. This suits any program's YAML, with any tags and documents.

    No value is built and no alias is followed. Deep nesting is slow to scan, so the check gives up there: False.
    """
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(source):
        if isinstance(event, CollectionStartEvent):
            depth += 1
        elif isinstance(event, CollectionEndEvent):
            depth -= 1
        if depth > MAX_EXPANDED_DEPTH:
            return False
    return True


@frozen
class _Size:
    """The size of a node with its aliases expanded."""

    values: int
    characters: int
    depth: int


class _Expansion:
    """Counts what the aliases of one document stand for. Each node is visited once."""

    def __init__(self, label: str, max_values: int) -> None:
        self._label = label
        self._max_values = max_values
        # A node has no size yet while its own children are being measured.
        self._sizes: dict[int, _Size | None] = {}
        self._aliased_values = 0
        self._aliased_characters = 0

    def measure(self, node: Node) -> _Size:
        if id(node) in self._sizes:
            return self._follow_alias(node)
        self._sizes[id(node)] = None
        children = [self.measure(child) for child in _children(node)]
        own_characters = len(node.value) if isinstance(node, ScalarNode) else 0
        size = _Size(
            values=1 + sum(child.values for child in children),
            characters=own_characters + sum(child.characters for child in children),
            depth=1 + max((child.depth for child in children), default=0),
        )
        if size.depth > MAX_EXPANDED_DEPTH:
            raise self._refusal(node, f"its aliases nest it more than {MAX_EXPANDED_DEPTH} deep")
        self._sizes[id(node)] = size
        return size

    def _follow_alias(self, node: Node) -> _Size:
        size = self._sizes[id(node)]
        if size is None:
            raise self._refusal(node, "this value holds an alias of itself, so it has no end")
        self._aliased_values += size.values
        self._aliased_characters += size.characters
        if self._aliased_values > self._max_values:
            raise self._refusal(node, f"its aliases stand for more than {self._max_values:,} values")
        if self._aliased_characters > MAX_ALIASED_CHARACTERS:
            raise self._refusal(node, f"its aliases stand for more than {MAX_ALIASED_CHARACTERS >> 20} MiB of text")
        return size

    def _refusal(self, node: Node, cause: str) -> UsageError:
        line = node.start_mark.line + 1
        return UsageError(f"{self._label}:{line}: the file is too large: {cause}. Use fewer aliases inside anchors.")


def _children(node: Node) -> Iterator[Node]:
    if isinstance(node, MappingNode):
        for pair in node.value:
            yield from pair
    elif not isinstance(node, ScalarNode):
        yield from node.value


def _explain(error: MarkedYAMLError, source: bytes | str, label: str) -> str:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    problem = str(error.problem or error.context)
    text = source if isinstance(source, str) else source.decode(errors="replace")
    if "\\t" in problem:
        advice = "Indent with spaces, not tabs."
    elif "\xa0" in text:
        advice = "The file has no-break spaces, as text from a web page does. Type ordinary ones in their place."
    elif "duplicate key" in problem:
        problem = problem.split(" with value")[0]
        advice = "Join the two into one."
    else:
        advice = "Check the indentation, and put quotes around text that holds a colon or starts with a symbol."
    return f"{label}:{line}: this is not YAML: {problem}. {advice}"
