"""One file's lines before and after a change.

Its unified diff with all context is a list of rows. A `position` counts those from 0, so that any part can be named.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from tackroom.core.util.line_anchors import Side
from tackroom.core.util.patches import Hunk


class Row(NamedTuple):
    """A line, with its numbers in the old file and the new one. `partner` is the line that replaces it, or it does."""

    kind: Literal["added", "removed", "kept"]
    text: str
    old: int | None
    new: int | None
    partner: str | None = None


class _Block(NamedTuple):
    """Rows of one kind. `old` and `new` count the lines before them, or before their hunk."""

    kind: Literal["added", "removed", "kept"]
    position: int
    size: int
    old: int
    new: int
    # How many lines the other side of its hunk has.
    partners: int = 0


def split_lines(content: bytes) -> list[str]:
    """Lines as git counts them. Bytes that are not UTF-8 are kept as surrogates."""
    return content.decode(errors="surrogateescape").removesuffix("\n").split("\n") if content else []


class FileLines:
    """`hunks` have no context. With `only_added`, every other line is blanked here, so that no caller can show it."""

    def __init__(self, old: bytes, new: bytes, hunks: Sequence[Hunk], *, only_added: bool = False) -> None:
        self.sides: dict[Side, list[str]] = {"old": split_lines(old), "new": split_lines(new)}
        self.lacks_final_newline = {"old": old[-1:] not in b"\n", "new": new[-1:] not in b"\n"}
        self.only_added = only_added
        self._blocks = [block for block in self._blocks_of(hunks) if block.size]
        self.size = sum(block.size for block in self._blocks)
        if only_added:
            added = {row.new for span in self.changed for row in self.rows(span)}
            self.sides["old"] = [""] * len(self.sides["old"])
            self.sides["new"] = [line if number in added else "" for number, line in enumerate(self.sides["new"], 1)]

    @property
    def changed(self) -> list[range]:
        """The positions of the lines that were added or removed, and may be shown."""
        kinds = ("added",) if self.only_added else ("added", "removed")
        return [range(block.position, block.position + block.size) for block in self._blocks if block.kind in kinds]

    @cached_property
    def is_crlf(self) -> bool:
        """Whether every line of both sides ends with CRLF, so that no ending needs pointing out."""
        ended = [lines[:-1] if self.lacks_final_newline[side] else lines for side, lines in self.sides.items()]
        return any(ended) and all(line.endswith("\r") for lines in ended for line in lines)

    def rows(self, span: range) -> Iterator[Row]:
        old = self.sides["old"]
        new = self.sides["new"]
        first = max(bisect_right(self._blocks, span.start, key=lambda block: block.position) - 1, 0)
        for number in range(first, len(self._blocks)):
            block = self._blocks[number]
            if block.position >= span.stop:
                return
            for offset in range(max(span.start - block.position, 0), min(span.stop - block.position, block.size)):
                before = block.old + offset
                after = block.new + offset
                has_partner = offset < block.partners
                if block.kind == "kept":
                    yield Row("kept", new[after], before + 1, after + 1)
                elif block.kind == "removed":
                    yield Row("removed", old[before], before + 1, None, new[after] if has_partner else None)
                else:
                    yield Row("added", new[after], None, after + 1, old[before] if has_partner else None)

    def position_of(self, side: Side, number: int) -> int | None:
        """Where a line is, if the file has it and it may be shown."""
        kinds = {"old": ("removed", "kept"), "new": ("added", "kept")}[side]
        for block in self._blocks:
            offset = number - 1 - (block.old if side == "old" else block.new)
            if block.kind in kinds and 0 <= offset < block.size and (block.kind == "added" or not self.only_added):
                return block.position + offset
        return None

    def _blocks_of(self, hunks: Sequence[Hunk]) -> Iterator[_Block]:
        position = 0
        old = 0
        new = 0
        for hunk in hunks:
            # git names the line before a side that is empty.
            kept = hunk.old_start - bool(hunk.old_count) - old
            yield _Block("kept", position, kept, old, new)
            position += kept
            old += kept
            new += kept
            yield _Block("removed", position, hunk.old_count, old, new, hunk.new_count)
            yield _Block("added", position + hunk.old_count, hunk.new_count, old, new, hunk.old_count)
            position += hunk.old_count + hunk.new_count
            old += hunk.old_count
            new += hunk.new_count
        yield _Block("kept", position, len(self.sides["new"]) - new, old, new)
