"""Finding a commented line again."""

import pytest

from tackroom.core.util.line_anchors import anchor_of, find_line

BEFORE = ["f() {", "a", "b", "}", "g() {", "c", "d", "}"]


@pytest.mark.parametrize(
    ("line", "after", "found"),
    [
        (2, ["new", "new", *BEFORE], 4),
        (2, [f"{line}\r" for line in BEFORE], 2),
        (2, ["x", "y", "a", "z"], 3),
        (2, [line.replace("a", "A") for line in BEFORE], None),
        (8, ["h() {", "e", "}", *BEFORE], 11),
        # Its function is gone, and the brace that is left is another's.
        (4, BEFORE[4:], None),
    ],
)
def test_a_line_is_followed_as_it_moves_and_lost_once_it_changes(line, after, found):
    assert find_line(after, anchor_of(BEFORE, line), line) == found
