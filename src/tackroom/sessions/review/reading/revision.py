"""What the agent is told when its change is sent back."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tackroom.core.util.line_anchors import find_line
from tackroom.journal.events import Commented
from tackroom.runtime.git.command import Git
from tackroom.sessions.review.reading.lines import split_lines

COMMENTS_FOLLOW = "Comments on your change:"


def revision_text(text: str, comments: Sequence[Commented], git: Git, tree: str) -> str:
    """Lines are numbered as in `tree`, the files that the agent will have. An update may have moved them."""

    @lru_cache(4)
    def lines_in(path: str) -> list[str]:
        return split_lines(git.attempt("cat-file", "blob", f"{tree}:{path}").stdout)

    def place_of(comment: Commented) -> str:
        if not (comment.path and comment.line and comment.anchor):
            return comment.place
        if comment.side == "new" and (line := find_line(lines_in(comment.path), comment.anchor, comment.line)):
            return replace(comment, line=line).place
        # The agent's files no longer have that line.
        return f"{comment.place} `{comment.anchor.text.strip()}`"

    lines = [text.strip()]
    if comments:
        lines += ["", COMMENTS_FOLLOW]
    for comment in comments:
        place = place_of(comment)
        lines.append(f"- {f'{place}: ' if place else ''}{comment.text} ({comment.by})")
    return "\n".join(lines).strip()
